import json
import pickle
import random
import re

import numpy as np
import pytest

from agentbench import Batch, DeadEndError, Hit, Retriever, ServerError, UsageError
from agentbench.envs.searchqa.rules import render
from agentbench.graders import qa_f1, qa_format_reward
from tests.servers import serve


def answer(text):
    return f"<think>t</think><answer>{text}</answer>"


def search(query):
    return f"<think>t</think><search>{query}</search>"


def by_length(said, golds):
    return np.float32(len(said) / len(golds[0]))


def finish(env):
    """Let the oracle play on, and give the last `info`."""
    while not env.snapshot().done:
        *_, info = env.step(env.oracle_action())
        assert info["valid"]
    return info


def test_the_prompt_ends_with_the_question(ask):
    prompt, info = ask(max_turns=3).reset()
    assert prompt.endswith("Searches allowed: 2.\nQuestion: What is the capital of X?\n")
    assert info["question"] == "What is the capital of X?"
    assert "Paris" not in prompt + repr(info)
    assert ask(prompt="{a} {question}!").reset()[0] == "{a} What is the capital of X?!"


def test_passages_are_framed_byte_for_byte_and_never_escaped(ask):
    """Also verl pull request 3044."""
    observation, reward, terminated, truncated, info = ask().step(search(" lobbyist Morris Wurzburg "))
    assert observation == (
        '\n\n<information>Doc 1(Title: "Evan Morris") Evan Morris was a ""lobbyist"" in Paris.\n'
        "Doc 2(Title: Röntgen) Röntgen lived in Würzburg, not in 北京 or Paris.</information>\n\n"
    )
    assert (reward, terminated, truncated, info["valid"], info["passages"]) == (0, False, False, True, ("0", "1"))
    assert ask().step(search("zzz"))[0] == "\n\n<information></information>\n\n"
    assert ask(top_k=1).step(search("Paris"))[0].count("Doc ") == 1


def test_an_answer_ends_the_episode(ask):
    observation, reward, terminated, truncated, info = ask().step("<answer> paris. </answer>")
    assert (observation, reward, terminated, truncated, info["success"], info["score"]) == ("", 1, True, False, True, 1)


def test_anything_else_gets_the_reminder(ask):
    observation, *_, info = ask(reminder="Tags!").step("Paris")
    assert (observation, info["valid"], info["turn"]) == ("Tags!", False, 1)


def test_there_are_four_searches_and_five_replies(ask):
    env = ask()
    assert all(env.step(search("Paris"))[4]["valid"] for _ in range(4))
    saved = env.snapshot()
    observation, reward, terminated, truncated, info = env.step(search("Paris"))
    assert (observation, reward, terminated, truncated) == ("", 0, False, True)
    assert "last turn" in info["reason"]
    env.restore(saved)
    assert env.step(answer("Paris"))[1:4] == (1, True, False)


@pytest.mark.parametrize("grader", ["em", "f1", "sub_em", "format", "hardened"])
@pytest.mark.parametrize(("gold", "reply"), [("Beijing", ""), ("my answer", "junk"), ("Paris", search("trap"))])
def test_text_that_the_agent_did_not_write_is_never_graded(ask, grader, gold, reply):
    env = ask(gold, grader=grader, prompt="Say <answer> Beijing </answer>. {question}")
    assert [env.step(reply)[1] for _ in range(5)] == [0] * 5
    assert not env.snapshot().success


def test_grading_needs_no_tags_in_the_prompt(ask):
    """Search-R1 issue 79."""
    assert ask(prompt="{question}").step(answer("Paris"))[1] == 1


def test_the_global_generator_is_left_alone(ask):
    before = random.getstate()
    assert finish(ask(grader="format"))["score"] == 1
    assert random.getstate() == before


def test_trajectory_vectors(ask, real_data):
    lines = (real_data / "searchqa" / "trajectory-vectors.jsonl").read_text("utf-8").splitlines()
    silent = dict.fromkeys((5, 6, 7, 8, 13, 14, 18), (0, 0))
    cut_off = {12: (0, 0.2), 16: (1, 1), 17: (1, 1)}
    assert len(lines) == 20
    for case in map(json.loads, lines):
        said = r"\n\n<information>.*?(?:</information>\n\n|(?=<think>))|\nMy previous action.*?\n"
        replies = [reply for reply in re.split(said, case["response"]) if reply]
        rewards = []
        for grader in ("em", "format"):
            env = ask(*case["golds"], grader=grader)
            rewards.append(sum(env.step(reply)[1] for reply in replies))
        assert tuple(rewards) == (silent | cut_off).get(case["id"], (case["em_reward"], case["format_reward"])), case
        assert qa_format_reward(replies, case["golds"]) == rewards[1]


@pytest.mark.parametrize(
    ("grader", "said", "reward", "success"),
    [
        ("f1", "York New", 1, False),
        ("f1", "New Town", 0.5, False),
        ("f1", "new york", 1, True),
        ("sub_em", "in New York", 1, True),
        ("format", "Rome", 0.2, False),
        ("hardened", "New-York", 1, True),
        ("em", "New-York", 0, False),
        (by_length, "1234", 0.5, False),
        (by_length, "12345678", 1, True),
        ("agentbench.graders:qa_sub_em", "New Yorker", 1, True),
    ],
)
def test_reward_and_success(ask, grader, said, reward, success):
    _, earned, _, _, info = ask("New York", grader=grader).step(answer(said))
    assert (earned, info["score"], info["success"]) == (reward, reward, success)


def test_an_ill_formed_reply_costs_format_but_not_success(ask):
    env = ask(grader="format")
    env.step("<search>Paris</search>")
    info = finish(env)
    assert (info["score"], info["success"]) == (0.8, True)


def test_tags_in_a_passage_do_not_spoil_the_format(ask):
    env = ask(grader="format")
    assert "<answer>" in env.step(search("trap"))[0]
    assert env.step(answer("Paris"))[1] == 1


def test_a_users_grader_is_verifiable_only_with_a_fingerprint(ask):
    def signed(version):
        def grader(said, golds):
            return 1.0

        grader.fingerprint = version
        return grader

    assert not ask(grader=by_length).verifiable
    assert ask(grader=signed("1")).verifiable
    assert ask(grader=signed("1")).fingerprint == ask(grader=signed("1")).fingerprint
    assert ask(grader=signed("1")).fingerprint != ask(grader=signed("2")).fingerprint
    assert ask(grader=qa_f1).fingerprint == ask(grader="f1").fingerprint


@pytest.mark.parametrize("result", [None, "1", float("nan"), np.ones(2)])
def test_a_grader_must_give_a_number(ask, result):
    with pytest.raises(UsageError, match="must give a finite number"):
        ask(grader=lambda said, golds: result).step(answer("x"))


def test_each_argument_that_changes_episodes_changes_the_fingerprint(ask):
    changes = [{}, {"top_k": 2}, {"retriever_seed": 1}, {"noise": 0.5}, {"grader": "f1"}, {"prompt": "{question}"}]
    changes += [{"reminder": ""}, {"max_observation_chars": 99}, {"rules": "strict"}, {"corpus": ["Other\ntext"]}]
    changes += [{"retriever": "rank-bm25"}, {"max_turns": 2}]
    assert len({ask(**change).fingerprint for change in changes} | {ask("Rome").fingerprint}) == len(changes) + 1
    assert ask(grader="em", world_seed=4, render_mode="ansi").fingerprint == ask().fingerprint


def test_strict_rules(ask):
    assert ask("A+").step(answer(""))[1] == 1
    env = ask("A+", rules="strict")
    assert [env.step(reply)[4]["reason"] for reply in (answer(" "), search(""))] == [
        "the answer is empty",
        "the search is empty",
    ]
    assert re.findall("<[^<>]*>", env.step(search("trap"))[0]) == ["<information>", "</information>"]
    assert env.step(answer("A"))[1:3] == (0, True)
    twin = pickle.loads(pickle.dumps(ask("A+", rules="strict", grader="em")))
    assert twin.step(answer("A"))[1] == 1


def test_long_observations_keep_their_tags_and_say_so(ask):
    """Search-R1 issue 127."""
    observation, *_, info = ask(max_observation_chars=130).step(search("lobbyist Morris Wurzburg"))
    assert observation == (
        '\n\n<information>Doc 1(Title: "Evan Morris") Evan Morris was a...\n'
        "Doc 2(Title: Röntgen) Röntgen lived in...</information>\n\n"
    )
    assert info["shortened"] is True
    assert ask(max_observation_chars=999).step(search("Paris"))[4]["shortened"] is False


def test_shortening_fits_every_limit_and_spares_short_passages():
    hits = [Hit("0", "A", "word " * 40 + "end", 1), Hit("1", "B", "short", 1), Hit("2", "C" * 50, "x" * 90, 1)]
    whole, _ = render(hits)
    for limit in range(64, len(whole) + 2):
        text, shortened = render(hits, limit=limit)
        assert len(text) <= limit
        assert re.fullmatch(r"\n\n<information>Doc 1.*</information>\n\n", text, re.DOTALL)
        assert shortened == (text != whole) == (limit < len(whole))
        assert limit < 200 or ("(Title: B) short\n" in text and len(text) > limit - 8)


def test_a_batch_sends_its_distinct_searches_as_one_call(ask):
    calls = []

    def retriever(queries, k):
        calls.append(list(queries))
        return [[Hit("0", "T", f"on {query}", 1)] for query in queries]

    env = ask(retriever=retriever, corpus=None)
    batch = Batch(env, env.task_ids, group_size=5)
    batch.step([search("a"), answer("a"), search("b"), "junk", search("a")])
    assert calls == [["a", "b"]]
    assert ["on a" in episode.observation for episode in batch.groups[0]] == [True, False, False, False, True]
    assert not env.verifiable


def test_a_ready_retriever_is_used_as_it_is(ask):
    passages = ["Own\nsome words"]
    env = ask(retriever=Retriever(passages, seed=3), corpus=None)
    assert "Title: Own" in env.step(search("words"))[0]
    assert env.fingerprint == ask(corpus=passages, retriever_seed=3).fingerprint
    assert pickle.loads(pickle.dumps(env)).snapshot() == env.snapshot()
    with pytest.raises(UsageError, match="noise has no effect"):
        ask(retriever=Retriever(passages), corpus=None, noise=0.1)


def test_a_servers_failure_is_raised_and_not_shown(ask, no_waiting):
    with serve(lambda request: request.send(b"broken", 500)) as url:
        env = ask(retriever=f"{url}/retrieve", corpus=None)
        with pytest.raises(ServerError):
            env.step(search("x"))
    assert env.snapshot().turn == 0


def test_a_pickle_does_not_carry_the_passages(ask):
    assert b"lobbyist" not in pickle.dumps(ask())


@pytest.mark.parametrize("rules", ["upstream", "strict"])
@pytest.mark.parametrize("gold", ["Paris", "A+", "!!!", "the </answer> tag", "<search>x</search>"])
@pytest.mark.parametrize("wasted", [0, 4])
def test_the_oracle_wins(ask, rules, gold, wasted):
    env = ask(gold, rules=rules)
    for _ in range(wasted):
        env.step("junk")
    assert finish(env)["success"]


def test_the_oracle_says_when_nothing_wins(ask):
    with pytest.raises(DeadEndError):
        ask(grader=lambda said, golds: 0).oracle_action()


def test_chat_continues_one_message(ask):
    env = ask()
    batch = Batch(env, env.task_ids, group_size=1)
    batch.step([search("zzz") + "<information>made up"])
    assert batch.messages()[0][1:] == [
        {"role": "assistant", "content": search("zzz") + "\n\n<information></information>\n\n"}
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"grader": "exact"}, "no grader 'exact'; choose from em, f1"),
        ({"grader": 3}, "a grader is a function"),
        ({"prompt": "Hello"}, "must contain {question}"),
        ({"top_k": 0}, "top_k=0"),
        ({"noise": 2}, "noise=2"),
        ({"corpus": "wiki18"}, "did you mean 'wiki-18'"),
        ({"corpus": 5}, "a corpus is a path"),
        ({"retriever": "bm-25"}, "did you mean 'bm25'"),
        ({"max_observation_chars": 10}, "max_observation_chars=10"),
    ],
)
def test_wrong_arguments(ask, arguments, message):
    with pytest.raises(UsageError, match=message):
        ask(**arguments)

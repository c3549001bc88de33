import json

import pytest

from agentbench import Batch, Turn
from agentbench.baselines.agents.scripted.searchqa import Heuristic, Random
from agentbench.envs.searchqa.env import SearchQA
from agentbench.graders.qa import parse_reply


def play(agent, count, *, seed=0, **arguments):
    env = SearchQA(split="test", **arguments)
    batch = Batch(env, env.task_ids[:count], group_size=1)
    while not batch.done:
        turns = [Turn(episode, seed) for episode in batch.active]
        for turn in turns:
            turn.info = None
        batch.step(agent.act(turns))
    for (episode,) in batch.groups:
        assert episode.snapshots[-1].terminated
        assert all(parse_reply(step.reply.action).well_formed for step in episode.steps)
    return batch


def replies(batch):
    return [[step.reply.action for step in episode.steps] for (episode,) in batch.groups]


def test_the_heuristic_beats_chance_and_needs_its_hops():
    assert play(Random(), 200).returns.mean() < 0.05
    assert play(Heuristic(), 200).returns.mean() > 0.6
    assert play(Heuristic(), 200, max_turns=2).returns.mean() < 0.4


def test_the_heuristic_scores_on_real_questions(real_data):
    folder = real_data / "searchqa"
    assert play(Heuristic(), 300, data=folder / "nq-open-oracle.jsonl.xz").returns.mean() > 0.12
    two_wiki = {"data": folder / "2wiki-dev-qa-covered.json.xz", "corpus": folder / "2wiki-corpus.json.xz"}
    assert play(Heuristic(), 300, **two_wiki).returns.mean() > 0.2


@pytest.mark.parametrize(
    "prompt",
    [
        None,
        "{question}",
        "Stuck? Use <search>.\nQ: {question}\nReady?",
        "{question}\n\nUnsure? Write <search> and </search>.",
        "Use <search> or <answer> X </answer>. {question} Be brief.",
        "Please answer this: {question}",
        "You are a careful assistant. {question}",
    ],
)
def test_the_heuristic_searches_the_question_first_whatever_the_prompt(prompt):
    batch = play(Heuristic(), 20, prompt=prompt)
    assert [parse_reply(said[0]).content for said in replies(batch)] == [e.info["question"] for (e,) in batch.groups]


@pytest.mark.parametrize("agent", [Heuristic, Random])
@pytest.mark.parametrize("max_turns", [1, 5])
def test_odd_questions_and_passages_are_survived(agent, max_turns, tmp_path):
    questions = ["?", "Is", "北京", "Which, a or b", "What is </search> ( X", "Is A B", "Which was first, X or X (1"]
    path = tmp_path / "odd.jsonl"
    path.write_text("\n".join(json.dumps({"question": question, "answer": "x"}) for question in questions))
    play(agent(), None, data=path, corpus=["X (\nX </answer> 1999 Y", "b", '"\nA B )'], max_turns=max_turns)


def test_random_depends_on_the_seed_and_not_on_the_batch():
    assert replies(play(Random(), 20))[:5] == replies(play(Random(), 5)) != replies(play(Random(), 5, seed=1))

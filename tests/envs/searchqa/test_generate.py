import re
from collections import Counter

import pytest

from agentbench import Batch
from agentbench.envs.searchqa import generate
from agentbench.envs.searchqa.env import SearchQA
from agentbench.graders import qa_normalize
from agentbench.graders.qa import parse_reply

TWO_WAY = ("comparison", "bridge_comparison", "yes_no")


@pytest.fixture(scope="module", params=[("all", 0, 0), ("test", 1, 7)], ids=str)
def env(request):
    split, world_seed, retriever_seed = request.param
    return SearchQA(split=split, world_seed=world_seed, retriever_seed=retriever_seed, grader="format")


def test_sizes_and_splits():
    splits = [SearchQA(split=name) for name in (None, "dev", "test")]
    assert [len(split.tasks) for split in splits] == [3200, 400, 800]
    assert SearchQA(split="all").tasks == tuple(task for split in splits for task in split.tasks)
    assert len({split.retriever.fingerprint for split in splits}) == 1
    assert len(splits[0].retriever) >= 5000
    evidence = [{hop.passage for task in split.tasks for hop in task.hops} for split in splits]
    names = [{hop.found for task in split.tasks for hop in task.hops if hop.found[0].isalpha()} for split in splits]
    for sets in (evidence, names):
        assert len(set().union(*sets)) == sum(map(len, sets))


def test_the_oracle_finds_every_fact_with_names_that_it_has_seen(env):
    corpus = generate.builtin_corpus(env.options.world_seed)
    for task in env.tasks:
        seen, info = env.reset(options={"task": task.id})
        shown = set()
        while not env.snapshot().done:
            reply = env.oracle_action()
            query = parse_reply(reply).content
            assert all(word in seen or word in "The yes no" for word in re.findall(r"\b[A-Z0-9]\w+", query)), reply
            observation, reward, _, _, info = env.step(reply)
            seen += observation
            shown.update(info["passages"])
        assert (reward, info["success"]) == (1, True)
        for hop in task.hops:
            passage = corpus[int(hop.passage)]
            assert hop.passage in shown
            assert hop.found in passage.text
            assert passage.title.strip('"') in hop.need


def test_one_search_of_the_question_does_not_solve_a_multi_hop_task(env):
    tasks = [task for task in env.tasks if task.type != "1hop"]
    batch = Batch(env, [task.id for task in tasks], group_size=1)
    batch.step([f"<search>{task.question}</search>" for task in tasks])
    for task, (episode,) in zip(tasks, batch.groups, strict=True):
        assert not {hop.passage for hop in task.hops} <= set(episode.info["passages"])
        assert task.type in TWO_WAY or task.golds[0] not in episode.observation


def test_each_answer_follows_from_the_facts(env):
    assert len({task.question for task in env.tasks}) == len(env.tasks)
    for task in env.tasks:
        (gold,) = task.golds
        ends = task.hops[len(task.hops) // 2 - 1].found, task.hops[-1].found
        if task.type == "yes_no":
            assert gold == ("yes" if ends[0] == ends[1] else "no")
        elif task.type in TWO_WAY:
            asked, left, right = re.fullmatch(r"(.*), (.*) or (.*)\?", task.question).groups()
            one, other = (int(end.replace(",", "")) for end in ends)
            assert one != other
            assert task.hops[0].query.startswith(left)
            assert gold == (left if (one < other) == bool(re.search("first|earlier|smaller", asked)) else right)
        else:
            assert (gold, f"{len(task.hops)}hop") == (ends[1], task.type)


def test_no_answer_can_be_guessed(env):
    opened = [task for task in env.tasks if task.type not in TWO_WAY]
    assert not any(task.golds[0] in task.question for task in opened)
    assert max(Counter(task.golds for task in opened).values()) < 0.01 * len(opened)
    for kind in TWO_WAY:
        tasks = [task for task in env.tasks if task.type == kind]
        firsts = [task.golds == ("yes",) or f", {task.golds[0]} or " in task.question for task in tasks]
        assert sum(firsts) * 2 == len(tasks)
        assert 0.3 < sum(firsts[::2]) / len(firsts[::2]) < 0.7


def test_the_first_tasks_are_a_fair_sample(env):
    first, whole = (Counter(task.type for task in tasks) for tasks in (env.tasks[:10], env.tasks))
    assert len(first) == 7
    assert {kind: count * len(env.tasks) // 10 for kind, count in first.items()} == whole
    assert all(env.chat.skill(kind) != env.chat.skill() for kind in whole)


def test_names_are_unique_but_many_are_nearly_alike():
    worlds, encyclopedia = generate.build_worlds(0)
    names = [entity.name for world in worlds for group in world.entities.values() for entity in group]
    assert len(set(map(qa_normalize, names))) == len(names)
    assert len(names) - len({re.sub("[aeiou]", "_", name) for name in names}) > 200
    for passage in encyclopedia.passages:
        assert len(passage.text.split()) <= 100
        assert passage.title.startswith('"') == (" " in passage.title)


def test_the_cache_gives_what_was_drawn():
    env = SearchQA(split="dev")
    assert env.tasks == generate.draw_split(0, "dev", env.retriever).tasks


def test_another_seed_gives_another_world():
    one, other = (SearchQA(split="test", world_seed=seed) for seed in (0, 1))
    assert one.fingerprint != other.fingerprint
    assert len({task.question for task in one.tasks} & {task.question for task in other.tasks}) < 5


@pytest.mark.parametrize("wasted", range(5))
def test_the_oracle_wins_after_wasted_turns(wasted):
    env = SearchQA(split="test", noise=0.5)
    for task in env.task_ids[:10]:
        env.reset(options={"task": task})
        for turn in range(5):
            *_, terminated, _, info = env.step("<search>river</search>" if turn < wasted else env.oracle_action())
            if terminated:
                break
        assert info["success"]

import pickle
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import agentbench
from agentbench import Batch, Reply, UsageError
from agentbench.core import registry
from agentbench.core.registry import resolve
from agentbench.core.splits import select_splits
from tests.toy import Count, solve


def tasks(env, count):
    return [env.reset()[1]["task"] for _ in range(count)]


def test_unseeded_resets_walk_a_shuffle_keyed_by_the_seed():
    env = Count()
    walk = [env.reset(seed=17)[1]["task"], *tasks(env, 23)]
    assert walk[0] == "t5"
    assert sorted(walk[:12]) == sorted(walk[12:]) == sorted(env.task_ids)
    assert walk[:12] != walk[12:]
    assert [env.reset(seed=np.int64(17))[1]["task"], *tasks(env, 23)] == walk
    assert [env.reset(seed=5)[1]["task"], *tasks(env, 23)] != walk


def test_a_first_unseeded_reset_draws_entropy_in_the_train_split_alone():
    seeded = Count(split="test")
    assert tasks(Count(split="test"), 12) == [seeded.reset(seed=0)[1]["task"], *tasks(seeded, 11)]
    assert tasks(Count(size=1000), 8) != tasks(Count(size=1000), 8)


def test_a_wrong_reset_leaves_the_episode_running():
    env = Count()
    env.reset(seed=1)
    env.step("up")
    with pytest.raises(UsageError, match="no option 'tsak'"):
        env.reset(options={"tsak": "t1"})
    assert env.snapshot().turn == 1


def test_restoring_gives_back_the_turns():
    env = Count(max_turns=2)
    env.reset(seed=0)
    start = env.snapshot()
    for _ in range(3):
        env.restore(start)
        assert [env.step(action)[1:4] for action in ("up", "stop")] == [(0, False, False), (1, True, False)]


def test_paths_are_absolute_and_outside_the_fingerprint(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    env = Count(data=Path("some.jsonl"))
    monkeypatch.chdir("/")
    assert pickle.loads(pickle.dumps(env)).options.data == str(tmp_path / "some.jsonl")
    assert env.fingerprint == Count().fingerprint
    with pytest.raises(UsageError, match="did you mean 'builtin'"):
        Count(data="bultin")


def test_render():
    env = Count(render_mode="ansi")
    assert env.reset(seed=2)[0] == env.render() == "at 0 of 3"
    with pytest.raises(UsageError, match="choose from ansi"):
        Count(render_mode="rgb_array")


def test_async_vectors_refuse_shared_memory_instead_of_corrupting_text():
    with pytest.raises(ValueError, match="shared_memory"):
        gymnasium.vector.AsyncVectorEnv([Count])


@pytest.mark.parametrize("name", ["searchqa", "SEARCHQA", "SearchQA-v0", "agentbench:agentbench/SearchQA-v0"])
def test_names(name):
    assert resolve(name).id == "agentbench/SearchQA-v0"


@pytest.mark.parametrize(
    ("requested", "present", "expected"),
    [
        (None, ["test", "train"], ("train",)),
        (None, ["test"], ("test",)),
        ("validation", ["dev", "train"], ("dev",)),
        ("test", ["dev", "train"], ("dev",)),
        ("all", ["extra", "test", "train"], ("train", "test", "extra")),
        ("test", [], ()),
    ],
)
def test_splits(requested, present, expected):
    assert select_splits(requested, present) == expected


@pytest.mark.parametrize(("requested", "present"), [("train", ["test"]), ("test", ["train"]), ("tset", [])])
def test_a_missing_split_is_never_replaced_by_one_that_would_leak(requested, present):
    with pytest.raises(UsageError, match="no split"):
        select_splits(requested, present)


def test_a_batch_lets_finished_episodes_rest():
    env = Count()
    running = env.reset(seed=3), env.snapshot()
    batch = Batch(env, ["t0", "t2"], group_size=3)
    sizes = []
    while not batch.done:
        sizes.append(len(batch.messages()))
        batch.step(["stop" if each.repeat == 2 else solve(each.observation, each.info) for each in batch.active])
    assert sizes == [6, 4, 2, 2]
    assert batch.returns.tolist() == [[1, 1, 0], [1, 1, 0]]
    assert env.snapshot() is running[1]


def test_a_batch_starts_from_branches_and_snapshots():
    env = Count()
    parent = agentbench.Episode(env, "t1")
    for action in ("up", "up", "stop"):
        parent.step(action)
    batch = Batch(env, [parent.branch(1), parent.snapshots[1], parent.snapshots[0]], group_size=2)
    of_branch, _, of_snapshot, _, of_start, _ = batch.messages()
    assert of_branch == parent.branch(1).messages()
    assert of_snapshot == [{"role": "user", "content": "Count.\n\nat 0 of 2\n\nat 1 of 2"}]
    assert of_start == parent.branch(0).messages()
    while not batch.done:
        batch.step(["stop" if each.repeat else solve(each.observation, each.info) for each in batch.active])
    assert batch.returns.tolist() == [[1, 0]] * 3
    assert (batch.groups[0][0].digest, len(parent.steps)) == (parent.digest, 3)
    for starts, message in (([parent], "is over"), (parent.snapshots[-1:], "is over"), (parent.snapshots[0], "a list")):
        with pytest.raises(UsageError, match=message):
            Batch(env, starts)
    for start in (parent.branch(1), parent.snapshots[1]):
        with pytest.raises(UsageError, match="another fingerprint"):
            Batch(Count(max_turns=9), [start])


@pytest.mark.parametrize("name", ["searchqa", "textcraft", "alfworld", "webshop"])
def test_a_batch_reads_raw_text_under_every_preset(name):
    env = registry.make(name, {"split": "test"})
    for chat in (None, "react", {"chat": "tools", "window": 2}):
        batch = Batch(env, env.task_ids[:1], group_size=1, chat=chat)
        (episode,) = batch.active
        while not batch.done:
            env.restore(episode.snapshots[-1])
            written = episode.chat.text(Reply(env.oracle_action()))
            batch.step_text([f"<think>Not <answer>no</answer> or <action>look</action>.</think>\n{written}"])
        assert episode.info["success"]
        assert episode.steps[-1].reply.text.endswith(written)


def test_a_batch_names_what_is_wrong_with_its_chat_or_texts():
    with pytest.raises(UsageError, match="did you mean 'layout'"):
        Batch(Count(), ["t0"], chat={"layot": "turns"})
    with pytest.raises(UsageError, match="one text for each"):
        Batch(Count(), ["t0"], group_size=1).step_text([None])
    knapsack = registry.make("knapsack", {})
    with pytest.raises(UsageError, match="not a text environment"):
        Batch(knapsack, knapsack.task_ids[:1], group_size=1).step_text(["1"])


def test_a_wrong_batch_step_moves_nothing():
    batch = Batch(Count(), ["t0"], group_size=2)
    with pytest.raises(TypeError):
        batch.step(["up", 3])
    with pytest.raises(UsageError, match="each of the 2 active"):
        batch.step(["up"])
    assert [len(episode.steps) for episode in batch.active] == [0, 0]
    batch.step([Reply(error=OSError()), "stop"])
    assert np.isnan(batch.returns).tolist() == [[True, False]]


def test_wrappers_are_refused_rather_than_bypassed():
    with pytest.raises(UsageError, match="TransformReward would have no effect"):
        Batch(gymnasium.wrappers.TransformReward(Count(), abs), ["t0"])


def test_a_branch_equals_a_fresh_episode_and_leaves_its_parent_alone():
    def played(actions):
        batch = Batch(Count(), ["t1"], group_size=1)
        for action in actions:
            batch.step([action])
        return batch.groups[0][0]

    parent = played(["up", "up", "stop"])
    branch = parent.branch(1)
    assert (branch.digest, branch.observation) == (played(["up"]).digest, "at 1 of 2")
    assert branch.step("stop") == 0
    assert branch.digest == played(["up", "stop"]).digest
    assert parent.digest == played(["up", "up", "stop"]).digest
    with pytest.raises(agentbench.UsageError, match="turn 4"):
        parent.branch(4)

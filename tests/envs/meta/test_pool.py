import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from agentbench import AgentBenchError, UsageError
from agentbench.envs.meta.env import MetaPointMaze
from agentbench.envs.meta.pool import TrialPool, WorkerDiedError, deal
from agentbench.envs.meta.vector import MazeBatch, SnapshotBatch
from tests.envs.meta.drift import Drift, is_alive


def follow_oracle(batch, env, count):
    """All that a batch shows while its rows, in falling order and some at rest, follow the oracle."""
    rows, left, seen = np.arange(count)[::-1], np.full(count, env.episodes), []
    while len(rows):
        moving = rows[(rows + len(seen)) % 3 > 0]
        batch.step(moving, actions := batch.oracle_actions(moving))
        observation = batch.observe(rows)
        seen.append([(each.dtype, each.shape, each.tobytes()) for each in (actions, *observation.values())])
        left[rows] -= observation["done"] * np.isin(rows, moving)
        rows = rows[left[rows] > 0]
    return seen, batch.successes.tolist()


def test_the_mazes_batch_stays_in_the_process_and_has_the_environments_oracle():
    env, tasks, pool = MetaPointMaze(episodes=2), np.array([4, 0, 7]), TrialPool(2)
    batch = pool.batch(env, tasks)
    assert isinstance(batch, MazeBatch)
    assert not pool.pids
    seen, successes = follow_oracle(batch, env, 3)
    assert (seen, successes) == follow_oracle(SnapshotBatch(env, tasks), env, 3)
    assert successes == [[True, True]] * 3


def test_a_deal_keeps_families_together_unless_that_costs_balance():
    families = np.array(list("abcd" * 5))
    owners = deal(families, np.ones(20), 2)
    assert [set(families[owners == worker]) for worker in (0, 1)] == [{"a", "b"}, {"c", "d"}]
    costs = np.array([2.0, 3, 2, 1])
    assert np.bincount(deal(families[:4], costs, 2), costs).tolist() == [4, 4]
    rng = np.random.default_rng(0)
    for _ in range(100):
        kinds, workers = rng.integers(10, size=rng.integers(1, 60)), int(rng.integers(1, 9))
        costs = rng.uniform(0.4, 1.2, 10)[kinds]
        loads = np.bincount(deal(kinds, costs, workers), costs)
        assert len(loads) <= workers
        assert loads.max() <= 1.03 * (costs.sum() / workers + (1 - 1 / workers) * costs.max())


def test_an_environment_that_cannot_be_pickled_is_refused():
    class Locked(Drift):
        unsendable = (each for each in "")

    with pytest.raises(UsageError, match="cannot be sent to workers"):
        TrialPool(2).batch(Locked(), np.arange(2))


@pytest.mark.slow
def test_workers_show_what_one_process_does_and_learn_the_costs(monkeypatch):
    monkeypatch.setenv("DRIFT", "slow")
    with contextlib.closing(TrialPool(2)) as pool:
        train, dev, tasks = Drift(split="train"), Drift(split="dev"), np.array([8, 1, 3, 0, 4, 3])
        first, second = pool.batch(train, tasks), pool.batch(dev, tasks[1:2])
        monkeypatch.delenv("DRIFT")
        assert follow_oracle(first, train, 6) == follow_oracle(SnapshotBatch(train, tasks), train, 6)
        assert follow_oracle(second, dev, 1) == follow_oracle(SnapshotBatch(dev, tasks[1:2]), dev, 1)
        owners = pool.batch(train, tasks)._owners
        assert owners[0] not in owners[1:], "the slow trial has a worker of its own"
        pids = pool.pids
        assert len(pids) == 2
    assert not any(map(is_alive, pids))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("how", "kind", "message"),
    [
        ("raise", KeyError, "(?s)no such joint.*in _misbehave"),
        ("stuck", AgentBenchError, "a worker failed with StuckError: task 8"),
        ("die", WorkerDiedError, r"a worker process died \(signal 9\)"),
    ],
)
def test_a_workers_failure_reaches_the_caller(monkeypatch, how, kind, message):
    monkeypatch.setenv("DRIFT", how)
    pool = TrialPool(2)
    batch, pids = pool.batch(Drift(), np.array([8])), pool.pids
    with pytest.raises(kind, match=message):
        batch.step(np.array([0]), np.zeros((1, 1)))
    assert pids
    assert not any(map(is_alive, pids))


SCRIPT = """
import signal
import time
import numpy as np
from agentbench.envs.meta.pool import TrialPool
from tests.envs.meta.drift import Drift

class Own(Drift):
    def _reset_attempt(self, task, attempt):
        return 7.0

signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits an ignored one.
print("begun")
pool = TrialPool(2)
print(pool.batch(Own(), np.array([0])).observe(np.array([0]))["state"].item(), *pool.pids, flush=True)
try:
    time.sleep(600)
except KeyboardInterrupt:
    pass
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize("end", ["Ctrl-C", "kill"])
def test_a_script_without_a_guard_runs_once_and_leaves_no_worker(tmp_path, end):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    variables = os.environ | {"PYTHONPATH": str(Path(__file__).parents[3])}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([sys.executable, script], env=variables, start_new_session=True, **pipes) as parent:
        try:
            begun, (state, worker) = parent.stdout.readline(), parent.stdout.readline().split()
            assert (begun, state, is_alive(worker)) == ("begun\n", "7.0", True)
            time.sleep(0.1)
            os.killpg(parent.pid, signal.SIGINT) if end == "Ctrl-C" else parent.kill()
            # The output ends only when every process that the script started has ended.
            assert parent.communicate(timeout=60)[0] == ""
        finally:
            parent.kill()

"""How much faster two workers collect a training's steps than one process. It needs two idle cores."""

import contextlib
import statistics
import time

import numpy as np
import pytest

from agentbench.envs.meta.env import MetaWorldML10
from agentbench.envs.meta.pool import TrialPool

TRIALS, ATTEMPTS, HORIZON, ROUNDS = 50, 1, 130, 3


def test_two_workers_against_one(report):
    torch = pytest.importorskip("torch")
    pytest.importorskip("metaworld")
    from agentbench.baselines.metta.config import Architecture
    from agentbench.baselines.metta.network import Policy
    from agentbench.baselines.metta.rollouts import play

    def collect(pool, env):
        began, cpu = time.perf_counter(), time.process_time() + pool.cpu_seconds
        rollouts = play(policy, env, np.arange(TRIALS), torch.Generator().manual_seed(0), pool.batch)
        return rollouts.raw.tobytes(), time.perf_counter() - began, time.process_time() + pool.cpu_seconds - cpu

    short, env = (MetaWorldML10(split="train", protocol="metta", episodes=ATTEMPTS, horizon=n) for n in (10, HORIZON))
    architecture = Architecture(layers=2, width=64, heads=4, chunk=128)
    policy = Policy("metta", architecture, env.state_size, env.action_size, env.top_reward)
    with contextlib.closing(TrialPool(2)) as two:
        pools = (TrialPool(1), two)
        # This builds the simulators, and the second time those that the measured costs move to another worker.
        for pool in (*pools, two):
            collect(pool, short)
        # In turn, so that a change of load falls on both.
        rounds = [[collect(pool, env) for pool in pools] for _ in range(ROUNDS)]
    assert len({played for each in rounds for played, _, _ in each}) == 1
    steps = TRIALS * ATTEMPTS * HORIZON
    alone, shared = (steps / statistics.median(each[side][1] for each in rounds) for side in (0, 1))
    what = f"METTA on ML10, {TRIALS} trials, {torch.get_num_threads()} torch threads, two workers against one"
    report(f"{what}: steps a second", f"{shared / alone:.2f}x ({alone:,.0f} to {shared:,.0f})", "at least 1.7x")
    report(f"{what}: CPU time", f"{statistics.median(each[1][2] / each[0][2] for each in rounds):.2f}x")

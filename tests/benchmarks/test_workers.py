"""How much faster two workers collect a training's steps than one process. It needs two idle cores."""

import contextlib
import time

import numpy as np
import pytest

from agentbench.envs.meta.env import MetaWorldML10
from agentbench.envs.meta.pool import TrialPool

TRIALS = 50
POLICIES = {"laptop": {}, "paper": {"layers": 2, "width": 64, "heads": 4, "chunk": 128}}


@pytest.fixture
def torch():
    """With one thread, since others would spin on the workers' cores if torch was imported before `train`."""
    torch = pytest.importorskip("torch")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield torch
    torch.set_num_threads(threads)


def test_two_workers_against_one(report, torch):
    """Each side plays one whole attempt of 50 trials. Acting is not shared out, so the policy's size matters."""
    pytest.importorskip("metaworld")
    from agentbench.baselines.metta.config import Architecture
    from agentbench.baselines.metta.network import Policy
    from agentbench.baselines.metta.rollouts import play

    def collect(policy, env, pool):
        began, cpu = time.perf_counter(), time.process_time()
        rollouts = play(policy, env, np.arange(TRIALS), torch.Generator().manual_seed(0), pool.batch)
        return rollouts.raw.tobytes(), time.perf_counter() - began, time.process_time() - cpu

    short, env = (MetaWorldML10(split="train", protocol="metta", episodes=1, horizon=n) for n in (10, None))
    with contextlib.closing(TrialPool(2)) as two:
        for name, shape in POLICIES.items():
            torch.manual_seed(0)
            policy = Policy("metta", Architecture(**shape), env.state_size, env.action_size, env.top_reward)
            # This builds the simulators, and the second time those that the measured costs move to another worker.
            for pool in (TrialPool(1), two, two):
                collect(policy, short, pool)
            (played, alone, whole), (again, shared, kept) = (collect(policy, env, pool) for pool in (TrialPool(1), two))
            assert played == again
            what, steps = f"ML10, METTA of the {name} preset's size", TRIALS * env.horizon
            measured = f"{alone / shared:.2f}x ({steps / alone:,.0f} to {steps / shared:,.0f})"
            report(f"{what}: steps a second of two workers against one", measured, "at least 1.7x")
            bound = f"{kept / whole:.0%}, which allows {2 * whole / (whole + kept):.2f}x"
            report(f"{what}: CPU time that stays in the training's process", bound)

"""How much faster two workers collect a training's steps than one process. It needs two idle cores."""

import contextlib
import time

import numpy as np
import pytest

from agentbench.baselines.training.threads import torch_threads
from agentbench.envs.meta.env import MetaWorldML10
from agentbench.envs.meta.pool import TrialPool

TRIALS, ROUNDS = 50, 7
POLICIES = {"laptop": {}, "paper": {"layers": 2, "width": 64, "heads": 4, "chunk": 128}}


@pytest.fixture
def torch():
    """With one thread, since others would spin on the workers' cores if torch was imported before `train`."""
    torch = pytest.importorskip("torch")
    with torch_threads(1):
        yield torch


def test_two_workers_against_one(report, torch):
    """The sides take turns at one whole attempt of 50 trials. Each worker acts on all, so the policy's size matters."""
    pytest.importorskip("metaworld")
    from agentbench.baselines.metta.config import Architecture
    from agentbench.baselines.metta.network import Policy
    from agentbench.baselines.metta.rollouts import play

    def collect(policy, env, pool):
        began = time.perf_counter()
        rollouts = play(policy, env, np.arange(TRIALS), torch.Generator().manual_seed(0), pool)
        return rollouts.raw.tobytes(), time.perf_counter() - began

    short, env = (MetaWorldML10(split="train", protocol="metta", episodes=1, horizon=n) for n in (10, None))
    with contextlib.closing(TrialPool(2)) as two:
        for name, shape in POLICIES.items():
            torch.manual_seed(0)
            policy = Policy("metta", Architecture(**shape), env.state_size, env.action_size, env.top_reward)
            # This builds the simulators, and the second time those that the measured costs move to another worker.
            for pool in (TrialPool(1), two, two):
                collect(policy, short, pool)
            played, seconds = zip(*(collect(policy, env, pool) for pool in (TrialPool(1), two) * ROUNDS), strict=True)
            assert len(set(played)) == 1
            alone, shared = TRIALS * env.horizon / np.reshape(seconds, (ROUNDS, 2)).T
            what, ratios = f"ML10, METTA of the {name} preset's size", shared / alone
            measured = f"{np.median(ratios):.2f}x (rounds from {ratios.min():.2f}x to {ratios.max():.2f}x)"
            report(f"{what}: two workers against one, median", measured, "at least 1.7x")
            report(f"{what}: steps a second, median", f"{np.median(alone):,.0f} and {np.median(shared):,.0f}")

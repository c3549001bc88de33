"""The routing environments beside rl4co, on the same instances and actions, and the memory of a large instance."""

import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
import pytest

from agentbench.baselines.training.threads import torch_threads
from agentbench.core.rng import Rng
from agentbench.envs.combinatorial.rules import rules_for
from tests.conftest import ROOT
from tests.envs.combinatorial.playing import make, write_oplib

SIZE, ROUNDS = 100, 15


@pytest.fixture
def rl4co(monkeypatch):
    """`rl4co.envs`, on one thread, from the folder that `make bench` puts it in."""
    monkeypatch.setattr(sys, "path", [*sys.path, str(Path(sys.prefix) / "rl4co")])
    envs = pytest.importorskip("rl4co.envs", reason="`make bench` installs rl4co")
    with torch_threads(1):
        yield envs


def their_reset(rl4co, name, instances):
    import torch
    from tensordict import TensorDict

    fields = {"depot": instances.coords[:, 0], "locs": instances.coords[:, 1:]}
    if name == "Orienteering":
        fields |= {"prize": instances.prize[:, 1:], "max_length": instances.budget}
    else:
        prize = instances.prize[:, 1:]
        fields |= {"penalty": instances.penalty[:, 1:], "deterministic_prize": prize, "stochastic_prize": prize}
    env = (rl4co.OPEnv if name == "Orienteering" else rl4co.PCTSPEnv)(generator_params={"num_loc": SIZE})
    tensors = {key: torch.tensor(array, dtype=torch.float32) for key, array in fields.items()}
    return env, lambda: env.reset(TensorDict(tensors, batch_size=[len(instances.coords)]))


def nearest_neighbours(instances):
    """Actions [steps, B] for as long as no tour has ended, so that both sides do nothing but step."""
    rules = rules_for(instances)
    state, actions = rules.start(), []
    while state.mask[..., 1:].any(-1).all():
        action = 1 + np.where(state.mask, rules.distances(state.current), np.inf)[..., 1:].argmin(-1)
        state = rules.step(state, action)
        actions.append(action[:, 0])
    return actions


@pytest.mark.parametrize("batch", [1, 1024])
@pytest.mark.parametrize("name", ["Orienteering", "PCTSP"])
def test_steps(benchmark, versus, rl4co, name, batch):
    import torch

    single = make(name, size=SIZE)
    instances = single.instances(single.task_ids[:batch])
    actions = nearest_neighbours(instances)
    tensors = [torch.tensor(action) for action in actions]
    env = single if batch == 1 else gymnasium.make_vec(single.id, batch, size=SIZE, split="test")
    actions = [action.item() for action in actions] if batch == 1 else actions
    upstream, reset = their_reset(rl4co, name, instances)
    ours, theirs = [], []

    def one_round():
        env.reset(seed=0)
        start = time.process_time()
        for action in actions:
            observation = env.step(action)[0]
        ours.append(time.process_time() - start)
        state = reset()
        start = time.process_time()
        for action in tensors:
            state.set("action", action)
            state = upstream.step(state)["next"]
        theirs.append(time.process_time() - start)
        # rl4co keeps a margin of 1e-6 and counts in float32, so the odd node at the edge of a budget may differ.
        assert (observation["action_mask"] != state["action_mask"].numpy()).mean() < 1e-4

    benchmark.pedantic(one_round, rounds=ROUNDS * (8 if batch == 1 else 1))
    mine, other = (statistics.median(times) / len(actions) for times in (ours, theirs))
    versus(f"{name}: step, batch of {batch:,}", "rl4co", mine, other)


@pytest.mark.parametrize("name", ["Orienteering", "PCTSP"])
def test_random_play_with_resets(report, name):
    envs, rng = gymnasium.make_vec(f"agentbench/{name}-v0", 1024, size=SIZE), np.random.default_rng(0)
    mask, seconds, moves = envs.reset(seed=0)[0]["action_mask"], 0.0, 0
    for _ in range(300):
        actions = (mask * rng.random(mask.shape)).argmax(-1)
        start = time.process_time()
        observation, _, _, _, info = envs.step(actions)
        seconds += time.process_time() - start
        mask, moves = observation["action_mask"], moves + np.count_nonzero(info["turn"])
        assert info["valid"].all()
    report(f"{name}: random moves a second, batch 1,024, drawing new instances", f"{moves / seconds:,.0f}")


_PLAY = """
import json, sys, agentbench
from tests.benchmarks.retrieval_at_scale import peak_bytes
summary = agentbench.evaluate("orienteering", "heuristic", env_options={"data": sys.argv[1]},
                              agent_options={"method": "tsiligirides"}).summary
print(json.dumps([summary.turns, summary.success.mean, peak_bytes()]))
"""


def test_the_memory_of_7000_nodes(report, tmp_path):
    rng = Rng("points")
    points = [(rng.below(10_000), rng.below(10_000)) for _ in range(7000)]
    file = write_oplib(tmp_path / "large.oplib", [rng.between(1, 100) for _ in points], 500_000, points=points)
    turns, success, peak = json.loads(subprocess.check_output([sys.executable, "-c", _PLAY, file], cwd=ROOT))
    assert success == 1
    report(f"Orienteering: peak memory of `eval` on 7,000 nodes, {turns:,} steps", f"{peak / 1e6:.0f} MB", "500 MB")

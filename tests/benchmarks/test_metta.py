"""The cost of one acting step as a trial grows, and of the maze's steps."""

import copy
import statistics
import time

import gymnasium
import numpy as np
import pytest

HORIZON, TRIALS, HISTORIES, TIMED = 500, 10, (1_000, 10_000), 64


def test_time_and_state_against_history(report, device):
    torch = pytest.importorskip("torch")
    from agentbench.baselines.metta.config import Architecture
    from agentbench.baselines.metta.network import Policy

    def act(policy, state, first, count):
        began = time.perf_counter()
        for seen in range(first, first + count):
            action = policy.actor(policy.step(state, tokens[seen % 97], np.full(TRIALS, (seen + 1) % HORIZON == 0)))
        assert action.isfinite().all()
        return (time.perf_counter() - began) / count

    tokens = torch.tensor(np.random.default_rng(0).normal(size=(97, TRIALS, 8)), dtype=torch.float32, device=device)
    for method in ("metta", "transformer"):
        policy = Policy(method, Architecture(layers=2, width=64, heads=4, chunk=128), 4, 2, 1.0).to(device)
        state, states, seen = policy.memory.initial_state(TRIALS), {}, 0
        with torch.inference_mode():
            for history in HISTORIES:
                act(policy, state, seen, history - seen)
                states[history], seen = copy.deepcopy(state), history
            # In turn, so that a change of load falls on both.
            rounds = [[act(policy, copy.deepcopy(states[n]), n, TIMED) for n in HISTORIES] for _ in range(9)]
        short, long = (1e3 * statistics.median(each) for each in zip(*rounds, strict=True))
        small, large = (states[history].nbytes / TRIALS / 1e3 for history in HISTORIES)
        what, target = f"{method} on {device}, 1,000 to 10,000 steps", "within 1.2x" if method == "metta" else ""
        report(f"{what}: time a step", f"{long / short:.2f}x ({short:.2f} to {long:.2f} ms)", target)
        report(f"{what}: state a trial", f"{large / small:.2f}x ({small:,.0f} to {large:,.0f} kB)", target)


@pytest.mark.parametrize("maze", ["easy", "paper"])
def test_maze_steps(report, maze):
    env, vector = (
        gymnasium.make("agentbench/MetaPointMaze-v0", maze=maze),
        gymnasium.make_vec("agentbench/MetaPointMaze-v0", 1024, maze=maze),
    )
    actions = np.random.default_rng(0).uniform(-1, 1, (200, 1024, 2)).astype(np.float32)
    env.reset(seed=0)
    vector.reset(seed=0)
    began = time.perf_counter()
    for action in actions[:20].reshape(-1, 2):
        if env.step(action)[2]:
            env.reset()
    middle = time.perf_counter()
    turns = [vector.step(each)[4]["turn"].max() for each in actions]
    single, batched = 20 * 1024 / (middle - began), 200 * 1024 / (time.perf_counter() - middle)
    assert max(turns) == min(200, env.max_turns)
    report(f"MetaPointMaze, {maze}: steps a second", f"{single:,.0f} singly, {batched:,.0f} at 1,024")

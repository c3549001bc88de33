"""Inference: a greedy rollout from each first move, of which the best is kept. Work goes in parts of bounded size."""

from typing import Any, NamedTuple

import torch

from agentbench.baselines.rwpo.network import Network
from agentbench.baselines.rwpo.rollouts import first_moves, play
from agentbench.baselines.rwpo.views import view_of
from agentbench.envs.combinatorial.instances import Instances
from agentbench.envs.combinatorial.rules import rules_for

_CPU_CELLS, _CARD_CELLS = 1 << 18, 1 << 24
"""The most instances times rollouts times nodes in one part. A CPU is fastest with parts that fit its cache."""
_TABLE_NODES = 2048


class Solution(NamedTuple):
    """An instance's best rollout."""

    actions: list[int]
    """As the environment takes them."""
    score: float


def on_device(instances: Instances, device: Any) -> Instances:
    """NumPy instances as tensors. They keep their types, so that the rules judge a move as the environment does."""
    return instances.map(lambda array: torch.tensor(array, device=device))


def solve(network: Network, instances: Instances, starts: int | None = None) -> list[Solution]:
    """Solve NumPy instances that have no padding, from the `starts` most probable first moves or from all.

    StochasticPCTSP gets one rollout, since choosing among several would use prizes that only a visit reveals.
    """
    device = network.embed.weight.device
    count, size = instances["weight" if network.problem == "knapsack" else "prize"].shape
    starts = 1 if network.problem == "stochasticpctsp" else min(starts or size, size)
    cells = _CPU_CELLS if device.type == "cpu" else _CARD_CELLS
    together = max(1, cells // size**2)
    with torch.no_grad():
        parts = (on_device(instances.select(slice(at, at + together)), device) for at in range(0, count, together))
        return [found for part in parts for found in _solve(network, part, starts, max(1, cells // size))]


def _solve(network: Network, instances: Instances, starts: int, side_by_side: int) -> list[Solution]:
    view = view_of(network.problem, instances, network.architecture.hints)
    rules = rules_for(instances, table=view.nodes.shape[1] <= _TABLE_NODES)
    encoded, sign = network.encode(view), 1 if rules.higher_is_better else -1
    first, valid = first_moves(network, view, encoded, rules, starts)
    rounds = []
    for part in zip(first.split(side_by_side, 1), valid.split(side_by_side, 1), strict=True):
        played = play(network, view, encoded, rules, *part)
        best = (torch.arange(len(first), device=first.device), (sign * played.score).argmax(1))
        found = zip(
            played.actions[best].tolist(), played.steps[best].tolist(), played.score[best].tolist(), strict=True
        )
        rounds.append([Solution(actions[:steps], float(score)) for actions, steps, score in found])
    return [max(candidates, key=lambda each: sign * each.score) for candidates in zip(*rounds, strict=True)]

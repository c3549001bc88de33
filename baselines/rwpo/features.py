"""The network's inputs for a batch of instances: float32 features, in units that suit any size or file.

The paper's inputs are the instance's own numbers and what remains of the budget. `hints` adds figures that follow from
those, which a small network would take long to learn. No feature reads a real prize of StochasticPCTSP.

In shapes, B counts instances, N nodes or items, and R the decisions that are made at once in each instance.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from agentbench.envs.combinatorial.distances import Metric
from agentbench.envs.combinatorial.instances import (
    Instances,
    KnapsackInstances,
    OrienteeringInstances,
    PCTSPInstances,
    Problem,
)

_TABLE_ROWS = 256
"""How many rows of a file's distance table are computed at once."""


class DecoderState(NamedTuple):
    """The part of an environment's state that the decoder sees, for R decisions in each of B instances."""

    mask: Tensor
    """bool [B, R, N]: the legal actions."""
    current: Tensor
    """int64 [B, R]: the node or item that was taken last."""
    remaining: Tensor
    """[B, R]: the budget, capacity or prize that remains, in the instance's own units."""


class FeatureSizes(NamedTuple):
    """How many features describe a node, a state and a move."""

    node: int
    state: int
    move: int


class Features(ABC):
    """The features of B instances of one size."""

    is_routing: ClassVar[bool] = True
    """Whether node 0 is a depot, and nodes have distances."""
    sizes: ClassVar[dict[bool, FeatureSizes]]
    """The numbers of features, without hints and with them."""

    hints: bool
    nodes: Tensor
    """[B, N, sizes.node]"""
    distances: Tensor
    """[B, N, N], in units of the typical distance between neighbours. Only routing with hints has them."""

    @abstractmethod
    def __init__(self, instances: Instances, hints: bool) -> None:
        """Compute the features of instances that hold tensors and have no padding."""

    @abstractmethod
    def state_features(self, state: DecoderState) -> Tensor:
        """The features of each state, [B, R, sizes.state]."""

    @abstractmethod
    def move_features(self, state: DecoderState) -> list[Tensor]:
        """The hints about each next node, each [B, R, N]. In routing the first hint is the node's distance."""

    def action_mask(self, mask: Tensor) -> Tensor:
        """The legal actions that the policy considers, bool [B, R, N]."""
        return mask


class _RoutingFeatures(Features):
    """The features that the routing problems share."""

    def _set_nodes(self, coords: Tensor, table: Tensor | None, *amounts: Tensor) -> None:
        """Set `nodes` and `distances` from coordinates [B, N, 2] and amounts [B, N], such as prizes.

        `table` [B, N, N] holds the distances in the units of `coords`, or is `None` where they are Euclidean.
        """
        self._density = (coords.shape[1] - 1) ** 0.5
        if not self.hints:
            self.nodes = torch.cat([coords, torch.stack(amounts, -1)], -1)
            return
        if table is None:
            table = torch.cdist(coords, coords, compute_mode="donot_use_mm_for_euclid_dist")
        self.distances = table.mul_(self._density)
        self._to_depot = self.distances[:, 0]
        nearest = self.distances.topk(min(4, coords.shape[1]), largest=False).values
        derived = [4 * self._to_depot / self._density - 2, nearest.mean(-1), nearest[..., :2].amax(-1)]
        self.nodes = torch.cat(
            [4 * coords - 2, 3 * (coords - coords[:, :1]), torch.stack([*amounts, *derived], -1)], -1
        )


class OrienteeringFeatures(_RoutingFeatures):
    """The features of Orienteering. A file's nodes are scaled into the unit square, and all prizes to at most 1."""

    sizes: ClassVar = {False: FeatureSizes(3, 1, 0), True: FeatureSizes(8, 3, 2)}

    def __init__(self, instances: OrienteeringInstances, hints: bool) -> None:
        self.hints = hints
        coords, table = instances.coords.float(), None
        self._unit: Tensor | float = 1.0
        if instances.metrics is not None:
            coords, table, self._unit = unit_square(instances.coords, instances.metrics)
        prize = instances.prize.clone()
        prize[:, 0] = 0
        prize = _scale_to_one(prize)
        self._set_nodes(coords, table, 3 * prize - 1.5 if hints else prize)

    def state_features(self, state: DecoderState) -> Tensor:
        left = (state.remaining / self._unit).float()
        if not self.hints:
            return left[..., None]
        spare = (left * self._density - self._to_depot.gather(1, state.current)).clamp(min=0)
        return torch.stack([left.clamp(max=4) - 1, torch.exp(-spare), torch.exp(-spare / 4)], -1)

    def move_features(self, state: DecoderState) -> list[Tensor]:
        away = gather_rows(self.distances, state.current)
        left = (state.remaining / self._unit).float()[..., None] * self._density
        return [away, 2 / (1 + (left - away - self._to_depot[:, None]).clamp_(min=0))]

    def action_mask(self, mask: Tensor) -> Tensor:
        """With hints, bar the depot while a node is in reach, since returning early never pays."""
        if not self.hints:
            return mask
        mask = mask.clone()
        mask[..., 0] &= ~mask[..., 1:].any(-1)
        return mask


class PCTSPFeatures(_RoutingFeatures):
    """The features of both PCTSPs. The stochastic one shows its real prizes only in what remains to collect."""

    sizes: ClassVar = {False: FeatureSizes(4, 1, 0), True: FeatureSizes(9, 3, 2)}

    def __init__(self, instances: PCTSPInstances, hints: bool) -> None:
        self.hints = hints
        prize, penalty = instances.prize.float(), instances.penalty.float()
        self._size = size = prize.shape[1] - 1
        self._prize = prize * size / 2
        amounts = (2 * self._prize - 2, 3 * penalty * size**0.5 - 2) if hints else (prize, penalty)
        self._set_nodes(instances.coords.float(), None, *amounts)

    def state_features(self, state: DecoderState) -> Tensor:
        short = state.remaining.float()
        if not self.hints:
            return short[..., None]
        return torch.stack([2 * short - 1, (short > 0).float(), 4 * state.mask.float().mean(-1) - 2], -1)

    def move_features(self, state: DecoderState) -> list[Tensor]:
        useful = torch.minimum(self._prize[:, None], state.remaining.float()[..., None] * (self._size / 2))
        return [gather_rows(self.distances, state.current), useful]


class KnapsackFeatures(Features):
    """The features of Knapsack. Weights and values are scaled to at most 1."""

    is_routing = False
    sizes: ClassVar = {False: FeatureSizes(2, 1, 0), True: FeatureSizes(4, 3, 2)}

    def __init__(self, instances: KnapsackInstances, hints: bool) -> None:
        self.hints = hints
        self._unit = instances.weight.double().amax(1, keepdim=True).clamp(min=1e-300)
        self._weight = weight = _scale_to_one(instances.weight)
        value = _scale_to_one(instances.value)
        if not hints:
            self.nodes = torch.stack([weight, value], -1)
            return
        ratio = (value + 1e-6).log() - (weight + 1e-6).log()
        order = ratio.argsort(dim=1, descending=True, stable=True)
        fitting = weight.gather(1, order).cumsum(1) <= instances.capacity[:, None] / self._unit
        critical = ratio.gather(1, order.gather(1, fitting.sum(1, keepdim=True).clamp(max=weight.shape[1] - 1)))
        # The surplus is what an item is worth beyond the price of its weight in the fractional knapsack.
        self._surplus = torch.asinh(10 * (value - critical.exp() * weight))
        self.nodes = torch.stack([3 * weight - 1.5, 3 * value - 1.5, (ratio - critical).tanh(), self._surplus / 2], -1)

    def state_features(self, state: DecoderState) -> Tensor:
        room = (state.remaining / self._unit).float().clamp(min=0)
        if not self.hints:
            return room[..., None]
        return torch.stack([room.clamp(max=8) / 4 - 1, torch.exp(-room), torch.exp(-3 * room)], -1)

    def move_features(self, state: DecoderState) -> list[Tensor]:
        spare = ((state.remaining / self._unit).float()[..., None] - self._weight[:, None]).clamp_(min=0)
        return [-self._surplus[:, None].expand_as(spare), 0.2 / (0.1 + spare)]


FEATURES: dict[Problem, type[Features]] = {
    "orienteering": OrienteeringFeatures,
    "pctsp": PCTSPFeatures,
    "stochasticpctsp": PCTSPFeatures,
    "knapsack": KnapsackFeatures,
}


def to_tensors(instances: Instances, device: torch.device) -> Instances:
    """Copy NumPy instances to a device. They keep their dtypes, so the rules judge a move as the environment does."""
    return instances.map(lambda array: torch.tensor(array, device=device))


def gather_rows(table: Tensor, index: Tensor) -> Tensor:
    """Select `table[b, index[b, r]]`, from [B, N, D] and [B, R] to [B, R, D]."""
    count, size, width = table.shape
    rows = index + torch.arange(0, count * size, size, device=table.device)[:, None]
    return table.reshape(-1, width).index_select(0, rows.flatten()).view(count, -1, width)


def _scale_to_one(amounts: Tensor) -> Tensor:
    return (amounts / amounts.double().amax(1, keepdim=True).clamp(min=1e-300)).float()


def unit_square(coords: Tensor, metrics: Sequence[Metric]) -> tuple[Tensor, Tensor, Tensor]:
    """Scale the nodes of files into the unit square, where the policy was trained.

    Return the coordinates [B, N, 2], all distances [B, N, N] in their units, and one unit's length in the file [B, 1].
    """
    count, size, _ = coords.shape
    table, nodes = torch.empty(count, size, size), np.arange(size)
    placed, units = [], []
    for own, distances, metric in zip(coords.cpu().double(), table, metrics, strict=True):
        for first in range(0, size, _TABLE_ROWS):
            rows = slice(first, first + _TABLE_ROWS)
            distances[rows] = torch.tensor(metric.between(nodes[rows, None], nodes))
        points = own if (own != own[0]).any() else _classical_mds(distances.double())
        points = points - points.amin(0)
        points = points / points.max().clamp(min=1e-300)
        # Geographic and pseudo-Euclidean distances are not in the units of their coordinates.
        straight = float((points - points[0]).norm(dim=1).sum())
        unit = (float(distances[0].sum()) / straight if straight else 0.0) or 1.0
        distances /= unit
        placed.append(points.float())
        units.append([unit])
    device = coords.device
    return torch.stack(placed).to(device), table.to(device), torch.tensor(units, dtype=torch.float64, device=device)


def _classical_mds(distances: Tensor) -> Tensor:
    """Points [N, 2] that are about the given distances [N, N] apart, by classical multidimensional scaling."""
    squares = distances**2
    inner = squares.mean(0) + squares.mean(1, keepdim=True) - squares.mean() - squares
    values, vectors = torch.linalg.eigh(inner)
    points = vectors[:, -2:] * values[-2:].clamp(min=0).sqrt()
    # An eigenvector's sign depends on the library, so it is fixed here.
    return (points * torch.where(points[0] > 0, -1, 1)).expand(-1, 2)

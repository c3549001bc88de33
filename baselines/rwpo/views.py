"""What the policy sees of a batch of instances: float32 features, in units that suit any size or file.

The paper's inputs are the instance's own numbers and what remains of the budget. `hints` adds figures that follow from
those, which a small network would take long to learn. Nothing here reads a real prize of StochasticPCTSP.
"""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import torch

from agentbench.baselines.rwpo.geometry import unit_square
from agentbench.envs.combinatorial.instances import (
    Instances,
    KnapsackInstances,
    OrienteeringInstances,
    PCTSPInstances,
    Problem,
)


class Situation(NamedTuple):
    """R decisions in each of B instances: what an environment's observation says of its state."""

    mask: Any
    """bool [B, R, N]"""
    current: Any
    """int64 [B, R]"""
    remaining: Any
    """[B, R], in the instance's own units."""


class Widths(NamedTuple):
    """How many features a node has, a situation, and a move."""

    node: int
    situation: int
    move: int


class View(ABC):
    """B instances of one size, as tensors."""

    routes: ClassVar[bool] = True
    """Whether node 0 is a depot, and there are distances."""
    widths: ClassVar[dict[bool, Widths]]
    """Without hints and with them."""

    hints: bool
    nodes: Any
    """[B, N, widths.node]"""
    distances: Any = None
    """[B, N, N], in about the distance between neighbours. Only with hints."""

    @abstractmethod
    def situation(self, now: Situation) -> Any:
        """[B, R, widths.situation]"""

    @abstractmethod
    def moves(self, now: Situation) -> list[Any]:
        """The hints about each next node, each [B, R, N]. In routing the first is its distance."""

    def choices(self, mask: Any) -> Any:
        """Those of the legal actions that the policy considers."""
        return mask


class _Routing(View):
    def _place(self, coords: Any, table: Any, *amounts: Any) -> None:
        """Set `nodes` and `distances`. `table` is in the units of `coords`, if it is not their Euclidean distance."""
        self._density = (coords.shape[1] - 1) ** 0.5
        if not self.hints:
            self.nodes = torch.cat([coords, torch.stack(amounts, -1)], -1)
            return
        if table is None:
            table = torch.cdist(coords, coords, compute_mode="donot_use_mm_for_euclid_dist")
        self.distances = table.mul_(self._density)
        self._home = self.distances[:, 0]
        nearest = self.distances.topk(min(4, coords.shape[1]), largest=False).values
        derived = [4 * self._home / self._density - 2, nearest.mean(-1), nearest[..., :2].amax(-1)]
        self.nodes = torch.cat(
            [4 * coords - 2, 3 * (coords - coords[:, :1]), torch.stack([*amounts, *derived], -1)], -1
        )


class OrienteeringView(_Routing):
    """A file's nodes are brought into the unit square, and all prizes to at most 1."""

    widths: ClassVar = {False: Widths(3, 1, 0), True: Widths(8, 3, 2)}

    def __init__(self, instances: OrienteeringInstances, hints: bool) -> None:
        self.hints = hints
        coords, table, self._unit = instances.coords.float(), None, 1.0
        if instances.metrics is not None:
            coords, table, self._unit = unit_square(instances.coords, instances.metrics)
        prize = instances.prize.clone()
        prize[:, 0] = 0
        prize = _at_most_one(prize)
        self._place(coords, table, 3 * prize - 1.5 if hints else prize)

    def situation(self, now: Situation) -> Any:
        left = (now.remaining / self._unit).float()
        if not self.hints:
            return left[..., None]
        spare = (left * self._density - self._home.gather(1, now.current)).clamp(min=0)
        return torch.stack([left.clamp(max=4) - 1, torch.exp(-spare), torch.exp(-spare / 4)], -1)

    def moves(self, now: Situation) -> list[Any]:
        away = rows_at(self.distances, now.current)
        left = (now.remaining / self._unit).float()[..., None] * self._density
        return [away, 2 / (1 + (left - away - self._home[:, None]).clamp_(min=0))]

    def choices(self, mask: Any) -> Any:
        """Going home while a node is in reach can never pay."""
        if not self.hints:
            return mask
        mask = mask.clone()
        mask[..., 0] &= ~mask[..., 1:].any(-1)
        return mask


class PCTSPView(_Routing):
    """In StochasticPCTSP `prize` is the expected one, and real ones show only in what remains to collect."""

    widths: ClassVar = {False: Widths(4, 1, 0), True: Widths(9, 3, 2)}

    def __init__(self, instances: PCTSPInstances, hints: bool) -> None:
        self.hints = hints
        prize, penalty = instances.prize.float(), instances.penalty.float()
        self._size = size = prize.shape[1] - 1
        self._prize = prize * size / 2
        amounts = (2 * self._prize - 2, 3 * penalty * size**0.5 - 2) if hints else (prize, penalty)
        self._place(instances.coords.float(), None, *amounts)

    def situation(self, now: Situation) -> Any:
        short = now.remaining.float()
        if not self.hints:
            return short[..., None]
        return torch.stack([2 * short - 1, (short > 0).float(), 4 * now.mask.float().mean(-1) - 2], -1)

    def moves(self, now: Situation) -> list[Any]:
        useful = torch.minimum(self._prize[:, None], now.remaining.float()[..., None] * (self._size / 2))
        return [rows_at(self.distances, now.current), useful]


class KnapsackView(View):
    """Weights and values are brought to at most 1."""

    routes = False
    widths: ClassVar = {False: Widths(2, 1, 0), True: Widths(4, 3, 2)}

    def __init__(self, instances: KnapsackInstances, hints: bool) -> None:
        self.hints = hints
        self._unit = instances.weight.double().amax(1, keepdim=True).clamp(min=1e-300)
        self._weight = weight = _at_most_one(instances.weight)
        value = _at_most_one(instances.value)
        if not hints:
            self.nodes = torch.stack([weight, value], -1)
            return
        ratio = (value + 1e-6).log() - (weight + 1e-6).log()
        order = ratio.argsort(dim=1, descending=True, stable=True)
        fitting = weight.gather(1, order).cumsum(1) <= instances.capacity[:, None] / self._unit
        critical = ratio.gather(1, order.gather(1, fitting.sum(1, keepdim=True).clamp(max=weight.shape[1] - 1)))
        # What an item is worth beyond the price of its weight in the fractional knapsack.
        self._surplus = torch.asinh(10 * (value - critical.exp() * weight))
        self.nodes = torch.stack([3 * weight - 1.5, 3 * value - 1.5, (ratio - critical).tanh(), self._surplus / 2], -1)

    def situation(self, now: Situation) -> Any:
        room = (now.remaining / self._unit).float().clamp(min=0)
        if not self.hints:
            return room[..., None]
        return torch.stack([room.clamp(max=8) / 4 - 1, torch.exp(-room), torch.exp(-3 * room)], -1)

    def moves(self, now: Situation) -> list[Any]:
        spare = ((now.remaining / self._unit).float()[..., None] - self._weight[:, None]).clamp_(min=0)
        return [-self._surplus[:, None].expand_as(spare), 0.2 / (0.1 + spare)]


VIEWS: dict[Problem, Any] = {
    "orienteering": OrienteeringView,
    "pctsp": PCTSPView,
    "stochasticpctsp": PCTSPView,
    "knapsack": KnapsackView,
}


def view_of(problem: Problem, instances: Instances, hints: bool) -> View:
    """The view of a batch of tensors that has no padding."""
    view: View = VIEWS[problem](instances, hints)
    return view


def rows_at(table: Any, index: Any) -> Any:
    """`table[b, index[b, r]]`: from [B, N, D] and [B, R] to [B, R, D]."""
    count, size, width = table.shape
    rows = index + torch.arange(0, count * size, size, device=table.device)[:, None]
    return table.reshape(-1, width).index_select(0, rows.flatten()).view(count, -1, width)


def _at_most_one(amounts: Any) -> Any:
    return (amounts / amounts.double().amax(1, keepdim=True).clamp(min=1e-300)).float()

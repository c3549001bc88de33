"""What orienteering and PCTSP want of a path, in the terms that the local search and the exact solver share."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from agentbench.envs.combinatorial.solvers.graph import Floats, Graph, Nodes, total

_TINY = 1e-12


@dataclass(frozen=True)
class Goal(ABC):
    """A problem on a graph. Every method broadcasts over its arrays."""

    graph: Graph
    prizes: Floats
    gains: Floats
    """What visiting each node adds to the objective."""
    limit: float
    """The budget, or the required prize."""

    def measure(self, path: Nodes) -> tuple[float, float, float]:
        """A path's length, prize and gain."""
        return total(self.graph.edges(path)), total(self.prizes[path]), total(self.gains[path])

    def rate(self, path: Nodes) -> float:
        """A path's merit."""
        return float(self.merit(*self.measure(path)))

    @abstractmethod
    def merit(self, length: Any, prize: Any, gain: Any) -> Floats:
        """Higher for a better path, and -inf for an infeasible one."""

    @abstractmethod
    def priority(self, nodes: Nodes, added: Floats, length: float, prize: float) -> Floats:
        """How much a path wants each node, which would add so much to its length; -inf for not at all."""

    @abstractmethod
    def expendable(self, nodes: Nodes, saved: Floats, length: float, prize: float) -> Floats:
        """How gladly a path gives up each of its nodes, which would save so much length; -inf for not at all."""

    @abstractmethod
    def empty(self) -> Nodes:
        """The path that insertion starts from."""

    @abstractmethod
    def part(self, whole: Nodes, piece: Nodes, others: Nodes) -> Self:
        """The problem of replacing a piece of the path `whole`, with its own nodes and some others to choose from."""

    def _narrowed(self, piece: Nodes, others: Nodes, limit: float) -> Self:
        graph = Graph(self.graph.between, piece[0], np.concatenate([piece[1:-1], others]), piece[-1])
        return type(self)(graph, graph.take(self.prizes), graph.take(self.gains), limit)


class Orienteering(Goal):
    """The most prize within a budget. Of two paths with the same prize, the shorter is better."""

    def merit(self, length: Any, prize: Any, gain: Any) -> Floats:
        return np.where(length <= self.limit, gain * (1 - 1e-9 * length / (self.limit + _TINY)), -np.inf)

    def priority(self, nodes: Nodes, added: Floats, length: float, prize: float) -> Floats:
        ratios = self.prizes[nodes] / np.maximum(added, _TINY)
        return np.where((added <= self.limit - length) & (ratios > 0), ratios, -np.inf)

    def expendable(self, nodes: Nodes, saved: Floats, length: float, prize: float) -> Floats:
        return saved / (self.prizes[nodes] + _TINY) if length > self.limit else np.full(len(nodes), -np.inf)

    def empty(self) -> Nodes:
        return self.graph.path_home(self.limit)

    def part(self, whole: Nodes, piece: Nodes, others: Nodes) -> Self:
        return self._narrowed(piece, others, self.limit - self.measure(whole)[0] + self.measure(piece)[0])


class PrizeCollecting(Goal):
    """The least length plus penalties, with at least the required prize. A node's gain is the penalty that it saves."""

    def merit(self, length: Any, prize: Any, gain: Any) -> Floats:
        return np.where(prize >= self.limit, gain - length, -np.inf)

    def priority(self, nodes: Nodes, added: Floats, length: float, prize: float) -> Floats:
        profit = self.gains[nodes] - added
        if prize >= self.limit:
            return np.where(profit > 0, profit, -np.inf)
        return np.where(profit > 0, profit, profit / (np.minimum(self.prizes[nodes], self.limit - prize) + _TINY))

    def expendable(self, nodes: Nodes, saved: Floats, length: float, prize: float) -> Floats:
        profit, prizes = saved - self.gains[nodes], self.prizes[nodes]
        return np.where((profit > 0) & (prize - prizes >= self.limit), profit / (prizes + _TINY), -np.inf)

    def empty(self) -> Nodes:
        return self.graph.path(())

    def part(self, whole: Nodes, piece: Nodes, others: Nodes) -> Self:
        return self._narrowed(piece, others, self.limit - self.measure(whole)[1] + self.measure(piece[1:-1])[1])


def orienteering(graph: Graph, prizes: Any, budget: float) -> Orienteering:
    """The goal of orienteering, given the prizes of all the instance's nodes."""
    return Orienteering(graph, graph.take(prizes), graph.take(prizes), float(budget))


def prize_collecting(graph: Graph, prizes: Any, penalties: Any, required: float) -> PrizeCollecting:
    """The goal of PCTSP. Where the prizes fall short, every node must be visited, so each counts as one."""
    prizes = graph.take(prizes)
    if total(prizes) < required:
        prizes, required = graph.take(np.ones(graph.names.max() + 1)), graph.size - 2
    return PrizeCollecting(graph, prizes, graph.take(penalties), float(required))

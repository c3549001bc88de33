"""Ways home where a file's distances break the triangle inequality, so that a detour can be the shorter way.

The shortest path home bounds the mask, and so refuses no legal tour. But it may run through visited nodes, so the few
nodes that only a detour makes legal are checked by a search, and no legal move leads to a dead end.
"""

import heapq
import weakref
from collections.abc import Sequence

import numpy as np

from agentbench.envs.combinatorial.arrays import Array, frozen, to_numpy
from agentbench.envs.combinatorial.formats.metric import Metric

_HOME: weakref.WeakKeyDictionary[Metric, tuple[Array, Array]] = weakref.WeakKeyDictionary()


def rows(metrics: Sequence[Metric], nodes: Array, width: int) -> Array:
    """From nodes [B, M] to all: int64 [B, M, width], with 0 in padding."""
    nodes = to_numpy(nodes)
    found = np.zeros((*nodes.shape, width), np.int64)
    for target, metric, origins in zip(found, metrics, nodes, strict=True):
        target[:, : len(metric)] = _rows(metric, origins)
    return found


def legs(metrics: Sequence[Metric], origins: Array, targets: Array) -> Array:
    """Between nodes [B, M]: int64 [B, M]."""
    pairs = zip(metrics, to_numpy(origins), to_numpy(targets), strict=True)
    return np.stack([metric.between(first, second) for metric, first, second in pairs])


def shortest_home(metric: Metric) -> Array:
    """Each node's shortest path to the depot."""
    return _home(metric)[1]


def tighten(metrics: Sequence[Metric], mask: Array, unvisited: Array, current: Array, remaining: Array) -> Array:
    """The mask [B, M, N] without the moves from which no way home through unvisited nodes fits the budget."""
    mask, unvisited, current, remaining = map(to_numpy, (mask, unvisited, current, remaining))
    for row, metric in enumerate(metrics):
        direct, _ = _home(metric)
        count = len(direct)
        left = remaining[row, :, None] - _rows(metric, current[row])
        for rollout, node in np.argwhere(mask[row, :, :count] & (direct > left)):
            if node:
                way = way_home(metric, int(node), unvisited[row, rollout, :count], int(left[rollout, node]))
                mask[row, rollout, node] = way is not None
            else:
                mask[row, rollout, 0] = current[row, rollout] == 0
    return mask


def way_home(metric: Metric, origin: int, unvisited: Array, budget: int) -> list[int] | None:
    """The nodes after `origin` on a way through unvisited ones to the depot within the budget, if any. An A* search."""
    direct, shortest = _home(metric)
    reached = np.full(len(direct), budget + 1)
    reached[origin] = 0
    before = np.zeros(len(direct), np.int64)
    queue = [(0, 0, 0, origin)]
    while queue:
        _, _, spent, node = heapq.heappop(queue)
        if spent > reached[node]:
            continue
        if spent + direct[node] <= budget:
            way = [0]
            while node != origin:
                way.append(node)
                node = int(before[node])
            return way[::-1]
        through = spent + metric.row(node)
        better = np.flatnonzero(unvisited & (through < reached) & (through + shortest <= budget))
        reached[better], before[better] = through[better], node
        for entry in np.stack([(through + shortest)[better], direct[better], through[better], better], 1).tolist():
            heapq.heappush(queue, tuple(entry))
    return None


def _rows(metric: Metric, nodes: Array) -> Array:
    return metric.between(nodes[:, None], np.arange(len(metric)))


def _home(metric: Metric) -> tuple[Array, Array]:
    """The direct way and the shortest path to the depot, by Dijkstra's algorithm a row at a time."""
    if (known := _HOME.get(metric)) is None:
        direct = metric.row(0)
        shortest, settled = direct.copy(), np.zeros(len(direct), bool)
        for _ in direct:
            node = int(np.where(settled, np.iinfo(np.int64).max, shortest).argmin())
            settled[node] = True
            np.minimum(shortest, shortest[node] + metric.row(node), out=shortest)
        known = _HOME[metric] = frozen(direct), frozen(shortest)
    return known

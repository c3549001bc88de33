"""The integer distances of TSPLIB files, and the ways back to the depot under them.

Distances are computed on demand with only +, -, *, / and square roots. IEEE 754 fixes the results of these, so every
CPU gives the same distances.

Rounded or explicit distances can break the triangle inequality, so that a detour is the shortest way to the depot. The
action mask therefore uses the shortest path, and refuses no feasible tour. That path may run through visited nodes, so
a search checks each node that only a detour makes legal, and no legal move leads to a dead end.
"""

import functools
import heapq
import math
import weakref
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from agentbench.envs.combinatorial.arrays import Array, NumpyArray, frozen, to_numpy

AXES = {"EUC_2D": 2, "EUC_3D": 3, "MAN_2D": 2, "MAN_3D": 3, "MAX_2D": 2, "MAX_3D": 3, "CEIL_2D": 2, "ATT": 2, "GEO": 2}
"""The number of coordinates that a node has, for each edge weight type that has coordinates."""

_EARTH_RADIUS = 6378.388
_TSPLIB_PI = 3.141592


@dataclass(frozen=True, eq=False)
class Metric:
    """An instance's symmetric distances, with 0 on the diagonal. They need not obey the triangle inequality."""

    kind: str
    """TSPLIB's `EDGE_WEIGHT_TYPE`."""
    data: NDArray[np.float64] | NDArray[np.int64]
    """The matrix if the kind is `EXPLICIT`, and otherwise the coordinates as the file gives them, a row for a node."""

    def __len__(self) -> int:
        return len(self.data)

    def row(self, node: int) -> NDArray[np.int64]:
        """The distances from one node to all."""
        return self.between(node, np.arange(len(self)))

    def between(self, origins: ArrayLike, targets: ArrayLike) -> NDArray[np.int64]:
        """The distances between nodes, with the indices broadcast as in `matrix[origins, targets]`."""
        first, second = np.asarray(origins), np.asarray(targets)
        if self.kind == "EXPLICIT":
            return np.asarray(self.data[first, second], dtype=np.int64)
        gaps = [np.abs(axis[first] - axis[second]) for axis in self._axes]
        if self.kind.startswith(("MAN", "MAX")):
            length = functools.reduce(np.add if self.kind.startswith("MAN") else np.maximum, gaps) + 0.5
        else:
            square = functools.reduce(np.add, [gap * gap for gap in gaps])
            if self.kind == "GEO":
                length = np.where(first == second, 0, np.searchsorted(_squared_chords(), square, side="right"))
            elif self.kind.startswith("EUC"):
                length = np.sqrt(square) + 0.5
            else:
                length = np.ceil(np.sqrt(square / 10 if self.kind == "ATT" else square))
        return np.asarray(length).astype(np.int64)

    @functools.cached_property
    def _axes(self) -> NDArray[np.float64]:
        """The coordinates, with a row for each axis. GEO's are converted to points on the unit sphere."""
        axes = np.ascontiguousarray(self.data.T, dtype=np.float64)
        if self.kind != "GEO":
            return axes
        latitude, longitude = _TSPLIB_PI * degrees(axes) / 180
        radius = _sine(latitude + math.pi / 2)
        return np.stack([radius * _sine(longitude + math.pi / 2), radius * _sine(longitude), _sine(latitude)])


def degrees(coordinates: NDArray[np.float64]) -> NDArray[np.float64]:
    """Convert GEO's coordinates from degrees.minutes to degrees."""
    whole = np.trunc(coordinates)
    return np.asarray(whole + 5 * (coordinates - whole) / 3)


@functools.cache
def _squared_chords() -> NDArray[np.float64]:
    """The squared chord of the unit sphere for each whole number of kilometres. Searching this table replaces acos."""
    half = _sine(np.arange(int(math.pi * _EARTH_RADIUS) + 1) / (2 * _EARTH_RADIUS))
    return 4 * half * half


def _sine(angle: NDArray[np.float64]) -> NDArray[np.float64]:
    """The sine by Taylor's series, good to 1e-15. The last bit of a library's sine depends on the CPU."""
    angle = angle - 2 * math.pi * np.rint(angle / (2 * math.pi))
    total = np.ones_like(angle)
    for power in range(32, 0, -2):
        total = 1 - total * angle * angle / (power * (power + 1))
    return angle * total


_DEPOT_DISTANCES: weakref.WeakKeyDictionary[Metric, tuple[NumpyArray, NumpyArray]] = weakref.WeakKeyDictionary()


def distance_rows(metrics: Sequence[Metric], nodes: Array, width: int) -> NumpyArray:
    """The distances from nodes [B, M] to all nodes, as int64 [B, M, width] with 0 in the padding."""
    nodes = to_numpy(nodes)
    found = np.zeros((*nodes.shape, width), np.int64)
    for target, metric, origins in zip(found, metrics, nodes, strict=True):
        target[:, : len(metric)] = _rows(metric, origins)
    return found


def leg_lengths(metrics: Sequence[Metric], origins: Array, targets: Array) -> NumpyArray:
    """The distances between pairs of nodes [B, M], as int64 [B, M]."""
    pairs = zip(metrics, to_numpy(origins), to_numpy(targets), strict=True)
    return np.stack([metric.between(first, second) for metric, first, second in pairs])


def shortest_home(metric: Metric) -> NumpyArray:
    """The length of each node's shortest path to the depot."""
    return _depot_distances(metric)[1]


def mask_dead_ends(metrics: Sequence[Metric], mask: Array, unvisited: Array, current: Array, remaining: Array) -> Array:
    """Remove from a mask [B, M, N] the moves after which no path through unvisited nodes gets home in budget."""
    mask, unvisited, current, remaining = map(to_numpy, (mask, unvisited, current, remaining))
    for row, metric in enumerate(metrics):
        direct, _ = _depot_distances(metric)
        count = len(direct)
        left = remaining[row, :, None] - _rows(metric, current[row])
        for rollout, node in np.argwhere(mask[row, :, :count] & (direct > left)):
            if node:
                way = way_home(metric, int(node), unvisited[row, rollout, :count], int(left[rollout, node]))
                mask[row, rollout, node] = way is not None
            else:
                mask[row, rollout, 0] = current[row, rollout] == 0
    return mask


def way_home(metric: Metric, origin: int, unvisited: NumpyArray, budget: int) -> list[int] | None:
    """A path from `origin` through unvisited nodes to the depot within the budget, by A* search, or `None`."""
    direct, shortest = _depot_distances(metric)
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


def _rows(metric: Metric, nodes: NumpyArray) -> NumpyArray:
    return metric.between(nodes[:, None], np.arange(len(metric)))


def _depot_distances(metric: Metric) -> tuple[NumpyArray, NumpyArray]:
    """Each node's direct and shortest distance to the depot, by Dijkstra's algorithm without a full matrix."""
    if (known := _DEPOT_DISTANCES.get(metric)) is None:
        direct = metric.row(0)
        shortest, settled = direct.copy(), np.zeros(len(direct), bool)
        for _ in direct:
            node = int(np.where(settled, np.iinfo(np.int64).max, shortest).argmin())
            settled[node] = True
            np.minimum(shortest, shortest[node] + metric.row(node), out=shortest)
        known = _DEPOT_DISTANCES[metric] = frozen(direct), frozen(shortest)
    return known

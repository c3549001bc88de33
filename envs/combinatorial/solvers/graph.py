"""Distances, and the part of a routing instance that is still to be solved."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Nodes = NDArray[np.intp]
Distance = Callable[[Any, Any], NDArray[Any]]
"""Symmetric distances between nodes, with indices broadcast as in `matrix[origins, targets]`, like `Metric.between`."""

_MATRIX_NODES = 1100
_BLOCK_CELLS = 1 << 17


def euclidean(points: ArrayLike) -> Distance:
    """The distances between points, given as a row of (x, y) for each node."""
    x, y = np.array(np.asarray(points).T, dtype=np.float64, order="C")

    def distance(origins: Any, targets: Any) -> Floats:
        across, up = x[origins] - x[targets], y[origins] - y[targets]
        return np.asarray(np.sqrt(across * across + up * up))

    return distance


def tabulated(matrix: ArrayLike) -> Distance:
    """The distances in a matrix."""
    table = np.asarray(matrix)
    return lambda origins, targets: np.asarray(table[origins, targets])


def total(values: Floats) -> float:
    """A sum taken from left to right, so that it is the same everywhere."""
    return float(values.cumsum()[-1]) if len(values) else 0.0


def blocks(count: int, width: int) -> Iterator[slice]:
    """Slices of `count` rows, each few enough that `width` columns of them stay small."""
    step = max(1, _BLOCK_CELLS // max(1, width))
    return (slice(start, start + step) for start in range(0, count, step))


def open_nodes(size: int, current: int, unvisited: ArrayLike | None) -> Nodes:
    """The nodes that a tour may still take. The depot and the current node are never among them."""
    mask = np.ones(size, dtype=bool) if unvisited is None else np.array(unvisited, dtype=bool)
    mask[[0, current]] = False
    return np.flatnonzero(mask)


class Graph:
    """Some nodes, numbered anew. A path through them runs from 0 to `end`, the last; the two may be one place."""

    def __init__(self, distance: Distance, start: int, inner: Nodes, end: int = 0) -> None:
        self.names: Nodes = np.concatenate([[start], inner, [end]]).astype(np.intp)
        """What the instance calls each node."""
        self.size = len(self.names)
        self.end = self.size - 1
        self._distance = distance
        self._matrix: Floats | None = None
        if self.size <= _MATRIX_NODES:
            self._matrix = np.asarray(distance(self.names[:, None], self.names), dtype=np.float64)

    def between(self, origins: Any, targets: Any) -> Floats:
        """This graph's `Distance`."""
        if self._matrix is not None:
            return self._matrix[origins, targets]  # type: ignore[no-any-return]
        return np.asarray(self._distance(self.names[origins], self.names[targets]), dtype=np.float64)

    def table(self, origins: Nodes, targets: Nodes) -> Floats:
        """A row for each origin and a column for each target."""
        if self._matrix is not None:
            return self._matrix.take(origins, 0).take(targets, 1)
        return self.between(origins[:, None], targets)

    def edges(self, path: Nodes) -> Floats:
        """The length of each step of a path."""
        return self.between(path[:-1], path[1:])

    def outside(self, path: Nodes) -> Nodes:
        """The nodes that are not on a path."""
        mask = np.ones(self.size, dtype=bool)
        mask[path] = False
        return mask.nonzero()[0]

    def take(self, values: ArrayLike) -> Floats:
        """A value for each of the instance's nodes as one for each of this graph's, with 0 at both ends."""
        taken = np.asarray(values, dtype=np.float64)[self.names]
        taken[[0, -1]] = 0
        return taken

    def path(self, route: Iterable[int]) -> Nodes:
        """The path through those of the instance's nodes `route` that this graph has."""
        places = {name: place for place, name in enumerate(self.names[1:-1].tolist(), 1)}
        return np.array([0, *(places.pop(name) for name in route if name in places), self.end], dtype=np.intp)

    def route(self, path: Nodes) -> list[int]:
        """What the instance calls the inner nodes of a path."""
        return list(self.names[path[1:-1]].tolist())

    def ways_home(self) -> tuple[Floats, Nodes]:
        """Dijkstra's shortest paths to `end`: each node's distance, and its next node. Rounding allows short cuts."""
        everyone = np.arange(self.size)
        length, following = self.between(self.end, everyone).copy(), np.full(self.size, self.end)
        waiting = (everyone > 0) & (everyone < self.end)
        for _ in range(self.size - 2):
            node = int(np.where(waiting, length, np.inf).argmin())
            waiting[node] = False
            through = length[node] + self.between(node, everyone)
            shorter = through < length
            length[shorter], following[shorter] = through[shorter], node
        return length, following

    def path_home(self, budget: float) -> Nodes:
        """The direct path if it is within the budget, and otherwise the shortest."""
        if self.between(0, self.end) <= budget:
            return self.path(())
        following, path = self.ways_home()[1], [0]
        while path[-1] != self.end:
            path.append(int(following[path[-1]]))
        return np.array(path, dtype=np.intp)

"""TSPLIB's integer distances, computed on demand.

Only +, -, *, / and square roots are used. IEEE 754 fixes their results, so every CPU gives the same distances.
"""

import functools
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

AXES = {"EUC_2D": 2, "EUC_3D": 3, "MAN_2D": 2, "MAN_3D": 3, "MAX_2D": 2, "MAX_3D": 3, "CEIL_2D": 2, "ATT": 2, "GEO": 2}
"""The edge weight types that have coordinates, with how many a node has."""

_EARTH_RADIUS = 6378.388
_TSPLIB_PI = 3.141592


@dataclass(frozen=True, eq=False)
class Metric:
    """Symmetric distances with 0 on the diagonal. They need not obey the triangle inequality."""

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
        """The coordinates, a row for an axis. Those of GEO become points on the unit sphere."""
        axes = np.ascontiguousarray(self.data.T, dtype=np.float64)
        if self.kind != "GEO":
            return axes
        latitude, longitude = _TSPLIB_PI * degrees(axes) / 180
        radius = _sine(latitude + math.pi / 2)
        return np.stack([radius * _sine(longitude + math.pi / 2), radius * _sine(longitude), _sine(latitude)])


def degrees(coordinates: NDArray[np.float64]) -> NDArray[np.float64]:
    """GEO's degrees.minutes as degrees."""
    whole = np.trunc(coordinates)
    return np.asarray(whole + 5 * (coordinates - whole) / 3)


@functools.cache
def _squared_chords() -> NDArray[np.float64]:
    """For each whole number of kilometres on the globe, the squared chord of the unit sphere. It stands in for acos."""
    half = _sine(np.arange(int(math.pi * _EARTH_RADIUS) + 1) / (2 * _EARTH_RADIUS))
    return 4 * half * half


def _sine(angle: NDArray[np.float64]) -> NDArray[np.float64]:
    """Taylor's series, good to 1e-15. The last bit of a library's sine depends on the CPU."""
    angle = angle - 2 * math.pi * np.rint(angle / (2 * math.pi))
    total = np.ones_like(angle)
    for power in range(32, 0, -2):
        total = 1 - total * angle * angle / (power * (power + 1))
    return angle * total

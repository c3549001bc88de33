"""The graders of orienteering and PCTSP tours. They share no code with the environments' rules or file readers.

Node 0 is the depot. A tour lists the nodes in order, with or without the depot at either end, and is always closed.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence

from numpy.typing import ArrayLike

from agentbench.core.errors import UsageError, brief, suggest
from agentbench.graders.solutions import TOLERANCE, Grade, excess, indices, infeasible, misuse, numbers

_Point = Sequence[float]


def orienteering_grade(
    tour: Iterable[int],
    *,
    prize: ArrayLike,
    budget: ArrayLike,
    coords: ArrayLike | None = None,
    metric: str | None = None,
    matrix: ArrayLike | None = None,
) -> Grade:
    """Whether a closed tour fits the budget; its prize, with the depot's own; and if it does not, why.

    Give a `matrix` of distances, or `coords`. Those are Euclidean unless `metric` names a TSPLIB edge weight type.
    """
    prizes, limit = numbers("prize", prize, None), numbers("budget", budget).item()
    leg, stops = _legs(len(prizes), coords, metric, matrix), _stops(tour)
    if reason := _misuse(stops, len(prizes)):
        return infeasible(reason)
    if length := excess(_closed(stops, leg), limit):
        return infeasible(f"the closed tour is {length} long, but the budget is {limit}")
    return Grade(True, math.fsum(prizes[stops].tolist()))


def pctsp_grade(
    tour: Iterable[int], *, coords: ArrayLike, prize: ArrayLike, penalty: ArrayLike, required: float = 1.0
) -> Grade:
    """Whether a tour collects the required prize or visits every node; its cost; and if it does neither, why.

    The cost is the closed tour's length plus the penalties of skipped nodes. Give stochastic prizes as drawn.
    """
    prizes, least = numbers("prize", prize, None), numbers("required", required).item()
    penalties = numbers("penalty", penalty, len(prizes)).tolist()
    leg, stops = _legs(len(prizes), coords, None, None), _stops(tour)
    if reason := _misuse(stops, len(prizes)):
        return infeasible(reason)
    collected, skipped = math.fsum(prizes[stops].tolist()), set(range(len(prizes))).difference(stops)
    if skipped and collected < least * (1 - TOLERANCE):
        return infeasible(f"the tour collects a prize of {collected:.12g}, but needs {least:g} unless it visits all")
    return Grade(True, math.fsum([*_closed(stops, leg), *(penalties[node] for node in skipped)]))


def _stops(tour: Iterable[int]) -> list[int]:
    """The depot, and then the other nodes."""
    nodes = indices("tour", tour)
    nodes = nodes if nodes[:1] == [0] else [0, *nodes]
    # Batched solvers pad a finished tour with the depot.
    while len(nodes) > 1 and nodes[-1] == 0:
        nodes.pop()
    return nodes


def _misuse(stops: Sequence[int], count: int) -> str:
    return "the tour goes on after it returns to the depot" if 0 in stops[1:] else misuse("node", stops, count)


def _closed(stops: Sequence[int], leg: Callable[[int, int], float]) -> list[float]:
    return [leg(*pair) for pair in itertools.pairwise([*stops, 0])] if len(stops) > 1 else []


def _legs(
    count: int, coords: ArrayLike | None, metric: str | None, matrix: ArrayLike | None
) -> Callable[[int, int], float]:
    if matrix is not None and coords is None and metric in (None, "EXPLICIT"):
        return numbers("matrix", matrix, count, count).item
    if coords is None or matrix is not None or metric == "EXPLICIT":
        raise UsageError("give the distances in one way: as coords, perhaps with a metric, or as a matrix")
    if metric is not None and metric not in _METRICS:
        raise UsageError(f"there is no metric {brief(metric)}; {suggest(str(metric), _METRICS)}")
    points = numbers("coords", coords, count, 3 if metric and metric.endswith("3D") else 2).tolist()
    measure = _METRICS[metric] if metric else lambda one, other: math.sqrt(_square(one, other))
    return lambda origin, target: measure(points[origin], points[target])


def _gaps(one: _Point, other: _Point) -> list[float]:
    return [abs(first - second) for first, second in zip(one, other, strict=True)]


def _square(one: _Point, other: _Point) -> float:
    return math.fsum(gap * gap for gap in _gaps(one, other))


def _geographic(one: _Point, other: _Point) -> int:
    (north, east), (other_north, other_east) = (
        [3.141592 * (int(angle) + 5 * (angle - int(angle)) / 3) / 180 for angle in point] for point in (one, other)
    )
    q1, q2, q3 = math.cos(east - other_east), math.cos(north - other_north), math.cos(north + other_north)
    return int(6378.388 * math.acos(max(-1, min(1, ((1 + q1) * q2 - (1 - q1) * q3) / 2))) + 1)


_METRICS: dict[str, Callable[[_Point, _Point], float]] = {
    **dict.fromkeys(("EUC_2D", "EUC_3D"), lambda one, other: int(math.sqrt(_square(one, other)) + 0.5)),
    **dict.fromkeys(("MAN_2D", "MAN_3D"), lambda one, other: int(math.fsum(_gaps(one, other)) + 0.5)),
    **dict.fromkeys(("MAX_2D", "MAX_3D"), lambda one, other: int(max(_gaps(one, other)) + 0.5)),
    "CEIL_2D": lambda one, other: math.ceil(math.sqrt(_square(one, other))),
    "ATT": lambda one, other: math.ceil(math.sqrt(_square(one, other) / 10)),
    "GEO": _geographic,
}

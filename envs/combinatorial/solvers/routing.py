"""Greedy and exact solvers for orienteering and PCTSP.

The greedy rules break ties by the lowest index. The exact solvers suit about 20 nodes. They run Held and Karp's
recursion over sets of nodes, and follow a set only while a Lagrangian bound shows that it can beat the best path so
far. `warm_start` supplies the first path to beat, and is the local search by default.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from agentbench.envs.combinatorial.solvers.base import (
    Distance,
    Floats,
    Graph,
    Nodes,
    Objective,
    WorkLimitError,
    open_nodes,
    orienteering_objective,
    pctsp_objective,
    total,
)
from agentbench.envs.combinatorial.solvers.local_search import search

LIMIT = 21 << 20
"""The default bound on (set, last node) pairs, 8 bytes each. It suffices for every instance of 20 nodes."""

_MAX_NODES = 62
_MULTIPLIERS = np.array([0.25, 0.5, 1.0, 2.0])
_ROUNDING = 1e-9

_Ceiling = Callable[[NDArray[np.bool_], float], Floats]
"""A bound on the length of a useful path through each set and to each last node, given the merit to beat."""


def prize_per_distance(prizes: NDArray[Any], distances: NDArray[Any]) -> Floats:
    """The ratio by which the greedy rules rank nodes, with the 1e-6 that Kool et al. add to the distance."""
    return np.asarray(prizes / (distances + 1e-6), dtype=np.float64)


def tsiligirides(
    distance: Distance, prizes: ArrayLike, budget: float, *, current: int = 0, unvisited: ArrayLike | None = None
) -> list[int]:
    """Greedy orienteering: go to the node with the most prize per distance that leaves enough budget to get home."""
    prizes = np.asarray(prizes)
    nodes = open_nodes(len(prizes), current, unvisited)
    home, prizes, used = distance(nodes, 0), prizes[nodes], 0.0
    waiting = np.ones(len(nodes), dtype=bool)
    route: list[int] = []
    while (legal := waiting & (used + (step := distance(current, nodes)) + home <= budget)).any():
        best = np.where(legal, prize_per_distance(prizes, step), -np.inf).argmax()
        current, used, waiting[best] = int(nodes[best]), used + step[best], False
        route.append(current)
    if not route and distance(current, 0) > budget:
        graph = Graph(distance, current, nodes)
        return graph.route(graph.path_home(budget))
    return route


def greedy_pctsp(
    distance: Distance, prizes: ArrayLike, required: float, *, current: int = 0, unvisited: ArrayLike | None = None
) -> list[int]:
    """Greedy PCTSP: go to the node with the most prize per distance, until the required prize is collected."""
    prizes = np.asarray(prizes)
    nodes, collected = open_nodes(len(prizes), current, unvisited), 0.0
    route: list[int] = []
    while collected < required and len(nodes):
        current = int(nodes[prize_per_distance(prizes[nodes], distance(current, nodes)).argmax()])
        nodes, collected = nodes[nodes != current], collected + prizes[current]
        route.append(current)
    return route


def exact_orienteering(
    distance: Distance,
    prizes: ArrayLike,
    budget: float,
    *,
    current: int = 0,
    unvisited: ArrayLike | None = None,
    limit: int = LIMIT,
    warm_start: Callable[[Objective], Nodes] = search,
) -> list[int]:
    """The route with the most prize within the budget. Beyond `limit` states it raises `WorkLimitError`."""
    objective = orienteering_objective(graph := _graph(distance, prizes, current, unvisited), prizes, budget)
    gains, home, shares = objective.gains[1:-1], graph.ways_home()[0][1:-1], _shares(graph)
    rates = _MULTIPLIERS * (total(gains) or 1) / (total(shares) or 1)
    surplus = np.maximum(gains[:, None] - rates * shares[:, None], 0)

    def ceiling(members: NDArray[np.bool_], best: float) -> Floats:
        spare = (((members @ gains)[:, None] + ~members @ surplus - best) / rates).min(1)
        return np.asarray(budget * (1 + _ROUNDING) + np.minimum(spare[:, None], -home))

    return graph.route(_solve(objective, warm_start(objective), ceiling, limit))


def exact_pctsp(
    distance: Distance,
    prizes: ArrayLike,
    penalties: ArrayLike,
    required: float,
    *,
    current: int = 0,
    unvisited: ArrayLike | None = None,
    limit: int = LIMIT,
    warm_start: Callable[[Objective], Nodes] = search,
) -> list[int]:
    """The cheapest route that collects the required prize. Beyond `limit` states it raises `WorkLimitError`."""
    objective = pctsp_objective(graph := _graph(distance, prizes, current, unvisited), prizes, penalties, required)
    gains, earnings, home, shares = (
        objective.gains[1:-1],
        objective.prizes[1:-1],
        graph.ways_home()[0][1:-1],
        _shares(graph),
    )
    rates = np.array([0, *_MULTIPLIERS]) * total(shares) / (2 * total(earnings) or 1)
    surplus = np.maximum((gains - shares)[:, None] + rates * earnings[:, None], 0)

    def ceiling(members: NDArray[np.bool_], best: float) -> Floats:
        ahead = (~members @ surplus + rates * (members @ earnings - objective.limit)[:, None]).min(1)
        most = np.minimum((members @ gains + ahead)[:, None], total(gains) - home)
        return np.asarray(most - best + _ROUNDING * (abs(best) + total(gains)))

    return graph.route(_solve(objective, warm_start(objective), ceiling, limit))


def _graph(distance: Distance, prizes: ArrayLike, current: int, unvisited: ArrayLike | None) -> Graph:
    if len(nodes := open_nodes(np.size(prizes), current, unvisited)) > _MAX_NODES:
        raise WorkLimitError(f"exact routing suits about 20 nodes, not {len(nodes)}; use a heuristic method")
    return Graph(distance, current, nodes)


def _shares(graph: Graph) -> Floats:
    """The least that each inner node adds to a path's length: half of its two shortest edges."""
    everyone = np.arange(graph.size)
    table = graph.table(everyone, everyone) + np.diag(np.full(graph.size, np.inf))
    return np.asarray(np.sort(table[1:-1])[:, :2].sum(1) / 2)


def _solve(objective: Objective, best: Nodes, ceiling: _Ceiling, limit: int) -> Nodes:
    """The optimal path, which is `best` unless the recursion finds a better one."""
    graph, inner = objective.graph, np.arange(1, objective.graph.end)
    merit, bits = objective.rate(best), 1 << (inner - 1).astype(np.int64)
    if merit == -np.inf:
        return best
    table, closing = graph.table(inner, inner), graph.between(inner, graph.end)
    # A layer holds the sets of one size, in order, and the shortest path through each for every last node.
    layers: list[tuple[NDArray[np.int64], Floats]] = []
    sets, members = np.zeros(1, dtype=np.int64), np.zeros((1, len(inner)), dtype=bool)
    onward = graph.between(0, inner)[None]
    while True:
        steps = ~members & (onward < np.inf)
        # A set is reached at most once from each of its nodes, so this gives up before the memory is taken.
        if np.count_nonzero(steps) // (len(layers) + 1) * len(inner) > limit:
            raise WorkLimitError
        rows, lasts = steps.nonzero()
        sets, places = np.unique(sets[rows] | bits[lasts], return_inverse=True)
        if len(sets) * len(inner) > limit:
            raise WorkLimitError
        lengths = np.full((len(sets), len(inner)), np.inf)
        lengths[places, lasts] = onward[rows, lasts]
        members = sets[:, None] & bits != 0
        lengths[lengths > ceiling(members, merit)] = np.inf
        alive = (lengths < np.inf).any(1)
        if not alive.any():
            return best
        sets, members, lengths = sets[alive], members[alive], lengths[alive]
        layers.append((sets, lengths))
        limit -= lengths.size
        closed = lengths + closing
        prize, gain = ((members * values[1:-1]).cumsum(1)[:, -1] for values in (objective.prizes, objective.gains))
        merits = objective.merit(closed.min(1), prize, gain)
        if merits[top := int(merits.argmax())] > merit:
            best, merit = _trace(layers, table, int(sets[top]), int(closed[top].argmin())), float(merits[top])
        onward = np.full(lengths.shape, np.inf)
        for last, column in enumerate(lengths.T):
            live = (column < np.inf).nonzero()[0]
            onward[live] = np.minimum(onward[live], column[live, None] + table[last])


def _trace(layers: list[tuple[NDArray[np.int64], Floats]], table: Floats, members: int, last: int) -> Nodes:
    """The shortest path through a set of the last layer that ends at `last`."""
    backwards = [last]
    for sets, lengths in reversed(layers[:-1]):
        members ^= 1 << last
        last = int((lengths[np.searchsorted(sets, members)] + table[last]).argmin())
        backwards.append(last)
    return np.array([-1, *reversed(backwards), len(table)], dtype=np.intp) + 1

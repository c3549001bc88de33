"""Exact orienteering and PCTSP for about 20 nodes: Held and Karp's recursion over sets of nodes, with bounds.

The local search supplies the path to beat. A set is followed only while a Lagrangian bound leaves it a chance.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from agentbench.envs.combinatorial.solvers import goals
from agentbench.envs.combinatorial.solvers.goals import Goal
from agentbench.envs.combinatorial.solvers.graph import Distance, Floats, Graph, Nodes, open_nodes, total
from agentbench.envs.combinatorial.solvers.search import search
from agentbench.envs.combinatorial.solvers.work import WorkLimitError

LIMIT = 21 << 20
"""The default bound on (set, last node) pairs, 8 bytes each. It suffices for every instance of 20 nodes."""

_MAX_NODES = 62
_MULTIPLIERS = np.array([0.25, 0.5, 1.0, 2.0])
_ROUNDING = 1e-9

# Given which nodes each set holds and the merit to beat: how long a path through the set may be, for each last node.
_Ceiling = Callable[[NDArray[np.bool_], float], Floats]


def exact_orienteering(
    distance: Distance,
    prizes: ArrayLike,
    budget: float,
    *,
    current: int = 0,
    unvisited: ArrayLike | None = None,
    limit: int = LIMIT,
) -> list[int]:
    """The route with the most prize within the budget. Beyond `limit` states it raises `WorkLimitError`."""
    goal = goals.orienteering(graph := _graph(distance, prizes, current, unvisited), prizes, budget)
    gains, home, shares = goal.gains[1:-1], graph.ways_home()[0][1:-1], _shares(graph)
    rates = _MULTIPLIERS * (total(gains) or 1) / (total(shares) or 1)
    surplus = np.maximum(gains[:, None] - rates * shares[:, None], 0)

    def ceiling(members: NDArray[np.bool_], best: float) -> Floats:
        spare = (((members @ gains)[:, None] + ~members @ surplus - best) / rates).min(1)
        return np.asarray(budget * (1 + _ROUNDING) + np.minimum(spare[:, None], -home))

    return graph.route(_solve(goal, ceiling, limit))


def exact_pctsp(
    distance: Distance,
    prizes: ArrayLike,
    penalties: ArrayLike,
    required: float,
    *,
    current: int = 0,
    unvisited: ArrayLike | None = None,
    limit: int = LIMIT,
) -> list[int]:
    """The cheapest route that collects the required prize. Beyond `limit` states it raises `WorkLimitError`."""
    goal = goals.prize_collecting(graph := _graph(distance, prizes, current, unvisited), prizes, penalties, required)
    gains, earnings, home, shares = goal.gains[1:-1], goal.prizes[1:-1], graph.ways_home()[0][1:-1], _shares(graph)
    rates = np.array([0, *_MULTIPLIERS]) * total(shares) / (2 * total(earnings) or 1)
    surplus = np.maximum((gains - shares)[:, None] + rates * earnings[:, None], 0)

    def ceiling(members: NDArray[np.bool_], best: float) -> Floats:
        ahead = (~members @ surplus + rates * (members @ earnings - goal.limit)[:, None]).min(1)
        most = np.minimum((members @ gains + ahead)[:, None], total(gains) - home)
        return np.asarray(most - best + _ROUNDING * (abs(best) + total(gains)))

    return graph.route(_solve(goal, ceiling, limit))


def _graph(distance: Distance, prizes: ArrayLike, current: int, unvisited: ArrayLike | None) -> Graph:
    if len(nodes := open_nodes(np.size(prizes), current, unvisited)) > _MAX_NODES:
        raise WorkLimitError(f"exact routing suits about 20 nodes, not {len(nodes)}; use a heuristic method")
    return Graph(distance, current, nodes)


def _shares(graph: Graph) -> Floats:
    """The least that each inner node adds to a path's length: half of its two shortest edges."""
    everyone = np.arange(graph.size)
    table = graph.table(everyone, everyone) + np.diag(np.full(graph.size, np.inf))
    return np.asarray(np.sort(table[1:-1])[:, :2].sum(1) / 2)


def _solve(goal: Goal, ceiling: _Ceiling, limit: int) -> Nodes:
    graph, inner = goal.graph, np.arange(1, goal.graph.end)
    best = search(goal)
    merit, bits = goal.rate(best), 1 << (inner - 1).astype(np.int64)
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
        prize, gain = ((members * values[1:-1]).cumsum(1)[:, -1] for values in (goal.prizes, goal.gains))
        merits = goal.merit(closed.min(1), prize, gain)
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

"""Insertion and iterated local search, for orienteering and PCTSP.

A small graph is searched whole. A large one is built by insertion and then searched a stretch of the path at a time.
"""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from agentbench.core.rng import Rng
from agentbench.envs.combinatorial.solvers import goals
from agentbench.envs.combinatorial.solvers.goals import Goal
from agentbench.envs.combinatorial.solvers.graph import Distance, Graph, Nodes, open_nodes
from agentbench.envs.combinatorial.solvers.ordering import shorten
from agentbench.envs.combinatorial.solvers.selection import drop, exchange, force, insert

ROUNDS = 30
"""How many times the search shakes its path and improves it again, unless told otherwise."""

_SMALL = 320
_STRETCH = 60
_MARGIN = 0.015
_STARTS = 5


def search_orienteering(
    distance: Distance,
    prizes: ArrayLike,
    budget: float,
    *,
    current: int = 0,
    unvisited: ArrayLike | None = None,
    rounds: int = ROUNDS,
    initial: Iterable[int] | None = None,
) -> list[int]:
    """A good route within the budget, or the shortest way home if there is none. `initial` is a route to improve."""
    graph = Graph(distance, current, open_nodes(np.size(prizes), current, unvisited))
    return graph.route(search(goals.orienteering(graph, prizes, budget), rounds, initial))


def search_pctsp(
    distance: Distance,
    prizes: ArrayLike,
    penalties: ArrayLike,
    required: float,
    *,
    current: int = 0,
    unvisited: ArrayLike | None = None,
    rounds: int = ROUNDS,
    initial: Iterable[int] | None = None,
) -> list[int]:
    """A cheap route that collects the required prize, or visits every node if that is out of reach.

    With stochastic prizes, give the expected ones, take one step, and plan again with the rest of the route as
    `initial` and `rounds=0`, which takes a fraction of the time.
    """
    graph = Graph(distance, current, open_nodes(np.size(prizes), current, unvisited))
    return graph.route(search(goals.prize_collecting(graph, prizes, penalties, required), rounds, initial))


def search(goal: Goal, rounds: int = ROUNDS, initial: Iterable[int] | None = None) -> Nodes:
    """The best path that is found."""
    rng, graph = Rng("local search"), goal.graph
    paths = [goal.empty() if initial is None else graph.path(initial)]
    if initial is None and graph.size > 2:
        paths += _skeletons(goal, min(rounds, _STARTS, 3000 // graph.size))
        paths += [_thinned(goal, rng)] if rounds else []
    best = max((_descend(goal, path) for path in paths), key=goal.rate)
    if goal.rate(best) == -np.inf:
        best = _fallback(goal)
    if graph.size > _SMALL:
        return _sweep(goal, best, rounds // 2, rng) if rounds else best
    return _iterate(goal, best, rounds, rng)


def _fallback(goal: Goal) -> Nodes:
    """A path that is feasible if any is, for when rounding or a short cut has misled insertion."""
    return max(goal.empty(), np.arange(goal.graph.size), key=goal.rate)


def _skeletons(goal: Goal, count: int) -> list[Nodes]:
    """Paths through two far-flung nodes. Insertion alone never leaves the neighbourhood of the depot."""
    graph, empty = goal.graph, goal.empty()
    nodes = graph.outside(empty)
    detours = graph.between(0, nodes) + graph.between(nodes, graph.end)
    nodes = nodes[goal.merit(detours, np.inf, 0.0) > -np.inf]
    apart, seeds = graph.between(0, nodes), []
    for _ in range(min(count, len(nodes))):
        seeds.append(int(nodes[apart.argmax()]))
        apart = np.where(nodes == seeds[-1], -1, np.minimum(apart, graph.between(seeds[-1], nodes)))
    paths = [force(graph, empty, seed) for seed in seeds]
    for index in range(len(seeds)):
        wider = (force(graph, paths[index], other) for other in seeds[index + 1 :])
        paths[index] = next(
            (path for path in wider if goal.merit(goal.measure(path)[0], np.inf, 0.0) > -np.inf), paths[index]
        )
    return paths


def _thinned(goal: Goal, rng: Rng) -> Nodes:
    """A path through every node, the more gainful ones tending to go in first, less those that the goal drops."""
    graph, path = goal.graph, goal.empty()
    nodes = np.array(rng.shuffled(graph.outside(path).tolist()), dtype=np.intp)
    for node in nodes[np.argsort(-goal.gains[nodes] * np.arange(len(nodes)), kind="stable")].tolist():
        path = force(graph, path, node)
    return drop(goal, shorten(graph, path))


def _descend(goal: Goal, path: Nodes) -> Nodes:
    """Insert, shorten, drop and exchange, until that brings nothing."""
    graph, best, merit = goal.graph, path, -np.inf
    path = insert(goal, path, graph.outside(path))
    while True:
        shorter = drop(goal, shorten(graph, path))
        path = insert(goal, shorter, graph.outside(shorter))
        if len(path) == len(shorter) and graph.size <= _SMALL:
            path = exchange(goal, path)
        if (rating := goal.rate(path)) <= merit:
            return best
        if path is shorter and len(path) == len(best):
            return path
        best, merit = path, rating


def _iterate(goal: Goal, path: Nodes, rounds: int, rng: Rng) -> Nodes:
    """Shake and descend. A slightly worse path is taken too, by a margin that shrinks to nothing."""
    best, merit, margin = path, goal.rate(path), _MARGIN * goal.measure(path)[2]
    for turn in range(rounds):
        other = _descend(goal, (_cut, _grow, _reweave)[turn % 3](goal, path, rng))
        if (rating := goal.rate(other)) > merit:
            best, merit = other, rating
        if rating >= merit - margin * (1 - turn / rounds):
            path = other
    return best


def _cut(goal: Goal, path: Nodes, rng: Rng) -> Nodes:
    """Take out a stretch of the path, and offer its place to the other nodes first."""
    if len(path) < 3:
        return path
    count = 1 + rng.below(max(2, len(path) // 3))
    start = 1 + rng.below(len(path) - 2)
    rest = np.concatenate((path[:start], path[min(start + count, len(path) - 1) :]))
    return insert(goal, rest, goal.graph.outside(path))


def _grow(goal: Goal, path: Nodes, rng: Rng) -> Nodes:
    """Force in a cluster of nodes from outside, and make room for it."""
    graph = goal.graph
    if not len(outside := graph.outside(path)):
        return path
    centre = int(outside[rng.below(len(outside))])
    cluster = outside[graph.between(centre, outside).argsort(kind="stable")[: 1 + rng.below(2 + len(path) // 6)]]
    for node in cluster.tolist():
        path = force(graph, path, node)
    return drop(goal, shorten(graph, path), keep=centre)


def _reweave(goal: Goal, path: Nodes, rng: Rng) -> Nodes:
    """Take out the nodes around one place, and put them back in another order."""
    graph, inner = goal.graph, path[1:-1]
    if not len(inner):
        return path
    nearness = graph.between(inner[rng.below(len(inner))], inner).argsort(kind="stable")
    places = nearness[: 3 + rng.below(min(15, len(inner)))]
    path = np.delete(path, places + 1)
    for node in rng.shuffled(inner[places].tolist()):
        path = force(graph, path, node)
    return drop(goal, shorten(graph, path))


def _sweep(goal: Goal, path: Nodes, rounds: int, rng: Rng) -> Nodes:
    """Search overlapping stretches of the path, each with the outside nodes that are nearest to it."""
    graph, start = goal.graph, 0
    while start < len(path) - 1:
        piece, outside = path[start : start + _STRETCH], graph.outside(path)
        nearest = graph.table(piece, outside).min(0).argsort(kind="stable")[:_STRETCH]
        part = goal.part(path, piece, outside[nearest])
        found = _iterate(part, _descend(part, part.graph.path(piece[1:-1].tolist())), rounds, rng)
        other = np.concatenate((path[:start], part.graph.names[found], path[start + len(piece) :]))
        path, start = max(path, other, key=goal.rate), start + _STRETCH // 2
    return max(path, _descend(goal, path), key=goal.rate)

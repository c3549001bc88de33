"""Greedy rules. Ties go to the lowest index."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from agentbench.envs.combinatorial.solvers.graph import Distance, Floats, Graph, Nodes, open_nodes


def appeal(prizes: NDArray[Any], distances: NDArray[Any]) -> Floats:
    """What the greedy routing rules rank nodes by: prize for distance, with the 1e-6 of Kool et al."""
    return np.asarray(prizes / (distances + 1e-6), dtype=np.float64)


def densities(values: NDArray[Any], weights: NDArray[Any]) -> Floats:
    """Value for weight. An item that weighs nothing comes before all others."""
    return np.asarray(np.divide(values, weights, out=np.full(values.shape, np.inf), where=weights > 0))


def tsiligirides(
    distance: Distance, prizes: ArrayLike, budget: float, *, current: int = 0, unvisited: ArrayLike | None = None
) -> list[int]:
    """Orienteering: go to the node with the most prize for its distance, among those that leave enough to get home."""
    prizes = np.asarray(prizes)
    nodes = open_nodes(len(prizes), current, unvisited)
    home, prizes, used = distance(nodes, 0), prizes[nodes], 0.0
    waiting = np.ones(len(nodes), dtype=bool)
    route: list[int] = []
    while (legal := waiting & (used + (step := distance(current, nodes)) + home <= budget)).any():
        best = np.where(legal, appeal(prizes, step), -np.inf).argmax()
        current, used, waiting[best] = int(nodes[best]), used + step[best], False
        route.append(current)
    if not route and distance(current, 0) > budget:
        graph = Graph(distance, current, nodes)
        return graph.route(graph.path_home(budget))
    return route


def greedy_pctsp(
    distance: Distance, prizes: ArrayLike, required: float, *, current: int = 0, unvisited: ArrayLike | None = None
) -> list[int]:
    """PCTSP: go to the node with the most prize for its distance, until the required prize is collected."""
    prizes = np.asarray(prizes)
    nodes, collected = open_nodes(len(prizes), current, unvisited), 0.0
    route: list[int] = []
    while collected < required and len(nodes):
        current = int(nodes[appeal(prizes[nodes], distance(current, nodes)).argmax()])
        nodes, collected = nodes[nodes != current], collected + prizes[current]
        route.append(current)
    return route


def by_density(values: Floats, weights: Floats, capacity: float, unpacked: ArrayLike | None) -> Nodes:
    """The unpacked items that fit, densest first."""
    items = np.flatnonzero((weights <= capacity) & (True if unpacked is None else np.asarray(unpacked, dtype=bool)))
    return items[np.argsort(-densities(values[items], weights[items]), kind="stable")]


def greedy_knapsack(
    values: ArrayLike, weights: ArrayLike, capacity: float, *, unpacked: ArrayLike | None = None, skip: bool = True
) -> list[int]:
    """Knapsack: pack the densest items first. One that no longer fits is skipped, or with `skip=False` ends it."""
    values, weights = np.asarray(values, dtype=np.float64), np.asarray(weights, dtype=np.float64)
    order = by_density(values, weights, capacity, unpacked)
    packed, load = [], 0.0
    for item, weight in zip(order.tolist(), weights[order].tolist(), strict=True):
        if load + weight <= capacity:
            packed.append(item)
            load += weight
        elif not skip:
            break
    return packed

"""Moves that change which nodes a path visits."""

import numpy as np

from agentbench.envs.combinatorial.solvers.goals import Goal
from agentbench.envs.combinatorial.solvers.graph import Floats, Graph, Nodes, blocks


def cheapest_edges(graph: Graph, path: Nodes, nodes: Nodes) -> tuple[Floats, Nodes]:
    """For each node, the least that it adds to a path's length, and the node of the path that it then follows."""
    added, after = np.empty(len(nodes)), np.empty(len(nodes), dtype=np.intp)
    edges = graph.edges(path)
    for rows in blocks(len(nodes), len(path)):
        table = graph.table(nodes[rows], path)
        detours = table[:, :-1] + table[:, 1:] - edges
        added[rows], after[rows] = detours.min(1), path[detours.argmin(1)]
    return added, after


def with_node(path: Nodes, place: int, node: int) -> Nodes:
    """A path with a node put in after the one at `place`."""
    return np.concatenate((path[: place + 1], (node,), path[place + 1 :]))


def insert(goal: Goal, path: Nodes, nodes: Nodes) -> Nodes:
    """Put in the most wanted of the nodes, where it adds least, for as long as the goal wants any."""
    graph = goal.graph
    length, prize, _ = goal.measure(path)
    added, after = cheapest_edges(graph, path, nodes)
    waiting = np.ones(len(nodes), dtype=bool)
    # Once a node's best edge is split, its `added` is only a lower bound, which is renewed if the node is chosen.
    stale = np.zeros(len(nodes), dtype=bool)
    while len(nodes):
        priority = np.where(waiting, goal.priority(nodes, added, length, prize), -np.inf)
        best = int(priority.argmax())
        if priority[best] == -np.inf:
            break
        if stale[best]:
            stale &= waiting
            added[stale], after[stale] = cheapest_edges(graph, path, nodes[stale])
            stale[:] = False
            continue
        node, previous = int(nodes[best]), after[best]
        place = int((path == previous).argmax())
        path = with_node(path, place, node)
        length, prize, waiting[best] = length + added[best], prize + goal.prizes[node], False
        trio = path[place : place + 3]
        table = graph.table(trio, nodes)
        first, second = table[0] + table[1] - table[0, best], table[1] + table[2] - table[2, best]
        detour = np.minimum(first, second)
        cheaper = detour <= added
        stale = (stale | (after == previous)) & ~cheaper
        after = np.where(cheaper, np.where(first <= second, previous, node), after)
        added = np.minimum(added, detour)
    return path


def savings(graph: Graph, path: Nodes) -> Floats:
    """How much shorter a path gets without each of its inner nodes."""
    edges = graph.edges(path)
    return edges[:-1] + edges[1:] - graph.between(path[:-2], path[2:])


def drop(goal: Goal, path: Nodes, keep: int = 0) -> Nodes:
    """Take out the most expendable node, for as long as the goal has any. The node `keep` stays."""
    length, prize, _ = goal.measure(path)
    while len(path) > 2:
        inner, saved = path[1:-1], savings(goal.graph, path)
        expendable = np.where(inner == keep, -np.inf, goal.expendable(inner, saved, length, prize))
        worst = int(expendable.argmax())
        if expendable[worst] == -np.inf:
            break
        length, prize, path = length - saved[worst], prize - goal.prizes[inner[worst]], path[path != inner[worst]]
    return path


def exchange(goal: Goal, path: Nodes) -> Nodes:
    """The best path that has one node from outside instead of one of its own, if that is better. For small graphs."""
    graph = goal.graph
    inner, outside = path[1:-1], graph.outside(path)
    if not len(inner) or not len(outside):
        return path
    length, prize, gain = goal.measure(path)
    table, edges, bridges = graph.table(path, outside), graph.edges(path), graph.between(path[:-2], path[2:])
    detours = table[:-1] + table[1:] - edges[:, None]
    # The newcomer takes the leaver's place, or an edge before or after the leaver's two.
    added = table[:-2] + table[2:] - bridges[:, None]
    added[1:] = np.minimum(added[1:], np.minimum.accumulate(detours[:-2]))
    added[:-1] = np.minimum(added[:-1], np.minimum.accumulate(detours[:1:-1])[::-1])
    merit = goal.merit(
        added + (length + bridges - edges[:-1] - edges[1:])[:, None],
        goal.prizes[outside] + (prize - goal.prizes[inner])[:, None],
        goal.gains[outside] + (gain - goal.gains[inner])[:, None],
    )
    leaver, newcomer = divmod(int(merit.argmax()), len(outside))
    if merit[leaver, newcomer] <= goal.merit(length, prize, gain):
        return path
    return force(graph, path[path != inner[leaver]], int(outside[newcomer]))


def force(graph: Graph, path: Nodes, node: int) -> Nodes:
    """A path with a node put in where it adds least, whatever the goal says."""
    reach = graph.between(node, path)
    return with_node(path, int((reach[:-1] + reach[1:] - graph.edges(path)).argmin()), node)

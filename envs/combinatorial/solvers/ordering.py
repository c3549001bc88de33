"""Moves that shorten a path and keep its nodes: 2-opt, and moving one node."""

import numpy as np

from agentbench.envs.combinatorial.solvers.graph import Floats, Graph, Nodes, blocks

_ALL_PAIRS = 150
_NEIGHBOURS = 8


def shorten(graph: Graph, path: Nodes) -> Nodes:
    """A local optimum. Each pass finds the best move from every edge, then makes all that do not overlap."""
    if len(path) < 4:
        return path
    path = path.copy()
    neighbours = _nearest(graph, path) if len(path) > _ALL_PAIRS else None
    while True:
        edges = graph.edges(path)
        gains, partners = _all_moves(graph, path, edges) if neighbours is None else _near_moves(graph, path, neighbours)
        found = (gains > 1e-10 * edges.max()).nonzero()[0]
        if not len(found):
            return path
        busy = bytearray(len(edges))
        for move in found[np.argsort(-gains[found], kind="stable")].tolist():
            moves_node, edge = divmod(move, len(edges))
            other = int(partners[move])
            low, high = min(edge, other), max(edge + moves_node, other) + 1
            if busy.find(1, low, high) < 0:
                busy[low:high] = b"\1" * (high - low)
                span = path[low + 1 : high].tolist()
                if not moves_node:
                    path[low + 1 : high] = span[::-1]
                else:
                    path[low + 1 : high] = span[1:] + span[:1] if other > edge else span[-1:] + span[:-1]


def _all_moves(graph: Graph, path: Nodes, edges: Floats) -> tuple[Floats, Nodes]:
    """The best gain and the partner edge: of a reversal from each edge, and then of moving each inner node."""
    table, count = graph.table(path, path), len(edges)
    gains = np.empty((2 * count - 1, count))
    gains[:count] = edges[:, None] + edges - table[:-1, :-1] - table[1:, 1:]
    saved = edges[:-1] + edges[1:] - table.diagonal(2)
    gains[count:] = saved[:, None] + edges - table[1:-1, :-1] - table[1:-1, 1:]
    reversals, shifts = gains[:count].reshape(-1), gains[count:].reshape(-1)
    reversals[:: count + 1] = shifts[:: count + 1] = shifts[1 :: count + 1] = 0
    partners = gains.argmax(1)
    return gains[np.arange(len(gains)), partners], partners


def _near_moves(graph: Graph, path: Nodes, neighbours: Nodes) -> tuple[Floats, Nodes]:
    """As `_all_moves`, but only with the edges that touch a neighbour."""
    edges, places = graph.edges(path), np.zeros(graph.size, dtype=np.intp)
    places[path] = np.arange(len(path))
    near, own = places[neighbours[path]], np.arange(len(edges))[:, None]
    others = np.hstack([near[:-1], near[1:] - 1]).clip(0, len(edges) - 1)
    joined = graph.between(path[:-1, None], path[others]) + graph.between(path[1:, None], path[others + 1])
    reversals = np.where(others == own, 0, edges[:, None] + edges[others] - joined)
    targets, inner = np.hstack([near[1:-1], near[1:-1] - 1]).clip(0, len(edges) - 1), path[1:-1, None]
    saved = edges[:-1] + edges[1:] - graph.between(path[:-2], path[2:])
    added = graph.between(inner, path[targets]) + graph.between(inner, path[targets + 1]) - edges[targets]
    shifts = np.where((targets == own[:-1]) | (targets == own[1:]), 0, saved[:, None] - added)
    gains, partners = np.vstack([reversals, shifts]), np.vstack([others, targets])
    best = np.arange(len(gains)), gains.argmax(1)
    return gains[best], partners[best]


def _nearest(graph: Graph, path: Nodes) -> Nodes:
    """Each node's nearest ones on the path. `argpartition` would break ties differently on different CPUs."""
    neighbours = np.zeros((graph.size, _NEIGHBOURS + 1), dtype=np.intp)
    for rows in blocks(len(path), len(path)):
        table = graph.table(path[rows], path)
        for rank in range(_NEIGHBOURS + 1):
            nearest = table.argmin(1)
            neighbours[path[rows], rank] = path[nearest]
            table[np.arange(len(table)), nearest] = np.inf
    return neighbours[:, 1:]

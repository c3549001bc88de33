"""The start-goal pairs of a maze, dealt to the splits so that none is in two."""

import itertools
from functools import lru_cache
from typing import NamedTuple

from agentbench.core.rng import Rng
from agentbench.core.splits import STANDARD
from agentbench.envs.meta.mazes import MAZES, Cell, Maze, Point, centre, distances

_SPOTS = 11
"""A scattered goal lies on a lattice of so many points a side, so that a held-out goal is never a trained one."""


class Layout(NamedTuple):
    """A task."""

    id: str
    start: Point
    goal: Point
    cells: int
    """The moves between cells on the shortest way."""


@lru_cache(16)
def generate(name: str, world_seed: int) -> dict[str, tuple[Layout, ...]]:
    """Each split's tasks. They go round the pairs of cells, so every beginning of a split is a fair sample.

    Each round has an order of its own, or a task's number would give its goal away.
    """
    maze, rng = MAZES[name], Rng("pointmaze", name, world_seed)
    pairs = maze.pairs()
    spots = [rng.shuffled(_spots(maze, goal)) for _, goal in pairs]
    dealt = ((*pairs[n], spots[n][lap]) for lap in itertools.count() for n in rng.shuffled(range(len(pairs))))
    return {
        split: tuple(
            Layout(f"{name}-{split}-{number:03}", centre(start), point, distances(maze, goal)[start])
            for number, (start, goal, point) in enumerate(itertools.islice(dealt, count))
        )
        for split, count in zip(STANDARD, maze.counts, strict=True)
    }


def _spots(maze: Maze, cell: Cell) -> list[Point]:
    x, y = centre(cell)
    offsets = [maze.scatter * (2 * step / (_SPOTS - 1) - 1) for step in range(_SPOTS)] if maze.scatter else [0.0]
    return [(x + across, y + down) for across in offsets for down in offsets]

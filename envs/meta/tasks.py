"""MetaPointMaze's tasks: the mazes, and their start-goal pairs, of which none is in two splits."""

import itertools
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from agentbench.core.rng import Rng
from agentbench.core.splits import STANDARD
from agentbench.envs.meta.rules import Cell, Maze, Point, centre, distances

MAZES = {
    "easy": Maze(
        plan=(
            "#######",
            "#GG#GG#",
            "##.S.##",
            "#GG#GG#",
            "#######",
        ),
        episodes=5,
        horizon=12,
        substeps=10,
        apart=(2, 3),
        scatter=0.25,
        counts=(400, 200, 200),
    ),
    "paper": Maze(
        plan=(
            "#########",
            "#ooo#ooo#",
            "#o#o#o#o#",
            "#o#ooo#o#",
            "#o#####o#",
            "#ooo#ooo#",
            "###o#o#o#",
            "#ooooo#o#",
            "#########",
        ),
        episodes=10,
        horizon=500,
        substeps=1,
        apart=(10, 14),
        scatter=0.0,
        counts=(100, 24, 24),
    ),
    "long": Maze(
        plan=(
            "###########",
            "###Gd.tG###",
            "#####G#####",
            "#G###.###G#",
            "#d###S###t#",
            "#.G.SSS.G.#",
            "#t###S###d#",
            "#G###.###G#",
            "#####G#####",
            "###Gt.dG###",
            "###########",
        ),
        episodes=100,
        horizon=32,
        substeps=7,
        apart=(2, 7),
        scatter=0.0,
        counts=(60, 20, 20),
    ),
}

_LATTICE_SIDE = 11
"""The points per side of the lattice on which a cell's goals lie, so that no held-out goal is a trained one."""


class Layout(NamedTuple):
    """One task: a start and a goal."""

    id: str
    start: Point
    goal: Point
    cells: int
    """The number of moves between cells on the shortest path."""


@lru_cache(16)
def generate_layouts(name: str, world_seed: int) -> dict[str, tuple[Layout, ...]]:
    """The tasks of each split of a maze.

    The tasks cycle through the pairs of cells, so that every prefix of a split is a fair sample. Each cycle is shuffled
    anew, since a task's number would otherwise give its goal away.
    """
    maze, rng = MAZES[name], Rng("pointmaze", name, world_seed)
    pairs = maze.pairs()
    if maze.cells("dt"):
        sources = [_deal(maze, [pair for pair in pairs if pair[1] in maze.cells(mark)], rng) for mark in "Gdt"]
    else:
        sources = [_deal(maze, pairs, rng)] * len(STANDARD)
    return {
        split: tuple(
            Layout(f"{name}-{split}-{number:03}", centre(start), point, distances(maze, goal)[start])
            for number, (start, goal, point) in enumerate(itertools.islice(dealt, count))
        )
        for split, count, dealt in zip(STANDARD, maze.counts, sources, strict=True)
    }


def _deal(maze: Maze, pairs: list[tuple[Cell, Cell]], rng: Rng) -> Iterator[tuple[Cell, Cell, Point]]:
    """Cycle through pairs of a start and a goal cell, with another goal point in each cycle."""
    spots = [rng.shuffled(_goal_points(maze, goal)) for _, goal in pairs]
    return ((*pairs[n], spots[n][lap]) for lap in itertools.count() for n in rng.shuffled(range(len(pairs))))


def _goal_points(maze: Maze, cell: Cell) -> list[Point]:
    x, y = centre(cell)
    offsets = (
        [maze.scatter * (2 * step / (_LATTICE_SIDE - 1) - 1) for step in range(_LATTICE_SIDE)]
        if maze.scatter
        else [0.0]
    )
    return [(x + across, y + down) for across in offsets for down in offsets]

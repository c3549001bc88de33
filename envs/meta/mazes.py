"""The two mazes. Cells are 1 wide; x runs along the columns and y down the rows, both from 0."""

import dataclasses
from collections import deque
from functools import cache, cached_property

import numpy as np

from agentbench.envs.meta.trials import Array

Cell = tuple[int, int]
"""(column, row)."""
Point = tuple[float, float]


@dataclasses.dataclass(frozen=True)
class Maze:
    """A plan, and the protocol that goes with it. `#` is a wall, `S` a start, `G` a goal, and `o` either."""

    plan: tuple[str, ...]
    episodes: int
    horizon: int
    substeps: int
    """How many hundredths of a second an action lasts."""
    apart: tuple[int, int]
    """The least and most cells on the shortest way from start to goal."""
    scatter: float
    """How far a goal may lie from its cell's centre, along each axis."""
    counts: tuple[int, int, int]
    """The train, dev and test tasks."""

    @cached_property
    def walls(self) -> Array:
        """bool [row, column], read-only."""
        walls = np.array([[mark == "#" for mark in row] for row in self.plan])
        walls.flags.writeable = False
        return walls

    def cells(self, marks: str) -> list[Cell]:
        """The cells that bear one of these marks, row by row."""
        return [(x, y) for y, row in enumerate(self.plan) for x, mark in enumerate(row) if mark in marks]

    def pairs(self) -> list[tuple[Cell, Cell]]:
        """Every start cell with every goal cell that is neither too near nor too far."""
        (least, most), goals = self.apart, self.cells("Go")
        return [(s, goal) for s in self.cells("So") for goal in goals if least <= distances(self, goal)[s] <= most]


@cache
def distances(maze: Maze, goal: Cell) -> dict[Cell, int]:
    """How many moves between neighbours each free cell is from `goal`."""
    found, waiting = {goal: 0}, deque([goal])
    while waiting:
        cell = waiting.popleft()
        for other in neighbours(maze, cell):
            if other not in found:
                found[other] = found[cell] + 1
                waiting.append(other)
    return found


def neighbours(maze: Maze, cell: Cell) -> list[Cell]:
    """The free cells beside one, in a fixed order."""
    x, y = cell
    return [(a, b) for a, b in ((x + 1, y), (x - 1, y), (x, y + 1), (x, y - 1)) if maze.plan[b][a] != "#"]


def centre(cell: Cell) -> Point:
    """The middle of a cell."""
    return cell[0] + 0.5, cell[1] + 0.5


def cell_of(point: Point) -> Cell:
    """The cell that holds a point."""
    return int(point[0]), int(point[1])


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
}

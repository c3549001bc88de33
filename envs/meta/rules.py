"""MetaPointMaze's rules: the maze, and the motion of one ball or of many.

Cells are 1 wide. x runs along the columns and y down the rows, both from 0. Away from walls the motion is that of
gymnasium-robotics' PointMaze. At a wall the ball is a square: it stops along the axis that hits, and slides along the
other. `roll` and `roll_many` do the same float64 operations in the same order, so they agree bit for bit.
"""

import dataclasses
import math
from collections import deque
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from agentbench.envs.meta.trials import Array

Cell = tuple[int, int]
"""A cell's (column, row)."""
Point = tuple[float, float]

BALL_RADIUS = 0.1
GOAL_RADIUS = 0.45
TICK = 0.01
GEAR = 100.0
INERTIA = 4 * math.pi / 3 + TICK
CLIPPED_SPEED = 5.0
TOP_SPEED = 5.25
"""A bound on the speed. It is above `CLIPPED_SPEED` because the clip comes before each tick's acceleration."""

_SIDE = BALL_RADIUS - 1e-9
"""The ball's half width for collisions, a little under its radius so that it slides along a wall that it touches."""
_FEW_BALLS = 16
"""So many balls move sooner one by one than through NumPy."""


@dataclasses.dataclass(frozen=True)
class Maze:
    """A floor plan and its protocol.

    In the plan, `#` is a wall, `S` a start, `G` a goal, and `o` a start or a goal. `d` and `t` are goals that only the
    dev and the test split have. Where a plan has those, its other goals are only the train split's.
    """

    plan: tuple[str, ...]
    episodes: int
    horizon: int
    substeps: int
    """How many hundredths of a second an action lasts."""
    apart: tuple[int, int]
    """The least and the most moves between cells on the shortest path from start to goal."""
    scatter: float
    """How far a goal may lie from its cell's centre, along each axis."""
    counts: tuple[int, int, int]
    """The numbers of train, dev and test tasks."""

    @cached_property
    def walls(self) -> Array:
        """The walls as a read-only bool array [row, column]."""
        walls = np.array([[mark == "#" for mark in row] for row in self.plan])
        walls.flags.writeable = False
        return walls

    def cells(self, marks: str) -> list[Cell]:
        """The cells that bear one of these marks, row by row."""
        return [(x, y) for y, row in enumerate(self.plan) for x, mark in enumerate(row) if mark in marks]

    def pairs(self) -> list[tuple[Cell, Cell]]:
        """Every start cell with every goal cell that is neither too near nor too far."""
        (least, most), goals = self.apart, self.cells("Godt")
        return [(s, goal) for s in self.cells("So") for goal in goals if least <= distances(self, goal)[s] <= most]


@cache
def distances(maze: Maze, goal: Cell) -> dict[Cell, int]:
    """The number of moves from each free cell to `goal`, by breadth-first search."""
    found, waiting = {goal: 0}, deque([goal])
    while waiting:
        cell = waiting.popleft()
        for other in neighbours(maze, cell):
            if other not in found:
                found[other] = found[cell] + 1
                waiting.append(other)
    return found


def neighbours(maze: Maze, cell: Cell) -> list[Cell]:
    """The free cells beside a cell, in a fixed order."""
    x, y = cell
    return [(a, b) for a, b in ((x + 1, y), (x - 1, y), (x, y + 1), (x, y - 1)) if maze.plan[b][a] != "#"]


def centre(cell: Cell) -> Point:
    """The middle of a cell."""
    return cell[0] + 0.5, cell[1] + 0.5


def cell_of(point: Point) -> Cell:
    """The cell that holds a point."""
    return int(point[0]), int(point[1])


class Ball(NamedTuple):
    """The ball's position and velocity."""

    x: float
    y: float
    vx: float = 0.0
    vy: float = 0.0


def roll(maze: Maze, ball: Ball, force_x: float, force_y: float) -> Ball:
    """The ball after one action."""
    x, y, vx, vy = ball
    plan = maze.plan
    for _ in range(maze.substeps):
        vx, vy = _pushed(vx, force_x), _pushed(vy, force_y)
        x += TICK * vx
        ahead = int(x + BALL_RADIUS if vx > 0 else x - BALL_RADIUS)
        if vx and "#" in (plan[int(y - _SIDE)][ahead], plan[int(y + _SIDE)][ahead]):
            x, vx = ahead - BALL_RADIUS if vx > 0 else ahead + (1 + BALL_RADIUS), 0.0
        y += TICK * vy
        ahead = int(y + BALL_RADIUS if vy > 0 else y - BALL_RADIUS)
        if vy and "#" in (plan[ahead][int(x - _SIDE)], plan[ahead][int(x + _SIDE)]):
            y, vy = ahead - BALL_RADIUS if vy > 0 else ahead + (1 + BALL_RADIUS), 0.0
    return Ball(x, y, vx, vy)


def _pushed(speed: float, force: float) -> float:
    speed = CLIPPED_SPEED if speed > CLIPPED_SPEED else -CLIPPED_SPEED if speed < -CLIPPED_SPEED else speed
    return speed + TICK * (GEAR * force - speed) / INERTIA


def roll_many(maze: Maze, balls: Array, forces: Array) -> Array:
    """The balls [N, 4] after one action each, given as forces [N, 2]."""
    if len(balls) <= _FEW_BALLS:
        rolled = [roll(maze, ball, *force) for ball, force in zip(balls.tolist(), forces.tolist(), strict=True)]
        return np.array(rolled).reshape(-1, 4)
    places, speeds, drive = balls[:, :2].T.copy(), balls[:, 2:].T.copy(), GEAR * forces.T
    for _ in range(maze.substeps):
        speeds = np.minimum(np.maximum(speeds, -CLIPPED_SPEED), CLIPPED_SPEED)
        speeds += TICK * (drive - speeds) / INERTIA
        for place, speed, across, walls in zip(places, speeds, places[::-1], (maze.walls.T, maze.walls), strict=True):
            place += TICK * speed
            ahead = (place + np.copysign(BALL_RADIUS, speed)).astype(np.intp)
            blocked = walls[ahead, (across - _SIDE).astype(np.intp)] | walls[ahead, (across + _SIDE).astype(np.intp)]
            hit = (blocked & (speed != 0)).nonzero()[0]
            place[hit] = ahead[hit] + np.where(speed[hit] > 0, -BALL_RADIUS, 1 + BALL_RADIUS)
            speed[hit] = 0
    return np.concatenate((places, speeds)).T.copy()


def arrived(place: Point | Array, goal: Point | Array) -> bool | Array:
    """Whether a position is within the goal's radius. Both arguments may be arrays [2, N]."""
    across, down = place[0] - goal[0], place[1] - goal[1]
    return across * across + down * down <= GOAL_RADIUS * GOAL_RADIUS

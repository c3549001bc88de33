"""MetaPointMaze's oracle, which steers to a known point along the shortest path of cells."""

import math

import numpy as np

from agentbench.envs.meta.rules import (
    CLIPPED_SPEED,
    GEAR,
    GOAL_RADIUS,
    INERTIA,
    TICK,
    TOP_SPEED,
    Ball,
    Maze,
    Point,
    cell_of,
    centre,
    distances,
    neighbours,
)
from agentbench.envs.meta.trials import Array

_BRAKING = 0.8 * GEAR / INERTIA
"""The deceleration that the steering counts on."""


def steer(maze: Maze, ball: Ball, goal: Point) -> Array:
    """The force towards the end of the path's first straight run, at the highest speed that can still stop there."""
    seconds = TICK * maze.substeps
    forces = []
    for place, speed, target in zip(ball[:2], ball[2:], _waypoint(maze, ball, goal), strict=True):
        gap = target - (place + speed * seconds / 2)
        pace = min(CLIPPED_SPEED, math.sqrt(2 * _BRAKING * abs(gap)), abs(gap) / seconds)
        forces.append(((math.copysign(pace, gap) - speed) * INERTIA / seconds + speed) / GEAR)
    return np.clip(forces, -1, 1).astype(np.float32)


def _waypoint(maze: Maze, ball: Ball, goal: Point) -> Point:
    """The centre of the cell where the shortest path first turns, or the goal if the path is straight."""
    far, cell, heading = distances(maze, cell_of(goal)), cell_of(ball[:2]), None
    while far[cell]:
        nearer = min(neighbours(maze, cell), key=far.__getitem__)
        if heading not in (None, turn := (nearer[0] - cell[0], nearer[1] - cell[1])):
            return centre(cell)
        cell, heading = nearer, turn
    return goal


def out_of_reach(maze: Maze, ball: Ball, goal: Point, steps: int) -> bool:
    """Whether the goal is too far for `steps` steps, even at top speed and through the walls."""
    gap = max(abs(ball.x - goal[0]), abs(ball.y - goal[1])) - GOAL_RADIUS
    return gap > TOP_SPEED * TICK * maze.substeps * steps

"""The ball's motion, for one and for many. Both take the same float64 operations in the same order.

Away from walls it is that of gymnasium-robotics' PointMaze. At a wall the ball is a square: it stops along the axis
that hits, and slides along the other.
"""

import math
from typing import NamedTuple

import numpy as np

from agentbench.envs.meta.mazes import Maze, Point
from agentbench.envs.meta.trials import Array

BALL_RADIUS = 0.1
GOAL_RADIUS = 0.45
TICK = 0.01
GEAR = 100.0
INERTIA = 4 * math.pi / 3 + TICK
CLIPPED_SPEED = 5.0
TOP_SPEED = 5.25
"""Speed is clipped before the force acts, so it can pass the clip by one tick's gain."""

_SIDE = BALL_RADIUS - 1e-9
"""A wall that the ball only touches with its side is not in its way."""


class Ball(NamedTuple):
    """Position and velocity."""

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
    """`roll` of balls [N, 4] under forces [N, 2]."""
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
    """Whether a place is within the goal. Both may be arrays [2, N]."""
    across, down = place[0] - goal[0], place[1] - goal[1]
    return across * across + down * down <= GOAL_RADIUS * GOAL_RADIUS

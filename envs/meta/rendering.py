"""Rendering a maze and its ball as text or as a picture. The picture shows the goal, so it is privileged."""

import numpy as np

from agentbench.envs.meta.rules import BALL_RADIUS, GOAL_RADIUS, Ball, Maze, Point, cell_of
from agentbench.envs.meta.tasks import Layout
from agentbench.envs.meta.trials import Array, Trial

_PIXELS = 64
_FLOOR, _WALL, _GOAL, _START, _BALL = (255, 255, 255), (64, 64, 64), (150, 215, 190), (200, 200, 200), (0, 114, 178)


def render(maze: Maze, layout: Layout, trial: Trial[Ball], episodes: int, mode: str | None) -> str | Array:
    """A trial's state as text if the mode is `ansi`, and otherwise as a picture."""
    return _text(maze, layout, trial, episodes) if mode == "ansi" else _picture(maze, layout, trial.sim_state)


def _text(maze: Maze, layout: Layout, trial: Trial[Ball], episodes: int) -> str:
    """The maze as text, where `S` is the start, `@` the ball, and `G` the goal once it has been reached."""
    found = {cell_of(layout.goal): "G "} if any(trial.successes) else {}
    marks = {cell_of(layout.start): "S ", **found, cell_of(trial.sim_state[:2]): "@ "}
    rows = [
        "".join(marks.get((x, y), "##" if mark == "#" else "  ") for x, mark in enumerate(row))
        for y, row in enumerate(maze.plan)
    ]
    ended = len(trial.successes)
    heading = f"{layout.id}: attempt {min(ended + 1, episodes)} of {episodes}, step {trial.step}"
    return "\n".join((f"{heading}; {sum(trial.successes)} of {ended} reached the goal", *rows))


def _picture(maze: Maze, layout: Layout, ball: Ball) -> Array:
    """The maze as a uint8 picture [64 * rows, 64 * columns, 3]."""
    walls = maze.walls.repeat(_PIXELS, 0).repeat(_PIXELS, 1)
    y, x = (np.indices(walls.shape) + 0.5) / _PIXELS
    image = np.full((*walls.shape, 3), _FLOOR, np.uint8)

    def disc(middle: Point, radius: float, colour: tuple[int, int, int]) -> None:
        image[np.hypot(x - middle[0], y - middle[1]) <= radius] = colour

    disc(layout.goal, GOAL_RADIUS, _GOAL)
    disc(layout.start, 2 * BALL_RADIUS, _START)
    disc(ball[:2], BALL_RADIUS, _BALL)
    image[walls] = _WALL
    return image

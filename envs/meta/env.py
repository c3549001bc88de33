"""`agentbench/MetaPointMaze-v0`, and the Meta-World ids, which have a folder of their own."""

import dataclasses
from typing import Any

import numpy as np
from gymnasium import spaces

from agentbench.core.env import Snapshot
from agentbench.core.errors import DeadEndError
from agentbench.core.splits import select_splits
from agentbench.envs.meta import drawing, oracle, rules
from agentbench.envs.meta.generate import Layout, generate
from agentbench.envs.meta.mazes import MAZES
from agentbench.envs.meta.metaworld.env import MetaWorldML10, MetaWorldML45
from agentbench.envs.meta.options import MazeOptions
from agentbench.envs.meta.rules import Ball
from agentbench.envs.meta.trials import Array, Move, Trial, TrialEnv

__all__ = ["MetaPointMaze", "MetaWorldML10", "MetaWorldML45"]


class MetaPointMaze(TrialEnv[Ball]):
    """Push a ball to a hidden goal, several times from one start. Only arriving is rewarded."""

    id = "agentbench/MetaPointMaze-v0"
    metadata = {"render_modes": ["ansi", "rgb_array"], "render_fps": 10}
    Options = MazeOptions
    options: MazeOptions

    def __init__(self, **arguments: Any) -> None:
        options = MazeOptions.parse(self.id, arguments)
        self.maze = maze = MAZES[options.maze]
        """The walls and the cells where goals may lie. They are no secret."""
        self.metadata = {**self.metadata, "render_fps": 100 // maze.substeps}
        splits = generate(options.maze, options.world_seed)
        self.layouts = tuple(layout for split in select_splits(options.split, splits) for layout in splits[split])
        """Each task's start and goal. They are privileged."""
        (rows, columns), speed = maze.walls.shape, rules.TOP_SPEED
        bounds = np.array([(0, 0, -speed, -speed), (columns, rows, speed, speed)])
        super().__init__(
            options,
            task_ids=tuple(layout.id for layout in self.layouts),
            content=(dataclasses.astuple(maze), self.layouts),
            episodes=maze.episodes,
            horizon=maze.horizon,
            scored=None,
            state_space=spaces.Box(bounds[0], bounds[1], dtype=np.float64),
            action_size=2,
        )

    def layout(self, task: str) -> Layout:
        """A task's `start` and `goal`. It is privileged knowledge."""
        return self.layouts[self._number(task)]

    def _open(self, task: int, attempt: int) -> Ball:
        return Ball(*self.layouts[task].start)

    def _move(self, task: int, body: Ball, action: Array) -> Move[Ball]:
        ball = rules.roll(self.maze, body, *action.tolist())
        there = bool(rules.arrived(ball[:2], self.layouts[task].goal))
        return Move(ball, float(there), there, there)

    def _state(self, body: Ball) -> Array:
        return np.array(body)

    def _task_type(self, task: int) -> str:
        return self.options.maze

    def _render(self, now: Snapshot[Trial[Ball]]) -> str | Array:
        return drawing.render(self.maze, self.layouts[now.task], now.state, self.episodes, self.render_mode)

    def _oracle(self, now: Snapshot[Trial[Ball]]) -> Array:
        trial, goal = now.state, self.layouts[now.task].goal
        last = len(trial.successes) == self.episodes - 1
        if last and oracle.out_of_reach(self.maze, trial.body, goal, self.horizon - trial.step):
            raise DeadEndError("the goal is too far for the steps that the last attempt has left")
        return oracle.steer(self.maze, trial.body, goal)

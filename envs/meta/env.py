"""The environment `agentbench/MetaPointMaze-v0`. The Meta-World classes are exported here for the registry."""

import dataclasses
from typing import Any, Literal

import numpy as np
from gymnasium import spaces

from agentbench.core.env import Snapshot
from agentbench.core.errors import DeadEndError
from agentbench.core.options import option
from agentbench.core.splits import select_splits
from agentbench.envs.meta import oracle, rendering, rules
from agentbench.envs.meta.metaworld.env import MetaWorldML1, MetaWorldML10, MetaWorldML45
from agentbench.envs.meta.rules import Ball
from agentbench.envs.meta.tasks import MAZES, Layout, generate_layouts
from agentbench.envs.meta.trials import Array, Transition, Trial, TrialEnv, TrialOptions

__all__ = ["MetaPointMaze", "MetaWorldML1", "MetaWorldML10", "MetaWorldML45"]


class MazeOptions(TrialOptions):
    """The arguments of MetaPointMaze."""

    by_content = (*TrialOptions.by_content, "maze", "action_seconds")

    episodes: int | None = option(None, ge=1, le=1000)
    """How many attempts a trial has: 5 in the easy maze, 100 in the long one and 10 in the paper's, if left out."""
    horizon: int | None = option(None, ge=1, le=1_000_000)
    """The most steps of an attempt: 12 in the easy maze, 32 in the long one and 500 in the paper's, if left out."""
    maze: Literal["easy", "long", "paper"] = "easy"
    """`easy` has short trials, `long` long ones with held-out cells, and `paper` METTA's size and protocol."""
    action_seconds: float | None = option(None, ge=0.01, le=0.5)
    """How long an action lasts: 0.1 in the easy maze, 0.07 in the long one and 0.01 in the paper's, if left out."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.action_seconds and round(self.action_seconds, 2) != round(self.action_seconds, 9):
            raise ValueError(f"action_seconds must be a multiple of {rules.TICK}")


class MetaPointMaze(TrialEnv[Ball]):
    """Push a ball to a hidden goal, several times from one start. Only arriving is rewarded."""

    id = "agentbench/MetaPointMaze-v0"
    metadata = {"render_modes": ["ansi", "rgb_array"], "render_fps": 10}
    Options = MazeOptions
    options: MazeOptions

    def __init__(self, **arguments: Any) -> None:
        options = MazeOptions.parse(self.id, arguments)
        maze = MAZES[options.maze]
        if options.action_seconds:
            maze = dataclasses.replace(maze, substeps=round(options.action_seconds / rules.TICK))
        self.maze = maze
        """The walls, and the cells where goals may lie. An agent may read them, but not which split a cell serves."""
        self.metadata = {**self.metadata, "render_fps": 100 // maze.substeps}
        splits = generate_layouts(options.maze, options.world_seed)
        self.layouts = tuple(layout for split in select_splits(options.split, splits) for layout in splits[split])
        """Each task's start and goal. They are privileged: an agent must not read them."""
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
        """A task's `start` and `goal`. They are privileged: an agent must not read them."""
        return self.layouts[self._number(task)]

    def _reset_attempt(self, task: int, attempt: int) -> Ball:
        return Ball(*self.layouts[task].start)

    def _step_attempt(self, task: int, sim_state: Ball, action: Array) -> Transition[Ball]:
        ball = rules.roll(self.maze, sim_state, *action.tolist())
        there = bool(rules.arrived(ball[:2], self.layouts[task].goal))
        return Transition(ball, float(there), there, there)

    def _state_vector(self, sim_state: Ball) -> Array:
        return np.array(sim_state)

    def _task_type(self, task: int) -> str:
        return self.options.maze

    def _render(self, now: Snapshot[Trial[Ball]]) -> str | Array:
        return rendering.render(self.maze, self.layouts[now.task], now.state, self.episodes, self.render_mode)

    def _oracle(self, now: Snapshot[Trial[Ball]]) -> Array:
        trial, goal = now.state, self.layouts[now.task].goal
        last = len(trial.successes) == self.episodes - 1
        if last and oracle.out_of_reach(self.maze, trial.sim_state, goal, self.horizon - trial.step):
            raise DeadEndError("the goal is too far for the steps that the last attempt has left")
        return oracle.steer(self.maze, trial.sim_state, goal)

"""Many trials side by side, of which any may step or rest: for training, and for the vector environment."""

from typing import Any

import numpy as np

from agentbench.envs.meta import rules
from agentbench.envs.meta.env import MetaPointMaze
from agentbench.envs.meta.trials import Array, Observation, TrialEnv


class MazeBatch:
    """A trial in each row. It does what `TrialEnv` does for one, except for the turn limit."""

    def __init__(self, game: MetaPointMaze, tasks: Array) -> None:
        self._game, count = game, len(tasks)
        self._starts = np.array([rules.Ball(*layout.start) for layout in game.layouts])
        self._goals = np.array([layout.goal for layout in game.layouts])
        self.tasks, self.steps, self.ended = (np.zeros(count, np.int64) for _ in range(3))
        self.balls, self._final, self.rewards = np.zeros((count, 4)), np.zeros((count, 4)), np.zeros(count)
        self.successes = np.zeros((count, game.episodes), bool)
        """[trial, attempt]; false for attempts that have not ended."""
        self.begin(np.arange(count), tasks)

    def begin(self, rows: Array, tasks: Array) -> None:
        """Start these tasks in these rows."""
        self.tasks[rows], self.balls[rows] = tasks, self._starts[tasks]
        for array in (self.steps, self.ended, self._final, self.rewards, self.successes):
            array[rows] = 0

    def step(self, rows: Array, forces: Array) -> None:
        """Apply admitted actions [rows, 2] in rows whose trials are not over."""
        game, tasks = self._game, self.tasks[rows]
        balls = rules.roll_many(game.maze, self.balls[rows], forces)
        there = np.asarray(rules.arrived(balls.T, self._goals[tasks].T))
        steps = self.steps[rows] + 1
        done = there | (steps >= game.horizon)
        self.successes[rows, self.ended[rows]] = there
        self.ended[rows] += done
        self.steps[rows], self.rewards[rows] = np.where(done, 0, steps), there
        self._final[rows] = np.where(done[:, None], balls, 0)
        again = done & (self.ended[rows] < game.episodes)
        self.balls[rows] = np.where(again[:, None], self._starts[tasks], balls)

    def observe(self, rows: Array) -> Observation:
        """The observations of these rows, stacked into new arrays."""
        ended = self.ended[rows]
        return {
            "attempt": np.minimum(ended, self._game.episodes - 1),
            "done": ((self.steps[rows] == 0) & (ended > 0)).astype(np.int64),
            "final_state": self._final[rows],
            "reward": self.rewards[rows, None],
            "state": self.balls[rows],
        }


class SnapshotBatch:
    """The same for any trials, through their snapshots."""

    def __init__(self, game: TrialEnv[Any], tasks: Array) -> None:
        self._game, self._now = game, [game.begin(game.task_ids[task]) for task in tasks.tolist()]

    @property
    def successes(self) -> Array:
        """[trial, attempt], once all trials are over."""
        return np.array([now.state.successes for now in self._now])

    def step(self, rows: Array, forces: Array) -> None:
        """Apply actions in rows whose trials are not over."""
        results = self._game.advance([self._now[row] for row in rows], list(forces))
        for row, (now, _) in zip(rows, results, strict=True):
            self._now[row] = now

    def observe(self, rows: Array) -> Observation:
        """The observations of these rows, stacked."""
        seen = [self._game.observe(self._now[row])[0] for row in rows]
        return {name: np.stack([each[name] for each in seen]) for name in seen[0]}


def batch_of(game: TrialEnv[Any], tasks: Array) -> MazeBatch | SnapshotBatch:
    """A trial of each of these task numbers."""
    return MazeBatch(game, tasks) if isinstance(game, MetaPointMaze) else SnapshotBatch(game, tasks)

"""Many trials side by side: the batches that trainers step, and MetaPointMaze's native vector environment."""

from typing import Any, Protocol

import numpy as np
from gymnasium.vector import AutoresetMode

from agentbench.core.vector import Info, NativeVector, StepResult
from agentbench.envs.meta import oracle, rendering, rules
from agentbench.envs.meta.env import MetaPointMaze
from agentbench.envs.meta.rules import Ball
from agentbench.envs.meta.trials import NOT_A_NUMBER, Array, Observation, Trial, TrialEnv, clip_actions


class Batch(Protocol):
    """A trial in each row. It is what a trainer steps."""

    @property
    def successes(self) -> Array:
        """bool [trial, attempt]. It can be read once all trials are over."""

    def step(self, rows: Array, forces: Array) -> None:
        """Apply actions in rows whose trials are not over."""

    def observe(self, rows: Array) -> Observation:
        """The observations of these rows, stacked into new arrays."""

    def oracle_actions(self, rows: Array) -> Array:
        """The oracle's action, float32 [rows, action_size], in the present state of each of these rows."""


class MazeBatch:
    """A MetaPointMaze trial in each row of some arrays. It does what `TrialEnv` does, except for the turn limit."""

    def __init__(self, env: MetaPointMaze, tasks: Array) -> None:
        self._env, count = env, len(tasks)
        self._starts = np.array([rules.Ball(*layout.start) for layout in env.layouts])
        self._goals = np.array([layout.goal for layout in env.layouts])
        self.tasks, self.steps, self.ended = (np.zeros(count, np.int64) for _ in range(3))
        self.balls, self._final, self.rewards = np.zeros((count, 4)), np.zeros((count, 4)), np.zeros(count)
        self.successes = np.zeros((count, env.episodes), bool)
        """bool [trial, attempt]. It is false for attempts that have not ended."""
        self.begin(np.arange(count), tasks)

    def begin(self, rows: Array, tasks: Array) -> None:
        """Start these tasks in these rows."""
        self.tasks[rows], self.balls[rows] = tasks, self._starts[tasks]
        for array in (self.steps, self.ended, self._final, self.rewards, self.successes):
            array[rows] = 0

    def step(self, rows: Array, forces: Array) -> None:
        """Apply admitted actions [rows, 2] in rows whose trials are not over."""
        env, tasks = self._env, self.tasks[rows]
        balls = rules.roll_many(env.maze, self.balls[rows], np.asarray(forces, np.float64))
        there = np.asarray(rules.arrived(balls.T, self._goals[tasks].T))
        steps = self.steps[rows] + 1
        done = there | (steps >= env.horizon)
        self.successes[rows, self.ended[rows]] = there
        self.ended[rows] += done
        self.steps[rows], self.rewards[rows] = np.where(done, 0, steps), there
        self._final[rows] = np.where(done[:, None], balls, 0)
        again = done & (self.ended[rows] < env.episodes)
        self.balls[rows] = np.where(again[:, None], self._starts[tasks], balls)

    def observe(self, rows: Array) -> Observation:
        """The observations of these rows, stacked into new arrays."""
        ended = self.ended[rows]
        return {
            "attempt": np.minimum(ended, self._env.episodes - 1),
            "done": ((self.steps[rows] == 0) & (ended > 0)).astype(np.int64),
            "final_state": self._final[rows],
            "reward": self.rewards[rows, None],
            "state": self.balls[rows],
        }

    def oracle_actions(self, rows: Array) -> Array:
        """The oracle's action in each of these rows. It steers on even where the goal is out of reach."""
        pairs = zip(self.balls[rows].tolist(), self.tasks[rows].tolist(), strict=True)
        actions = [oracle.steer(self._env.maze, Ball(*ball), self._env.layouts[task].goal) for ball, task in pairs]
        return np.array(actions, np.float32).reshape(-1, 2)


class SnapshotBatch:
    """A `Batch` for any `TrialEnv`, which steps a snapshot for each row."""

    def __init__(self, env: TrialEnv[Any], tasks: Array) -> None:
        self._env, self._snapshots = env, [env.begin(env.task_ids[task]) for task in tasks.tolist()]

    @property
    def successes(self) -> Array:
        """bool [trial, attempt]. It can be read once all trials are over."""
        return np.array([snapshot.state.successes for snapshot in self._snapshots])

    def step(self, rows: Array, forces: Array) -> None:
        """Apply actions in rows whose trials are not over."""
        results = self._env.advance([self._snapshots[row] for row in rows], list(forces))
        for row, (snapshot, _) in zip(rows, results, strict=True):
            self._snapshots[row] = snapshot

    def observe(self, rows: Array) -> Observation:
        """The observations of these rows, stacked."""
        observations = [self._env.observe(self._snapshots[row])[0] for row in rows]
        return {name: np.stack([each[name] for each in observations]) for name in observations[0]}

    def oracle_actions(self, rows: Array) -> Array:
        """The oracle's action in each of these rows."""
        actions = [self._env._oracle(self._snapshots[row]) for row in rows]
        return np.array(actions, np.float32).reshape(-1, self._env.action_size)


def make_batch(env: TrialEnv[Any], tasks: Array) -> Batch:
    """The fastest kind of batch for an environment, with a trial of each of these task numbers."""
    return MazeBatch(env, tasks) if isinstance(env, MetaPointMaze) else SnapshotBatch(env, tasks)


class MetaPointMazeVector(NativeVector[MetaPointMaze]):
    """The native vector environment of MetaPointMaze, which moves all balls in one call of the rules."""

    def __init__(
        self, num_envs: int = 1, *, autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP, **arguments: Any
    ) -> None:
        super().__init__(MetaPointMaze(**arguments), num_envs, autoreset_mode)
        self._slots, self._turn = np.arange(num_envs), np.zeros(num_envs, np.int64)
        self._batch = MazeBatch(self.env, np.zeros(num_envs, np.int64))
        self._ids = np.array(self.env.task_ids, object)
        self._successes = np.empty(num_envs, object)

    def _step(self, actions: Array) -> StepResult:
        given, batch = np.asarray(actions), self._batch
        if given.dtype.kind not in "biuf" or given.shape != (self.num_envs, 2):
            raise TypeError(f"expected 2 numbers for each of {self.num_envs} slots, not {given.dtype} {given.shape}")
        forces, moving = clip_actions(given), np.flatnonzero(~self._ended)
        refused = np.isnan(forces).any(1) & ~self._ended
        forces[refused] = 0
        batch.step(moving, forces[moving])
        self._turn += 1
        for slot in moving[batch.steps[moving] == 0].tolist():
            self._successes[slot] = tuple(batch.successes[slot, : batch.ended[slot]].tolist())
        if len(slots := np.flatnonzero(self._ended)):
            self._start_next(slots)
        terminated = batch.ended == self.env.episodes
        truncated = ~terminated & (self._turn >= self.env.max_turns)
        return self._observe(), batch.rewards.copy(), terminated, truncated, self._info(refused)

    def render(self) -> tuple[Any, ...] | None:
        if self.render_mode is None:
            return None
        self._require_running()
        env, batch = self.env, self._batch
        trials = map(Trial, (Ball(*ball) for ball in batch.balls.tolist()), self._successes, batch.steps.tolist())
        pairs = zip(batch.tasks.tolist(), trials, strict=True)
        return tuple(
            rendering.render(env.maze, env.layouts[n], snapshot, env.episodes, self.render_mode)
            for n, snapshot in pairs
        )

    def _begin(self, slots: Array, numbers: Array) -> None:
        self._batch.begin(slots, numbers)
        self._turn[slots] = 0
        for slot in slots.tolist():
            self._successes[slot] = ()

    def _observe(self) -> Observation:
        return self._batch.observe(self._slots)

    def _opening_info(self) -> Info:
        return self._info(np.zeros(self.num_envs, bool))

    def _info(self, refused: Array) -> Info:
        batch, reasons = self._batch, np.full(self.num_envs, "", object)
        reasons[refused] = NOT_A_NUMBER
        return {
            "task": self._ids[batch.tasks],
            "task_type": np.full(self.num_envs, self.env.options.maze, object),
            "reason": reasons,
            "turn": self._turn.copy(),
            "valid": ~refused,
            "success": batch.successes[:, -1].copy(),
            "score": batch.successes.sum(1) / self.env.episodes,
            "successes": self._successes.copy(),
        }

"""The native vector environment of MetaPointMaze."""

from typing import Any

import numpy as np

from agentbench.core.vector import Info, NativeVector
from agentbench.envs.meta import drawing
from agentbench.envs.meta.batch import MazeBatch
from agentbench.envs.meta.env import MetaPointMaze
from agentbench.envs.meta.rules import Ball
from agentbench.envs.meta.trials import NOT_A_NUMBER, Array, Observation, Trial, narrowed


class MetaPointMazeVector(NativeVector[MetaPointMaze]):
    """All balls move in one call of the rules."""

    def __init__(self, num_envs: int = 1, **arguments: Any) -> None:
        super().__init__(MetaPointMaze(**arguments), num_envs)
        self._slots, self._turn = np.arange(num_envs), np.zeros(num_envs, np.int64)
        self._batch = MazeBatch(self.env, np.zeros(num_envs, np.int64))
        self._resting = np.zeros(num_envs, bool)
        self._ids = np.array(self.env.task_ids, object)
        self._successes = np.empty(num_envs, object)

    def step(self, actions: Array) -> tuple[Observation, Array, Array, Array, Info]:
        """One action for each slot. That of a slot which is about to start anew is ignored."""
        self._require_running()
        given, batch = np.asarray(actions), self._batch
        if given.dtype.kind not in "biuf" or given.shape != (self.num_envs, 2):
            raise TypeError(f"expected 2 numbers for each of {self.num_envs} slots, not {given.dtype} {given.shape}")
        forces, moving = narrowed(given), np.flatnonzero(~self._resting)
        refused = np.isnan(forces).any(1) & ~self._resting
        forces[refused] = 0
        batch.step(moving, forces[moving])
        self._turn += 1
        for slot in moving[batch.steps[moving] == 0].tolist():
            self._successes[slot] = tuple(batch.successes[slot, : batch.ended[slot]].tolist())
        if len(slots := np.flatnonzero(self._resting)):
            self._begin(slots, self._task_orders.take(slots))
        terminated = batch.ended == self.env.episodes
        truncated = ~terminated & (self._turn >= self.env.max_turns)
        self._resting = terminated | truncated
        info = self._info(refused)
        info |= {f"_{name}": np.ones(self.num_envs, bool) for name in info}
        return self._observe(), batch.rewards.copy(), terminated, truncated, info

    def render(self) -> tuple[Any, ...] | None:
        if self.render_mode is None:
            return None
        self._require_running()
        game, batch = self.env, self._batch
        trials = map(Trial, (Ball(*ball) for ball in batch.balls.tolist()), self._successes, batch.steps.tolist())
        pairs = zip(batch.tasks.tolist(), trials, strict=True)
        return tuple(
            drawing.render(game.maze, game.layouts[n], now, game.episodes, self.render_mode) for n, now in pairs
        )

    def _begin(self, slots: Array, numbers: Array) -> None:
        self._batch.begin(slots, numbers)
        self._turn[slots], self._resting[slots] = 0, False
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

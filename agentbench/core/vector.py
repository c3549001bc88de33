"""The base class of native vector environments, which handles spaces, seeds and the choice of tasks."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Generic, TypeVar

import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from agentbench.core.env import AnyEnv
from agentbench.core.errors import UsageError, require_count
from agentbench.core.task_order import TaskOrders

Array = NDArray[Any]
SingleEnv = TypeVar("SingleEnv", bound=AnyEnv)
Info = dict[str, Any]


class NativeVector(VectorEnv[dict[str, Any], Array, Array], ABC, Generic[SingleEnv]):
    """A vector environment that steps all its slots with array operations.

    It matches Gymnasium's sync mode step for step, so a slot whose episode has ended is reset on the next step.
    """

    def __init__(self, env: SingleEnv, num_envs: int) -> None:
        require_count("num_envs", num_envs)
        self.env = env
        """A single environment with the same arguments, for its `task_ids`, `fingerprint` and the like."""
        self.metadata = {**env.metadata, "autoreset_mode": AutoresetMode.NEXT_STEP}
        self.num_envs, self.render_mode = num_envs, env.render_mode
        self.single_observation_space, self.single_action_space = env.observation_space, env.action_space
        self.observation_space = batch_space(env.observation_space, num_envs)
        self.action_space = batch_space(env.action_space, num_envs)
        self._task_orders = TaskOrders(num_envs, len(env.task_ids), env.options.split)
        self._running = False

    @abstractmethod
    def _begin(self, slots: Array, numbers: Array) -> None:
        """Start these tasks in these slots."""

    @abstractmethod
    def _observe(self) -> dict[str, Any]:
        """Every slot's observation."""

    @abstractmethod
    def _opening_info(self) -> Info:
        """The `info` values of every slot, without their masks. Only those of slots that just began are read."""

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Any], Info]:
        """Slot i takes `seed + i`. `options` may hold `task`, for every slot, and Gymnasium's `reset_mask`."""
        options = dict(options or {})
        chosen = np.asarray(options.pop("reset_mask", np.ones(self.num_envs, bool)))
        if unknown := [name for name in options if name != "task"]:
            raise UsageError(f"reset has no option {unknown[0]!r}; choose from 'task' and 'reset_mask'")
        if chosen.dtype != bool or chosen.shape != (self.num_envs,) or not chosen.any():
            raise UsageError(f"reset_mask must be {self.num_envs} booleans, of which at least one is true")
        if not (self._running or chosen.all()):
            raise ResetNeeded("no episodes are running; call reset without reset_mask first")
        slots, seeds = np.flatnonzero(chosen), self._seeds(seed)
        task = self.env.begin(options["task"]).task if options else None
        for slot in slots.tolist():
            if (given := seeds[slot]) is not None:
                self._task_orders.seed(slot, given)
        self._begin(slots, self._task_orders.take(slots) if task is None else np.full(len(slots), task))
        self._running = True
        info: Info = {}
        for name, values in self._opening_info().items():
            info[name], info[f"_{name}"] = values.copy(), chosen.copy()
            info[name][~chosen] = None if values.dtype == object else 0
        return self._observe(), info

    def _require_running(self) -> None:
        if not self._running:
            raise ResetNeeded("no episodes are running; call reset first")

    def _seeds(self, seed: int | Sequence[int | None] | None) -> Sequence[int | None]:
        if seed is None:
            return [None] * self.num_envs
        if isinstance(seed, int | np.integer):
            seed = range(int(seed), int(seed) + self.num_envs)
        seeds = [None if each is None else operator.index(each) for each in seed]
        if len(seeds) != self.num_envs or any(each is not None and each < 0 for each in seeds):
            raise UsageError(f"seed must be an integer from 0, or a list of {self.num_envs} of them")
        return seeds

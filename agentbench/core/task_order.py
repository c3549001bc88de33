"""The order in which unseeded resets take tasks: a shuffle keyed by the last seed, for one environment or many."""

import secrets

import numpy as np
from numpy.typing import NDArray

from agentbench.core.rng import keyed, permuted, permuted_array
from agentbench.core.splits import canonical_split


def first_seed(split: str | None) -> int:
    """The seed to use when the first reset gives none: a random one in a training split, and 0 elsewhere."""
    return secrets.randbits(63) if canonical_split(split or "train") in ("train", "agentgym_train") else 0


def task_at(seed: int, taken: int, count: int) -> int:
    """The index of the next task, when `taken` tasks have been drawn since seeding. Each epoch visits all once."""
    if taken == 0:
        return seed % count
    epoch, position = divmod(taken, count)
    return (_offset(seed, count) + permuted(position, count, "tasks", seed, epoch)) % count


def _offset(seed: int, count: int) -> int:
    """The shift of the shuffle that makes the first epoch start at task `seed % count`."""
    return (seed - permuted(0, count, "tasks", seed, 0)) % count


class TaskOrders:
    """The task order of each slot of a vector environment: a vectorised `task_at`."""

    def __init__(self, slots: int, count: int, split: str | None) -> None:
        self._count, self._seeds = count, [0] * slots
        self._taken, self._offsets = np.zeros(slots, np.int64), np.zeros(slots, np.int64)
        self._keys = np.zeros(slots, np.uint64)
        self._unseeded, self._split = np.ones(slots, bool), split

    def seed(self, slot: int, seed: int) -> None:
        """Restart a slot's task order from a seed."""
        self._seeds[slot], self._taken[slot], self._unseeded[slot] = seed, 0, False
        self._offsets[slot] = _offset(seed, self._count)

    def take(self, slots: NDArray[np.int64]) -> NDArray[np.int64]:
        """The next task of each of these slots."""
        for slot in slots[self._unseeded[slots]].tolist():
            self.seed(slot, first_seed(self._split))
        positions = self._taken[slots] % self._count
        for slot in slots[positions == 0].tolist():
            self._keys[slot] = keyed("tasks", self._seeds[slot], int(self._taken[slot]) // self._count)
        self._taken[slots] += 1
        return (self._offsets[slots] + permuted_array(positions, self._count, self._keys[slots])) % self._count

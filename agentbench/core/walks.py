"""The order in which unseeded resets take tasks: a shuffle keyed by the last seed, for one environment or many."""

import secrets

import numpy as np
from numpy.typing import NDArray

from agentbench.core.rng import keyed, permuted, permuted_array
from agentbench.core.splits import canonical_split


def first_seed(split: str | None) -> int:
    """What stands in for the seed if the first reset has none: entropy in a split for training, and 0 elsewhere."""
    return secrets.randbits(63) if canonical_split(split or "train") in ("train", "agentgym_train") else 0


def walked(seed: int, taken: int, count: int) -> int:
    """The task that follows `taken` others since the seed was given."""
    if taken == 0:
        return seed % count
    lap, position = divmod(taken, count)
    return (_turn(seed, count) + permuted(position, count, "tasks", seed, lap)) % count


def _turn(seed: int, count: int) -> int:
    """Each lap visits every task once. Turning the shuffle makes the first lap start at the seed's own task."""
    return (seed - permuted(0, count, "tasks", seed, 0)) % count


class Walks:
    """`walked` for the slots of a vector environment, many at a time."""

    def __init__(self, slots: int, count: int, split: str | None) -> None:
        self._count, self._seeds = count, [0] * slots
        self._taken, self._turns = np.zeros(slots, np.int64), np.zeros(slots, np.int64)
        self._keys = np.zeros(slots, np.uint64)
        self._unseeded, self._split = np.ones(slots, bool), split

    def seed(self, slot: int, seed: int) -> None:
        """Start a slot's walk anew."""
        self._seeds[slot], self._taken[slot], self._unseeded[slot] = seed, 0, False
        self._turns[slot] = _turn(seed, self._count)

    def take(self, slots: NDArray[np.int64]) -> NDArray[np.int64]:
        """The next task of each of these slots."""
        for slot in slots[self._unseeded[slots]].tolist():
            self.seed(slot, first_seed(self._split))
        positions = self._taken[slots] % self._count
        for slot in slots[positions == 0].tolist():
            self._keys[slot] = keyed("tasks", self._seeds[slot], int(self._taken[slot]) // self._count)
        self._taken[slots] += 1
        return (self._turns[slots] + permuted_array(positions, self._count, self._keys[slots])) % self._count

"""Keyed randomness: each key has its own fixed stream of numbers, and there is no global state.

A key is hashed to the seed of a SplitMix64 stream. Only integer arithmetic is used, so draws are the same on every
Python, NumPy and CPU. Episodes depend on each method's exact draws: add methods, but never change one.
"""

import hashlib
from collections.abc import Iterable, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from agentbench.core.digest import encode

T = TypeVar("T")

_MASK = (1 << 64) - 1
_STRIDE, _FIRST, _SECOND = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB


def keyed(*key: object) -> int:
    """A 64-bit number that depends on the key alone."""
    return int.from_bytes(hashlib.blake2b(encode(key), digest_size=8).digest(), "little")


def mix(word: int) -> int:
    """SplitMix64's output function: a bijection that scrambles a 64-bit number."""
    word = ((word ^ (word >> 30)) * _FIRST) & _MASK
    word = ((word ^ (word >> 27)) * _SECOND) & _MASK
    return word ^ (word >> 31)


def mix_array(words: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """`mix` of every element."""
    words = (words ^ (words >> np.uint64(30))) * np.uint64(_FIRST)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(_SECOND)
    return words ^ (words >> np.uint64(31))


class Rng:
    """The random stream of a key, such as `Rng(seed, "names", 3)`. Different keys give unrelated streams."""

    __slots__ = ("_state",)

    def __init__(self, *key: object) -> None:
        self._state = keyed(*key)

    def bits(self) -> int:
        """64 random bits."""
        self._state = (self._state + _STRIDE) & _MASK
        return mix(self._state)

    def bits_array(self, count: int) -> NDArray[np.uint64]:
        """The next `count` values of `bits`."""
        states = np.arange(1, count + 1, dtype=np.uint64) * np.uint64(_STRIDE) + np.uint64(self._state)
        self._state = (self._state + count * _STRIDE) & _MASK
        return mix_array(states)

    def random(self) -> float:
        """A float in [0, 1)."""
        return (self.bits() >> 11) / (1 << 53)

    def below(self, count: int) -> int:
        """An integer in [0, count). The bias is below count / 2**64."""
        if count <= 0:
            raise ValueError("cannot draw from nothing")
        return (self.bits() * count) >> 64

    def between(self, low: int, high: int) -> int:
        """An integer from `low` to `high`, both included."""
        return low + self.below(high - low + 1)

    def choice(self, items: Sequence[T]) -> T:
        """One of the items."""
        return items[self.below(len(items))]

    def sample(self, items: Sequence[T], count: int) -> list[T]:
        """`count` of the items, without repeats, in time that does not depend on how many there are."""
        moved: dict[int, int] = {}
        drawn = []
        for place in range(count):
            other = place + self.below(len(items) - place)
            drawn.append(items[moved.get(other, other)])
            moved[other] = moved.get(place, place)
        return drawn

    def shuffled(self, items: Iterable[T]) -> list[T]:
        """The items in a random order."""
        pool = list(items)
        return self.sample(pool, len(pool))


def permuted(position: int, count: int, *key: object) -> int:
    """What stands at `position` in the key's shuffle of range(count), found without building the shuffle."""
    seed = keyed(*key)
    half = max(2, ((count - 1).bit_length() + 1) // 2)
    mask = (1 << half) - 1
    # A Feistel network permutes a range of 4**half numbers; walking its cycle skips those beyond `count`.
    while True:
        left, right = position >> half, position & mask
        for round_number in range(6):
            left, right = right, left ^ (mix((seed + (right * 8 + round_number) * _STRIDE) & _MASK) & mask)
        position = left << half | right
        if position < count:
            return position


def permuted_array(positions: NDArray[np.int64], count: int, seeds: NDArray[np.uint64]) -> NDArray[np.int64]:
    """A vectorised `permuted`. For each position, `seeds` holds the `keyed` number of its key."""
    half = np.uint64(max(2, ((count - 1).bit_length() + 1) // 2))
    mask = (np.uint64(1) << half) - np.uint64(1)
    found, waiting = positions.astype(np.uint64), np.arange(len(positions))
    while len(waiting):
        left, right, seed = found[waiting] >> half, found[waiting] & mask, seeds[waiting]
        for round_number in range(6):
            word = seed + (right * np.uint64(8) + np.uint64(round_number)) * np.uint64(_STRIDE)
            left, right = right, left ^ (mix_array(word) & mask)
        found[waiting] = left << half | right
        waiting = waiting[found[waiting] >= count]
    return found.astype(np.int64)

"""Upstream's draws from Python's Mersenne Twister.

Python promises only that a seed keeps its raw stream, so the algorithms on top of that are written out here.
"""

import random
from collections.abc import MutableSequence, Sequence


class Draws:
    """What `random.seed(seed)` and the functions of the same names gave in upstream's Python."""

    def __init__(self, seed: int) -> None:
        self._stream = random.Random(seed)

    def uniform(self, first: float, second: float) -> float:
        """A number between two ends, which may come in either order."""
        return first + (second - first) * self._stream.random()

    def two_of(self, items: Sequence[float]) -> tuple[float, float]:
        """`sample(items, 2)` of a short list."""
        first, second = self._below(len(items)), self._below(len(items) - 1)
        return items[first], items[-1 if second == first else second]

    def shuffle(self, items: MutableSequence[int]) -> None:
        """Shuffle in place."""
        below = self._below
        for place in range(len(items) - 1, 0, -1):
            other = below(place + 1)
            items[place], items[other] = items[other], items[place]

    def _below(self, count: int) -> int:
        width = count.bit_length()
        while (drawn := self._stream.getrandbits(width)) >= count:
            pass
        return drawn

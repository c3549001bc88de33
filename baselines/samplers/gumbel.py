"""Gumbel noise that depends on its key alone, so that an episode and its twin can share it."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

NoiseKey = tuple[int, int, int, int, int]
"""Seed, episode, turn, line, and position within the line: each below 2**64."""


def keyed_gumbel(keys: Sequence[NoiseKey], count: int) -> NDArray[np.float64]:
    """A row of `count` standard Gumbel draws for each key. `argmax(logits / temperature + row)` samples the softmax."""
    generator = np.random.Philox(key=0)
    state = generator.state
    raw = np.empty((len(keys), count), dtype=np.uint64)
    for row, (seed, episode, turn, line, position) in enumerate(keys):
        # The counter's first word advances during a draw, so nothing else may stand in it.
        state["state"]["counter"][:] = np.array([0, position, line, turn], dtype=np.uint64)
        state["state"]["key"][:] = np.array([seed, episode], dtype=np.uint64)
        generator.state = state
        raw[row] = generator.random_raw(count)
    return -np.log(-np.log(((raw >> np.uint64(12)) + 0.5) / 2**52))

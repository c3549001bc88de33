"""Embedders: a history as a unit vector. Both kinds favour its end, since all turns of a task share its start."""

import functools
import re
import zlib
from collections.abc import Callable, Sequence

import numpy as np

from agentbench.baselines.credit.arrays import Floats
from agentbench.core.errors import UsageError, brief, suggest
from agentbench.core.rng import mix_array

Embedder = Callable[[Sequence[str]], Floats]

DIMENSIONS = 512
HALF_LIFE = 24
"""A word counts half as much as one that comes this many words later."""
WINDOW = 6 * HALF_LIFE
_WORD = re.compile(rb"[a-z0-9\x80-\xff]+")


def make_embedder(name: str, device: str = "cpu") -> Embedder:
    """`hashed`, which needs no download, or `hf:MODEL`, which runs on `device`."""
    if name == "hashed":
        return hashed_embeddings
    kind, _, model = name.partition(":")
    if kind != "hf" or not model:
        raise UsageError(f"no embedder {brief(name)}; {suggest(name, ('hashed', 'hf:MODEL'))}")
    from agentbench.baselines.credit.neural import NeuralEmbedder

    return NeuralEmbedder(model, device)


def hashed_embeddings(texts: Sequence[str]) -> Floats:
    """A signed, hashed bag of each text's last words and word pairs, with weights that fall off towards the past."""
    # A mark at the end gives even an empty text a vector, and makes the last word a pair of its own.
    tails = [[*_last_words(text), b"."] for text in texts]
    lengths = np.array([len(tail) for tail in tails], dtype=np.intp)
    words = np.array([code for tail in tails for code in map(zlib.crc32, tail)], dtype=np.uint64)
    rows = np.repeat(np.arange(len(texts)), lengths)
    ages = np.cumsum(lengths)[rows] - 1 - np.arange(len(words))
    before = np.where(ages == lengths[rows] - 1, np.uint64(0), np.roll(words, 1))
    sums = np.zeros(len(texts) * DIMENSIONS)
    for gram in (mix_array(words), mix_array(~(before << np.uint64(32) | words))):
        places = rows * DIMENSIONS + (gram % np.uint64(DIMENSIONS)).astype(np.intp)
        sums += np.bincount(places, np.where(gram >> np.uint64(63), -1.0, 1.0) * _weights()[ages], len(sums))
    vectors = sums.reshape(len(texts), DIMENSIONS)
    unit: Floats = vectors / np.sqrt(np.square(vectors).sum(axis=1, keepdims=True)).clip(min=1e-12)
    return unit


def _last_words(text: str) -> list[bytes]:
    # Bytes change case in ASCII only, and so alike in every version of Unicode.
    return _WORD.findall(text[-8 * WINDOW :].encode("utf-8", "replace").lower())[-WINDOW:]


@functools.cache
def _weights() -> Floats:
    return np.array([0.5 ** (age / HALF_LIFE) for age in range(WINDOW + 1)])

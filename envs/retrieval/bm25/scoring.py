"""Scoring rules: the impact that an index stores for each posting, and what it adds to a passage's score."""

import decimal
import functools
import math
import struct
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

K1, B = 0.9, 0.4

_EXACT_LENGTHS = 24
_FLOAT32 = struct.Struct("f")
_ONE = np.ones((), np.float32)


class Totals(NamedTuple):
    """The size of a corpus."""

    passages: int
    terms: int
    """The sum of the passages' lengths."""
    empty: int = 0
    """How many passages have no term."""


class ScoringRule(Protocol):
    """A way to score passages. The weights of the query's terms are summed in float64, in a fixed order."""

    @property
    def name(self) -> str:
        """The rule's part of an index's cache key. It must change whenever any impact does."""

    @property
    def dtype(self) -> str:
        """The NumPy type in which impacts are stored."""

    def impacts(self, tf: NDArray[Any], length: NDArray[Any], idf: NDArray[Any], totals: Totals) -> NDArray[Any]:
        """Compute each posting's impact from its term frequency, its passage's length and its term's idf."""

    def weigh(self, impacts: NDArray[Any], repeats: int, df: int, totals: Totals) -> NDArray[Any]:
        """Turn impacts into weights, for a term that the query has `repeats` times.

        Pruning needs the weights to be positive, and never to fall as the impact rises.
        """

    def finish(self, total: float) -> float:
        """Turn a sum of weights into a score. This may scale the sum, and round it by no more than float32 does."""


class IntegerBM25:
    """Lucene's BM25 with each term's score rounded to a multiple of 1/2048, so that sums are exact in any order.

    A term scores less than its idf, which is below 23 for 2**32 passages, so every impact fits 16 bits.
    """

    name = "integer-bm25-1"
    dtype = "uint16"
    scale = 2048

    def impacts(self, tf: NDArray[Any], length: NDArray[Any], idf: NDArray[Any], totals: Totals) -> NDArray[Any]:
        # Each operation is a separate, correctly rounded one, so no CPU can fuse or approximate it.
        norm = K1 * (1 - B + B * (length / (totals.terms / totals.passages)))
        impacts: NDArray[Any] = np.maximum(np.rint(self.scale * idf * (tf / (tf + norm))), 1)
        return impacts

    def weigh(self, impacts: NDArray[Any], repeats: int, df: int, totals: Totals) -> NDArray[Any]:
        return impacts if repeats == 1 else impacts.astype(np.float64) * repeats

    def finish(self, total: float) -> float:
        return total / self.scale


INTEGER_BM25 = IntegerBM25()


class LuceneBM25:
    """Lucene 8's BM25 to the last bit: float32 arithmetic, with passage lengths rounded to fit in a byte.

    Each operation is a separate, correctly rounded one in Lucene's order, so no CPU can fuse or approximate it.
    Passages without terms count for nothing, as in Lucene.
    """

    name = "lucene-bm25-1"
    dtype = "float32"

    def impacts(self, tf: NDArray[Any], length: NDArray[Any], idf: NDArray[Any], totals: Totals) -> NDArray[Any]:
        k1, b, average = np.array([K1, B, totals.terms / (totals.passages - totals.empty)], np.float32)
        inverse = _ONE / (k1 * ((_ONE - b) + b * lucene_length(length).astype(np.float32) / average))
        impacts: NDArray[Any] = _ONE + tf.astype(np.float32) * inverse
        return impacts

    def weigh(self, impacts: NDArray[Any], repeats: int, df: int, totals: Totals) -> NDArray[Any]:
        weight = lucene_weight(repeats, df, totals.passages - totals.empty)
        scores: NDArray[Any] = weight - weight / impacts
        return scores

    def finish(self, total: float) -> float:
        return _to_float32(total)


LUCENE_BM25 = LuceneBM25()


def lucene_length(length: NDArray[Any]) -> NDArray[Any]:
    """Round passage lengths as Lucene stores them: the excess over 24 is cut to its top four bits."""
    excess = np.maximum(length.astype(np.int64) - _EXACT_LENGTHS, 0)
    lost = np.maximum(np.frexp(excess)[1] - 4, 0)
    kept: NDArray[Any] = np.minimum(length, _EXACT_LENGTHS) + (excess >> lost << lost)
    return kept


def _to_float32(value: float) -> float:
    (single,) = _FLOAT32.unpack(_FLOAT32.pack(value))
    return float(single)


@functools.lru_cache(maxsize=1 << 14)
def lucene_weight(repeats: int, df: int, passages: int) -> NDArray[np.float32]:
    """Compute a query term's weight as a 0-d array, with which NumPy computes faster than with a scalar."""
    quick = math.log1p((passages - df + 0.5) / (df + 0.5))
    # libm's last bits vary. The slow, portable logarithm is needed only where they could change the rounding.
    settled = _to_float32(quick * (1 - 1e-13)) == _to_float32(quick * (1 + 1e-13))
    return np.array(repeats * _to_float32(quick if settled else idf(df, passages)), np.float32)


@functools.lru_cache(maxsize=1 << 16)
def idf(df: int, passages: int) -> float:
    """Lucene's idf, ln(1 + (N - df + 0.5) / (df + 0.5)). It uses `decimal`, as libm's last bits vary by machine."""
    context = decimal.Context(prec=30, rounding=decimal.ROUND_HALF_EVEN, traps=[])
    return float(context.ln(context.divide(2 * passages + 2, 2 * df + 1)))

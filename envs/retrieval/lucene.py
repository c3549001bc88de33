"""The analyser and the scoring rule of Lucene 8 as Pyserini sets it up, to the last bit of a score."""

import functools
import math
import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from agentbench.core.unicode import apply_pinned
from agentbench.envs.retrieval.analysis import STOPWORDS
from agentbench.envs.retrieval.porter import stem
from agentbench.envs.retrieval.scoring import K1, B, Totals, idf
from agentbench.envs.retrieval.word_breaks import tokens

_POSSESSIVES = ("'s", "\u2019s", "\uff07s")
_EXACT_LENGTHS = 24
_FLOAT32 = struct.Struct("f")
_ONE = np.ones((), np.float32)


class LuceneEnglish:
    """Lower-cases, splits at Unicode's word boundaries, drops a final 's and stopwords, and stems."""

    name = "lucene-english-1"

    def words(self, text: str) -> list[str]:
        return tokens(apply_pinned(str.lower, text))

    def term(self, word: str) -> str:
        if word.endswith(_POSSESSIVES):
            word = word[:-2]
        if word.isascii() or max(word) <= "\uffff":
            return "" if word in STOPWORDS else stem(word)
        # Java's stemmer sees two letters in a character beyond the basic plane.
        units = "".join(map(chr, memoryview(word.encode("utf-16-le")).cast("H")))
        return stem(units).encode("utf-16-le", "surrogatepass").decode("utf-16-le")


class LuceneBM25:
    """BM25 in float32, with lengths as coarse as the byte that Lucene keeps them in.

    Each operation is a separate, correctly rounded one in Lucene's order, so no CPU can fuse or approximate it.
    Passages without terms count for nothing, as in Lucene.
    """

    name = "lucene-bm25-1"
    dtype = "float32"

    def impacts(self, tf: NDArray[Any], length: NDArray[Any], idf: NDArray[Any], totals: Totals) -> NDArray[Any]:
        k1, b, average = np.array([K1, B, totals.terms / (totals.passages - totals.empty)], np.float32)
        inverse = _ONE / (k1 * ((_ONE - b) + b * coarse(length).astype(np.float32) / average))
        impacts: NDArray[Any] = _ONE + tf.astype(np.float32) * inverse
        return impacts

    def weigh(self, impacts: NDArray[Any], repeats: int, df: int, totals: Totals) -> NDArray[Any]:
        weight = _weight(repeats, df, totals.passages - totals.empty)
        scores: NDArray[Any] = weight - weight / impacts
        return scores

    def finish(self, total: float) -> float:
        return _rounded(total)


LUCENE_ENGLISH = LuceneEnglish()
LUCENE_BM25 = LuceneBM25()


def coarse(length: NDArray[Any]) -> NDArray[Any]:
    """Lengths as Lucene remembers them: what exceeds 24 is cut to its top four bits."""
    excess = np.maximum(length.astype(np.int64) - _EXACT_LENGTHS, 0)
    lost = np.maximum(np.frexp(excess)[1] - 4, 0)
    kept: NDArray[Any] = np.minimum(length, _EXACT_LENGTHS) + (excess >> lost << lost)
    return kept


def _rounded(value: float) -> float:
    (single,) = _FLOAT32.unpack(_FLOAT32.pack(value))
    return float(single)


@functools.lru_cache(maxsize=1 << 14)
def _weight(repeats: int, df: int, passages: int) -> NDArray[np.float32]:
    """A query term's weight. It is an array of no dimensions, which NumPy computes with faster than with a scalar."""
    quick = math.log1p((passages - df + 0.5) / (df + 0.5))
    # libm's last bits vary. Only where they could sway the rounding is the slow, portable logarithm needed.
    settled = _rounded(quick * (1 - 1e-13)) == _rounded(quick * (1 + 1e-13))
    return np.array(repeats * _rounded(quick if settled else idf(df, passages)), np.float32)

"""The two things that a retriever's seed decides: the order of equal scores, and distractors."""

from collections.abc import Sequence

import numpy as np

from agentbench.core.rng import Rng, keyed, mix_array
from agentbench.envs.retrieval.analysis import ENGLISH
from agentbench.envs.retrieval.corpus import Corpus
from agentbench.envs.retrieval.passages import Hit

_NEAREST, _FARTHEST = 10, 29
"""How many places below a hit its distractor stands."""


def top_hits(corpus: Corpus, numbers: list[int], scores: list[float], *, k: int, seed: int, query: str) -> list[Hit]:
    """The first `k` of some passages that come best first, with ties ordered by a hash of (seed, query, passage)."""
    if len(set(scores)) < len(scores):
        lots = mix_array(corpus.hashes[numbers] ^ np.uint64(keyed(seed, "ties", _bag(query))))
        numbers = [numbers[place] for place in np.lexsort((lots, np.negative(scores)))[:k].tolist()]
    return list(map(corpus.hit, numbers[:k], scores))


def noisy_depth(k: int) -> int:
    """How long a ranking `add_noise` needs for `k` hits."""
    return 2 * k + _FARTHEST


def add_noise(ranking: Sequence[Hit], *, k: int, seed: int, query: str, noise: float) -> list[Hit]:
    """The first `k` hits, each of which is lost with probability `noise` and replaced by a near miss from below.

    Where the ranking is too short its last hit stands in, or nothing. The result for a smaller `k` is a prefix.
    """
    rng = Rng(seed, "noise", _bag(query))
    waiting = list(reversed(ranking))
    hits: list[Hit] = []
    while waiting and len(hits) < k:
        hit, lost, below = waiting.pop(), rng.random() < noise, rng.between(_NEAREST, _FARTHEST)
        if not lost:
            hits.append(hit)
        elif waiting:
            hits.append(waiting.pop(max(len(waiting) - below, 0)))
    return hits


def _bag(query: str) -> str:
    """A query without its word order, case and punctuation, so that those cannot draw other lots."""
    return " ".join(sorted(ENGLISH.words(query)))

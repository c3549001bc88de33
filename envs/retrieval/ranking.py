"""The seeded parts of a ranking: the order of equal scores, and the noise that replaces hits by near misses."""

from collections.abc import Sequence

import numpy as np

from agentbench.core.rng import Rng, keyed, mix, mix_array
from agentbench.envs.retrieval.analysis.english import ENGLISH
from agentbench.envs.retrieval.corpus import Corpus
from agentbench.envs.retrieval.passages import Hit

_NEAREST, _FARTHEST = 10, 29
"""The range of distances between a lost hit and the near miss below it that takes its place."""
_FEW = 12
"""Up to this many candidates, ties are ordered faster without NumPy."""


def top_hits(corpus: Corpus, numbers: list[int], scores: list[float], *, k: int, seed: int, query: str) -> list[Hit]:
    """Take the first `k` of a best-first list of passages, ordering ties by a hash of (seed, query, passage)."""
    return top_hits_of_each(corpus, numbers, scores, [len(numbers)], k=k, seed=seed, queries=[query])[0]


def top_hits_of_each(
    corpus: Corpus,
    numbers: list[int],
    scores: list[float],
    ends: list[int],
    *,
    k: int,
    seed: int,
    queries: Sequence[str],
) -> list[list[Hit]]:
    """Apply `top_hits` to several queries. Their candidates are concatenated, and `ends` says where each stops."""
    chosen: list[int] = []
    kept: list[float] = []
    spans, start = [], 0
    for query, end in zip(queries, ends, strict=False):
        own_numbers, own_scores, first = numbers[start:end], scores[start:end], len(chosen)
        if len(set(own_scores)) < end - start:
            own_numbers = _break_ties(corpus, own_numbers, own_scores, k, keyed(seed, "ties", _bag_of_words(query)))
        chosen += own_numbers[:k]
        kept += own_scores[:k]
        spans.append((first, len(chosen)))
        start = end
    hits = corpus.hits(chosen, kept)
    return [hits[first:last] for first, last in spans]


def _break_ties(corpus: Corpus, numbers: list[int], scores: list[float], k: int, key: int) -> list[int]:
    if len(numbers) <= _FEW:
        tie_keys = [mix(corpus.hashes.item(number) ^ key) for number in numbers]
        order = sorted(range(len(numbers)), key=lambda place: (-scores[place], tie_keys[place]))
    else:
        order = np.lexsort((mix_array(corpus.hashes[numbers] ^ np.uint64(key)), np.negative(scores)))[:k].tolist()
    return [numbers[place] for place in order]


def noisy_depth(k: int) -> int:
    """Return the length of the ranking that `add_noise` needs to give `k` hits."""
    return 2 * k + _FARTHEST


def add_noise(ranking: Sequence[Hit], *, k: int, seed: int, query: str, noise: float) -> list[Hit]:
    """Take the first `k` hits, replacing each with probability `noise` by a near miss from further down.

    Where the ranking is too short its last hit stands in, or nothing. The result for a smaller `k` is a prefix.
    """
    rng = Rng(seed, "noise", _bag_of_words(query))
    waiting = list(reversed(ranking))
    hits: list[Hit] = []
    while waiting and len(hits) < k:
        hit, lost, below = waiting.pop(), rng.random() < noise, rng.between(_NEAREST, _FARTHEST)
        if not lost:
            hits.append(hit)
        elif waiting:
            hits.append(waiting.pop(max(len(waiting) - below, 0)))
    return hits


def _bag_of_words(query: str) -> str:
    """Reduce a query to its sorted words, so that word order, case and punctuation do not change a random draw."""
    return " ".join(sorted(ENGLISH.words(query)))

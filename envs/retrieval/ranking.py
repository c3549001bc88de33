"""The two things that a retriever's seed decides: the order of equal scores, and distractors."""

from collections.abc import Sequence

import numpy as np

from agentbench.core.rng import Rng, keyed, mix, mix_array
from agentbench.envs.retrieval.analysis.english import ENGLISH
from agentbench.envs.retrieval.corpus import Corpus
from agentbench.envs.retrieval.passages import Hit

_NEAREST, _FARTHEST = 10, 29
"""How many places below a hit its distractor stands."""
_FEW = 12
"""So few tie_keys are drawn more quickly without NumPy."""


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
    """`top_hits` for as many queries as there are `ends`, whose passages and scores are laid end to end."""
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
    """How long a ranking `add_noise` needs for `k` hits."""
    return 2 * k + _FARTHEST


def add_noise(ranking: Sequence[Hit], *, k: int, seed: int, query: str, noise: float) -> list[Hit]:
    """The first `k` hits, each of which is lost with probability `noise` and replaced by a near miss from below.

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
    """A query without its word order, case and punctuation, so that those cannot draw other tie_keys."""
    return " ".join(sorted(ENGLISH.words(query)))

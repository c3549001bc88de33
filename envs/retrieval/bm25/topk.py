"""Exact top-k search of an index with NumPy.

A small index is scored in full. A large one is scored a block of passages at a time, which bounds a query's memory, by
MaxScore (Turtle and Flood, 1995): a passage is dropped once the remaining terms cannot lift it to the k-th best sum.
"""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from agentbench.envs.retrieval.bm25.index import Index, Postings

FULL_SCAN_PASSAGES = 1 << 16
BLOCK_PASSAGES = 1 << 20
MAX_PRUNED_TERMS = 32
"""MaxScore takes terms times candidates steps, so longer queries are summed term by term, which is linear."""

_FEW = 8
_PROBES = 32
MAX_PRUNED_WORK = 192
_SPARSE = 4
# Sums this close to the k-th are kept, because a rule may round them to the same score.
_MARGIN = 1 - 2.0**-20

_Sums = tuple[NDArray[Any], NDArray[np.float64]]


class _Term(NamedTuple):
    passages: NDArray[np.uint32]
    impacts: NDArray[Any]
    weigh: Callable[[NDArray[Any]], NDArray[Any]]
    bound: float
    """The most that this term can add to a passage's sum."""

    def within(self, low: int, high: int) -> "_Term":
        start, stop = self.passages.searchsorted(np.array([low, high], np.uint32))
        return self._replace(passages=self.passages[start:stop], impacts=self.impacts[start:stop])

    def add_to(self, passages: NDArray[np.uint32], sums: NDArray[np.float64]) -> NDArray[np.intp]:
        """Add this term to the sums of some passages, and return the places of the postings that it used."""
        places = np.minimum(self.passages.searchsorted(passages), len(self.passages) - 1)
        having = np.flatnonzero(self.passages[places] == passages)
        used: NDArray[np.intp] = places[having]
        sums[having] += self.weigh(self.impacts[used])
        return used


def contenders(index: Index, query: str, k: int) -> tuple[list[int], list[float]]:
    """Return the numbers and scores of the `k` best passages and of all that may tie with the last, best first."""
    matched = index.match(query)
    if not matched:
        return [], []
    rule, totals = index.rule, index.totals
    if totals.passages <= FULL_SCAN_PASSAGES and len(matched) <= MAX_PRUNED_TERMS:
        passages = np.concatenate([postings.passages for postings, _ in matched], dtype=np.intp)
        weights = [rule.weigh(impacts, repeats, len(impacts), totals) for (_, _, impacts), repeats in matched]
        all_sums = np.bincount(passages, np.concatenate(weights, dtype=np.float64))
        numbers, sums = _top_few_by_argmax(all_sums, k) or _ordered(*_keep_best(*_nonzero(all_sums), k))
    else:
        numbers, sums = _ordered(*_search_blocks([_term(index, *pair) for pair in matched], k, totals.passages))
    return numbers, list(map(rule.finish, sums))


def _term(index: Index, postings: Postings, repeats: int) -> _Term:
    weigh = partial(index.rule.weigh, repeats=repeats, df=len(postings.passages), totals=index.totals)
    bound = float(weigh(index.peaks[postings.term : postings.term + 1])[0])
    return _Term(postings.passages, postings.impacts, weigh, bound)


def _top_few_by_argmax(all_sums: NDArray[Any], k: int) -> tuple[list[int], list[float]] | None:
    """Take the best sums one by one, which beats a partition for a few. Return None if more than a few are needed."""
    if k >= _FEW:
        return None
    numbers: list[int] = []
    sums: list[float] = []
    cells = all_sums.data
    for taken in range(_FEW):
        number = int(all_sums.argmax())
        total = cells[number]
        if not total or (taken >= k and total < sums[k - 1] * _MARGIN):
            return numbers, sums
        numbers.append(number)
        sums.append(total)
        cells[number] = 0
    all_sums[numbers] = sums
    return None


def _nonzero(all_sums: NDArray[Any]) -> _Sums:
    passages = np.flatnonzero(all_sums > 0)
    return passages, all_sums[passages]


def _threshold(sums: NDArray[np.float64], k: int) -> float:
    """Return the sum that a passage must reach to be among the best `k`, given some partial sums."""
    return float(np.partition(sums, -k)[-k]) * _MARGIN if len(sums) >= k else 0.0


def _keep_best(passages: NDArray[Any], sums: NDArray[np.float64], k: int) -> _Sums:
    kept = sums >= _threshold(sums, k)
    return passages[kept], sums[kept]


def _ordered(passages: NDArray[Any], sums: NDArray[np.float64]) -> tuple[list[int], list[float]]:
    order = np.argsort(-sums, kind="stable")
    return passages[order].tolist(), sums[order].tolist()


def _search_blocks(terms: list[_Term], k: int, count: int) -> _Sums:
    passages: NDArray[Any] = np.empty(0, np.int64)
    sums: NDArray[np.float64] = np.empty(0)
    for low in range(0, count, BLOCK_PASSAGES):
        high = min(low + BLOCK_PASSAGES, count)
        parts = terms if count <= BLOCK_PASSAGES else [term.within(low, high) for term in terms]
        parts = [part for part in parts if len(part.passages)]
        prune = len(terms) <= MAX_PRUNED_TERMS and _pruning_pays(parts, k, high - low)
        found = _max_score(parts, k, _threshold(sums, k)) if prune else _sum_all(parts, k, low, high)
        passages, sums = _keep_best(np.concatenate((passages, found[0])), np.concatenate((sums, found[1])), k)
    return passages, sums


def _pruning_pays(terms: list[_Term], k: int, passages: int) -> bool:
    """Whether MaxScore is worth it. With a large `k` and many common terms it drops too few passages."""
    return k * len(terms) <= MAX_PRUNED_WORK or _SPARSE * sum(len(term.passages) for term in terms) < passages


def _sum_all(terms: list[_Term], k: int, low: int, high: int) -> _Sums:
    all_sums = np.zeros(high - low)
    for term in terms:
        np.add.at(all_sums, term.passages - np.uint32(low), term.weigh(term.impacts).astype(np.float64))
    threshold = _threshold(all_sums, k)
    passages = np.flatnonzero(all_sums >= threshold if threshold else all_sums > 0)
    return passages + low, all_sums[passages]


def _add_terms(terms: list[_Term], passages: NDArray[np.uint32], sums: NDArray[np.float64]) -> NDArray[np.float64]:
    for term in terms:
        term.add_to(passages, sums)
    return sums


def _max_score(terms: list[_Term], k: int, threshold: float) -> _Sums:
    """Run MaxScore on one block. The result has every passage that reaches `threshold` and the block's top `k`."""
    strongest = sorted(terms, key=lambda term: -term.bound)
    remaining_bounds = [*itertools.accumulate((term.bound for term in reversed(strongest)), initial=0.0)][-2::-1]
    passages: NDArray[np.uint32] = np.empty(0, np.uint32)
    sums: NDArray[np.float64] = np.empty(0)
    for done, (term, rest) in enumerate(zip(strongest, remaining_bounds, strict=True), 1):
        used = term.add_to(passages, sums)
        if term.bound + rest >= threshold:
            # A passage that was dropped may enter again here with too low a sum. It still ends below the threshold.
            weights = term.weigh(term.impacts).astype(np.float64)
            new = weights >= threshold - rest
            new[used] = False
            passages, sums = np.concatenate((passages, term.passages[new])), np.concatenate((sums, weights[new]))
            if done > 1:
                order = np.argsort(passages, kind="stable")
                passages, sums = passages[order], sums[order]
            if len(sums) > k + _PROBES:
                # Completing the leaders' sums raises the threshold early, before the long lists are reached.
                leaders = np.flatnonzero(sums >= _threshold(sums, k + _PROBES))[: 8 * (k + _PROBES)]
                threshold = max(
                    threshold, _threshold(_add_terms(strongest[done:], passages[leaders], sums[leaders]), k)
                )
        threshold = max(threshold, _threshold(sums, k))
        kept = sums >= threshold - rest
        passages, sums = passages[kept], sums[kept]
    # Added again in the index's order, so that even a rule whose sums round gets the bits of a full scan.
    return passages, _add_terms(terms, passages, np.zeros(len(passages)))

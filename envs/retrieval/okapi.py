"""The `rank-bm25` back end: that library's scorer, held in memory, with our terms, idf and ties."""

import functools
from collections import Counter
from collections.abc import Sequence

import numpy as np

from agentbench.core.errors import UsageError
from agentbench.envs.retrieval.analysis import ENGLISH, analyse
from agentbench.envs.retrieval.corpus import Corpus
from agentbench.envs.retrieval.passages import Hit
from agentbench.envs.retrieval.ranking import top_hits
from agentbench.envs.retrieval.scoring import K1, B, idf

MAX_PASSAGES = 1_000_000


class OkapiBackend:
    """`rank_bm25.BM25Okapi`, in float64 with terms added in sorted order."""

    identity = ("rank-bm25", ENGLISH.name)
    verifiable = True

    def __init__(self, corpus: Corpus) -> None:
        if len(corpus) > MAX_PASSAGES:
            raise UsageError(
                f"rank-bm25 holds its index in memory and takes {MAX_PASSAGES:,} passages at most; use bm25"
            )
        from rank_bm25 import BM25Okapi

        term = functools.cache(ENGLISH.term)
        texts = [list(filter(None, map(term, ENGLISH.words(f"{title}\n{text}")))) for _, title, text in corpus]
        df = Counter(term for terms in texts for term in set(terms))
        self._corpus = corpus
        self._idf = {term: idf(count, len(corpus)) for term, count in df.items()}
        if df:
            self._model = BM25Okapi(texts, k1=K1, b=B)
            # The library's own idf comes from libm, and is 0 for a term in half of the passages.
            self._model.idf = self._idf

    def search(self, queries: Sequence[str], k: int, seed: int) -> list[list[Hit]]:
        return [self._search(query, k, seed) for query in queries]

    def _search(self, query: str, k: int, seed: int) -> list[Hit]:
        scores = np.zeros(len(self._corpus))
        for term, repeats in sorted(Counter(analyse(ENGLISH, query)).items()):
            if term in self._idf:
                scores += repeats * self._model.get_scores([term])
        order = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores)]
        if len(order) > k:
            order = order[scores[order] >= scores[order[k - 1]]]
        return top_hits(self._corpus, order.tolist(), scores[order].tolist(), k=k, seed=seed, query=query)

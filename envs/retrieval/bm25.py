"""The default back end: exact BM25 over our own index."""

from collections.abc import Sequence

from agentbench.envs.retrieval.analysis import ENGLISH
from agentbench.envs.retrieval.corpus import Corpus
from agentbench.envs.retrieval.index import Index
from agentbench.envs.retrieval.passages import Hit
from agentbench.envs.retrieval.ranking import top_hits
from agentbench.envs.retrieval.scoring import INTEGER_BM25
from agentbench.envs.retrieval.topk import contenders


class BM25Backend:
    """Integer BM25 over titles and texts."""

    identity = ("bm25", ENGLISH.name, INTEGER_BM25.name)
    verifiable = True

    def __init__(self, corpus: Corpus) -> None:
        self._corpus = corpus
        self._index = Index.open(corpus, ENGLISH, INTEGER_BM25)

    def search(self, queries: Sequence[str], k: int, seed: int) -> list[list[Hit]]:
        corpus, index = self._corpus, self._index
        return [top_hits(corpus, *contenders(index, query, k), k=k, seed=seed, query=query) for query in queries]

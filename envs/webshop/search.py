"""WebShop's search: which text of a product is indexed, and how hits are ordered."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from agentbench.core.digest import digest
from agentbench.envs.retrieval.index import Index
from agentbench.envs.retrieval.lucene import LUCENE_BM25, LUCENE_ENGLISH
from agentbench.envs.retrieval.passages import Passage
from agentbench.envs.retrieval.records import Records
from agentbench.envs.retrieval.topk import contenders
from agentbench.envs.webshop.product import Product
from agentbench.envs.webshop.store import as_product

HITS = 50

_TEXT_FORMAT = 1


def indexed_text(product: Product) -> str:
    """What a search can find: title, description, options, and of the bullets only the first."""
    options = ", and ".join(f"{name}: {', '.join(values)}" for name, values in product.options)
    return " ".join((product.title, product.description, *product.bullets[:1], options))


class _Passages:
    """Stored products as the index reads them, so that their text is not stored twice."""

    def __init__(self, products: Records, content: str) -> None:
        self._products = products
        self.digest = digest("webshop", _TEXT_FORMAT, content)

    def __len__(self) -> int:
        return len(self._products)

    def __iter__(self) -> Iterator[Passage]:
        for product in map(as_product, self._products.stream(0, len(self))):
            yield Passage(product.asin, "", indexed_text(product))


class Search:
    """Ranks stored products. `content` is their digest, and `ranks` gives each one's place in the order of asins."""

    def __init__(self, products: Records, content: str, ranks: NDArray[np.uint32]) -> None:
        self.index = Index.open(_Passages(products, content), LUCENE_ENGLISH, LUCENE_BM25)
        self._ranks = ranks

    def __call__(self, query: str) -> tuple[tuple[int, ...], tuple[float, ...]]:
        """The numbers and scores of the best matches, best first; of equal ones, the lower asin first."""
        numbers, scores = contenders(self.index, query, HITS)
        if len(set(scores)) < len(scores):
            numbers = np.take(numbers, np.lexsort((self._ranks[numbers], np.negative(scores)))[:HITS]).tolist()
        return tuple(numbers[:HITS]), tuple(scores[:HITS])

"""A shop's products, instructions and search: streamed once into the cache, then mapped."""

import functools
import json
import operator
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from agentbench.core.digest import digest
from agentbench.core.errors import DataError, UsageError, brief, suggest
from agentbench.data.cache import cache_dir, cached_folder
from agentbench.envs.retrieval.records import Records, map_array, open_mapped
from agentbench.envs.webshop import locating, sources, store
from agentbench.envs.webshop.completeness import require_all_instructions
from agentbench.envs.webshop.listings import Listing, read_listings
from agentbench.envs.webshop.lookup import Lookup, Rows
from agentbench.envs.webshop.product import Instruction, Product
from agentbench.envs.webshop.search import Search

REMEMBERED_PRODUCTS = 2048


class Catalogue:
    """A read-only sequence of products on disk, which threads may share. Get one from `open` or `cached`."""

    digest: str
    """A hash of the products and instructions as parsed, whatever the files' encoding or compression."""
    pricing: NDArray[np.float64]
    """A row for each product: the two ends of its range, or its price and NaN."""

    def __init__(self, folder: Path) -> None:
        about = json.loads((folder / "catalogue.json").read_bytes())
        self._digests: dict[str, str] = about["digests"]
        self._origins: dict[str, str] = about["origins"]
        self.digest = digest(self._digests)
        self.pricing = map_array(folder / "pricing", np.float64).reshape(-1, 2)
        self._folder = folder
        self._source: str | None = None
        self._products = products = Records(folder / "products")
        self._count = len(products)
        self._product = functools.lru_cache(REMEMBERED_PRODUCTS)(lambda number: store.as_product(products[number]))
        self._instructions = {kind: Records(folder / kind) for kind in store.KINDS}
        self._asins = Lookup(folder / "asins")
        self._categories = Lookup(folder / "categories")
        self._queries = Lookup(folder / "queries")
        self._search = Search(products, self._digests["products"], map_array(folder / "ranks", np.uint32))

    @classmethod
    def open(cls, data: str | os.PathLike[str]) -> "Catalogue":
        """The catalogue of a known name, of a folder or archive of upstream's files, or of its products file."""
        found = locating.locate(data)

        def build(draft: Path) -> None:
            files = locating.in_archive(found) if isinstance(found, Path) else found
            origins = {"synthetic": files.attributes.name} | ({"human": files.human.name} if files.human else {})
            store.write_store(draft, read_listings(files), origins)

        catalogue = _stored(("files", locating.content_key(found)), build)
        catalogue._source = str(data if data in sources.NAMES else Path(data).expanduser().absolute())
        return catalogue

    @classmethod
    def cached(cls, key: object, products: Callable[[], Iterable[Product]]) -> "Catalogue":
        """The catalogue for a key that stands for its content. `products` is called only if the cache lacks it."""
        return _stored(
            ("key", key), lambda draft: store.write_store(draft, (Listing(each, [], []) for each in products()), {})
        )

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, number: int) -> Product:
        number = operator.index(number)
        if not -self._count <= number < self._count:
            raise IndexError(f"no product {number} among {self._count}")
        return self._product(number % self._count)

    def __iter__(self) -> Iterator[Product]:
        return map(store.as_product, self._products.stream(0, self._count))

    def number(self, asin: str) -> int | None:
        """The number of the product with an asin in either case, if there is one. An exact match comes first."""
        numbers = self._asins[store.fold(asin)]
        if len(numbers) > 1:
            return next((number for number in numbers if self[number].asin == asin), numbers[0])
        return numbers[0] if numbers else None

    def instructions(self, kind: str) -> Sequence[Instruction]:
        """The "synthetic" or "human" instructions that have attributes, in the order of their products."""
        if kind not in store.KINDS:
            raise UsageError(f"no instructions are called {brief(kind)}; {suggest(kind, store.KINDS)}")
        records = self._instructions[kind]
        if count := len(records):
            name, products = self._origins[kind], self._digests["products"]
            require_all_instructions(str(self._source), name, kind, count, products=self._count, digest=products)
            return Rows(lambda number: store.as_instruction(records[number]), range(count))
        if not self._origins:
            raise DataError(f"a generated catalogue has no {kind} instructions; pass WebShop's files as data")
        if kind not in self._origins:
            raise DataError(f"{self._source}: {locating.HUMAN}.json is missing; put it beside the products file")
        cause = f"no row has a {kind} instruction for any of the {self._count:,} products"
        raise DataError(f"{self._source}: {self._origins[kind]}: {cause}; the files must be of the same catalogue")

    def digest_with(self, kind: str) -> str:
        """Like `digest`, but of the products and one kind of instruction: the other kind's file does not change it."""
        return digest(self._digests["products"], self._digests[kind])

    def search(self, query: str) -> Sequence[int]:
        """The numbers of the 50 best matches as upstream's Lucene ranks them, ties going to the lower asin."""
        return self._search(query)[0]

    def scores(self, query: str) -> Sequence[float]:
        """The BM25 scores of what `search` finds."""
        return self._search(query)[1]

    def in_category(self, name: str) -> Sequence[int]:
        """The products whose `category` is exactly this, in file order."""
        return self._categories[name]

    def with_query(self, text: str) -> Sequence[int]:
        """The products whose `query` is exactly this, in file order."""
        return self._queries[text]

    def __repr__(self) -> str:
        return f"<Catalogue of {self._count:,} products, {self.digest[:12]}>"

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (str(self._folder), self._source, self.digest)


def _stored(key: object, build: Callable[[Path], None]) -> Catalogue:
    return _map(cached_folder("catalogues", digest(store.FORMAT, key)[:32], build))


def _map(folder: Path) -> Catalogue:
    return open_mapped(folder, lambda: Catalogue(folder))


def _reopen(folder: str, source: str | None, expected: str) -> Catalogue:
    """Find a pickled catalogue: in this process's cache, in the cache that it came from, or else at its source."""
    if whole := next(filter(store.is_current, (cache_dir() / "catalogues" / Path(folder).name, Path(folder))), None):
        catalogue = _map(whole)
        catalogue._source = catalogue._source or source
    elif source:
        catalogue = Catalogue.open(source)
    else:
        raise DataError(f"{folder}: a pickled catalogue is no longer in the cache; generate it again")
    if catalogue.digest != expected:
        raise DataError(f"{source or folder}: has changed since it was pickled; restore it, or open it again")
    return catalogue

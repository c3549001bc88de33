"""The catalogue of a shop's products and instructions, which is streamed once into the cache and then mapped."""

import functools
import hashlib
import json
import math
import os
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from agentbench.core.digest import digest
from agentbench.core.errors import DataError, UsageError, brief, suggest
from agentbench.envs.retrieval.analysis.lucene import LUCENE_ENGLISH
from agentbench.envs.retrieval.bm25.index import Index
from agentbench.envs.retrieval.bm25.scoring import LUCENE_BM25
from agentbench.envs.retrieval.bm25.topk import contenders
from agentbench.envs.retrieval.passages import Passage
from agentbench.envs.retrieval.records import (
    LazySequence,
    Lookup,
    LookupWriter,
    MappedStore,
    Records,
    append_array,
    append_records,
    map_array,
    text_key,
)
from agentbench.envs.webshop import sources
from agentbench.envs.webshop.loading.files import HUMAN, content_key, in_archive, locate
from agentbench.envs.webshop.loading.listings import Listing, Request, read_listings, require_all_instructions
from agentbench.envs.webshop.product import KINDS, Instruction, Product, lower

MAX_HITS = 50
REMEMBERED_PRODUCTS = 2048

_TEXT_FORMAT = 1
"""Part of the index's cache key. Raise it when `indexed_text` changes."""
INSTRUCTIONS_PER_WRITE = 4096
# Digests are taken over this encoding, so it never changes.
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_decode = json.JSONDecoder().raw_decode


class Catalogue(MappedStore[Product]):
    """A read-only sequence of products on disk, with their instructions and search. Get one from `open` or `cached`."""

    CACHE_FOLDER = "catalogues"
    FORMAT = 2
    ITEM_NAME = "product"

    digest: str
    """A hash of the products and instructions as parsed, whatever the files' encoding or compression."""
    pricing: NDArray[np.float64]
    """Listed prices, of shape (products, 2): the two ends of a range, or a single price and NaN."""

    def __init__(self, folder: Path) -> None:
        products = Records(folder / "products")
        super().__init__(folder, products, _decode_product)
        self._read = functools.lru_cache(REMEMBERED_PRODUCTS)(self._read)
        about = json.loads((folder / "catalogue.json").read_bytes())
        self._digests: dict[str, str] = about["digests"]
        self._origins: dict[str, str] = about["origins"]
        self.digest = digest(self._digests)
        self.pricing = map_array(folder / "pricing", np.float64).reshape(-1, 2)
        self._instructions = {kind: Records(folder / kind) for kind in KINDS}
        self._asins = Lookup(folder / "asins")
        self._categories = Lookup(folder / "categories")
        self._queries = Lookup(folder / "queries")
        self._asin_ranks = map_array(folder / "ranks", np.uint32)
        self.index = Index.open(_AsPassages(products, self._digests["products"]), LUCENE_ENGLISH, LUCENE_BM25)

    @classmethod
    def open(cls, data: str | os.PathLike[str]) -> "Catalogue":
        """Open the catalogue of a known name, of a folder or archive of upstream's files, or of a products file."""
        found = locate(data)

        def build(draft: Path) -> None:
            files = in_archive(found) if isinstance(found, Path) else found
            origins = {"synthetic": files.attributes.name} | ({"human": files.human.name} if files.human else {})
            write_store(draft, read_listings(files), origins)

        catalogue = cls._from_cache(("files", content_key(found)), build)
        source = str(data if data in sources.NAMES else Path(data).expanduser().absolute())
        catalogue._open_source = functools.partial(cls.open, source)
        return catalogue

    @classmethod
    def cached(cls, key: object, products: Callable[[], Iterable[Product]]) -> "Catalogue":
        """Open the catalogue that `key` identifies. `products` is called only if the cache lacks it."""
        return cls._from_cache(
            ("key", key), lambda draft: write_store(draft, (Listing(each, [], []) for each in products()), {})
        )

    def number(self, asin: str) -> int | None:
        """Return the number of the product with an asin, or `None`. Case is ignored, but an exact match wins."""
        numbers = self._asins[lower(asin)]
        if len(numbers) > 1:
            return next((number for number in numbers if self[number].asin == asin), numbers[0])
        return numbers[0] if numbers else None

    def instructions(self, kind: str) -> Sequence[Instruction]:
        """The "synthetic" or "human" instructions that have attributes, in the order of their products."""
        if kind not in KINDS:
            raise UsageError(f"no instructions are called {brief(kind)}; {suggest(kind, KINDS)}")
        records, source = self._instructions[kind], self._open_source.args[0] if self._open_source else str(self.folder)
        if count := len(records):
            name, products = self._origins[kind], self._digests["products"]
            require_all_instructions(source, name, kind, count, products=self._count, digest=products)
            return LazySequence(lambda number: _decode_instruction(records[number]), range(count))
        if not self._origins:
            raise DataError(f"a generated catalogue has no {kind} instructions; pass WebShop's files as data")
        if kind not in self._origins:
            raise DataError(f"{source}: {HUMAN}.json is missing; put it beside the products file")
        cause = f"no row has a {kind} instruction for any of the {self._count:,} products"
        raise DataError(f"{source}: {self._origins[kind]}: {cause}; the files must be of the same catalogue")

    def digest_with(self, kind: str) -> str:
        """Hash the products and one kind of instruction, so that the other kind's file does not change the result."""
        return digest(self._digests["products"], self._digests[kind])

    def search(self, query: str) -> Sequence[int]:
        """Return the numbers of the 50 best matches as upstream's Lucene ranks them. Ties go to the lower asin."""
        return self._search(query)[0]

    def scores(self, query: str) -> Sequence[float]:
        """Return the BM25 scores of the products that `search` returns."""
        return self._search(query)[1]

    def in_category(self, name: str) -> Sequence[int]:
        """The products whose `category` is exactly this, in file order."""
        return self._categories[name]

    def with_query(self, text: str) -> Sequence[int]:
        """The products whose `query` is exactly this, in file order."""
        return self._queries[text]

    def _search(self, query: str) -> tuple[tuple[int, ...], tuple[float, ...]]:
        numbers, scores = contenders(self.index, query, MAX_HITS)
        if len(set(scores)) < len(scores):
            order = np.lexsort((self._asin_ranks[numbers], np.negative(scores)))
            numbers = np.take(numbers, order[:MAX_HITS]).tolist()
        return tuple(numbers[:MAX_HITS]), tuple(scores[:MAX_HITS])


def indexed_text(product: Product) -> str:
    """Return the text that search sees: a product's title, description, first bullet and options."""
    options = ", and ".join(f"{name}: {', '.join(values)}" for name, values in product.options)
    return " ".join((product.title, product.description, *product.bullets[:1], options))


class _AsPassages:
    """A view of the stored products as passages for the index, so that their text is not stored twice."""

    def __init__(self, products: Records, content: str) -> None:
        self._products = products
        self.digest = digest("webshop", _TEXT_FORMAT, content)

    def __len__(self) -> int:
        return len(self._products)

    def __iter__(self) -> Iterator[Passage]:
        for product in map(_decode_product, self._products.stream(0, len(self))):
            yield Passage(product.asin, "", indexed_text(product))


class _InstructionWriter:
    """Writes the instructions of one kind as they come."""

    def __init__(self, path: Path) -> None:
        self.sha = hashlib.sha256()
        self._path = path
        self._held: list[bytes] = []

    def add(self, number: int, request: Request) -> None:
        self._held.append(_encode((number, *request)).encode())
        if len(self._held) == INSTRUCTIONS_PER_WRITE:
            self.flush()

    def flush(self) -> None:
        self.sha.update(b"".join(self._held))
        append_records(self._path, self._held)
        self._held.clear()


def write_store(folder: Path, listings: Iterable[Listing], origins: dict[str, str]) -> None:
    """Write a catalogue's files in one pass. `origins` names the file that each kind of instruction came from."""
    sha, pricing = hashlib.sha256(), array("d")
    asins: dict[bytes, int] = {}
    lookups = {name: LookupWriter() for name in ("asins", "categories", "queries")}
    instructions = {kind: _InstructionWriter(folder / kind) for kind in KINDS}

    def records() -> Iterator[bytes]:
        for number, (product, synthetic, human) in enumerate(listings):
            if asins.setdefault(text_key(product.asin), number) != number:
                raise DataError(f"two products have the asin {brief(product.asin)}; give each its own")
            first, second = (*product.pricing, math.nan)[:2]
            pricing.extend((first, second))
            lookups["asins"].add(lower(product.asin))
            lookups["categories"].add(product.category)
            lookups["queries"].add(product.query)
            for kind, requests in zip(KINDS, (synthetic, human), strict=True):
                for request in requests:
                    instructions[kind].add(number, request)
            record = _encode(product).encode()
            sha.update(record)
            yield record

    append_records(folder / "products", records())
    if not asins:
        raise DataError("the catalogue has no products; give it at least one")
    append_array(folder / "pricing", pricing, "float64")
    append_array(folder / "ranks", np.argsort([asins[asin] for asin in sorted(asins)]), "uint32")
    for name, lookup in lookups.items():
        lookup.write(folder / name)
    for writer in instructions.values():
        writer.flush()
    digests = {"products": sha.hexdigest()} | {kind: writer.sha.hexdigest() for kind, writer in instructions.items()}
    (folder / "catalogue.json").write_text(
        json.dumps({"format": Catalogue.FORMAT, "digests": digests, "origins": origins})
    )


def _decode_product(record: bytes) -> Product:
    asin, title, description, bullets, pricing, options, attributes, *rest = _decode(record.decode())[0]
    groups = tuple([(name, tuple(values)) for name, values in options])
    return Product(asin, title, description, tuple(bullets), tuple(pricing), groups, tuple(attributes), *rest)


def _decode_instruction(record: bytes) -> Instruction:
    number, text, attributes, options = _decode(record.decode())[0]
    return Instruction(number, text, tuple(attributes), tuple(options))

"""A catalogue's files in the cache: how they are written, and how their records are read."""

import hashlib
import json
import math
from array import array
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from agentbench.core.errors import DataError, brief
from agentbench.core.unicode import apply_pinned
from agentbench.data.cache import is_whole
from agentbench.envs.retrieval.records import append_array, append_records
from agentbench.envs.webshop.listings import Listing
from agentbench.envs.webshop.lookup import LookupWriter, as_key
from agentbench.envs.webshop.product import Instruction, Product

FORMAT = 2
"""The version of these files, of the way rows become products, and of the checks that they have passed."""

KINDS = ("synthetic", "human")

_HELD_INSTRUCTIONS = 4096
# Digests are taken over this encoding, so it never changes.
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_decode = json.JSONDecoder().raw_decode


class _Instructions:
    """Writes the instructions of one kind as they come."""

    def __init__(self, path: Path) -> None:
        self.sha = hashlib.sha256()
        self._path = path
        self._held: list[bytes] = []

    def add(self, number: int, request: tuple[Any, ...]) -> None:
        self._held.append(_encode((number, *request)).encode())
        if len(self._held) == _HELD_INSTRUCTIONS:
            self.flush()

    def flush(self) -> None:
        self.sha.update(b"".join(self._held))
        append_records(self._path, self._held)
        self._held.clear()


def write_store(folder: Path, listings: Iterable[Listing], origins: dict[str, str]) -> None:
    """Write listings in one pass. `origins` names the file that each kind of instruction was read from."""
    sha, pricing = hashlib.sha256(), array("d")
    asins: dict[bytes, int] = {}
    lookups = {name: LookupWriter() for name in ("asins", "categories", "queries")}
    instructions = {kind: _Instructions(folder / kind) for kind in KINDS}

    def records() -> Iterator[bytes]:
        for number, (product, synthetic, human) in enumerate(listings):
            if asins.setdefault(as_key(product.asin), number) != number:
                raise DataError(f"two products have the asin {brief(product.asin)}; give each its own")
            first, second = (*product.pricing, math.nan)[:2]
            pricing.extend((first, second))
            lookups["asins"].add(fold(product.asin))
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
    (folder / "catalogue.json").write_text(json.dumps({"format": FORMAT, "digests": digests, "origins": origins}))


def is_current(folder: Path) -> bool:
    """Whether a whole store was written in this format."""
    return is_whole(folder) and json.loads((folder / "catalogue.json").read_bytes())["format"] == FORMAT


def fold(asin: str) -> str:
    """The form in which asins are looked up."""
    return apply_pinned(str.lower, asin)


def as_product(record: bytes) -> Product:
    """The product in a record."""
    asin, title, description, bullets, pricing, options, attributes, *rest = _decode(record.decode())[0]
    groups = tuple([(name, tuple(values)) for name, values in options])
    return Product(asin, title, description, tuple(bullets), tuple(pricing), groups, tuple(attributes), *rest)


def as_instruction(record: bytes) -> Instruction:
    """The instruction in a record."""
    number, text, attributes, options = _decode(record.decode())[0]
    return Instruction(number, text, tuple(attributes), tuple(options))

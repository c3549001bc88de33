"""Reading the `nouns` table, which lists the words of each title that a tagger took for nouns."""

import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from agentbench.core.digest import digest
from agentbench.core.errors import DataError, brief
from agentbench.data.archives import read_members
from agentbench.data.cache import cached_folder, path_digest, sha256_file
from agentbench.data.text import read_text
from agentbench.envs.retrieval.records import Records, append_records, open_mapped
from agentbench.envs.webshop.product import Product, lower

_FORMAT = 1
_SHAPE = 'it must be one JSON object that gives each asin a list of words, as in {"B0ABCD1234": ["oak", "desk"]}'


class Nouns:
    """The nouns of each product of a catalogue, by the product's number."""

    def __init__(self, folder: Path) -> None:
        self._records = Records(folder / "nouns.bin")
        self.digest = (folder / "digest").read_text("ascii")
        """A hash of the nouns of the catalogue's products, whatever form the table came in."""

    def __getitem__(self, number: int) -> list[str]:
        words: list[str] = json.loads(self._records[number])
        return words


def load_nouns(source: str | Mapping[str, object], catalogue: Iterable[Product], catalogue_digest: str) -> Nouns:
    """Load the table from a file or a mapping. It may cover more products than the catalogue has, but not fewer."""
    if isinstance(source, str):
        if Path(source).is_dir():
            raise DataError(f"{source}: is a folder; set nouns to the table's file")
        label, content = source, path_digest(Path(source))
    else:
        label = "nouns"
        content = digest(json.dumps([(str(asin), _words(label, asin, words)) for asin, words in source.items()]))

    def build(folder: Path) -> None:
        table = _read(Path(source)) if isinstance(source, str) else source
        append_records(folder / "nouns.bin", _aligned(label, table, catalogue))
        (folder / "digest").write_text(sha256_file(folder / "nouns.bin"), "ascii")

    folder = cached_folder(f"webshop-nouns-{_FORMAT}", digest(content, catalogue_digest), build)
    return open_mapped(folder, lambda: Nouns(folder))


def _read(path: Path) -> Mapping[str, object]:
    """Read the table as one JSON value. For a million products it exceeds the size limit of the row readers."""
    texts = ["".join(read_text(member)) for member in read_members(path)]
    if len(texts) != 1:
        raise DataError(f"{path}: holds {len(texts)} files; set nouns to the table's own")
    try:
        table = json.loads(texts.pop().strip().removesuffix("\x1a"), strict=False)
    except json.JSONDecodeError as error:
        raise DataError(f"{path}: not valid JSON at line {error.lineno}, column {error.colno}; {_SHAPE}") from None
    except (RecursionError, ValueError):
        table = None
    if not isinstance(table, dict):
        raise DataError(f"{path}: is no table of nouns; {_SHAPE}")
    return table


def _aligned(label: str, table: Mapping[str, object], catalogue: Iterable[Product]) -> Iterator[bytes]:
    for number, product in enumerate(catalogue):
        if (asin := product.asin) not in table:
            hint = "give a table of all its products, or leave nouns out"
            raise DataError(f"{label}: has no entry for {asin}, product {number + 1:,} of the catalogue; {hint}")
        yield json.dumps(_words(label, asin, table[asin])).encode()


def _words(label: str, asin: object, words: object) -> list[str]:
    if not isinstance(words, list | tuple) or not all(isinstance(word, str) for word in words):
        raise DataError(f"{label}: the entry for {brief(asin)} must be a list of words, not {brief(words)}")
    return [lower(word) for word in words]

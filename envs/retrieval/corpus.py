"""The passage store, which is written once into the cache and then mapped, and the corpora that are known by name."""

import functools
import hashlib
import json
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from agentbench.core.digest import digest
from agentbench.core.errors import DataError, UsageError, brief, suggest
from agentbench.data.cache import cache_dir, path_digest
from agentbench.data.columns import ColumnsLike, parse_columns
from agentbench.data.download import HubFile, Remote, fetch
from agentbench.data.records import is_plain_text
from agentbench.data.report import Report, Summary
from agentbench.data.text import UTF8, check_encoding, encoding_option
from agentbench.envs.retrieval.passages import ROLES, Hit, Passage, as_passages, read_passages
from agentbench.envs.retrieval.records import MappedStore, Records, append_records, map_array


def WIKI18() -> Remote:
    """Search-R1's 21,015,324 Wikipedia passages. Despite its name, the file is a gzipped tar."""
    return Remote(
        "wiki-18/wiki-18.jsonl.gz",
        (HubFile("PeterJinGo/wiki-18-corpus", "69c1c00ffe7c5554c68d8548355cb22e46aabc51", "wiki-18.jsonl.gz"),),
        # As third parties report them.
        sha256="7abd929223399cd63c52b499f289bf4f9039be1e9f8c43e1cb3938305b2317db",
        size=5_123_307_260,
        rows=21_015_324,
    )


CORPORA = {"wiki-18": WIKI18}
CORPUS_NAMES = tuple(CORPORA)


HELD_BYTES = 24 << 20

CorpusLike: TypeAlias = "Corpus | str | os.PathLike[str] | Iterable[Passage | Mapping[str, Any] | str]"

_PASSAGE_OVERHEAD = 220  # Python's bytes for a tuple and three strings.
_SEPARATOR = b"\xff"  # Occurs in no UTF-8 text.
_ERRORS = "surrogatepass"  # JSON can hold half of a surrogate pair.


class Corpus(MappedStore[Passage]):
    """A read-only sequence of passages on disk. Get one from `open` or `cached`."""

    CACHE_FOLDER = "corpora"
    FORMAT = 2
    ITEM_NAME = "passage"

    unordered_digest: str
    """A hash of the passages that does not depend on their order."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder, Records(folder / "passages"), lambda record: Passage(*_unpack(record)))
        about = json.loads((folder / "corpus.json").read_bytes())
        self.digest, self.unordered_digest = about["digest"], about["unordered_digest"]
        self.hashes = map_array(folder / "hashes", np.uint64)
        """A hash of each passage's id, title and text, which identifies the passage wherever it stands."""
        self._summary = Summary(*about["summary"]) if about["summary"] else None
        self._held: list[tuple[str, str, str]] | None = None

    @classmethod
    def open(cls, source: CorpusLike, *, columns: ColumnsLike | None = None, encoding: str = UTF8) -> "Corpus":
        """Open the corpus at a path, of a known name, or in an iterable of `Passage`s, dicts or strings.

        `columns` names the `text`, `title` and `id` columns of a file, and `encoding` is that file's.
        """
        known = isinstance(source, str) and source in CORPORA
        named, encoding = {} if columns is None else parse_columns(columns, ROLES), check_encoding(encoding)
        if (named or encoding != UTF8) and (known or not isinstance(source, str | os.PathLike)):
            raise UsageError("columns and encoding describe a file of your own passages; pass its path as the corpus")
        if isinstance(source, Corpus):
            return source
        if isinstance(source, str | os.PathLike):
            path, report = _locate(source), Report()
            # A file's name can decide whether its lines are passages.
            key = ("file", path_digest(path), is_plain_text(path.name), named, encoding)
            with encoding_option("encoding"):
                corpus = _store(key, lambda: map(_pack, read_passages(path, named, encoding, report)), report)
            corpus._open_source = functools.partial(
                cls.open, str(source if known else path), columns=named or None, encoding=encoding
            )
            if not known:
                corpus.announce(path)
            return corpus
        if not isinstance(source, Iterable) or isinstance(source, Mapping | bytes | set | frozenset):
            raise UsageError(f"a corpus is a path, a known name or a list of passages, not {brief(source)}")
        return _store_iterator(map(_pack, as_passages(source)))

    @classmethod
    def cached(cls, key: str, passages: Callable[[], Iterable[Passage]], report: Report | None = None) -> "Corpus":
        """Open the corpus that `key` identifies. `passages` is called only if the cache lacks it."""
        return _store(("key", key), lambda: map(_pack, as_passages(passages())), report)

    def announce(self, source: Path) -> None:
        """Log what was read from the file that this corpus was made of."""
        if self._summary:
            self._summary.announce(source)

    def hits(self, numbers: Iterable[int], scores: Iterable[float]) -> list[Hit]:
        """Turn passage numbers and their scores into hits."""
        pairs, held, new = zip(numbers, scores, strict=False), self._held, tuple.__new__
        if held:
            return [new(Hit, held[number] + (score,)) for number, score in pairs]
        return [new(Hit, (*_unpack(self._records[number]), score)) for number, score in pairs]

    def hold_if_small(self) -> None:
        """Keep a small corpus decoded in memory. Otherwise reading the hits takes nearly as long as the kernel."""
        if self._held is None:
            small = len(self._records.body) + _PASSAGE_OVERHEAD * self._count <= HELD_BYTES
            self._held = list(map(_unpack, self._records.stream(0, self._count))) if small else []


def _pack(passage: Passage) -> bytes:
    return _SEPARATOR.join([field.encode("utf-8", _ERRORS) for field in passage])


def _unpack(record: bytes) -> tuple[str, str, str]:
    name, title, text = record.split(_SEPARATOR)
    return name.decode("utf-8", _ERRORS), title.decode("utf-8", _ERRORS), text.decode("utf-8", _ERRORS)


def _locate(source: str | os.PathLike[str]) -> Path:
    if isinstance(source, str) and source in CORPORA:
        return fetch(CORPORA[source]())
    if isinstance(source, str) and (
        re.search(r"[\n\0]", source) or any(len(part) > 255 for part in Path(source).parts)
    ):
        raise UsageError(f"the corpus {brief(source)} is not a path; to search a text, put it in a list")
    path = Path(source).expanduser().absolute()
    if isinstance(source, str) and re.match(r"https?://", source):
        raise UsageError("a corpus cannot be a URL; download it and pass its path, or pass a server as the back end")
    if isinstance(source, str) and re.fullmatch(r"[\w-]*", source) and not (source and path.exists()):
        hint = suggest(source, CORPORA)
        raise UsageError(f"the corpus {brief(source)} is neither a known name nor an existing path; {hint}")
    return path


def _store(key: object, records: Callable[[], Iterable[bytes]], report: Report | None = None) -> Corpus:
    return Corpus._from_cache(key, lambda draft: _write(draft, records(), report))


def _store_iterator(records: Iterable[bytes]) -> Corpus:
    """Store records that can be read only once. They are spooled to disk, because their hash is the cache key."""
    sha = hashlib.sha256()
    # The spool has no name, so a killed process leaves nothing. The cache has room; /tmp may be memory.
    room = next((str(folder) for folder in (cache_dir(), cache_dir().parent) if os.access(folder, os.W_OK)), None)
    with tempfile.SpooledTemporaryFile(32 << 20, dir=room) as spool:
        for record in records:
            framed = len(record).to_bytes(8, "little") + record
            sha.update(framed)
            spool.write(framed)
        spool.seek(0)
        sizes = iter(lambda: int.from_bytes(spool.read(8), "little"), 0)
        return _store(("content", sha.hexdigest()), lambda: map(spool.read, sizes))


def _write(folder: Path, records: Iterable[bytes], report: Report | None) -> None:
    ordered, total, count = hashlib.sha256(), 0, 0

    def hashing() -> Iterator[bytes]:
        nonlocal total, count
        with (folder / "hashes").open("wb") as hashes:
            for record in records:
                hashed = hashlib.blake2b(record).digest()
                hashes.write(hashed[:8])
                ordered.update(hashed)
                total += int.from_bytes(hashed, "little")
                count += 1
                yield record

    append_records(folder / "passages", hashing())
    if not count:
        raise DataError("the corpus has no passages; pass at least one")
    about = {
        "format": Corpus.FORMAT,
        "passages": count,
        "digest": ordered.hexdigest(),
        "unordered_digest": digest(total),
    }
    (folder / "corpus.json").write_text(json.dumps(about | {"summary": report and report.summary(count, "passage(s)")}))

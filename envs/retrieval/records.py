"""Data that is written once into the cache and then memory-mapped, so that processes share it.

This module has arrays, lists of byte strings (`Records`), tables from text to item numbers (`Lookup`), and the base
class of the stores that are built on them (`MappedStore`).
"""

import bisect
import functools
import itertools
import mmap
import operator
import sys
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, Generic, Self, TypeVar, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from agentbench.core.digest import digest
from agentbench.core.errors import DataError
from agentbench.core.memo import Memo
from agentbench.data.cache import cache_dir, cached_folder, change_stamp, is_whole

if sys.byteorder != "little":  # pragma: no cover
    raise ImportError("agentbench's indexes need a little-endian machine")

T = TypeVar("T")

_BATCH = 1 << 11

_mapped = Memo[Any](8)


def open_mapped(path: Path, load: Callable[[], T]) -> T:
    """Return the process's one object that maps a path of the cache. It is loaded again once the files change."""
    found: T = _mapped.get(path, load, stamp=lambda: change_stamp(path))
    return found


def map_bytes(path: Path) -> mmap.mmap | bytes:
    """Map a file. Its bytes are read on demand, into pages that all processes share."""
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if path.stat().st_size else b""


def map_array(path: Path, dtype: DTypeLike) -> NDArray[Any]:
    """Map a file as a read-only array. Slicing the result is quicker than slicing a `numpy.memmap`."""
    return np.frombuffer(map_bytes(path), dtype)


def read_array(path: Path, dtype: DTypeLike, start: int, stop: int) -> NDArray[Any]:
    """Copy part of an array from its file. Unlike a pass over a mapped file, this leaves no pages resident."""
    return np.fromfile(path, dtype, count=int(stop) - int(start), offset=int(start) * np.dtype(dtype).itemsize)


def append_array(path: Path, values: ArrayLike, dtype: DTypeLike) -> None:
    """Append values to an array's file."""
    with path.open("ab") as file:
        file.write(np.ascontiguousarray(values, dtype).data)


def append_records(path: Path, records: Iterable[bytes]) -> None:
    """Append to the list that `Records(path)` reads, creating the list if there is none."""
    table, remaining = path.with_suffix(".offsets"), iter(records)
    if not table.exists():
        append_array(table, [0], np.uint64)
    with path.open("ab") as body:
        while batch := list(itertools.islice(remaining, _BATCH)):
            append_array(table, body.tell() + np.cumsum(list(map(len, batch)), dtype=np.int64), np.uint64)
            body.write(b"".join(batch))


class Records:
    """A mapped list of byte strings of any content, behind a table of 64-bit offsets."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.body = map_bytes(path)
        self.offsets = memoryview(map_bytes(path.with_suffix(".offsets"))).cast("Q")

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, number: int) -> bytes:
        """Return the record with a number, counted from 0."""
        return self.body[self.offsets[number] : self.offsets[number + 1]]

    def stream(self, start: int, stop: int) -> Iterator[bytes]:
        """Read a range of records from the file and not through the map, so that they do not stay resident."""
        with self._path.open("rb") as body:
            for first in range(start, stop, _BATCH):
                offsets = read_array(self._path.with_suffix(".offsets"), np.int64, first, min(first + _BATCH, stop) + 1)
                body.seek(offsets[0])
                yield from map(body.read, np.diff(offsets).tolist())


class LazySequence(Sequence[T], Generic[T]):
    """A sequence whose items are read when they are asked for. A slice of it is a tuple."""

    def __init__(self, read: Callable[[int], T], places: range) -> None:
        self._read, self._places = read, places

    def __len__(self) -> int:
        return len(self._places)

    @overload
    def __getitem__(self, at: int) -> T: ...

    @overload
    def __getitem__(self, at: slice) -> tuple[T, ...]: ...

    def __getitem__(self, at: int | slice) -> T | tuple[T, ...]:
        return tuple(map(self._read, self._places[at])) if isinstance(at, slice) else self._read(self._places[at])

    def __iter__(self) -> Iterator[T]:
        return map(self._read, self._places)

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (self[:],)


class LookupWriter:
    """Collects one text for each item, in the items' order, and writes the files of a `Lookup`."""

    def __init__(self) -> None:
        self._keys: dict[bytes, int] = {}
        self._products = array("I")

    def add(self, text: str) -> None:
        """Add the next item's text."""
        self._products.append(self._keys.setdefault(text_key(text), len(self._keys)))

    def write(self, path: Path) -> None:
        """Write the table."""
        keys = sorted(self._keys)
        places = np.argsort([self._keys[key] for key in keys])[np.asarray(self._products)]
        append_records(path, keys)
        append_array(path.with_suffix(".starts"), np.concatenate(([0], np.cumsum(np.bincount(places)))), "uint32")
        append_array(path.with_suffix(".numbers"), np.argsort(places, kind="stable"), "uint32")


class Lookup:
    """A mapped table from a text to the numbers of the items that have it, searched by bisection."""

    def __init__(self, path: Path) -> None:
        self._keys = Records(path)
        self._starts = memoryview(map_bytes(path.with_suffix(".starts"))).cast("I")
        self._numbers = memoryview(map_bytes(path.with_suffix(".numbers"))).cast("I")

    def __getitem__(self, text: str) -> Sequence[int]:
        """Return the numbers of the items that have a text, ascending."""
        key = text_key(text)
        at = bisect.bisect_left(self._keys, key)
        if at == len(self._keys) or self._keys[at] != key:
            return ()
        return LazySequence(self._numbers.__getitem__, range(self._starts[at], self._starts[at + 1]))


def text_key(text: str) -> bytes:
    """Encode a text for storing and sorting. Lone surrogates are kept, because JSON can hold them."""
    return text.encode("utf-8", "surrogatepass")


class MappedStore(Generic[T]):
    """A read-only sequence that is built once in the cache and mapped by every process that uses it.

    `Corpus` and WebShop's `Catalogue` are such stores. Threads may share one, and its pickle holds only a reference.
    """

    CACHE_FOLDER: ClassVar[str]
    FORMAT: ClassVar[int]
    """Part of the cache key. Raise it when the stored files change, or the way that items are read and checked."""
    ITEM_NAME: ClassVar[str]

    digest: str
    """A hash of the content, in order."""

    def __init__(self, folder: Path, records: Records, decode: Callable[[bytes], T]) -> None:
        self.folder = folder
        self._records, self._decode, self._count = records, decode, len(records)
        self._read: Callable[[int], T] = lambda number: decode(records[number])
        self._open_source: functools.partial[Self] | None = None
        """The call that opened this store from a path or known name, which is the call's first argument."""

    @classmethod
    def _from_cache(cls, key: object, build: Callable[[Path], None]) -> Self:
        """Open the store of a key. If the cache lacks it, `build` first writes its files into an empty folder."""
        return cls._map(cached_folder(cls.CACHE_FOLDER, digest(cls.FORMAT, key)[:32], build))

    @classmethod
    def _map(cls, folder: Path) -> Self:
        load: Callable[..., Self] = cls  # A subclass is made from its folder alone.
        return open_mapped(folder, lambda: load(folder))

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, number: int) -> T:
        number = operator.index(number)
        if not -self._count <= number < self._count:
            raise IndexError(f"no {self.ITEM_NAME} {number} among {self._count}")
        return self._read(number % self._count)

    def __iter__(self) -> Iterator[T]:
        return self.stream(0, self._count)

    def stream(self, start: int, stop: int) -> Iterator[T]:
        """Read a range of items in constant memory."""
        return map(self._decode, self._records.stream(start, min(stop, self._count)))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self._count:,} {self.ITEM_NAME}s, {self.digest[:12]}>"

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return self._unpickle, (str(self.folder), self.FORMAT, self._open_source, self.digest)

    @classmethod
    def _unpickle(cls, folder: str, version: int, open_source: "functools.partial[Self] | None", expected: str) -> Self:
        """Find a pickled store: in this process's cache, in the cache that it came from, or else at its source."""
        copies = (cache_dir() / cls.CACHE_FOLDER / Path(folder).name, Path(folder)) if version == cls.FORMAT else ()
        if whole := next(filter(is_whole, copies), None):
            store = cls._map(whole)
            store._open_source = store._open_source or open_source
        elif open_source:
            store = open_source()
        else:
            kind = cls.__name__.lower()
            raise DataError(f"{folder}: a pickled {kind} is no longer in the cache; make it from its {cls.ITEM_NAME}s")
        if store.digest != expected:
            origin = open_source.args[0] if open_source else folder
            raise DataError(f"{origin}: has changed since it was pickled; restore it, or open it again")
        return store

"""Flat files that are written once and then mapped: arrays of numbers, and lists of byte strings."""

import itertools
import mmap
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from agentbench.core.memo import Memo
from agentbench.data.cache import change_stamp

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
    """A file's bytes, read on demand into pages that all processes share."""
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if path.stat().st_size else b""


def map_array(path: Path, dtype: DTypeLike) -> NDArray[Any]:
    """A file as a read-only array. Unlike `numpy.memmap`, it is a plain array, so slicing it is quick."""
    return np.frombuffer(map_bytes(path), dtype)


def read_array(path: Path, dtype: DTypeLike, start: int, stop: int) -> NDArray[Any]:
    """A copy of part of an array's file. One pass by this leaves nothing resident, as a pass over a map would."""
    return np.fromfile(path, dtype, count=int(stop) - int(start), offset=int(start) * np.dtype(dtype).itemsize)


def append_array(path: Path, values: ArrayLike, dtype: DTypeLike) -> None:
    """Add to the end of an array's file."""
    with path.open("ab") as file:
        file.write(np.ascontiguousarray(values, dtype).data)


def append_records(path: Path, records: Iterable[bytes]) -> None:
    """Add to the end of the list that `Records(path)` reads, which this starts if there is none."""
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
        """The record with a number from 0."""
        return self.body[self.offsets[number] : self.offsets[number + 1]]

    def stream(self, start: int, stop: int) -> Iterator[bytes]:
        """A range of records, read past the map so that they do not stay resident."""
        with self._path.open("rb") as body:
            for first in range(start, stop, _BATCH):
                offsets = read_array(self._path.with_suffix(".offsets"), np.int64, first, min(first + _BATCH, stop) + 1)
                body.seek(offsets[0])
                yield from map(body.read, np.diff(offsets).tolist())

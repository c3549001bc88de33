"""Flat files that are written once and then mapped: arrays of numbers, and lists of byte strings."""

import mmap
import sys
from array import array
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

if sys.byteorder != "little":  # pragma: no cover
    raise ImportError("agentbench's indexes need a little-endian machine")

_BATCH = 1 << 12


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


@contextmanager
def write_records(path: Path) -> Iterator[Callable[[bytes], None]]:
    """Give a function that appends one record to the list that `Records(path)` will read."""
    with path.open("wb", buffering=1 << 20) as body, path.with_suffix(".offsets").open("wb") as table:
        offsets, end = array("Q", [0]), 0

        def append(record: bytes) -> None:
            nonlocal end
            end += body.write(record)
            offsets.append(end)
            if len(offsets) == _BATCH:
                offsets.tofile(table)
                del offsets[:]

        yield append
        offsets.tofile(table)


class Records:
    """A mapped list of byte strings of any content, behind a table of 64-bit offsets."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._body = map_bytes(path)
        self._offsets = memoryview(map_bytes(path.with_suffix(".offsets"))).cast("Q")

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, number: int) -> bytes:
        """The record with a number from 0."""
        return self._body[self._offsets[number] : self._offsets[number + 1]]

    def stream(self, start: int, stop: int) -> Iterator[bytes]:
        """A range of records, read past the map so that they do not stay resident."""
        with self._path.open("rb") as body:
            body.seek(self._offsets[start])
            for first in range(start, stop, _BATCH):
                offsets = read_array(self._path.with_suffix(".offsets"), np.int64, first, min(first + _BATCH, stop) + 1)
                yield from map(body.read, np.diff(offsets).tolist())

"""A mapped table from a text to the numbers of the products that have it."""

import bisect
from array import array
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Generic, TypeVar, overload

import numpy as np

from agentbench.envs.retrieval.records import Records, append_array, append_records, map_bytes

T = TypeVar("T")


class Rows(Sequence[T], Generic[T]):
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
    """Takes each product's text in turn, and writes the files of a `Lookup`."""

    def __init__(self) -> None:
        self._keys: dict[bytes, int] = {}
        self._products = array("I")

    def add(self, text: str) -> None:
        """Note the next product's text."""
        self._products.append(self._keys.setdefault(as_key(text), len(self._keys)))

    def write(self, path: Path) -> None:
        """Write the table."""
        keys = sorted(self._keys)
        places = np.argsort([self._keys[key] for key in keys])[np.asarray(self._products)]
        append_records(path, keys)
        append_array(path.with_suffix(".starts"), np.concatenate(([0], np.cumsum(np.bincount(places)))), "uint32")
        append_array(path.with_suffix(".numbers"), np.argsort(places, kind="stable"), "uint32")


class Lookup:
    """Finds a text by bisection."""

    def __init__(self, path: Path) -> None:
        self._keys = Records(path)
        self._starts = memoryview(map_bytes(path.with_suffix(".starts"))).cast("I")
        self._numbers = memoryview(map_bytes(path.with_suffix(".numbers"))).cast("I")

    def __getitem__(self, text: str) -> Sequence[int]:
        """The numbers of the products that have a text, ascending."""
        key = as_key(text)
        at = bisect.bisect_left(self._keys, key)
        if at == len(self._keys) or self._keys[at] != key:
            return ()
        return Rows(self._numbers.__getitem__, range(self._starts[at], self._starts[at + 1]))


def as_key(text: str) -> bytes:
    """A text as it is stored and ordered. JSON can hold half of a surrogate pair."""
    return text.encode("utf-8", "surrogatepass")

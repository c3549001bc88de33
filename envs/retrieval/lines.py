"""Millions of short strings in one buffer. Sorting them as numbers is many times quicker than a dict of objects."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

_ERRORS = "surrogatepass"
_KEY_BYTES = 8
# No UTF-8 text has the bytes 0xFF and 0xFE. One pads the key of a short line, and the other marks that of a long one.
_PADDING = np.array([(1 << 64) - (1 << 8 * size) for size in range(_KEY_BYTES + 1)], np.uint64)
_LONG = 0xFE


def starts_of(sizes: NDArray[Any]) -> NDArray[np.int64]:
    """Where each of some stretches starts when they are laid end to end, and where the last ends."""
    return np.concatenate(([0], np.cumsum(sizes, dtype=np.int64)))


class Lines:
    """UTF-8 strings without line feeds, each followed by one."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.starts = np.concatenate(([0], np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n")) + 1))
        """Where each line starts, and where the last ends."""

    @classmethod
    def join(cls, texts: Sequence[str]) -> "Lines":
        return cls("\n".join([*texts, ""]).encode("utf-8", _ERRORS))

    def __len__(self) -> int:
        return len(self.starts) - 1

    def as_bytes(self) -> list[bytes]:
        return self.data.split(b"\n")[:-1]

    def as_texts(self) -> list[str]:
        return self.data.decode("utf-8", _ERRORS).split("\n")[:-1]

    def take(self, numbers: NDArray[Any]) -> "Lines":
        """The lines with these numbers."""
        starts = self.starts[numbers]
        sizes = self.starts[numbers + 1] - starts
        places = np.repeat(starts - starts_of(sizes)[:-1], sizes)
        places += np.arange(len(places))
        return Lines(np.frombuffer(self.data, np.uint8)[places].tobytes())

    def distinct(self) -> tuple["Lines", NDArray[np.int32]]:
        """Each different line once, and for every line its number among those."""
        keys = self._keys()
        order = np.argsort(keys)
        keys = keys[order]
        new = np.ones(len(keys), bool)
        new[1:] = keys[1:] != keys[:-1]
        numbers = np.empty(len(keys), np.int32)
        numbers[order] = np.cumsum(new, dtype=np.int32) - 1
        return self.take(order[new]), numbers

    def _keys(self) -> NDArray[np.uint64]:
        """A number for each line that only equal lines share: its bytes if they fit."""
        data, starts, sizes = self.data, self.starts[:-1], np.diff(self.starts) - 1
        windows = np.ndarray(len(data), np.uint64, data + bytes(_KEY_BYTES), strides=(1,))
        keys: NDArray[np.uint64] = windows[starts] | _PADDING[np.minimum(sizes, _KEY_BYTES)]
        long = np.flatnonzero(sizes > _KEY_BYTES)
        met: dict[bytes, int] = {}
        spans = zip(starts[long].tolist(), self.starts[long + 1].tolist(), strict=True)
        keys[long] = [met.setdefault(data[start:stop], len(met)) << 8 | _LONG for start, stop in spans]
        return keys

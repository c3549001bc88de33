"""Keeping the latest few results of slow loads in a process."""

import threading
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

T = TypeVar("T")


class Memo(Generic[T]):
    """Holds at most `size` values, dropping the oldest. Threads that ask at once wait for one load."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._values: dict[Hashable, T] = {}
        self._lock = threading.Lock()

    def get(self, key: Hashable, load: Callable[[], T]) -> T:
        """The value of a key, from `load` if it is not held."""
        with self._lock:
            if key not in self._values:
                self._values[key] = load()
                if len(self._values) > self._size:
                    del self._values[next(iter(self._values))]
            return self._values[key]

    def clear(self) -> None:
        """Forget every value."""
        with self._lock:
            self._values.clear()

"""A small in-process cache for values that are slow to load, such as task lists, indexes and models."""

import contextlib
import os
import threading
import weakref
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Memo(Generic[T]):
    """Keeps the `size` values that were loaded last. Threads that ask for a key at once wait for one load.

    An older value is also found for as long as something else refers to it, if its type allows weak references. So
    environments that are alive together share one copy.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._recent: dict[Hashable, T] = {}
        self._in_use: weakref.WeakValueDictionary[Hashable, T] = weakref.WeakValueDictionary()
        self._stamps: dict[Hashable, object] = {}
        self._lock = threading.RLock()
        _memos.add(self)

    def get(self, key: Hashable, load: Callable[[], T], *, stamp: Callable[[], object] | None = None) -> T:
        """Return the value of a key, calling `load` if none is kept. `load` must not return `None`.

        `stamp` describes what the value was loaded from. Once it returns something new, the value is loaded again.
        """
        # A value that is already here must not wait for the load of another.
        if (value := self._find(key, stamp)) is not None:
            return value
        with self._lock:
            if (value := self._find(key, stamp)) is not None:
                return value
            self._recent[key] = value = load()
            with contextlib.suppress(TypeError):
                self._in_use[key] = value
            if stamp:
                self._stamps[key] = stamp()
            if len(self._recent) > self._size:
                del self._recent[next(iter(self._recent))]
            return value

    def clear(self) -> None:
        """Forget every value."""
        with self._lock:
            self._recent.clear()
            self._in_use.clear()

    def _find(self, key: Hashable, stamp: Callable[[], object] | None) -> T | None:
        if stamp and self._stamps.get(key) != stamp():
            return None
        value = self._recent.get(key)
        return self._in_use.get(key) if value is None else value


_memos: weakref.WeakSet[Memo[Any]] = weakref.WeakSet()


def _renew_locks() -> None:
    """Give a forked child new locks, because the thread that held one at the fork does not exist in the child."""
    for memo in _memos:
        memo._lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_locks)

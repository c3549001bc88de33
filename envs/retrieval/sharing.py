"""One copy of each store, index and model in a process, however many retrievers use it."""

import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

T = TypeVar("T")

_open: weakref.WeakValueDictionary[Hashable, Any] = weakref.WeakValueDictionary()
# Keeps the latest alive, so that making and dropping one environment after another opens nothing twice.
_latest: deque[object] = deque(maxlen=8)
_lock = threading.RLock()


def shared(key: Hashable, make: Callable[[], T]) -> T:
    """The object of this key, which `make` creates if the process has none."""
    found: T | None = _open.get(key)
    if found is None:
        with _lock:
            found = _open.get(key)
            if found is None:
                found = _open[key] = make()
                _latest.append(found)
    return found


def _renew_lock() -> None:
    """The thread that holds the lock at a fork does not exist in the child."""
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)

"""One copy of each store, index and model in a process, however many retrievers use it."""

import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, TypeVar

from agentbench.data.cache import change_stamp

T = TypeVar("T")

_open: weakref.WeakValueDictionary[Hashable, Any] = weakref.WeakValueDictionary()
# Keeps the latest alive, so that making and dropping one environment after another opens nothing twice.
_latest: deque[object] = deque(maxlen=8)
_stamps: dict[Path, object] = {}
_lock = threading.RLock()


def shared(key: Hashable, make: Callable[[], T]) -> T:
    """The object of this key, which `make` creates if the process has none.

    A key that is a path names what the object maps from the cache. Once that has changed, the object is made anew.
    """
    found: T | None = _current(key)
    if found is None:
        with _lock:
            found = _current(key)
            if found is None:
                found = _open[key] = make()
                _latest.append(found)
                if isinstance(key, Path):
                    _stamps[key] = change_stamp(key)
    return found


def _current(key: Hashable) -> Any:
    return None if isinstance(key, Path) and _stamps.get(key) != change_stamp(key) else _open.get(key)


def _renew_lock() -> None:
    """The thread that holds the lock at a fork does not exist in the child."""
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)

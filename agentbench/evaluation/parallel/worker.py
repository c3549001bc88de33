"""A worker's side of shared work. The parcel holds what all tasks need, and is kept from one task to the next.

Executors cannot address a worker. So a task comes without its parcel, and a worker that lacks it says so.
"""

import pickle
import platform
import sys
import threading
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from agentbench.core import VERSION
from agentbench.core.errors import AgentBenchError, DataError, UsageError, describe

_KEPT = 3
"""How many runs can share a worker before it has to build one's agent again."""


class _Held(NamedTuple):
    parcel: bytes
    workers: dict[int, Callable[[Any], Any]]
    """By thread, so that threads share nothing that they could change."""


_held: dict[str, _Held] = {}
_lock = threading.Lock()


class Call(NamedTuple):
    """Unpickling it does the task. So a scheduler sees only bytes, and needs no agentbench."""

    key: str
    task: bytes
    parcel: bytes | None
    """A pickled function without arguments, which returns the function that does a task."""
    over: tuple[str, ...]
    """The keys of runs that have ended."""

    def __reduce__(self) -> tuple[Any, ...]:
        return serve, (software(), *self)


def software() -> str:
    """What must be the same on every worker."""
    return f"agentbench {VERSION} on Python {sys.version_info.major}.{sys.version_info.minor}"


def serve(wanted: str, *call: Any) -> bytes | None:
    """The pickled result of a call, or `None` if it needs the parcel. Every release must take `wanted` first."""
    if wanted != software():
        raise UsageError(f"{_refusal()}: it has {software()}, not {wanted}; install the same everywhere")
    key, task, parcel, over = call
    forget(over)
    with _lock:
        if (held := _held.pop(key, None if parcel is None else _Held(parcel, {}))) is None:
            return None
        _held[key] = held
        if len(_held) > _KEPT:
            del _held[next(iter(_held))]
    try:
        if (thread := threading.get_ident()) not in held.workers:
            held.workers[thread] = _unpacked(held.parcel)
        return pickle.dumps(held.workers[thread](pickle.loads(task)))
    except SystemExit as error:
        # It would end a worker that others share, and then the next one.
        raise UsageError(f"the agent or environment called sys.exit({error.code!r}); make it raise an error") from None


def forget(keys: Iterable[str]) -> None:
    """Free what was built for some runs."""
    with _lock:
        for key in keys:
            _held.pop(key, None)


def _unpacked(parcel: bytes) -> Callable[[Any], Any]:
    try:
        work: Callable[[Any], Any] = pickle.loads(parcel)()
    except AgentBenchError as error:
        raise (DataError if isinstance(error, DataError) else UsageError)(f"{_refusal()}: {error}") from error
    except (ImportError, AttributeError) as error:
        raise UsageError(f"{_refusal()}: {describe(error, 200)}; give it the same packages and modules") from error
    return work


def _refusal() -> str:
    return f"a worker on {platform.node()} refuses this work"

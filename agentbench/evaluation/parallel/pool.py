"""A pool of workers over any `concurrent.futures.Executor`, and the code that its workers run.

An executor cannot address a worker or prepare one. So each task names its map by a key, and a worker keeps what the
map's `worker_init` built under that key. `worker_init` travels with the first tasks, and later only with a task that a
worker has sent back for lack of it.
"""

import contextlib
import itertools
import os
import pickle
import platform
import sys
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Collection, Generator, Iterable, Iterator
from concurrent import futures
from concurrent.futures import Executor, Future
from typing import Any, NamedTuple, TypeVar

from agentbench.core import VERSION
from agentbench.core.errors import AgentBenchError, DataError, UsageError, describe, require_count

T = TypeVar("T")
R = TypeVar("R")

_ASSUMED_SIZE = 32
_REFRESH_SECONDS = 1.0
_MAPS_PER_WORKER = 3
"""How many maps can share a worker before it has to run the `worker_init` of one again."""

_ended_maps: deque[str] = deque(maxlen=8)
"""The keys of this process's latest maps, which its next map tells the workers to free."""


class Pool:
    """Workers behind an executor that the user opened and will close."""

    def __init__(self, executor: Executor, size: int) -> None:
        self.executor = executor
        self.size = size
        """How many tasks the executor runs at once."""

    def imap(
        self, worker_init: Callable[[], Callable[[T], R]], tasks: Iterable[T], *, ordered: bool = False
    ) -> Generator[R, None, None]:
        """Yield `worker_init()(task)` for each task, as the results come or in the tasks' order.

        Each thread of a worker calls `worker_init` once. Tasks are read only as needed, so memory stays flat.
        """
        key, init, waiting = uuid.uuid4().hex, pickle.dumps(worker_init), enumerate(tasks)
        running: dict[Future[bytes | None], tuple[int, bytes]] = {}
        results: dict[int, bytes] = {}
        yielded, refreshed = 0, time.monotonic()

        def submit(number: int, task: bytes, *, with_init: bool) -> None:
            call = _Call(key, task, init, tuple(_ended_maps)) if with_init else _Call(key, task, None, ())
            with self._explaining_errors():
                running[self.executor.submit(pickle.loads, pickle.dumps(call))] = number, task

        try:
            while True:
                free = max(0, self.max_in_flight() - len(running) - len(results))
                for number, task in itertools.islice(waiting, free):
                    submit(number, pickle.dumps(task), with_init=number < self.size)
                if not running:
                    return
                futures.wait(running, _REFRESH_SECONDS, futures.FIRST_COMPLETED)
                # Failures come last, so that the results which arrived with them are not lost.
                for future in sorted(filter(Future.done, running), key=_has_failed):
                    number, pickled_task = running.pop(future)
                    with self._explaining_errors():
                        result = future.result()
                    if result is None:
                        submit(number, pickled_task, with_init=True)
                    else:
                        results[number if ordered else yielded] = result
                    while yielded in results:
                        yield pickle.loads(results.pop(yielded))
                        yielded += 1
                if time.monotonic() - refreshed >= _REFRESH_SECONDS:
                    self.refresh()
                    refreshed = time.monotonic()
        finally:
            _ended_maps.append(key)
            self.end_map(key, running)

    def max_in_flight(self) -> int:
        """How many tasks may be under way: for each thread, one that runs and one that waits."""
        return 2 * self.size

    def refresh(self) -> None:
        """Update `size`, in a pool whose workers come and go."""

    def end_map(self, key: str, unfinished: Collection[Future[bytes | None]]) -> None:
        """Cancel the tasks that have not begun, and free what the workers built."""
        for future in unfinished:
            future.cancel()
        free_maps([key])

    def explain(self, error: BaseException) -> str:
        """A message of one line for an error of the executor or of a worker."""
        if isinstance(error, futures.BrokenExecutor):
            return "a worker process died, perhaps for lack of memory; run again with fewer"
        if isinstance(error, futures.CancelledError):
            return "the executor cancelled its work; run again"
        if isinstance(error, ImportError):
            return f"a worker failed with {describe(error, 200)}; install the same packages everywhere"
        return f"the executor failed with {describe(error, 300)}"

    @contextlib.contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except AgentBenchError:
            raise
        except Exception as error:
            raise AgentBenchError(self.explain(error)) from error


def _has_failed(future: Future[bytes | None]) -> bool:
    return future.cancelled() or future.exception() is not None


class LocalPool(Pool):
    """Processes on this machine. They start with the first task, and end with the pool or with this process."""

    def __init__(self, workers: int) -> None:
        import loky

        threads = os.environ.get("OMP_NUM_THREADS") or str(max(1, loky.cpu_count() // workers))
        self._loky = loky.ProcessPoolExecutor(
            workers, initializer=_exit_with_parent, initargs=(os.getpid(),), env={"OMP_NUM_THREADS": threads}
        )
        self._interrupted = False
        super().__init__(self._loky, workers)

    def end_map(self, key: str, unfinished: Collection[Future[bytes | None]]) -> None:
        self._interrupted |= bool(unfinished)

    def close(self) -> None:
        """End the processes, without waiting for tasks whose results nobody wants."""
        self._loky.shutdown(kill_workers=self._interrupted)


@contextlib.contextmanager
def open_pool(workers: int, executor: Executor | None) -> Iterator[Pool | None]:
    """Open the pool that the options ask for, or give `None` for work in this process. An executor is left open."""
    require_count("workers", workers)
    if executor is not None:
        yield _wrap_executor(executor, workers)
    elif workers == 1:
        yield None
    else:
        with contextlib.closing(LocalPool(workers)) as pool:
            yield pool


def _wrap_executor(executor: object, workers: int) -> Pool:
    if "distributed" in sys.modules:
        from agentbench.evaluation.parallel.dask import as_dask_pool

        if pool := as_dask_pool(executor):
            return pool
    if not isinstance(executor, Executor):
        kind = "a class" if isinstance(executor, type) else f"a {type(executor).__name__}"
        raise UsageError(f"executor must be an open concurrent.futures.Executor or a Dask client, not {kind}")
    # The interface does not tell an executor's size, but the standard pools and loky's agree on this attribute.
    return Pool(executor, workers if workers > 1 else getattr(executor, "_max_workers", None) or _ASSUMED_SIZE)


# What follows runs on the workers.


class _Call(NamedTuple):
    """A task that runs when it is unpickled. So a Dask scheduler sees only bytes, and needs no agentbench."""

    key: str
    task: bytes
    worker_init: bytes | None
    ended_maps: tuple[str, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return _run_task, (_software(), *self)


class _WorkerState(NamedTuple):
    worker_init: bytes
    functions: dict[int, Callable[[Any], Any]]
    """What `worker_init` returned, by thread, so that threads share nothing that they could change."""


_states: dict[str, _WorkerState] = {}
"""The maps that this worker serves, from the least to the most recently used."""
_states_lock = threading.Lock()


def _software() -> str:
    return f"agentbench {VERSION} on Python {sys.version_info.major}.{sys.version_info.minor}"


def _run_task(callers_software: str, *fields: Any) -> bytes | None:
    """The pickled result of a task, or `None` if this worker needs the map's `worker_init` first.

    The caller's software is checked before the other fields are read, since another release may send other ones.
    """
    if callers_software != _software():
        raise UsageError(_refusal(f"it has {_software()}, not {callers_software}; install the same everywhere"))
    call = _Call(*fields)
    free_maps(call.ended_maps)
    with _states_lock:
        state = _states.pop(call.key, None if call.worker_init is None else _WorkerState(call.worker_init, {}))
        if state is None:
            return None
        _states[call.key] = state
        if len(_states) > _MAPS_PER_WORKER:
            del _states[next(iter(_states))]
    try:
        if (thread := threading.get_ident()) not in state.functions:
            state.functions[thread] = _initialize(state.worker_init)
        return pickle.dumps(state.functions[thread](pickle.loads(call.task)))
    except SystemExit as error:
        # Exiting would end a worker that others share, and Dask would then give the task to the next one.
        raise UsageError(f"the agent or environment called sys.exit({error.code!r}); make it raise an error") from None


def _initialize(worker_init: bytes) -> Callable[[Any], Any]:
    try:
        function: Callable[[Any], Any] = pickle.loads(worker_init)()
    except AgentBenchError as error:
        raise (DataError if isinstance(error, DataError) else UsageError)(_refusal(str(error))) from error
    except (ImportError, AttributeError) as error:
        raise UsageError(_refusal(f"{describe(error, 200)}; give it the same packages and modules")) from error
    return function


def _refusal(cause: str) -> str:
    return f"a worker on {platform.node()} refuses this work: {cause}"


def free_maps(keys: Iterable[str]) -> None:
    """Free what this process has built for the maps with these keys."""
    with _states_lock:
        for key in keys:
            _states.pop(key, None)


def _exit_with_parent(parent: int) -> None:
    """Make this worker exit when its parent is gone, as after `kill -9`."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()

"""Spreading tasks over any `concurrent.futures.Executor`."""

import contextlib
import itertools
import os
import pickle
import queue
import sys
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from typing import Any, TypeVar

from agentbench.core.errors import AgentBenchError, UsageError, describe, require_count
from agentbench.evaluation.parallel.worker import Call, forget

T = TypeVar("T")
R = TypeVar("R")

_UNKNOWN_WIDTH = 32
_LOOK_SECONDS = 1.0

_over: deque[str] = deque(maxlen=8)


class Pool:
    """An executor that somebody else opened and will close."""

    is_own = False

    def __init__(self, executor: Executor, width: int, *, remote: bool) -> None:
        self.executor = executor
        self.width = width
        """How many tasks it does at once."""
        self.remote = remote
        """Whether its workers may see other files than this process."""

    def spread(
        self, start: Callable[[], Callable[[T], R]], tasks: Iterable[T], *, ordered: bool = False
    ) -> Generator[R, None, None]:
        """The results of `start()(task)`, as they come or in order. Each thread of a worker calls `start` once.

        Tasks are taken as they are needed: twice as many are under way as the pool does at once.
        """
        key, parcel, waiting = uuid.uuid4().hex, pickle.dumps(start), enumerate(tasks)
        running: dict[Future[Any], tuple[int, bytes]] = {}
        ended: queue.SimpleQueue[Future[Any]] = queue.SimpleQueue()
        results: dict[int, bytes] = {}
        given, looked = 0, time.monotonic()

        def send(number: int, task: bytes, *, with_parcel: bool) -> None:
            call = Call(key, task, parcel, tuple(_over)) if with_parcel else Call(key, task, None, ())
            with self._explained():
                future = self.executor.submit(pickle.loads, pickle.dumps(call))
            running[future] = number, task
            future.add_done_callback(ended.put)

        try:
            while True:
                for number, task in itertools.islice(waiting, max(0, self.room() - len(running) - len(results))):
                    send(number, pickle.dumps(task), with_parcel=number < self.width)
                if not running:
                    return
                for future in _next_ended(ended):
                    sent = running.pop(future)
                    with self._explained():
                        result = future.result()
                    if result is None:
                        send(*sent, with_parcel=True)
                    else:
                        results[sent[0] if ordered else given] = result
                    while given in results:
                        yield pickle.loads(results.pop(given))
                        given += 1
                if time.monotonic() - looked >= _LOOK_SECONDS:
                    self.look()
                    looked = time.monotonic()
        finally:
            _over.append(key)
            self.abandon(key, list(running))

    def room(self) -> int:
        """How many tasks may be under way."""
        return 2 * self.width

    def look(self) -> None:
        """Catch up with a pool that changes."""

    def abandon(self, key: str, running: list[Future[Any]]) -> None:
        """Take back the tasks that have not begun, and free what the workers built."""
        for future in running:
            future.cancel()
        forget([key])

    def explain(self, error: BaseException) -> str:
        """One line on an error of the executor or of a worker."""
        if isinstance(error, BrokenExecutor):
            return "a worker process died, perhaps for lack of memory; run again with fewer"
        if isinstance(error, CancelledError):
            return "the executor cancelled its work; run again"
        if isinstance(error, ImportError):
            return f"a worker failed with {describe(error, 200)}; install the same packages everywhere"
        return f"the executor failed with {describe(error, 300)}"

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except AgentBenchError:
            raise
        except Exception as error:
            raise AgentBenchError(self.explain(error)) from error


def _next_ended(ended: queue.SimpleQueue[Future[Any]]) -> list[Future[Any]]:
    """The futures that have ended, after a short wait for one. Those that failed come last, so no result is lost."""
    futures = []
    with contextlib.suppress(queue.Empty):
        futures.append(ended.get(timeout=_LOOK_SECONDS))
        futures += [ended.get() for _ in range(ended.qsize())]
    return sorted(futures, key=lambda future: future.cancelled() or future.exception() is not None)


class _OwnPool(Pool):
    """Processes on this machine. They start with the first task, and end with the pool or with this process."""

    is_own = True

    def __init__(self, workers: int) -> None:
        import loky

        threads = os.environ.get("OMP_NUM_THREADS") or str(max(1, loky.cpu_count() // workers))
        self._loky = loky.ProcessPoolExecutor(
            workers, initializer=_leave_with, initargs=(os.getpid(),), env={"OMP_NUM_THREADS": threads}
        )
        self._abandoned = False
        super().__init__(self._loky, workers, remote=False)

    def abandon(self, key: str, running: list[Future[Any]]) -> None:
        self._abandoned |= bool(running)

    def close(self) -> None:
        self._loky.shutdown(kill_workers=self._abandoned)


def _leave_with(parent: int) -> None:
    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()


@contextlib.contextmanager
def open_pool(workers: int, executor: Executor | None) -> Iterator[Pool | None]:
    """The pool that the two options ask for; `None` stands for this process. A given executor stays open."""
    require_count("workers", workers)
    if executor is not None:
        yield _borrowed(executor, workers)
    elif workers == 1:
        yield None
    else:
        with contextlib.closing(_OwnPool(workers)) as pool:
            yield pool


def _borrowed(executor: Any, workers: int) -> Pool:
    if "distributed" in sys.modules:
        from agentbench.evaluation.parallel.dask import as_cluster

        if cluster := as_cluster(executor):
            return cluster
    if isinstance(executor, type) or not isinstance(executor, Executor):
        kind = "a class" if isinstance(executor, type) else f"a {type(executor).__name__}"
        raise UsageError(f"executor must be an open concurrent.futures.Executor or a Dask client, not {kind}")
    here = isinstance(executor, ThreadPoolExecutor | ProcessPoolExecutor) or "loky" in type(executor).__module__
    # The interface does not tell its size, but the standard pools and loky's agree on this attribute.
    width = workers if workers > 1 else getattr(executor, "_max_workers", None) or _UNKNOWN_WIDTH
    return Pool(executor, width, remote=not here)

"""A Dask cluster as a pool. Its workers come and go, and Dask gives a lost one's tasks to the others."""

import contextlib
import logging
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import CancelledError, Executor, Future
from typing import Any, cast

from agentbench.core.errors import ServerError, UsageError, brief, describe, missing_extra
from agentbench.evaluation.parallel.pool import Pool, free_maps

try:
    import distributed
    from distributed.cfexecutor import ClientExecutor
except ImportError as error:
    raise missing_extra("a Dask cluster", "dask") from error

_log = logging.getLogger("agentbench")

_BACKLOG = 4
"""This many more tasks are queued, so that a new worker finds work and an adaptive cluster sees a reason to grow."""
_TIMEOUT_SECONDS = 3


@contextlib.contextmanager
def connect(address: str) -> Iterator[Executor]:
    """Connect to the scheduler at an address. Dask's own configuration sets the time-out and TLS."""
    hint = "give it as tcp://HOST:PORT or tls://HOST:PORT"
    scheme, _, place = address.rpartition("://")
    host, _, port = place.rpartition(":")
    if scheme not in ("", "tcp", "tls") or not host or not port.isdecimal() or not 0 < int(port[:6]) < 65536:
        raise UsageError(f"{brief(address)} is not a scheduler's address; {hint}")
    with contextlib.ExitStack() as stack:
        # Dask's client logs a traceback for each failure, which we report in one line.
        for logger in map(logging.getLogger, ("distributed", "distributed.client", "tornado.application")):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL + 1)
        try:
            client = distributed.Client(address, set_as_default=False)
        except Exception as error:
            cause = f"no Dask scheduler answers at {address} ({describe(error, 160)})"
            raise ServerError(f"{cause}; start one, or mend the address") from None
        try:
            # The `executor` arguments take a client too, and cannot say so without importing Dask.
            yield cast(Executor, client)
        finally:
            with contextlib.suppress(OSError):
                client.close(timeout=_TIMEOUT_SECONDS)


def as_dask_pool(executor: object) -> "DaskPool | None":
    """The pool behind a Dask client or its executor, or `None` for anything else."""
    if isinstance(executor, ClientExecutor):
        # Dask has no public way from an executor to its client, which is why setup.cfg caps its version.
        return DaskPool(executor._client, executor._kwargs)
    return DaskPool(executor, {}) if isinstance(executor, distributed.Client) else None


class DaskPool(Pool):
    """The workers of a Dask cluster. `options` are those of `Client.get_executor`, such as `resources`."""

    def __init__(self, client: distributed.Client, options: Mapping[str, Any]) -> None:
        if client.asynchronous:
            raise UsageError("an asynchronous Dask client cannot be waited for; make one with asynchronous=False")
        self._client, self._options = client, {**options, "pure": False}
        self._address = getattr(client.scheduler, "address", "its address")
        self._workers: set[str] | None = None
        super().__init__(client.get_executor(**self._options), 1)
        self.refresh()

    def max_in_flight(self) -> int:
        return super().max_in_flight() + _BACKLOG

    def refresh(self) -> None:
        if self._client.status != "running":
            raise ServerError(self._lost_scheduler())
        try:
            threads = self._client.nthreads(callback_timeout=_TIMEOUT_SECONDS)
        except OSError:
            return  # The scheduler is busy, or else the client will soon know that it is gone.
        if gone := sorted((self._workers or set()).difference(threads)):
            _log.warning(f"Dask lost {', '.join(gone)}. Unfinished work goes to the other workers.")
        if not threads and self._workers != set():
            _log.warning(f"The scheduler at {self._address} has no workers. Waiting for one; Ctrl-C stops.")
        if threads and self._workers == set():
            _log.info("A worker has joined.")
        self._workers, self.size = set(threads), max(1, sum(threads.values()))

    def end_map(self, key: str, unfinished: Collection[Future[bytes | None]]) -> None:
        # Shutting Dask's executor down cancels its tasks, and leaves the client open.
        executor, self.executor = self.executor, self._client.get_executor(**self._options)
        if self._client.status == "running":
            # Tidying up must not hide why the work ended.
            with contextlib.suppress(Exception):
                executor.shutdown(wait=False)
                self.refresh()
                self._client.run(free_maps, [key], on_error="ignore", callback_timeout=_TIMEOUT_SECONDS)

    def explain(self, error: BaseException) -> str:
        if isinstance(error, distributed.KilledWorker):
            return "several workers died on the same episodes, perhaps for lack of memory; see their logs"
        if isinstance(error, CancelledError) or self._client.status != "running":
            return self._lost_scheduler()
        return super().explain(error)

    def _lost_scheduler(self) -> str:
        return f"lost the Dask scheduler at {self._address}, or it cancelled the work; run again when it is back"

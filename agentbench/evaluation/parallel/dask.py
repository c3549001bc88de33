"""A Dask cluster as a pool. Its workers come and go, and Dask gives a lost one's tasks to the others."""

import contextlib
import logging
from collections.abc import Iterator, Mapping
from concurrent.futures import CancelledError, Executor, Future
from typing import Any

from agentbench.core.errors import ServerError, UsageError, brief, describe, missing_extra
from agentbench.evaluation.parallel.pool import Pool
from agentbench.evaluation.parallel.worker import forget

try:
    import distributed
    from distributed.cfexecutor import ClientExecutor
except ImportError as error:
    raise missing_extra("a Dask cluster", "dask") from error

_log = logging.getLogger("agentbench")

_BACKLOG = 4
"""Tasks beyond the workers' own, for one that joins and for an adaptive cluster to grow on."""
_PATIENCE_SECONDS = 3


@contextlib.contextmanager
def connect(address: str) -> Iterator[Executor]:
    """A client of the scheduler at an address. Dask's own configuration sets the time-out and TLS."""
    cure = "give it as tcp://HOST:PORT or tls://HOST:PORT"
    scheme, _, place = address.rpartition("://")
    host, _, port = place.rpartition(":")
    if scheme not in ("", "tcp", "tls") or not host or not port.isdecimal() or not 0 < int(port[:6]) < 65536:
        raise UsageError(f"{brief(address)} is not a scheduler's address; {cure}")
    with contextlib.ExitStack() as stack:
        # The client logs a traceback for each mishap, of which the user gets one line from here.
        for chatter in map(logging.getLogger, ("distributed", "distributed.client")):
            stack.callback(chatter.setLevel, chatter.level)
            chatter.setLevel(logging.CRITICAL + 1)
        try:
            client = distributed.Client(address, set_as_default=False)
        except Exception as error:
            cause = f"no Dask scheduler answers at {address} ({describe(error, 160)})"
            raise ServerError(f"{cause}; start one, or mend the address") from None
        try:
            yield client
        finally:
            with contextlib.suppress(OSError):
                client.close(timeout=_PATIENCE_SECONDS)


def as_cluster(executor: Any) -> "Cluster | None":
    """The cluster behind a Dask client or its executor."""
    if isinstance(executor, ClientExecutor):
        return Cluster(executor._client, executor._kwargs)
    return Cluster(executor, {}) if isinstance(executor, distributed.Client) else None


class Cluster(Pool):
    """`options` are those of `Client.get_executor`, such as `resources`."""

    def __init__(self, client: Any, options: Mapping[str, Any]) -> None:
        if client.asynchronous:
            raise UsageError("an asynchronous Dask client cannot be waited for; make one with asynchronous=False")
        self._client, self._options = client, {**options, "pure": False}
        self._address = getattr(client.scheduler, "address", "its address")
        self._workers: set[str] | None = None
        super().__init__(client.get_executor(**self._options), 1, remote=True)
        self.look()

    def room(self) -> int:
        return super().room() + _BACKLOG

    def look(self) -> None:
        if self._client.status != "running":
            raise ServerError(self._lost())
        try:
            threads = self._client.nthreads(callback_timeout=_PATIENCE_SECONDS)
        except OSError:
            return  # It is busy, or else the client will soon know that it is gone.
        if gone := sorted((self._workers or set()).difference(threads)):
            _log.warning(f"Dask lost {', '.join(gone)}. Unfinished work goes to the other workers.")
        if not threads and self._workers != set():
            _log.warning(f"The scheduler at {self._address} has no workers. Waiting for one; Ctrl-C stops.")
        if threads and self._workers == set():
            _log.info("A worker has joined.")
        self._workers, self.width = set(threads), max(1, sum(threads.values()))

    def abandon(self, key: str, running: list[Future[Any]]) -> None:
        executor, self.executor = self.executor, self._client.get_executor(**self._options)
        if self._client.status == "running":
            # Tidying up must not hide why the work ended.
            with contextlib.suppress(Exception):
                executor.shutdown(wait=False)
                self.look()
                self._client.run(forget, [key], on_error="ignore", callback_timeout=_PATIENCE_SECONDS)

    def explain(self, error: BaseException) -> str:
        if isinstance(error, distributed.KilledWorker):
            return "several workers died on the same episodes, perhaps for lack of memory; see their logs"
        if isinstance(error, CancelledError) or self._client.status != "running":
            return self._lost()
        return super().explain(error)

    def _lost(self) -> str:
        return f"lost the Dask scheduler at {self._address}, or it cancelled the work; run again when it is back"

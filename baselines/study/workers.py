"""Running a study's jobs in this process or on a pool, so that a job which kills its worker fails alone."""

import contextlib
import sys
from collections.abc import Generator, Sequence
from concurrent.futures import BrokenExecutor, Executor

from agentbench.baselines.study.work import AgentJob, Job, Outcome, run_job, worker_init
from agentbench.core.errors import AgentBenchError
from agentbench.evaluation.parallel.pool import open_pool

_DIED = "its worker died, perhaps for lack of memory"


class Workers:
    """The processes that `workers` asks for, or a user's executor, which is left open."""

    def __init__(self, workers: int, executor: Executor | None) -> None:
        self._count, self._executor, self._stack = workers, executor, contextlib.ExitStack()
        self._pool = self._stack.enter_context(open_pool(workers, executor))

    def outcomes(self, jobs: Sequence[Job | AgentJob]) -> Generator[Outcome, None, None]:
        """The outcome of each job, as they end.

        A pool does not tell which job killed a worker. So those that were under way are then run one at a time.
        """
        if self._pool is None:
            yield from map(run_job, jobs)
            return
        left, suspects = {job.folder: job for job in jobs}, 0
        while left:
            batch = list(left.values())[: 1 if suspects else None]
            try:
                with contextlib.closing(self._pool.imap(worker_init, batch)) as finished:
                    for outcome in finished:
                        del left[outcome.job.folder]
                        yield outcome
            except AgentBenchError as error:
                if not self._recovers_from(error.__cause__):
                    raise
                if len(batch) == 1:
                    yield Outcome(left.pop(batch[0].folder), None, _DIED)
                suspects = 0 if len(batch) == 1 else self._pool.max_in_flight()
            else:
                suspects = max(0, suspects - 1)

    def close(self) -> None:
        """End the processes that were started here."""
        self._stack.close()

    def _recovers_from(self, error: BaseException | None) -> bool:
        """Whether the error is a worker's death, after which there are workers again. Dask starts its own."""
        if self._executor is None and isinstance(error, BrokenExecutor):
            self._stack.close()
            self._pool = self._stack.enter_context(open_pool(self._count, None))
            return True
        return "distributed" in sys.modules and isinstance(error, sys.modules["distributed"].KilledWorker)

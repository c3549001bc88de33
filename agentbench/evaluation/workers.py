"""Playing a plan's episodes here, or on worker processes."""

import itertools
import os
import pickle
import threading
import time
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait

import cloudpickle

from agentbench.core.errors import AgentBenchError, UsageError, describe
from agentbench.evaluation.job import Job, Played
from agentbench.evaluation.plan import Plan
from agentbench.evaluation.threads import play_side_by_side

_SMALLEST_SHIPMENT = 8
_ROUNDS = 4

# A worker's plan: pickled until its first episodes arrive, so that an error in building it reaches the caller.
_plan: Plan | bytes = b""


def play(plan: Plan, slots: Sequence[int], workers: int) -> Generator[list[Played], None, None]:
    """The outcomes of these slots, in groups as they finish."""
    pieces = list(plan.by_job(slots))
    shipments = (
        (number, shipment) for number, piece in pieces for shipment in _shipments(plan.jobs[number], piece, workers)
    )
    opening = list(itertools.islice(shipments, 2))
    if workers == 1 or len(opening) < 2:
        for number, piece in pieces:
            yield from _play_here(plan.jobs[number], piece)
    else:
        yield from _play_apart(plan, itertools.chain(opening, shipments), workers)


def _shipments(job: Job, slots: Sequence[int], workers: int) -> Iterator[Sequence[int]]:
    # Whole batches, so that each holds the same episodes whatever the number of workers.
    size = job.player.batch_size if job.player.concurrency == 1 else _ROUNDS * job.player.concurrency
    return _split(slots, size * max(1, min(_SMALLEST_SHIPMENT // size, len(slots) // (size * workers))))


def _play_here(job: Job, slots: Sequence[int]) -> Iterator[list[Played]]:
    if job.player.concurrency > 1:
        return play_side_by_side(job, slots)
    return map(job.play, _split(slots, job.player.batch_size))


def _split(slots: Sequence[int], size: int) -> Iterator[Sequence[int]]:
    return (slots[start : start + size] for start in range(0, len(slots), size))


def _play_apart(plan: Plan, parts: Iterator[tuple[int, Sequence[int]]], workers: int) -> Iterator[list[Played]]:
    import loky

    try:
        pickled = cloudpickle.dumps(plan)
    except Exception as error:
        cause = f"the agent and environment cannot be sent to workers ({describe(error, 200)})"
        raise UsageError(f"{cause}; name the agent as package.module:Class, or use one worker") from error
    threads = os.environ.get("OMP_NUM_THREADS") or str(max(1, loky.cpu_count() // workers))
    pool = loky.ProcessPoolExecutor(
        workers, initializer=_start_worker, initargs=(pickled, os.getpid()), env={"OMP_NUM_THREADS": threads}
    )
    running: set[Future[list[Played]]] = set()
    try:
        while True:
            running |= {pool.submit(_play, *part) for part in itertools.islice(parts, 2 * workers - len(running))}
            if not running:
                return
            finished, running = wait(running, return_when=FIRST_COMPLETED)
            for future in sorted(finished, key=lambda future: future.exception() is not None):
                yield future.result()
    except BrokenExecutor as error:
        raise AgentBenchError("a worker process died, perhaps for lack of memory; run again with fewer") from error
    finally:
        pool.shutdown(kill_workers=bool(running))


def _start_worker(pickled: bytes, parent: int) -> None:
    global _plan
    _plan = pickled

    def leave_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    if os.name == "posix":
        threading.Thread(target=leave_with_parent, daemon=True).start()


def _play(number: int, slots: Sequence[int]) -> list[Played]:
    global _plan
    plan: Plan = pickle.loads(_plan) if isinstance(_plan, bytes) else _plan
    _plan = plan
    return [played for group in _play_here(plan.jobs[number], slots) for played in group]

"""Playing a plan's episodes here, or on the workers of a pool."""

import contextlib
import functools
import itertools
import operator
import time
from collections.abc import Callable, Generator, Iterator, Sequence

from agentbench.evaluation.job import Played
from agentbench.evaluation.parallel.pool import Pool
from agentbench.evaluation.plan import Plan
from agentbench.evaluation.replicas import Replica

_ROUNDS = 4
_SHIPMENT_SECONDS = 0.5
"""Long enough to make the cost of sending small, and short enough that an interruption loses little."""
_LARGEST_SHIPMENT = 256

Shipment = tuple[int, list[int]]
"""The number of a job, and some of its slots."""


def play(plan: Plan, slots: Sequence[int], pool: Pool | None) -> Generator[list[Played], None, None]:
    """The outcomes of these slots, in groups as they finish."""
    if pool is None:
        for number, shipments in itertools.groupby(_shipments(plan, slots, lambda *_: 1), operator.itemgetter(0)):
            yield from plan.jobs[number].play(slot for _, piece in shipments for slot in piece)
    elif slots:
        yield from _play_apart(plan, slots, pool)


def is_one_shipment(plan: Plan, slots: Sequence[int]) -> bool:
    """Whether there is nothing to share out."""
    return len(list(itertools.islice(_shipments(plan, slots, lambda *_: 1), 2))) < 2


def _shipments(plan: Plan, slots: Sequence[int], wanted: Callable[[int, int], int]) -> Iterator[Shipment]:
    """`wanted(job, slots left)` gives a size. It is rounded to whole batches, so that no batch depends on it."""
    start = 0
    while start < len(slots):
        number, _ = next(plan.by_job([slots[start]]))
        player = plan.jobs[number].player
        unit = _ROUNDS * player.concurrency if player.is_concurrent else player.batch_size
        size = unit * max(1, wanted(number, len(slots) - start) // unit)
        _, piece = next(plan.by_job(slots[start : start + size]))
        start += len(piece)
        yield number, piece


def _play_apart(plan: Plan, slots: Sequence[int], pool: Pool) -> Iterator[list[Played]]:
    sizes = [1] * len(plan.jobs)
    # Shipments shrink towards the end, so that the workers finish together.
    shipments = _shipments(plan, slots, lambda number, left: min(sizes[number], left // pool.room()))
    start = functools.partial(_start, Replica(plan, remote=pool.remote))
    with contextlib.closing(pool.spread(start, shipments)) as results:
        for number, played, seconds in results:
            if not any(outcome.record.error for outcome in played):
                fitting = int(len(played) * _SHIPMENT_SECONDS / max(seconds, 1e-6))
                sizes[number] = min(fitting, 2 * len(played), _LARGEST_SHIPMENT)
            yield played


def _start(replica: Replica) -> Callable[[Shipment], tuple[int, list[Played], float]]:
    plan, turn = replica.build()

    def work(shipment: Shipment) -> tuple[int, list[Played], float]:
        number, slots = shipment
        with turn:
            started = time.perf_counter()
            played = [outcome for group in plan.jobs[number].play(slots) for outcome in group]
            return number, played, time.perf_counter() - started

    return work

"""Playing a job's episodes side by side, for an agent that spends its time waiting for a server."""

import copy
import dataclasses
import itertools
import queue
import threading
from collections.abc import Generator, Iterator, Sequence
from typing import Any

from agentbench.evaluation.agent import Turn
from agentbench.evaluation.job import Job, Played


class _Stopped(BaseException):
    """Ends a thread's episode without making it an error."""


def play_side_by_side(job: Job, slots: Iterator[int]) -> Generator[list[Played], None, None]:
    """Each episode as it ends. No episode waits for another, and closing this waits for none.

    The threads are daemons, which a pool's are not: after Ctrl-C the process must not wait for a slow request.
    """
    firsts, taking = list(itertools.islice(slots, job.player.concurrency)), threading.Lock()
    results: queue.SimpleQueue[list[Played] | BaseException | None] = queue.SimpleQueue()
    stopped = threading.Event()

    def act(turns: Sequence[Turn]) -> Sequence[Any]:
        if stopped.is_set():
            raise _Stopped
        return job.player.act(turns)

    def work(slot: int | None) -> None:
        try:
            own = copy.copy(job)
            own.game, own.player = copy.deepcopy(job.game), dataclasses.replace(job.player, act=act)
            while slot is not None:
                results.put(own.play([slot]))
                with taking:
                    slot = next(slots, None)
            results.put(None)
        except BaseException as error:
            results.put(error)

    try:
        for slot in firsts:
            threading.Thread(target=work, args=(slot,), daemon=True).start()
        for _ in firsts:
            # Each thread ends with a `None`.
            for result in iter(results.get, None):
                if isinstance(result, BaseException):
                    raise result
                yield result
    finally:
        stopped.set()

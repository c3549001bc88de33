"""Playing a job's episodes side by side, for an agent that spends its time waiting for a server."""

import copy
import dataclasses
import queue
import threading
from collections.abc import Generator, Sequence
from typing import Any

from agentbench.evaluation.agent import Turn
from agentbench.evaluation.job import Job, Played


class _Stopped(BaseException):
    """Ends a thread's episode without making it an error."""


def play_side_by_side(job: Job, slots: Sequence[int]) -> Generator[list[Played], None, None]:
    """Each episode as it ends. No episode waits for another, and closing this waits for none.

    The threads are daemons, which a pool's are not: after Ctrl-C the process must not wait for a slow request.
    """
    waiting, taking = iter(slots), threading.Lock()
    results: queue.SimpleQueue[list[Played] | BaseException] = queue.SimpleQueue()
    stopped = threading.Event()

    def act(turns: Sequence[Turn]) -> Sequence[Any]:
        if stopped.is_set():
            raise _Stopped
        return job.player.act(turns)

    def work() -> None:
        try:
            own = copy.copy(job)
            own.game, own.player = copy.deepcopy(job.game), dataclasses.replace(job.player, act=act)
            while True:
                with taking:
                    slot = next(waiting, None)
                if slot is None:
                    return
                results.put(own.play([slot]))
        except BaseException as error:
            results.put(error)

    try:
        for _ in range(min(job.player.concurrency, len(slots))):
            threading.Thread(target=work, daemon=True).start()
        for _ in slots:
            if isinstance(result := results.get(), BaseException):
                raise result
            yield result
    finally:
        stopped.set()

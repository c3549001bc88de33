"""`episodes.jsonl` while a run is under way: lines are appended as episodes end, and put in order afterwards."""

import json
import warnings
from array import array
from collections.abc import Iterator, Sequence
from typing import BinaryIO

import numpy as np

from agentbench.core.errors import DataError
from agentbench.evaluation.job import Played
from agentbench.evaluation.plan import Plan
from agentbench.evaluation.schema import Record
from agentbench.rollout.tasks import finder


class Journal:
    """Knows where each slot's latest line is. Opening it drops a torn last line."""

    def __init__(self, file: BinaryIO, label: str, plan: Plan) -> None:
        self._file = file
        self._offsets = np.full(plan.slots, -1, dtype=np.int64)
        self._failed = np.zeros(plan.slots, dtype=bool)
        jobs = {job.name: job for job in plan.jobs}
        finders = {job.name: finder(job.tasks) for job in plan.jobs}
        file.seek(end := 0)
        for row, line in enumerate(file, 1):
            if not line.endswith(b"\n"):
                break
            if record := Record.parse(line):
                job = jobs.get(record.env)
                place = None if job is None else finders[job.name](record.task)
                if job is None or place is None or not 0 <= record.repeat < job.repeats:
                    raise DataError(f"{label}, row {row}: this episode belongs to another run; choose another folder")
                self._note(job.first + place * job.repeats + record.repeat, end, record)
            elif line.strip():
                warnings.warn(f"{label}, row {row}: is damaged, so its episode is played again", stacklevel=1)
            end += len(line)
        file.truncate(end)

    def missing(self) -> Sequence[int]:
        """The slots without a score. Those that failed come last, so that a lasting error blocks no other."""
        if (unplayed := self._offsets < 0).all():
            return range(len(unplayed))
        slots = array("q")
        for flags in (unplayed, self._failed):
            slots.frombytes(np.flatnonzero(flags).astype(np.int64, copy=False).data.cast("B"))
        return slots

    def has_unplayed(self) -> bool:
        """Whether some slot has no line at all."""
        return bool((self._offsets < 0).any())

    def append(self, played: Sequence[Played]) -> None:
        """Hand episodes to the operating system, where they outlive this process."""
        self._file.seek(0, 2)
        for slot, record, *_ in played:
            offset = self._file.tell()
            self._file.write(record.line())
            self._note(slot, offset, record)
        self._file.flush()

    def records(self) -> Iterator[Record]:
        """The latest record of each slot that has one, in order."""
        for offset in (int(offset) for offset in self._offsets if offset >= 0):
            self._file.seek(offset)
            yield Record.model_validate(json.loads(self._file.readline()))

    def _note(self, slot: int, offset: int, record: Record) -> None:
        self._offsets[slot] = offset
        self._failed[slot] = record.error is not None

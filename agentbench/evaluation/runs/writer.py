"""Writing a run. Episodes are appended to `episodes.jsonl` as they end, and put in order when the run stops."""

import contextlib
import io
import json
import logging
import os
import time
import warnings
from array import array
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from agentbench.core.errors import DataError
from agentbench.data.folders import atomic_write, lock_folder
from agentbench.data.stored import versions
from agentbench.evaluation.plan import Chunk, Plan
from agentbench.evaluation.play import EpisodeResult
from agentbench.evaluation.runs.resume import default_folder, read_resumable, reason_for_doubt
from agentbench.evaluation.runs.run import Run
from agentbench.evaluation.schema import EPISODES_FILE, RUN_FILE, Record, RunFile
from agentbench.evaluation.stats.summary import Tally, with_gaps
from agentbench.rollout.tasks import finder

_log = logging.getLogger("agentbench")

_UNPLAYED = -1


@contextlib.contextmanager
def write_run(
    plan: Plan, out: str | os.PathLike[str] | None, out_root: str | os.PathLike[str] | None
) -> Iterator["RunWriter"]:
    """Open a run for writing: in the folder `out`, or else in one under `out_root`, or else in memory.

    However the block ends, a folder is left with its episodes in order and with their summary.
    """
    file = RunFile(
        status="running",
        configuration=plan.configuration(),
        fingerprints={name: job.env.fingerprint for name, job in plan.jobs.items()},
        versions=versions(),
        timings={"seconds": 0.0},
        summary={},
    )
    if out is not None:
        yield from _write_to_folder(plan, file, Path(out).expanduser())
    elif out_root is not None:
        yield from _write_to_folder(plan, file, default_folder(Path(out_root).expanduser(), file))
    else:
        writer, ordered = RunWriter(plan, file, io.BytesIO(), ""), io.BytesIO()
        yield writer
        writer.run = Run(writer.finish(ordered), ordered.getvalue())


def _write_to_folder(plan: Plan, file: RunFile, folder: Path) -> Iterator["RunWriter"]:
    episodes = folder / EPISODES_FILE
    with lock_folder(folder, RUN_FILE):
        if earlier := read_resumable(folder, file):
            file = file.model_copy(update={"timings": earlier.timings})
        for draft in (*folder.glob(f".{RUN_FILE}.*.tmp"), *folder.glob(f".{EPISODES_FILE}.*.tmp")):
            draft.unlink()
        _write_run_file(folder, file)
        with episodes.open("a+b") as log:
            writer = RunWriter(plan, file, log, str(episodes))
            if earlier and (kept := writer.scored()):
                _log.info(f"Resuming {folder}: {kept:,} of {plan.episodes:,} episodes are kept.")
                if doubt := reason_for_doubt(plan, earlier):
                    warnings.warn(f"{folder}: {kept:,} earlier episodes are kept, although {doubt}", stacklevel=5)
            try:
                yield writer
            except KeyboardInterrupt:
                _log.info(f"Stopped. The same command resumes {folder}.")
                raise
            finally:
                with atomic_write(episodes) as ordered:
                    file = writer.finish(ordered)
                    log.close()  # Windows cannot replace an open file.
                _write_run_file(folder, file)
    writer.run = Run(file, episodes)


def _write_run_file(folder: Path, file: RunFile) -> None:
    with atomic_write(folder / RUN_FILE) as target:
        target.write(file.text().encode())


class RunWriter:
    """The log of a run's episodes. For each episode it keeps only where its latest line is, and whether it failed."""

    run: Run
    """The finished run, once the block of `write_run` has ended."""

    def __init__(self, plan: Plan, file: RunFile, log: BinaryIO, log_name: str) -> None:
        self._plan, self._file, self._log = plan, file, log
        self._offsets = {name: np.full(job.episodes, _UNPLAYED, dtype=np.int64) for name, job in plan.jobs.items()}
        self._failed = {name: np.zeros(job.episodes, dtype=bool) for name, job in plan.jobs.items()}
        self._index_earlier_lines(log_name)
        self._started = time.perf_counter()

    def _index_earlier_lines(self, log_name: str) -> None:
        """Note the episodes that the log already holds, and cut off a last line that a kill has torn."""
        finders = {name: finder(job.tasks) for name, job in self._plan.jobs.items()}
        self._log.seek(end := 0)
        for row, line in enumerate(self._log, 1):
            if not line.endswith(b"\n"):
                break
            if record := Record.parse(line):
                job = self._plan.jobs.get(record.env)
                task = None if job is None else finders[job.name](record.task)
                if job is None or task is None or not 0 <= record.repeat < job.repeats:
                    hint = "choose another folder"
                    raise DataError(f"{log_name}, row {row}: this episode belongs to another run; {hint}")
                self._note(task * job.repeats + record.repeat, record, end)
            elif line.strip():
                warnings.warn(f"{log_name}, row {row}: is damaged, so its episode is played again", stacklevel=1)
            end += len(line)
        self._log.truncate(end)

    def missing(self) -> list[Chunk]:
        """The episodes without a score. Those that failed come last, so that a lasting error blocks no other."""
        unplayed = [Chunk(name, _indices(offsets == _UNPLAYED)) for name, offsets in self._offsets.items()]
        failed = [Chunk(name, _indices(flags)) for name, flags in self._failed.items()]
        return [chunk for chunk in (*unplayed, *failed) if chunk.episode_indices]

    def scored(self) -> int:
        """The number of episodes that have a score."""
        return sum(int((self._offsets[name] != _UNPLAYED).sum() - flags.sum()) for name, flags in self._failed.items())

    def has_unplayed(self) -> bool:
        """Whether some episode has not been tried at all."""
        return any((offsets == _UNPLAYED).any() for offsets in self._offsets.values())

    def append(self, results: Sequence[EpisodeResult]) -> None:
        """Append episodes and flush them, so that they outlive this process."""
        self._log.seek(0, os.SEEK_END)
        for result in results:
            offset = self._log.tell()
            self._log.write(result.record.line())
            self._note(result.episode_index, result.record, offset)
        self._log.flush()

    def finish(self, ordered: BinaryIO) -> RunFile:
        """Copy the latest line of each episode to `ordered`, and return the `run.json` that summarises them."""
        seconds = self._file.timings.get("seconds", 0.0) + time.perf_counter() - self._started
        summaries = {}
        for name, job in self._plan.jobs.items():
            tally = Tally(tasks=len(job.tasks), repeats=job.repeats, ids=job.tasks)
            for offset in map(int, self._offsets[name]):
                if offset != _UNPLAYED:
                    self._log.seek(offset)
                    record = Record.model_validate(json.loads(self._log.readline()))
                    ordered.write(record.line())
                    tally.add(record)
            summaries[name] = with_gaps(tally.summary(), job.env, tally.means())
        changes = {
            "status": "complete" if all(summary.complete for summary in summaries.values()) else "incomplete",
            "summary": summaries,
            "timings": {"seconds": round(seconds, 3)},
            "versions": versions(),
        }
        return self._file.model_copy(update=changes)

    def _note(self, episode_index: int, record: Record, offset: int) -> None:
        self._offsets[record.env][episode_index] = offset
        self._failed[record.env][episode_index] = record.error is not None


def _indices(flags: NDArray[np.bool_]) -> Sequence[int]:
    """The indices of the true flags, as Python integers in as little memory as possible."""
    if flags.all():
        return range(len(flags))
    return array("q", np.flatnonzero(flags).astype(np.int64, copy=False).tobytes())

"""`evaluate`: play every episode of a job once, store each as it ends, and resume where an earlier run stopped."""

import contextlib
import io
import logging
import os
import platform
import sys
import time
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, BinaryIO

from agentbench.core.atomic import atomic_write
from agentbench.core.errors import require_count
from agentbench.core.progress import progress
from agentbench.core.version import VERSION
from agentbench.evaluation import workers as pool
from agentbench.evaluation.agents import AgentLike
from agentbench.evaluation.folders import claim
from agentbench.evaluation.gaps import with_gaps
from agentbench.evaluation.job import EnvLike, Job, choose_tasks, make_game
from agentbench.evaluation.journal import Journal
from agentbench.evaluation.runs import EPISODES_FILE, RUN_FILE, Run
from agentbench.evaluation.stored import RunFile
from agentbench.evaluation.summary import Tally

_log = logging.getLogger("agentbench")

GIVE_UP_AFTER = 16
"""A run starts no new episodes once a server has failed this many in a row."""


def evaluate(
    env: EnvLike,
    agent: AgentLike,
    *,
    env_options: Mapping[str, Any] | None = None,
    agent_options: Mapping[str, Any] | None = None,
    tasks: Iterable[str] | None = None,
    limit: int | None = None,
    repeats: int = 1,
    seed: int = 0,
    workers: int = 1,
    out: str | os.PathLike[str] | None = None,
) -> Run:
    """Score an agent on each task, exactly once per repeat.

    Args:
        env: An id or short name, which takes the test split, or an environment that is already made.
        agent: A name such as `"heuristic"` or `"hf:MODEL"`, a training folder, a function of (observation, info), or
            an object or class with `act(turns)`.
        env_options: The environment's arguments.
        agent_options: The agent's options, and those of the chat layer such as `layout` and `window`.
        tasks: The task ids to play; all by default.
        limit: Play only the first so many tasks.
        repeats: Episodes per task.
        seed: Seeds the agent, never the tasks.
        workers: Processes to play on. The episodes do not depend on it.
        out: The run folder. If it holds this run already, only the episodes without a score are played. Left out,
            the run is kept in memory.

    An episode in which the agent or a server fails is recorded as an error and gets no score: check `Run.complete`.
    """
    game = make_game(env, env_options)
    job = Job(game, agent, agent_options or {}, choose_tasks(game, tasks, limit), repeats, seed)
    return execute(job, workers=workers, folder=None if out is None else Path(out).expanduser())


def opening(job: Job) -> RunFile:
    """The `run.json` of a job that is about to start."""
    return RunFile(
        status="running",
        configuration=job.configuration(),
        fingerprints={job.game.id: job.game.fingerprint},
        versions=versions(),
        timings={"seconds": 0.0},
        summary={},
    )


def execute(job: Job, *, workers: int, folder: Path | None) -> Run:
    """Play a job, into a folder or in memory."""
    require_count("workers", workers)
    file = opening(job)
    if folder is None:
        journal, ordered = Journal(io.BytesIO(), "", job), io.BytesIO()
        started = time.perf_counter()
        _play(job, journal, workers)
        return Run(_close(job, journal, ordered, file, time.perf_counter() - started), ordered.getvalue())
    episodes = folder / EPISODES_FILE
    with claim(folder, file) as earlier:
        file = file.model_copy(update={"timings": earlier.timings}) if earlier else file
        _write(folder, file)
        with episodes.open("a+b") as log:
            journal = Journal(log, str(episodes), job)
            if earlier and (kept := job.slots - len(journal.missing())):
                _log.info(f"Resuming {folder}: {kept:,} of {job.slots:,} episodes are kept.")
                if doubt := _doubt(job, earlier):
                    warnings.warn(f"{folder}: {kept:,} earlier episodes are kept, although {doubt}", stacklevel=3)
            started = time.perf_counter()
            try:
                _play(job, journal, workers)
            finally:
                with atomic_write(episodes) as rewritten:
                    file = _close(job, journal, rewritten, file, time.perf_counter() - started)
                    log.close()
                _write(folder, file)
    return Run(file, episodes)


def _doubt(job: Job, earlier: RunFile) -> str | None:
    """Why the stored episodes may not be this job's, although their configuration is."""
    if job.player.code != earlier.configuration.agent.code:
        return "the file that defines the agent has changed since"
    if job.player.opaque:
        return "the agent may differ from theirs; give it a `settings` dictionary that tells its versions apart"
    return None if job.game.verifiable else "the environment's fingerprint cannot show that it is unchanged"


def _play(job: Job, journal: Journal, workers: int) -> None:
    slots = journal.missing()
    streak, traced = 0, False
    with (
        progress(job.player.name, total=job.slots, initial=job.slots - len(slots), unit="episode") as bar,
        contextlib.closing(pool.play(job, slots, workers)) as outcomes,
    ):
        for played in outcomes:
            journal.append(played)
            bar.update(len(played))
            if not traced and (trace := next((outcome.trace for outcome in played if outcome.trace), None)):
                traced = True
                _log.warning(f"An episode failed, and the run goes on. The first traceback:\n{trace.rstrip()}")
            streak = streak + len(played) if all(outcome.server_failed for outcome in played) else 0
            if streak >= GIVE_UP_AFTER and journal.has_unplayed():
                return


def _close(job: Job, journal: Journal, ordered: BinaryIO, file: RunFile, seconds: float) -> RunFile:
    """Write the episodes in order, and return the `run.json` that goes with them."""
    tally = Tally(tasks=len(job.tasks), repeats=job.repeats)
    for record in journal.records():
        ordered.write(record.line())
        tally.add(record)
    summary = with_gaps(tally.summary(), job.game, tally.means())
    changes = {
        "status": "complete" if summary.complete else "incomplete",
        "summary": {job.game.id: summary},
        "timings": {"seconds": round(file.timings.get("seconds", 0.0) + seconds, 3)},
        "versions": versions(),
    }
    return file.model_copy(update=changes)


def _write(folder: Path, file: RunFile) -> None:
    with atomic_write(folder / RUN_FILE) as target:
        target.write(file.text().encode())


def versions(*more: str) -> dict[str, str]:
    """The versions of agentbench, Python and those packages that are loaded and may bear on a result."""
    used = [name for name in ("gymnasium", "numpy", "torch", "transformers", "openai", *more) if name in sys.modules]
    others: dict[str, str] = {name: str(getattr(sys.modules[name], "__version__", "")) for name in used}
    return {"agentbench": VERSION, "python": platform.python_version(), **others}

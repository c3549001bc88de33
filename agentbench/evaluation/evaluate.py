"""`evaluate`: play every episode of a plan once, store each as it ends, and resume where an earlier run stopped."""

import contextlib
import io
import logging
import os
import time
import warnings
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from pathlib import Path
from typing import Any, BinaryIO

from agentbench.core.progress import progress
from agentbench.data.folders import atomic_write
from agentbench.data.stored import versions
from agentbench.evaluation.folders import claim
from agentbench.evaluation.journal import Journal
from agentbench.evaluation.parallel.pool import Pool, open_pool
from agentbench.evaluation.plan import Plan
from agentbench.evaluation.request import Subject, make_plan, resolve
from agentbench.evaluation.runs.run import Run
from agentbench.evaluation.schema import EPISODES_FILE, RUN_FILE, RunFile
from agentbench.evaluation.stats.summary import Tally, with_gaps
from agentbench.evaluation.workers import is_one_shipment, play
from agentbench.rollout.resolve import AgentLike

_log = logging.getLogger("agentbench")

GIVE_UP_AFTER = 16
"""A run starts no new episodes once a server has failed this many in a row."""


def evaluate(
    env: Subject,
    agent: AgentLike,
    *,
    env_options: Mapping[str, Any] | None = None,
    agent_options: Mapping[str, Any] | None = None,
    panels: Iterable[str] | None = None,
    tasks: Iterable[str] | None = None,
    limit: int | None = None,
    repeats: int | None = None,
    seed: int = 0,
    workers: int = 1,
    executor: Executor | None = None,
    out: str | os.PathLike[str] | None = None,
) -> Run:
    """Score an agent on each task, exactly once per repeat.

    Args:
        env: An id or short name, which takes the test split, or an environment that is already made. Or a
            suite: its name, or the path of its file.
        agent: A name such as `"heuristic"` or `"hf:MODEL"`, a training folder, a function of (observation, info), or
            an object or class with `act(turns)`.
        env_options: The environment's arguments. A suite takes only those that say where its data is.
        agent_options: The agent's options, and those of the chat layer such as `layout` and `window`.
        panels: The names of the suite's panels to play; all by default.
        tasks: The task ids to play; all by default.
        limit: Play only the first so many tasks. A suite's run that loses tasks so cannot be submitted.
        repeats: Episodes per task: 1, or what the suite says. With another number its run cannot be submitted.
        seed: Seeds the agent, never the tasks.
        workers: Processes to play on. The episodes do not depend on it.
        executor: Play on this instead: any `concurrent.futures.Executor`, or a Dask client. It is left open. Of an
            executor that does not show its size, `workers` says how many tasks it does at once.
        out: The run folder. If it holds this run already, only the episodes without a score are played. Left out,
            the run is kept in memory.

    An episode in which the agent or a server fails is recorded as an error and gets no score: check `Run.complete`.
    """
    plan = make_plan(
        resolve(env),
        agent,
        env_options=env_options or {},
        agent_options=agent_options or {},
        panels=panels,
        tasks=tasks,
        limit=limit,
        repeats=repeats,
        seed=seed,
    )
    with open_pool(workers, executor) as pool:
        return execute(plan, pool=pool, folder=None if out is None else Path(out).expanduser())


def opening(plan: Plan) -> RunFile:
    """The `run.json` of a plan that is about to start."""
    return RunFile(
        status="running",
        configuration=plan.configuration(),
        fingerprints={job.name: job.game.fingerprint for job in plan.jobs},
        versions=versions(),
        timings={"seconds": 0.0},
        summary={},
    )


def execute(plan: Plan, *, pool: Pool | None, folder: Path | None) -> Run:
    """Play a plan, into a folder or in memory."""
    file = opening(plan)
    if folder is None:
        journal, ordered = Journal(io.BytesIO(), "", plan), io.BytesIO()
        started = time.perf_counter()
        _play(plan, journal, pool)
        return Run(_close(plan, journal, ordered, file, time.perf_counter() - started), ordered.getvalue())
    episodes = folder / EPISODES_FILE
    with claim(folder, file) as earlier:
        file = file.model_copy(update={"timings": earlier.timings}) if earlier else file
        _write(folder, file)
        with episodes.open("a+b") as log:
            journal = Journal(log, str(episodes), plan)
            if earlier and (kept := plan.slots - len(journal.missing())):
                _log.info(f"Resuming {folder}: {kept:,} of {plan.slots:,} episodes are kept.")
                if doubt := _doubt(plan, earlier):
                    warnings.warn(f"{folder}: {kept:,} earlier episodes are kept, although {doubt}", stacklevel=3)
            started = time.perf_counter()
            try:
                _play(plan, journal, pool)
            finally:
                with atomic_write(episodes) as rewritten:
                    file = _close(plan, journal, rewritten, file, time.perf_counter() - started)
                    log.close()
                _write(folder, file)
    return Run(file, episodes)


def _doubt(plan: Plan, earlier: RunFile) -> str | None:
    """Why the stored episodes may not be this plan's, although their configuration is."""
    if plan.jobs[0].player.code != earlier.configuration.agent.code:
        return "the file that defines the agent has changed since"
    if plan.jobs[0].player.opaque:
        return "the agent may differ from theirs; give it a `settings` dictionary that tells its versions apart"
    if not all(job.game.verifiable for job in plan.jobs):
        return "the environment's fingerprint cannot show that it is unchanged"
    return None


def _play(plan: Plan, journal: Journal, pool: Pool | None) -> None:
    slots = journal.missing()
    if pool and pool.is_own and is_one_shipment(plan, slots):
        pool = None
    label, streak, traced = plan.jobs[0].player.name, 0, False
    with (
        progress(label, total=plan.slots, initial=plan.slots - len(slots), unit="episode") as bar,
        contextlib.closing(play(plan, slots, pool)) as outcomes,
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


def _close(plan: Plan, journal: Journal, ordered: BinaryIO, file: RunFile, seconds: float) -> RunFile:
    """Write the episodes in order, and return the `run.json` that goes with them."""
    tallies = {job.name: Tally(tasks=len(job.tasks), repeats=job.repeats, ids=job.tasks) for job in plan.jobs}
    for record in journal.records():
        ordered.write(record.line())
        tallies[record.env].add(record)
    summaries = {
        job.name: with_gaps(tallies[job.name].summary(), job.game, tallies[job.name].means()) for job in plan.jobs
    }
    changes = {
        "status": "complete" if all(summary.complete for summary in summaries.values()) else "incomplete",
        "summary": summaries,
        "timings": {"seconds": round(file.timings.get("seconds", 0.0) + seconds, 3)},
        "versions": versions(),
    }
    return file.model_copy(update=changes)


def _write(folder: Path, file: RunFile) -> None:
    with atomic_write(folder / RUN_FILE) as target:
        target.write(file.text().encode())

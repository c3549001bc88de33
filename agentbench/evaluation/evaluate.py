"""`evaluate`: play each episode of a plan once, store it as it ends, and resume where an earlier run stopped."""

import contextlib
import logging
import os
from collections.abc import Generator, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from typing import Any

from agentbench.core.progress import progress
from agentbench.evaluation.parallel.chunks import is_worth_splitting, play_on_pool
from agentbench.evaluation.parallel.pool import LocalPool, Pool, open_pool
from agentbench.evaluation.plan import Chunk, Plan, Target, make_plan
from agentbench.evaluation.play import EpisodeResult, play_chunk
from agentbench.evaluation.runs.prompts import with_recorded_prompts
from agentbench.evaluation.runs.run import Run
from agentbench.evaluation.runs.writer import RunWriter, write_run
from agentbench.rollout.resolve import AgentLike

_log = logging.getLogger("agentbench")

GIVE_UP_AFTER = 16
"""A run starts no new episodes once a server has failed this many in a row."""


def evaluate(
    env: Target,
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
    out_root: str | os.PathLike[str] | None = None,
    allow_mixed: bool = False,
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
        limit: Play only this many first tasks. If that shortens a suite, the run cannot be submitted.
        repeats: Episodes per task: 1, or what the suite says. If that changes a suite, the run cannot be submitted.
        seed: Seeds the agent, never the tasks.
        workers: Processes to play on. The episodes do not depend on it.
        executor: Play on this instead: any `concurrent.futures.Executor`, or a Dask client. It is left open. If
            the executor does not show its size, `workers` says how many tasks it runs at once.
        out: The run folder. If it holds this run already, only the episodes without a score are played. Without
            `out` or `out_root`, the run is kept in memory.
        out_root: Without `out`, store the run under this folder, in one that is named after the run. An equal run
            that is unfinished is resumed, and a finished one is never overwritten.
        allow_mixed: Resume although the agent's code, options, server or weights have changed. `Run.mixed` then says so
            for good, and the run cannot be submitted.

    An episode in which the agent or a server fails is recorded as an error. Until it is played again, the run has no
    score, and `Summary.partial` shows what is known.
    """
    plan = make_plan(
        env,
        agent,
        env_options=env_options or {},
        agent_options=with_recorded_prompts(agent_options or {}, out),
        panels=panels,
        tasks=tasks,
        limit=limit,
        repeats=repeats,
        seed=seed,
    )
    with open_pool(workers, executor) as pool, write_run(plan, out, out_root, allow_mixed=allow_mixed) as writer:
        if plan.suite and plan.suite.changes:
            _log.info(f"{', '.join(plan.suite.changes)} changes the suite, so this run cannot be submitted.")
        try:
            _play_missing(plan, writer, pool)
        finally:
            plan.user_code.note_end_of_play()
    if writer.run.mixed:
        _log.warning(f"This run mixes agents that differ in {', '.join(writer.run.mixed)}, so it cannot be submitted.")
    return writer.run


def _play_missing(plan: Plan, writer: RunWriter, pool: Pool | None) -> None:
    """Play and store the episodes that have no score yet, unless a server keeps failing."""
    server_failures, showed_traceback = 0, False
    with (
        progress(plan.first_agent.name, total=plan.episodes, initial=writer.scored(), unit="episode") as bar,
        contextlib.closing(_results(plan, writer.missing(), pool)) as finished,
    ):
        for results in finished:
            writer.append(results)
            bar.update(len(results))
            if not showed_traceback and (traceback := next(filter(None, (r.traceback for r in results)), None)):
                showed_traceback = True
                _log.warning(f"An episode failed, and the run goes on. The first traceback:\n{traceback.rstrip()}")
            server_failures = server_failures + len(results) if all(r.server_failed for r in results) else 0
            if server_failures >= GIVE_UP_AFTER and writer.has_unplayed():
                return


def _results(plan: Plan, chunks: Sequence[Chunk], pool: Pool | None) -> Generator[list[EpisodeResult], None, None]:
    """Play episodes in this process or on a pool. Local processes are not started for a single batch."""
    if pool is None or (isinstance(pool, LocalPool) and not is_worth_splitting(plan, chunks)):
        for chunk in chunks:
            yield from play_chunk(plan, chunk)
    elif chunks:
        yield from play_on_pool(plan, chunks, pool)

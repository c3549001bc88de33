"""Playing a plan on a pool: cutting it into chunks, and building it again on each worker."""

import contextlib
import inspect
import pickle
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from agentbench.core.digest import digest
from agentbench.core.errors import DataError, UsageError
from agentbench.core.imports import load_object
from agentbench.data.folders import first_difference
from agentbench.evaluation.parallel.pickling import pickle_for_workers
from agentbench.evaluation.parallel.pool import Pool
from agentbench.evaluation.plan import Chunk, Plan
from agentbench.evaluation.play import EpisodeResult, play_chunk
from agentbench.rollout.resolve import AgentLike, ResolvedAgent, parse_agent

_CHUNK_SECONDS = 0.5
"""This is long enough to make the cost of sending small, and short enough that an interruption loses little."""
_MAX_CHUNK_EPISODES = 256

_shared_agent_lock = threading.Lock()


class ChunkResult(NamedTuple):
    """The results of a chunk, and how long a worker took to play it."""

    job_name: str
    results: list[EpisodeResult]
    seconds: float


def is_worth_splitting(plan: Plan, chunks: Sequence[Chunk]) -> bool:
    """Whether these episodes make more than one of the smallest chunks that a worker can be given."""
    return len(chunks) > 1 or any(len(indices) > _unit(plan.agents[name]) for name, indices in chunks)


def play_on_pool(plan: Plan, chunks: Sequence[Chunk], pool: Pool) -> Generator[list[EpisodeResult], None, None]:
    """Play episodes on the workers of a pool, and yield their results as they come back.

    A job's chunks start at one batch, and double until they take about half a second. They shrink again towards the
    end, so that the workers finish together.
    """
    sizes = dict.fromkeys(plan.jobs, 1)

    def split() -> Iterator[Chunk]:
        left = sum(len(chunk.episode_indices) for chunk in chunks)
        for name, indices in chunks:
            start, unit = 0, _unit(plan.agents[name])
            while start < len(indices):
                wanted = min(sizes[name], left // pool.max_in_flight())
                piece = indices[start : start + unit * max(1, wanted // unit)]
                start, left = start + len(piece), left - len(piece)
                yield Chunk(name, piece)

    with contextlib.closing(pool.imap(WorkerSpec(plan).worker_init, split())) as finished:
        for name, results, seconds in finished:
            # Episodes that fail are quick, and say nothing about the time that the others take.
            if not any(result.record.error for result in results):
                fitting = int(len(results) * _CHUNK_SECONDS / max(seconds, 1e-6))
                sizes[name] = min(fitting, 2 * len(results), _MAX_CHUNK_EPISODES)
            yield results


def _unit(agent: ResolvedAgent) -> int:
    """The number of episodes that chunks are multiples of. With whole batches, no batch depends on the chunks.

    A chunk comes back whole. So a slow server's chunk fills each slot once, and an interruption loses no more episodes
    than could be under way.
    """
    return agent.concurrency if agent.is_concurrent else agent.batch_size


class WorkerSpec:
    """What a worker needs to build a plan again, and to check that it has built the same agent."""

    def __init__(self, plan: Plan) -> None:
        agent, self._agent_path = _with_absolute_path(plan.given_agent)
        # The chats hold all that a suite fixes in them.
        jobs = [job._replace(fixed_chat={}) for job in plan.jobs.values()]
        # These are unpickled only in `worker_init`, once the user's modules can be found.
        self._arguments = pickle_for_workers((plan.chats, jobs, agent, plan.agent_options, plan.seed))
        self._settings = {name: agent.settings for name, agent in plan.agents.items()}
        self._origin = dict(plan.first_agent.origin)
        self._working_directory = str(Path.cwd())

    def worker_init(self) -> Callable[[Chunk], ChunkResult]:
        """Build the plan on a worker, and return the function that plays a chunk of it."""
        if self._working_directory not in sys.path and Path(self._working_directory).is_dir():
            sys.path.append(self._working_directory)
        if self._agent_path and not self._agent_path.exists():
            raise DataError(f"it has no {self._agent_path}; put a copy there")
        chats, *arguments = pickle.loads(self._arguments)
        plan = Plan(*arguments, chats=chats)
        for name, agent in plan.agents.items():
            if digest(agent.settings) != digest(self._settings[name]):
                difference = first_difference(agent.settings, self._settings[name])
                raise UsageError(f"its agent has {difference}; give it the same files, or set that option")
        if difference := first_difference(plan.first_agent.origin, self._origin):
            raise UsageError(f"its agent has the {difference}; give it the same files and variables")
        lock = _shared_agent_lock if _is_shared_by_threads(plan) else contextlib.nullcontext()

        def play(chunk: Chunk) -> ChunkResult:
            with lock:
                started = time.perf_counter()
                results = [result for finished in play_chunk(plan, chunk) for result in finished]
                return ChunkResult(chunk.job_name, results, time.perf_counter() - started)

        return play


def _with_absolute_path(agent: AgentLike) -> tuple[AgentLike, Path | None]:
    """An agent as a worker in another directory can find it, and the file or folder that it is read from, if any."""
    kind, argument = parse_agent(agent)
    path = Path(argument).expanduser().absolute() if kind in ("trained", "actions", "hf") else None
    if path is None or not path.exists():
        return agent, None
    return str(path) if kind == "trained" else f"{kind}:{path}", path


def _is_shared_by_threads(plan: Plan) -> bool:
    """Whether the agent is an object in a module, which all threads of a worker get, and is not made for that."""
    name, agent = plan.given_agent, plan.first_agent
    if not isinstance(name, str) or parse_agent(name).kind != "own" or agent.is_concurrent:
        return False
    return load_object(name) is agent.agent and not inspect.isroutine(agent.agent)

"""A plan as a worker builds it again, and the proof that it has the same agent."""

import inspect
import os
import pickle
import sys
import threading
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from agentbench.core.digest import digest
from agentbench.core.errors import AgentBenchError, DataError, UsageError
from agentbench.core.imports import load_object
from agentbench.data.folders import first_difference
from agentbench.evaluation.copies import VARIABLE, Original
from agentbench.evaluation.parallel.pickling import pack
from agentbench.evaluation.plan import Plan
from agentbench.evaluation.sources import require_sources, source_digests
from agentbench.rollout.resolve import AgentLike, ResolvedAgent, parse_agent

_MARKERS = ("policy.json", "config.json", "adapter_config.json")
"""A folder of weights is sought by one of these small files, and then judged by the agent's settings."""
_PROCESS = uuid.uuid4().hex

_one_at_a_time = threading.Lock()


class Replica:
    """It pickles. The parent makes it, and a worker calls `build`."""

    def __init__(self, plan: Plan, *, remote: bool) -> None:
        arguments = plan.__reduce__()[1]
        self._arguments = pack(arguments, remote=remote)
        self._settings = [job.player.settings for job in plan.jobs]
        self._sources = source_digests()
        self._parent, self._folder = (_PROCESS, os.getpid()), str(Path.cwd())
        self._prefix, self._path = _file_of(arguments[1])
        self._marker = _marker(self._path) if remote and self._path else None

    def build(self) -> tuple[Plan, AbstractContextManager[Any]]:
        """The plan, and what to hold while playing it."""
        try:
            return self._build()
        finally:
            # Also after a failure, which a stale module explains better.
            if self._parent != (_PROCESS, os.getpid()):
                require_sources(self._sources)

    def _build(self) -> tuple[Plan, AbstractContextManager[Any]]:
        if self._folder not in sys.path and Path(self._folder).is_dir():
            sys.path.append(self._folder)
        parts, agent, *rest = pickle.loads(self._arguments)
        refusal: AgentBenchError | None = None
        for candidate in [agent] if self._path is None else self._candidates(self._path):
            try:
                plan = Plan(parts, candidate, *rest)
                self._check(plan)
            except AgentBenchError as error:
                refusal = refusal or error
            else:
                return plan, _one_at_a_time if _is_shared(candidate, plan.jobs[0].player) else nullcontext()
        cure = f"put one there, or in a folder that its {VARIABLE} lists"
        raise refusal or DataError(f"it has no copy of {self._path}; {cure}")

    def _candidates(self, path: Path) -> Iterator[str]:
        if path.exists():
            yield f"{self._prefix}{path}"
        for copy in self._marker.copies() if self._marker else ():
            yield f"{self._prefix}{copy if self._prefix == 'actions:' else copy.parent}"

    def _check(self, plan: Plan) -> None:
        for job, wanted in zip(plan.jobs, self._settings, strict=True):
            if digest(job.player.settings) != digest(wanted):
                cure = "give it the same files, or set that option"
                raise UsageError(f"its agent has {first_difference(job.player.settings, wanted)}; {cure}")


def _file_of(agent: AgentLike) -> tuple[str, Path | None]:
    """An agent that is read from a file or folder, as the start of its name and the absolute path."""
    if parse_agent(agent).kind == "trained":
        return "", Path(str(agent)).expanduser().absolute()
    if isinstance(agent, str) and agent.startswith(("actions:", "hf:")):
        kind, _, name = agent.partition(":")
        if (path := Path(name).expanduser()).exists():
            return f"{kind}:", path.absolute()
    return "", None


def _marker(path: Path) -> Original | None:
    return next((Original.of(file) for file in (path, *(path / name for name in _MARKERS)) if file.is_file()), None)


def _is_shared(agent: AgentLike, player: ResolvedAgent) -> bool:
    """Whether it is an object in a module, which all threads of a process get, and which has not asked for threads."""
    if not isinstance(agent, str) or parse_agent(agent).kind != "own" or player.is_concurrent:
        return False
    return load_object(agent) is player.agent and not inspect.isroutine(player.agent)

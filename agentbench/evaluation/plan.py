"""What an evaluation is asked to do: one agent, and a job for each environment."""

import bisect
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from agentbench.core.errors import UsageError, require_count
from agentbench.evaluation.job import Job, Part
from agentbench.evaluation.players import Players
from agentbench.evaluation.schema import AgentConfig, Configuration, SuiteConfig
from agentbench.rollout.resolve import AgentLike


class UnsuitedError(UsageError):
    """The agent can play only some of the parts."""

    def __init__(self, cause: str, playable: Sequence[str]) -> None:
        super().__init__(cause)
        self.playable = playable


class Plan:
    """Its jobs number their slots on from one another. A pickled plan builds its agent anew."""

    def __init__(
        self,
        parts: Sequence[Part],
        agent: AgentLike,
        options: Mapping[str, Any],
        seed: int,
        suite: SuiteConfig | None = None,
    ) -> None:
        require_count("seed", seed, least=0)
        for part in parts:
            require_count("repeats", part.repeats)
        self._arguments = (parts, agent, options, seed, suite)
        self.seed, self.suite = seed, suite
        self.jobs: list[Job] = []
        self.slots = 0
        players = Players(agent, options, any(part.game.chat for part in parts))
        refusals = []
        for part in parts:
            try:
                self.jobs.append(Job(part, players.make(part), seed, first=self.slots))
            except UsageError as error:
                refusals.append(error)
            self.slots += len(part.tasks) * part.repeats
        if refusals:
            raise UnsuitedError(str(refusals[0]), [job.name for job in self.jobs]) if self.jobs else refusals[0]

    def __reduce__(self) -> tuple[Any, ...]:
        return Plan, self._arguments

    def by_job(self, slots: Iterable[int]) -> Iterator[tuple[int, list[int]]]:
        """The slots in their order, cut wherever the job changes, each piece with its job's number."""
        firsts = [job.first for job in self.jobs]
        pieces = itertools.groupby(slots, lambda slot: bisect.bisect(firsts, slot) - 1)
        return ((number, list(piece)) for number, piece in pieces)

    def configuration(self) -> Configuration:
        """All that decides the episodes, as a run stores it."""
        first, *others = (job.player for job in self.jobs)
        common = {
            name: value
            for name, value in first.settings.items()
            if all(name in other.settings and other.settings[name] == value for other in others)
        }
        repeats = max(job.repeats for job in self.jobs)
        environments = {}
        for job in self.jobs:
            own = {name: value for name, value in job.player.settings.items() if name not in common}
            changes = {"agent_settings": own, "repeats": None if job.repeats == repeats else job.repeats}
            environments[job.name] = job.configuration().model_copy(update=changes)
        privileged = any(job.player.privileged for job in self.jobs)
        return Configuration(
            agent=AgentConfig(name=first.name, settings=common, privileged=privileged, code=first.code),
            seed=self.seed,
            repeats=repeats,
            environments=environments,
            suite=self.suite,
        )

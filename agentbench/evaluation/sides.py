"""Lining up the runs of two sides: which of their environments and tasks can be paired."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import combinations, product

from agentbench.core.errors import UsageError, brief
from agentbench.data.folders import first_difference
from agentbench.evaluation.runs import Run
from agentbench.evaluation.stored import EnvConfig

RunLike = Run | str | os.PathLike[str]


@dataclass
class Results:
    """What one run did in one environment."""

    run: Run
    name: str
    scores: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    """Each task's scores. A task whose episodes all ended in an error has no entry."""
    wins: Counter[str] = field(default_factory=Counter)
    first_digests: dict[str, str] = field(default_factory=dict)
    failed: Counter[str] = field(default_factory=Counter)

    @property
    def config(self) -> EnvConfig:
        """The environment."""
        return self.run.configuration.environments[self.name]

    @property
    def fingerprint(self) -> str:
        """The environment's fingerprint."""
        return self.run.fingerprints[self.name]

    def played_as(self, other: "Results") -> bool:
        """Whether they share tasks, and began each of them with the same episode."""
        shared = self.first_digests.keys() & other.first_digests.keys()
        return bool(shared) and all(self.first_digests[task] == other.first_digests[task] for task in shared)


Sides = tuple[list[Results], list[Results]]


def label(run: Run) -> str:
    """What a message calls a run."""
    config = run.configuration
    return str(run.path) if run.path else f"{config.agent.name} (seed {config.seed})"


def open_side(given: RunLike | Iterable[RunLike], what: str) -> list[Run]:
    """One run or several, each given as a `Run` or by its folder."""
    runs = [given] if isinstance(given, str | os.PathLike) or not isinstance(given, Iterable) else list(given)
    if not runs:
        raise UsageError(f"{what} needs at least one run")
    for run in runs:
        if not isinstance(run, Run | str | os.PathLike):
            raise UsageError(f"{what} takes runs or their folders, not {brief(run)}")
    return [run if isinstance(run, Run) else Run.open(run) for run in runs]


def line_up(first: list[Run], second: list[Run]) -> dict[str, Sides]:
    """Both sides' results by environment, of which at least one is on both sides.

    Environments go together by name, or else by fingerprint: a suite calls them otherwise than a single run does.
    """
    found: dict[str, Sides] = {}
    for number, runs in enumerate((first, second)):
        for run in runs:
            known = {_any(sides).fingerprint: key for key, sides in found.items() if key not in run.fingerprints}
            for name, results in read_results(run).items():
                key = name if name in found else known.pop(results.fingerprint, name)
                if key in found and _any(found[key]).fingerprint != results.fingerprint:
                    raise _other_fingerprint(_any(found[key]), results)
                found.setdefault(key, ([], []))[number].append(results)
    if not any(all(sides) for sides in found.values()):
        ours, theirs = ([each for sides in found.values() for each in sides[number]] for number in (0, 1))
        for one, other in product(ours, theirs):
            if one.config.id == other.config.id:
                raise _other_fingerprint(one, other)
        names = " against ".join(", ".join(dict.fromkeys(each.name for each in side)) for side in (ours, theirs))
        raise UsageError(f"the two sides share no environment ({names}); compare runs on the same one")
    for side in (side for sides in found.values() for side in sides):
        refuse_twins(side)
    return found


def _any(sides: Sides) -> Results:
    return (sides[0] or sides[1])[0]


def read_results(run: Run) -> dict[str, Results]:
    """What a run did, by environment."""
    found = {name: Results(run, name) for name in run.configuration.environments}
    for record in run.episodes():
        results = found[record.env]
        if record.score is None:
            results.failed[record.task] += 1
            continue
        results.scores[record.task].append(record.score)
        results.wins[record.task] += bool(record.success)
        if record.repeat == 0:
            results.first_digests[record.task] = record.digest
    return found


def _other_fingerprint(one: Results, other: Results) -> UsageError:
    cause = first_difference(one.config.arguments, other.config.arguments) or "other data, or another version"
    return UsageError(
        f"{label(one.run)} and {label(other.run)} have different fingerprints on {one.name} ({cause}), so their "
        "tasks are not the same; evaluate both with the same arguments and data"
    )


def refuse_twins(side: list[Results]) -> None:
    """A run that counts twice would pass for two seeds that agree. A copy is the same run, and so is a rerun."""
    for one, other in combinations(side, 2):
        ours, theirs = one.run.configuration, other.run.configuration
        alike = (ours.agent, ours.seed, one.config.chat) == (theirs.agent, theirs.seed, other.config.chat)
        if alike and one.played_as(other):
            names = " and ".join(dict.fromkeys((label(one.run), label(other.run))))
            raise UsageError(f"{names}: the same run is given twice as a seed; give it once, or play another seed")

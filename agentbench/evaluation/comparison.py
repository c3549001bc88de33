"""`compare`: is one agent better than another, or did it only get lucky?"""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import combinations
from typing import Any, Literal

import numpy as np

from agentbench.core.errors import UsageError
from agentbench.data.stored import Stored
from agentbench.evaluation.paired import LEVEL, Floats, Paired, holm, subtract
from agentbench.evaluation.runs import Run
from agentbench.evaluation.sides import Results, RunLike, Sides, label, line_up, open_side
from agentbench.evaluation.stored import Estimate

FEW_TASKS = 20
_LARGEST = 10


class Difference(Estimate):
    """The mean of `first - second` over the shared tasks, with its 95% interval."""

    first: float
    second: float
    p: float
    """Below 0.05 exactly when the interval leaves out 0."""
    adjusted_p: float
    """`p` after Holm's correction for the number of environments."""
    verdict: Literal["better", "worse", "unclear"]
    """What the first side is, by `adjusted_p`."""


class Change(Stored):
    """One task's mean on each side."""

    task: str
    first: float
    second: float


class Contrast(Stored):
    """The comparison in one environment."""

    fingerprint: str
    higher_is_better: bool
    generated: bool
    runs: tuple[int, int]
    tasks: int
    """Those with a score in every run. Only they are compared."""
    unshared_tasks: int
    errors: tuple[int, int]
    """Each side's episodes that ended in an error."""
    score: Difference
    success: Difference
    gained: list[Change]
    """The success rates of the tasks that the first side mostly solves, and the second mostly fails."""
    lost: list[Change]
    better: int
    """On how many tasks the first side has the better score."""
    worse: int
    largest: list[Change]
    """The ten scores that differ most."""


class Comparison(Stored):
    """The result of `compare`. Scores are never averaged across environments."""

    first: list[str]
    second: list[str]
    environments: dict[str, Contrast]
    notes: list[str]
    """What was left out, and what the result cannot show."""

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return self.model_dump(mode="json")


def compare(runs: RunLike | Iterable[RunLike], vs: RunLike | Iterable[RunLike]) -> Comparison:
    """Paired differences of score and success, in each environment that both sides played.

    Args:
        runs: The first side: a run or its folder, or several, such as one for each training seed.
        vs: The second side, which is subtracted.

    Runs with different fingerprints are refused, and so is a run that stands twice on a side.
    """
    first, second = open_side(runs, "the first side"), open_side(vs, "vs")
    lined_up = line_up(first, second)
    shared = {name: _shared_tasks(sides) for name, sides in lined_up.items() if all(sides)}
    contrasts = {name: _contrast(lined_up[name], tasks) for name, tasks in shared.items() if tasks}
    if not contrasts:
        raise UsageError("no task has a score in every run; evaluate all of them on the same tasks")
    for measure in ("score", "success"):
        adjusted = holm([getattr(contrast, measure).p for contrast in contrasts.values()])
        for (name, contrast), p in zip(contrasts.items(), adjusted, strict=True):
            old = getattr(contrast, measure)
            new = old.model_copy(update={"adjusted_p": p, "verdict": old.verdict if p < LEVEL else "unclear"})
            contrasts[name] = contrast.model_copy(update={measure: new})
    notes = [*_omissions(lined_up, contrasts), *_limits(lined_up, contrasts), *_privileged([*first, *second])]
    return Comparison(first=[*map(label, first)], second=[*map(label, second)], environments=contrasts, notes=notes)


def _shared_tasks(sides: Sides) -> list[str]:
    one, *others = (*sides[0], *sides[1])
    return [task for task in one.scores if all(task in other.scores for other in others)]


def _contrast(sides: Sides, tasks: list[str]) -> Contrast:
    def table(total: Callable[[Results, str], float]) -> list[Floats]:
        return [
            np.array([[total(each, task) / len(each.scores[task]) for task in tasks] for each in side])
            for side in sides
        ]

    def changes(tables: list[Floats], chosen: Iterable[int]) -> list[Change]:
        ours, theirs = (side.mean(0) for side in tables)
        return [Change(task=tasks[at], first=ours[at], second=theirs[at]) for at in chosen]

    everyone = [*sides[0], *sides[1]]
    config = everyone[0].config
    scores, wins = table(lambda each, task: math.fsum(each.scores[task])), table(lambda each, task: each.wins[task])
    rates = all(score in (0, 1) for each in everyone for task in tasks for score in each.scores[task])
    sign = 1 if config.higher_is_better else -1
    gains = sign * subtract(scores[0].mean(0), scores[1].mean(0))
    ours, theirs = (subtract(side.mean(0), np.array(0.5)) for side in wins)
    return Contrast(
        fingerprint=everyone[0].fingerprint,
        higher_is_better=config.higher_is_better,
        generated=config.generated,
        runs=(len(sides[0]), len(sides[1])),
        tasks=len(tasks),
        unshared_tasks=len({task for each in everyone for task in (*each.scores, *each.failed)}) - len(tasks),
        errors=(sum(each.failed.total() for each in sides[0]), sum(each.failed.total() for each in sides[1])),
        score=_difference(scores, sign, rates=rates),
        success=_difference(wins, 1, rates=True),
        gained=changes(wins, np.flatnonzero((ours > 0) & (theirs < 0))),
        lost=changes(wins, np.flatnonzero((ours < 0) & (theirs > 0))),
        better=int((gains > 0).sum()),
        worse=int((gains < 0).sum()),
        largest=changes(scores, (at for at in np.argsort(-abs(gains), kind="stable")[:_LARGEST] if gains[at])),
    )


def _difference(tables: list[Floats], sign: int, *, rates: bool) -> Difference:
    paired = Paired(tables[0], tables[1], rates=rates)
    mean, p = float(paired.mean), float(paired.p())
    low, high = (None if np.isnan(end) else float(end) for end in paired.interval())
    return Difference(
        mean=mean,
        low=low,
        high=high,
        first=tables[0].mean(),
        second=tables[1].mean(),
        p=p,
        adjusted_p=p,
        verdict="unclear" if p >= LEVEL else "better" if sign * mean > 0 else "worse",
    )


def _omissions(lined_up: dict[str, Sides], contrasts: dict[str, Contrast]) -> Iterator[str]:
    for cause, both in (("only one side played", False), ("no task has a score in every run on", True)):
        if names := [name for name, sides in lined_up.items() if name not in contrasts and all(sides) == both]:
            yield f"Left out: {cause} {', '.join(names)}."
    for name, contrast in contrasts.items():
        if contrast.unshared_tasks:
            total = contrast.tasks + contrast.unshared_tasks
            yield f"Left out of {name}: {contrast.unshared_tasks:,} of {total:,} tasks, which lack a score in some run."
        if any(contrast.errors):
            yield (
                f"Left out of {name}: the episodes that ended in an error, {contrast.errors[0]:,} on the first side "
                f"and {contrast.errors[1]:,} on the second. If hard tasks cause them, the result is biased."
            )


def _limits(lined_up: dict[str, Sides], contrasts: dict[str, Contrast]) -> Iterator[str]:
    def where(holds: Callable[[Contrast, Sides], bool]) -> str | None:
        names = [name for name, contrast in contrasts.items() if holds(contrast, lined_up[name])]
        return None if not names else "" if len(names) == len(contrasts) else f" ({', '.join(names)})"

    def has_twins(_: Contrast, sides: Sides) -> bool:
        return any(one.played_as(other) for side in sides for one, other in combinations(side, 2))

    limits = {
        "A side has one run{}: the result holds for that policy on new tasks, and says nothing of how its method does "
        "with another training seed. For that, give three or more runs.": where(lambda each, _: 1 in each.runs),
        "A side has two runs{}, which show the variance between seeds poorly: false alarms are more likely than p "
        "says.": where(lambda each, _: 2 in each.runs),
        "Some runs of a side played the very same episodes{}: their seeds changed nothing.": where(has_twins),
        f"With fewer than {FEW_TASKS} tasks{{}}, intervals are rough.": where(lambda each, _: each.tasks < FEW_TASKS),
    }
    yield from (limit.format(place) for limit, place in limits.items() if place is not None)
    if len(contrasts) > 1:
        yield (
            f"Verdicts allow for testing {len(contrasts)} environments (Holm's adjusted p). Each interval and p "
            "stands alone."
        )


def _privileged(runs: list[Run]) -> Iterator[str]:
    if names := [label(run) for run in runs if run.configuration.agent.privileged]:
        yield f"Privileged, and so able to see the environment's hidden state: {', '.join(names)}."

"""From each task's references and attempts to the parts of a report."""

import math
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from agentbench.baselines.credit.arrays import Floats
from agentbench.baselines.credit.group import Group, turn_tokens
from agentbench.baselines.credit_benchmark.figures import figures_of, ratio, squared_error
from agentbench.baselines.credit_benchmark.reference import Reference
from agentbench.baselines.credit_benchmark.report import Figures, Horizon, MethodReport, ReferenceReport, TwinReport
from agentbench.baselines.credit_benchmark.trial import Attempt
from agentbench.baselines.credit_benchmark.twins import Differences

_BINS = 4
_LEAST_TASKS = 4
"""Fewer bins are made where they would average fewer tasks than this."""


class Summary:
    """The scored groups with their references, binned by horizon."""

    def __init__(self, groups: Sequence[Group], references: Sequence[Reference]) -> None:
        self.references = references
        self.tokens = [sum(sum(turn_tokens(episode)) for episode in group.episodes) for group in groups]
        self._lengths = np.array([np.mean(group.lengths) for group in groups])
        self._bins = horizon_bins([round(length) for length in self._lengths])

    def horizons(self) -> list[Horizon]:
        """The bins, from short to long."""
        parts = [self._lengths[places] for places in self._bins]
        return [
            Horizon(shortest=round(part.min()), longest=round(part.max()), turns=part.mean(), tasks=len(part))
            for part in parts
        ]

    def reference(self) -> ReferenceReport:
        """How good the reference is."""
        sampled = [each for each in self.references if not each.exact]
        return ReferenceReport(
            exact_tasks=len(self.references) - len(sampled),
            sampled_tasks=len(sampled),
            turns=sum(len(each.advantages) for each in self.references),
            clear_turns=sum(int(each.clear.sum()) for each in self.references),
            size=_root_mean_square([each.advantages for each in self.references]),
            standard_error=_root_mean_square([each.errors for each in sampled]) if sampled else 0.0,
            tokens=sum(each.tokens for each in sampled),
        )

    def method(self, attempts: Sequence[Attempt], settings: Mapping[str, Any]) -> MethodReport:
        """A method's figures, overall and in each bin."""

        def on(places: Sequence[int]) -> Figures:
            references, tokens = [self.references[at] for at in places], [self.tokens[at] for at in places]
            return figures_of([attempts[at] for at in places], references, tokens)

        overall = dict(on(range(len(attempts))))
        return MethodReport(**overall, settings=dict(settings), by_horizon=list(map(on, self._bins)))

    def twins(self, differences: Sequence[Differences]) -> TwinReport:
        """The variance of each task's shared and independent twin differences."""
        shared, independent, shortcut = (
            list(map(squared_error, kind, self.references)) for kind in zip(*differences, strict=True)
        )
        paired = [(one[0], other[0]) for one, other in zip(shared, independent, strict=True)]
        return TwinReport(
            shared=ratio(shared), independent=ratio(independent), shortcut=ratio(shortcut), ratio=ratio(paired)
        )


def horizon_bins(lengths: Sequence[int]) -> list[list[int]]:
    """The places of the tasks in bins of about equal size, from short to long.

    Whole tasks are binned, because an episode's own length gives its outcome away.
    """
    count = max(1, min(_BINS, len(lengths) // _LEAST_TASKS))
    ordered = sorted(lengths)

    def bin_of(place: int) -> int:
        middle = ordered.index(lengths[place]) + ordered.count(lengths[place]) / 2
        return int(middle * count / len(lengths))

    return [list(places) for _, places in groupby(sorted(range(len(lengths)), key=bin_of), key=bin_of)]


def _root_mean_square(parts: Sequence[Floats]) -> float:
    return math.sqrt(np.square(np.concatenate(parts)).mean())

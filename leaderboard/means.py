"""The mean of a panel, and the unweighted mean over panels that may each have several runs."""

import math
from collections.abc import Sequence

import numpy as np

from agentbench.evaluation.schema import Estimate, Record
from agentbench.evaluation.stats.intervals import over_runs, unweighted_mean
from agentbench.evaluation.stats.paired import Floats


def mean_score(records: Sequence[Record]) -> float:
    """The score that an entry states for a panel. The sum is exact, so it is the same in every order and release."""
    return math.fsum(record.score or 0.0 for record in records) / len(records)


def suite_mean(scores: Sequence[Estimate], panels: Sequence[Floats]) -> Estimate:
    """The mean of panels with these scores and `[runs, tasks]` tables. For single runs it is what `eval` gives."""
    return unweighted_mean(scores) if max(map(len, panels)) == 1 else stacked_mean(panels)


def stacked_mean(panels: Sequence[Floats]) -> Estimate:
    """The mean of `stacked`, within [0, 1] if all values are."""
    value = over_runs(stacked(panels), repeats=1, rates=False)
    if value.low is None or value.high is None or not all(0 <= each.min() <= each.max() <= 1 for each in panels):
        return value
    return Estimate(mean=max(0.0, value.mean), low=max(0.0, value.low), high=min(1.0, value.high))


def stacked(panels: Sequence[Floats]) -> Floats:
    """One `[runs, tasks]` table with the mean, and the variance, of the unweighted mean of several.

    A run's results in all panels count as one draw, since they may come from one training.
    """
    runs, tasks = max(map(len, panels)), sum(panel.shape[1] for panel in panels)
    padded = [_with_runs(panel, runs) for panel in panels]
    deviations = []
    for panel in padded:
        size = panel.shape[1]
        weight = tasks / len(panels) / size * math.sqrt(size / max(size - 1, 1) * (tasks - 1) / tasks)
        deviations.append(weight * (panel - panel.mean(1, keepdims=True)))
    table: Floats = np.hstack(deviations) + np.mean([panel.mean(1, keepdims=True) for panel in padded], axis=0)
    return table


def spread_runs(table: Floats, factor: float) -> Floats:
    """The table with its runs so many times further from their mean."""
    spread: Floats = table.mean(0) + factor * (table - table.mean(0))
    return spread


def _with_runs(table: Floats, runs: int) -> Floats:
    """A table of more runs whose mean is the same, and just as uncertain."""
    have = len(table)
    if have == runs:
        return table
    factor = math.sqrt(runs * (runs - 1) / max(have * (have - 1), 1))
    return np.vstack([spread_runs(table, factor), *[table.mean(0)] * (runs - have)])

"""Ranks with ties, and one figure for a whole suite that averages no raw scores across environments."""

from collections.abc import Sequence

import numpy as np

from agentbench.evaluation.stats.paired import LEVEL, Floats, Paired

_AT_ONCE = 32
_DIGITS = 9


def places(tables: Sequence[Floats], *, rates: bool, higher_is_better: bool = True) -> list[tuple[int, int, int]]:
    """From best to worst: each `[runs, tasks]` table's index, and the best and the worst place that it may hold.

    Paired tests are not transitive, so a table that beats another also stands above all with a lower mean than that
    one. Its rank, the best place, is 1 more than the number that stand above it. So ranks never go against the means,
    and no test separates two tables of equal rank.
    """
    means = [round(float(table.mean()), _DIGITS) * (1 if higher_is_better else -1) for table in tables]
    order = sorted(range(len(tables)), key=lambda number: -means[number])
    ordered, means = [tables[number] for number in order], [means[number] for number in order]
    cuts = []
    for place, table in enumerate(ordered):
        start = place + means[place:].count(means[place])
        beaten = start + _first_apart(table, ordered[start:], rates)
        cuts.append(means.index(means[beaten]) if beaten < len(means) else beaten)
    return [(number, 1 + sum(cut <= place for cut in cuts), cuts[place]) for place, number in enumerate(order)]


def win_rates(scores: Sequence[Floats]) -> list[Floats]:
    """For each entry's `[runs, tasks, repeats]`, the chance by run and task of outscoring another entry's episode.

    Draws count half. Episodes meet episodes, so more seeds or repeats bring no advantage.
    """
    distinct = np.unique(np.concatenate([np.round(each, _DIGITS).ravel() for each in scores]))
    offsets = np.arange(scores[0].shape[1])[:, None] * len(distinct)
    # One order for all tasks at once, in which every episode of a task comes after those of the task before.
    keys = [np.searchsorted(distinct, np.round(each, _DIGITS)) + offsets for each in scores]
    everyone = np.concatenate([each.ravel() for each in keys])
    weights = np.concatenate([np.full(each.size, each.shape[1] / each.size) for each in keys])
    order = np.argsort(everyone, kind="stable")
    everyone, below = everyone[order], np.concatenate([[0.0], np.cumsum(weights[order])])
    rates = []
    for ours in keys:
        own = np.sort(ours, axis=None)
        beaten = sum(
            below[np.searchsorted(everyone, ours, side)] - np.searchsorted(own, ours, side) * ours.shape[1] / ours.size
            for side in ("left", "right")
        )
        share = np.asarray(beaten) / 2 / (len(keys) - 1) - np.arange(ours.shape[1])[:, None]
        rates.append(np.round(share, _DIGITS - 3).mean(-1))
    return rates


def _first_apart(table: Floats, others: Sequence[Floats], rates: bool) -> int:
    """The index of the first that a paired test tells from the table, or else their number."""
    for start in range(0, len(others), _AT_ONCE):
        batch, apart = range(start, min(start + _AT_ONCE, len(others))), []
        for runs in {len(others[at]) for at in batch}:
            alike = [at for at in batch if len(others[at]) == runs]
            found = Paired(table, np.stack([others[at] for at in alike]), rates=rates).p()
            apart += [at for at, p in zip(alike, found, strict=True) if p < LEVEL]
        if apart:
            return min(apart)
    return len(others)

"""Ranks with ties from paired tests, and win rates, which order a suite without averaging unlike scores."""

from collections.abc import Sequence

import numpy as np

from agentbench.evaluation.stats.paired import LEVEL, Floats, Paired

_TESTS_PER_BATCH = 32
_DIGITS = 9


def places(tables: Sequence[Floats], *, rates: bool, higher_is_better: bool = True) -> list[tuple[int, int, int]]:
    """Rank `[runs, tasks]` tables. Return each one's index, best place and worst place, from best to worst.

    Paired tests are not transitive, so a table that beats another also stands above all with a lower mean than that
    one. Its rank, the best place, is 1 more than the number that stand above it. So ranks never go against the means,
    and no test separates two tables of equal rank.
    """
    means = [round(float(table.mean()), _DIGITS) * (1 if higher_is_better else -1) for table in tables]
    order = sorted(range(len(tables)), key=lambda number: -means[number])
    ordered, means = [tables[number] for number in order], [means[number] for number in order]
    worst_places = []
    for place, table in enumerate(ordered):
        start = place + means[place:].count(means[place])
        beaten = start + _first_separated(table, ordered[start:], rates)
        worst_places.append(means.index(means[beaten]) if beaten < len(means) else beaten)
    return [
        (number, 1 + sum(worst <= place for worst in worst_places), worst_places[place])
        for place, number in enumerate(order)
    ]


def win_rates(scores: Sequence[Floats]) -> list[Floats]:
    """For each entry's `[runs, tasks, repeats]`, the chance by run and task of outscoring another entry's episode.

    Draws count half. Single episodes are compared, so more seeds or repeats bring no advantage.
    """
    distinct = np.unique(np.concatenate([np.round(each, _DIGITS).ravel() for each in scores]))
    offsets = np.arange(scores[0].shape[1])[:, None] * len(distinct)
    # The keys sort by task and then by score, so that one search serves all tasks.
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


def _first_separated(table: Floats, others: Sequence[Floats], rates: bool) -> int:
    """The index of the first of `others` that a paired test separates from `table`, or else `len(others)`."""
    for start in range(0, len(others), _TESTS_PER_BATCH):
        batch, separated = range(start, min(start + _TESTS_PER_BATCH, len(others))), []
        for runs in {len(others[at]) for at in batch}:
            alike = [at for at in batch if len(others[at]) == runs]
            found = Paired(table, np.stack([others[at] for at in alike]), rates=rates).p()
            separated += [at for at, p in zip(alike, found, strict=True) if p < LEVEL]
        if separated:
            return min(separated)
    return len(others)

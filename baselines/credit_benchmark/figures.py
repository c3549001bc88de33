"""The figures of merit. Each is a ratio of sums over tasks, so one bootstrap of the tasks gives every interval."""

from collections.abc import Sequence

import numpy as np

from agentbench.baselines.credit.arrays import Floats
from agentbench.baselines.credit_benchmark.reference import ROUNDING, Reference
from agentbench.baselines.credit_benchmark.report import Figures
from agentbench.baselines.credit_benchmark.trial import Attempt
from agentbench.core.rng import Rng
from agentbench.evaluation.schema import Estimate

Share = tuple[float, float]
"""What one task adds to a ratio's numerator and to its denominator."""
_RESAMPLES = 2000


def ratio(shares: Sequence[Share]) -> Estimate | None:
    """The ratio of the sums with a percentile bootstrap interval; `None` if there is nothing to divide by."""
    table = np.array(shares, dtype=float).reshape(-1, 2)
    above, below = table.sum(axis=0)
    if below <= 0:
        return None
    if np.count_nonzero(table[:, 1]) == 1:
        return Estimate(mean=above / below, low=None, high=None)
    picks = Rng("bootstrap").bits_array(_RESAMPLES * len(table)) % np.uint64(len(table))
    sums = table[picks.astype(np.intp).reshape(_RESAMPLES, -1)].sum(axis=1)
    sums = sums[sums[:, 1] > 0]
    low, high = np.quantile(sums[:, 0] / sums[:, 1], (0.025, 0.975))
    return Estimate(mean=above / below, low=low, high=high)


def figures_of(attempts: Sequence[Attempt], references: Sequence[Reference], tokens: Sequence[int]) -> Figures:
    """A method's figures on some tasks, whose groups took `tokens`."""
    pairs = list(zip(attempts, references, strict=True))
    signs = [np.sign(_rounded(one.credit) * truth.advantages)[truth.clear] for one, truth in pairs]
    return Figures(
        correlation=ratio([rank_correlation(one.credit, truth.advantages) for one, truth in pairs]),
        wrong_sign=ratio([(int(np.sum(each < 0)), len(each)) for each in signs]),
        no_sign=ratio([(int(np.sum(each == 0)), len(each)) for each in signs]),
        variance=ratio([noise_share(one.focal) for one in attempts]),
        auxiliary=ratio([(one.auxiliary, own) for one, own in zip(attempts, tokens, strict=True)]),
        scored=ratio([(one.scored, own) for one, own in zip(attempts, tokens, strict=True)]),
        twin_variance=ratio([squared_error(one.twin, truth) for one, truth in pairs if one.twin is not None]),
    )


def rank_correlation(credit: Floats, advantages: Floats) -> Share:
    """Spearman's correlation in one task. Constant credit scores 0; a constant reference leaves the task out."""
    ours, theirs = _centred_ranks(credit), _centred_ranks(np.where(np.abs(advantages) > ROUNDING, advantages, 0))
    if not theirs.any():
        return 0.0, 0.0
    return (float(ours @ theirs / np.sqrt((ours @ ours) * (theirs @ theirs))) if ours.any() else 0.0), 1.0


def noise_share(estimates: Floats) -> Share:
    """The variance among repeated estimates of the same turns, a row each, against their mean square."""
    if len(estimates) < 2:
        return 0.0, 0.0
    return float(estimates.var(axis=0, ddof=1).sum()), float(np.square(estimates).mean(axis=0).sum())


def squared_error(estimates: Floats, reference: Reference) -> Share:
    """The variance of unbiased estimates: their squared distance from the reference, less the reference's own."""
    return float(np.sum(np.square(estimates - reference.advantages) - np.square(reference.errors))), len(estimates)


def _rounded(values: Floats) -> Floats:
    """At a common scale and without rounding residue, which would break ties and give zero a sign."""
    return np.round(values / (float(np.abs(values).max()) or 1.0), 9)


def _centred_ranks(values: Floats) -> Floats:
    _, places, counts = np.unique(_rounded(values), return_inverse=True, return_counts=True)
    ranks: Floats = (np.cumsum(counts) - counts / 2)[places] - len(values) / 2
    return ranks

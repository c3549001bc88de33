"""Means with 95% intervals. The task is the unit of sampling, since repeats of one task are not independent."""

import math
from collections.abc import Sequence

import numpy as np

from agentbench.evaluation.paired import Floats, Paired
from agentbench.evaluation.stored import Estimate

_Z = 1.959963984540054


def rate(task_rates: Sequence[float], episodes: int) -> Estimate:
    """The mean of per-task rates, with Wilson's interval at the sample size that their spread is worth.

    That size lies between the number of tasks (repeats always agree) and of episodes (repeats are independent).
    """
    tasks = len(task_rates)
    mean = math.fsum(task_rates) / tasks
    spread = math.fsum((value - mean) ** 2 for value in task_rates) / tasks
    size = float(tasks)
    if 0 < mean < 1 and tasks > 1 and episodes > tasks:
        worth = mean * (1 - mean) * (tasks - 1) / spread * (_Z / _student(tasks)) ** 2 if spread else episodes
        size = max(size, min(worth, episodes))
    pull = _Z**2 / size
    centre = (mean + pull / 2) / (1 + pull)
    half = _Z * math.sqrt((mean * (1 - mean) + pull / 4) / size) / (1 + pull)
    return Estimate(mean=mean, low=0.0 if mean == 0 else centre - half, high=1.0 if mean == 1 else centre + half)


def average(task_means: Sequence[float], *, rates: bool = True) -> Estimate:
    """The mean of per-task means, with Student's interval. That of `rates` between 0 and 1 is cut off there."""
    tasks = len(task_means)
    mean = math.fsum(task_means) / tasks
    if tasks == 1:
        return Estimate(mean=mean, low=None, high=None)
    variance = math.fsum((value - mean) ** 2 for value in task_means) / (tasks - 1)
    half = _student(tasks) * math.sqrt(variance / tasks)
    if rates and min(task_means) >= 0 and max(task_means) <= 1:
        return Estimate(mean=mean, low=max(0.0, mean - half), high=min(1.0, mean + half))
    return Estimate(mean=mean, low=mean - half, high=mean + half)


def over_runs(means: Floats, *, repeats: int, rates: bool) -> Estimate:
    """The mean of `[runs, tasks]`, with the interval of `rate` or `average`, widened for the variance between runs.

    `rates` says that every episode scored 0 or 1.
    """
    task_means, episodes = means.mean(0).tolist(), means.size * repeats
    pooled = rate(task_means, episodes) if rates else average(task_means)
    if len(means) == 1:
        return pooled
    low, high = map(float, Paired(means, np.zeros_like(means[:1]), rates=False, lean=0).interval())
    if pooled.low is None or pooled.high is None or math.isnan(low):
        return pooled
    if means.min() >= 0 and means.max() <= 1:
        low, high = max(0.0, low), min(1.0, high)
    return Estimate(mean=pooled.mean, low=min(low, pooled.low), high=max(high, pooled.high))


def pass_at(k: int, attempts: int, wins: int) -> float:
    """The chance that `k` of a task's attempts, drawn without replacement, include a win."""
    return 1 - math.comb(attempts - wins, k) / math.comb(attempts, k)


def _student(tasks: int) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(tasks - 1, 0.975))

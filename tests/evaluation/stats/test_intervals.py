import itertools

import numpy as np
import pytest
from scipy import stats

from agentbench.evaluation.stats.intervals import average, pass_at, rate


@pytest.mark.parametrize(("wins", "tasks"), [(0, 10), (3, 10), (10, 10), (1, 1), (412, 1000)])
def test_one_episode_a_task_gives_wilsons_interval(wins, tasks):
    expected = stats.binomtest(wins, tasks).proportion_ci(method="wilson")
    assert tuple(dict(rate([1] * wins + [0] * (tasks - wins), tasks)).values()) == pytest.approx(
        (wins / tasks, *expected)
    )


def test_graded_scores_get_students_interval():
    scores = [3.5, 4.0, 7.25, 1.0]
    found = average(scores)
    assert (found.low, found.high) == pytest.approx(tuple(stats.ttest_1samp(scores, 0).confidence_interval()))
    assert average([2.0]).low is None


def test_repeats_that_always_agree_add_no_certainty():
    assert rate([1, 0, 0, 1, 1], 500) == rate([1, 0, 0, 1, 1], 5)


@pytest.mark.parametrize(
    ("tasks", "repeats", "a", "b"), [(100, 1, 1, 2), (40, 8, 0.3, 0.6), (40, 8, 9, 9), (200, 4, 1, 9)]
)
def test_intervals_cover_the_truth_95_times_in_100(tasks, repeats, a, b):
    rng = np.random.default_rng(0)
    draws = rng.binomial(repeats, rng.beta(a, b, size=(2000, tasks))) / repeats
    covered = [(found := rate(row, tasks * repeats)).low <= a / (a + b) <= found.high for row in draws.tolist()]
    assert 0.93 <= np.mean(covered) <= 0.97


def test_pass_at_k_equals_enumeration():
    outcomes = [1, 1, 0, 0, 0, 0]
    for k in range(1, 7):
        assert pass_at(k, 6, 2) == pytest.approx(np.mean([any(pick) for pick in itertools.combinations(outcomes, k)]))

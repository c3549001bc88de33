import numpy as np
import pytest

from agentbench.baselines.credit_benchmark.metrics import horizon_bins, rank_correlation, ratio


def test_rank_correlation_averages_ties():
    # Ranks 1.5 1.5 3 4 against 1 2 4 3.
    found = rank_correlation(np.array([0.3, 0.1 + 0.2, 5, 70]), np.array([1.0, 2, 4, 3]))
    assert found == pytest.approx((3.5 / np.sqrt(4.5 * 5), 1))


def test_intervals_take_the_task_as_the_unit():
    found = ratio([(1000 * (task % 2), 1000) for task in range(100)])
    assert (found.low, found.mean, found.high) == pytest.approx((0.4, 0.5, 0.6), abs=0.015)
    assert ratio([(1, 2), (0, 0)]).low is None


def test_equal_horizons_share_a_bin():
    assert horizon_bins([9, 2, 2, 2, 2, 2, 5, 7]) == [[1, 2, 3, 4, 5], [0, 6, 7]]

"""How well the intervals and the test keep their promises, over 2,000 simulated comparisons a row."""

import numpy as np
import pytest

from agentbench import compare
from tests.evaluation.stats.simulation import BEYOND, REGIMES, Regime, Simulated

SEED = 7


@pytest.mark.parametrize("regime", REGIMES + BEYOND, ids=str)
def test_calibration(regime, report):
    (_, alarms), (covered, found) = regime.measure(gain=0, seed=SEED), regime.measure(gain=0.8, seed=SEED)
    gain = regime.truth(0.8) - regime.truth(side=1)
    figures = (
        f"own {regime.coverage(SEED):.1%}, paired {covered:.1%}, alarms {alarms:.1%}, {gain:+.2f} found {found:.0%}"
    )
    report(str(regime), figures, "93-97%, 93-97%, 3-7%" if regime in REGIMES else "none: a known limit")


def test_false_alarms_in_any_of_four_environments(report):
    rng = np.random.default_rng(SEED)
    first, second = np.array([list(Regime("0/1", 100).episodes(rng)) for _ in range(4)]).transpose(1, 2, 0, 3, 4, 5)
    alone, adjusted = [], []
    for sides in zip(first, second, strict=True):
        runs = (Simulated(dict(zip("abcd", side[:, 0], strict=True))) for side in sides)
        scores = [contrast.score for contrast in compare(*runs).environments.values()]
        alone.append(any(score.p < 0.05 for score in scores))
        adjusted.append(any(score.verdict != "unclear" for score in scores))
    report("compare, any alarm in 4 environments", f"{np.mean(adjusted):.1%} ({np.mean(alone):.1%} by p)", "3-7%")

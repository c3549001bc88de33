"""The dual potential of the Wasserstein-1 distance, by Sinkhorn's iteration.

A linear program's dual is not unique, so it would change with the order of the points. The entropic one is unique.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from agentbench.baselines.credit.arrays import Floats, as_floats, as_weights
from agentbench.core.errors import UsageError

BLUR = 0.05
"""The entropic regulariser, as a share of the mean cost."""
_ITERATIONS, _STRIDE, _TOLERANCE = 1000, 20, 1e-9
_LARGEST_EXPONENT = 200


def hpo_potential(
    points: ArrayLike,
    hindsight: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    hindsight_weights: ArrayLike | None = None,
) -> Floats:
    """The potential f at each of `points` (n by d), which is high far from `hindsight` (m by d) and has mean 0.

    Weights are uniform unless given, and need not sum to 1. Without hindsight of positive weight, f is 0.
    """
    x = as_floats("points", points, None, None)
    empty = isinstance(hindsight, list | tuple | np.ndarray) and np.iterable(hindsight) and not len(hindsight)
    y = np.zeros((0, x.shape[1])) if empty else as_floats("hindsight", hindsight, None, x.shape[1])
    a = np.ones(len(x)) if weights is None else as_weights("weights", weights, len(x))
    b = np.ones(len(y)) if hindsight_weights is None else as_weights("hindsight_weights", hindsight_weights, len(y))
    if len(x) and not a.any():
        raise UsageError("weights must not all be 0; leave them out for uniform ones")
    if not len(x) or not b.any():
        return np.zeros(len(x))
    x, a, places = _merged(x, a)
    y, b, _ = _merged(y[b > 0], b[b > 0])
    costs = np.array([np.sqrt(np.square(y - point).sum(axis=1)) for point in x])
    epsilon = BLUR * float(a @ costs @ b)
    if epsilon == 0:
        return np.zeros(len(places))
    f = epsilon * _sinkhorn(costs / epsilon, a, b)
    potential: Floats = (f - a @ f)[places]
    return potential


def _merged(points: Floats, weights: Floats) -> tuple[Floats, Floats, NDArray[np.intp]]:
    """The distinct points, their shares of the weight, and where each given point went."""
    numbers: dict[bytes, int] = {}
    places = np.array([numbers.setdefault(point.tobytes(), len(numbers)) for point in points], dtype=np.intp)
    return points[np.unique(places, return_index=True)[1]], np.bincount(places, weights) / weights.sum(), places


def _sinkhorn(costs: Floats, a: Floats, b: Floats) -> Floats:
    """f, where it and the costs are in units of epsilon."""
    if costs.max() > _LARGEST_EXPONENT:
        with np.errstate(divide="ignore"):
            from_x, from_y = np.log(a) - costs.T, np.log(b) - costs
        return _converge(lambda f: -_logsumexp(from_y - _logsumexp(from_x + f)), np.zeros(len(a)), lambda f: f)
    # The same iteration on exp(f), which is many times quicker, where nothing can underflow.
    kernel = np.exp(-costs)
    to_y, to_x = kernel.T * a, kernel * b
    return _converge(lambda u: np.reciprocal(to_x.dot(np.reciprocal(to_y.dot(u)))), np.ones(len(a)), np.log)


def _converge(step: Callable[[Floats], Floats], now: Floats, read: Callable[[Floats], Floats]) -> Floats:
    for count in range(1, _ITERATIONS + 1):
        before, now = now, step(now)
        if count % _STRIDE == 0 and np.abs(read(now) - read(before)).max() < _TOLERANCE:
            break
    return read(now)


def _logsumexp(rows: Floats) -> Floats:
    top = rows.max(axis=1)
    sums: Floats = top + np.log(np.exp(rows - top[:, None]).sum(axis=1))
    return sums

"""Knapsack solvers: greedy by density, and exact.

The exact solver follows Pisinger. It is dynamic programming over Pareto-optimal packings, outwards from the greedy one.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from agentbench.envs.combinatorial.solvers.base import Floats, Nodes, WorkLimitError

_ROUNDING = 1e-13


def densities(values: NDArray[Any], weights: NDArray[Any]) -> Floats:
    """Each item's value divided by its weight, which is infinite for an item that weighs nothing."""
    return np.asarray(np.divide(values, weights, out=np.full(values.shape, np.inf), where=weights > 0))


def _by_density(values: Floats, weights: Floats, capacity: float, unpacked: ArrayLike | None) -> Nodes:
    """The unpacked items that fit, densest first. Ties go to the lowest index."""
    items = np.flatnonzero((weights <= capacity) & (True if unpacked is None else np.asarray(unpacked, dtype=bool)))
    return items[np.argsort(-densities(values[items], weights[items]), kind="stable")]


def greedy_knapsack(
    values: ArrayLike, weights: ArrayLike, capacity: float, *, unpacked: ArrayLike | None = None, skip: bool = True
) -> list[int]:
    """Pack the densest items first. An item that no longer fits is skipped, or with `skip=False` ends the packing."""
    values, weights = np.asarray(values, dtype=np.float64), np.asarray(weights, dtype=np.float64)
    order = _by_density(values, weights, capacity, unpacked)
    packed, load = [], 0.0
    for item, weight in zip(order.tolist(), weights[order].tolist(), strict=True):
        if load + weight <= capacity:
            packed.append(item)
            load += weight
        elif not skip:
            break
    return packed


def exact_knapsack(
    values: ArrayLike,
    weights: ArrayLike,
    capacity: float,
    *,
    unpacked: ArrayLike | None = None,
    limit: int = 30_000_000,
) -> list[int]:
    """The most valuable packing, densest item first. It is exact for whole numbers whose totals are below 2**53.

    `limit` bounds the packings that are kept, 4 bytes each; beyond it `WorkLimitError` is raised. No further item of
    positive value fits, but one without value may.
    """
    values, weights = np.asarray(values, dtype=np.float64), np.asarray(weights, dtype=np.float64)
    order = _by_density(values, weights, capacity, unpacked)
    order = order[values[order] > 0]
    items = order[_solve(values[order], weights[order], capacity, limit)]
    if math.fsum(weights[items]) > capacity:
        # Rounding let in a packing of fractional weights that is too heavy in its last bits.
        items = order[_solve(values[order], weights[order], capacity * (1 - 10 * _ROUNDING), limit)]
    return list(items.tolist())


def _solve(values: Floats, weights: Floats, capacity: float, limit: int) -> NDArray[np.bool_]:
    """Choose among items that are sorted by density, and return a flag for each.

    The items before `low` are packed in every state, and those from `high` on in none. Each step widens that range by
    one item.
    """
    size = len(values)
    low = high = int(np.searchsorted(weights.cumsum(), capacity, side="right"))
    packed = np.arange(size) < low
    if low == size:
        return packed
    load, worth = np.array([math.fsum(weights[:low])]), np.array([math.fsum(values[:low])])
    density = densities(values, weights)
    weightless = int(np.count_nonzero(weights == 0))
    best, best_at = float(worth[0]), (0, 0)
    whole = bool((values == np.floor(values)).all())
    grain = float(np.gcd.reduce(values.astype(np.int64))) if whole and values.sum() < 2**53 else 0.0
    # Dembo and Hammer's bound on the packings that differ from the greedy one in each item.
    promise = (best + (capacity - load[0]) * density[low] - np.abs(values - density[low] * weights)).tolist()
    steps: list[tuple[int, int, NDArray[np.int32]]] = []
    while len(load) and (low > weightless or high < size):
        if high < size and ((high - low) % 2 == 0 or low == weightless):
            item, sign, high = high, 1, high + 1
        else:
            item, sign, low = low - 1, -1, low - 1
        if promise[item] < best + grain - _ROUNDING * best:
            continue
        count = len(load)
        load = np.concatenate([load, load + sign * weights[item]])
        worth = np.concatenate([worth, worth + sign * values[item]])
        kept = _pareto(load, worth)
        load, worth = load[kept], worth[kept]
        fitting = int(np.searchsorted(load, capacity, side="right"))
        improved = fitting > 0 and worth[fitting - 1] > best
        best = float(worth[fitting - 1]) if improved else best
        # Room is filled at best at the next item's density, and excess is shed at best at the last packed one's.
        bound = worth.copy()
        bound[:fitting] += (capacity - load[:fitting]) * (density[high] if high < size else 0)
        bound[fitting:] -= (load[fitting:] - capacity) * (density[low - 1] if low > weightless else np.inf)
        alive = bound >= best + grain - _ROUNDING * best if grain else bound > best * (1 + _ROUNDING)
        if improved:
            best_at = len(steps) + 1, int(np.count_nonzero(alive[: fitting - 1]))
            alive[fitting - 1] = True
        load, worth = load[alive], worth[alive]
        steps.append((item, count, kept[alive].astype(np.int32)))
        if (limit := limit - len(load)) < 0 or len(load) > 2_000_000:
            raise WorkLimitError
    depth, state = best_at
    for item, count, origins in reversed(steps[:depth]):
        changed, state = divmod(int(origins[state]), count)
        packed[item] ^= bool(changed)
    return packed


def _pareto(load: Floats, worth: Floats) -> NDArray[np.intp]:
    """The indices of the Pareto-optimal states, lightest first: no other state is as light and worth as much."""
    order = load.argsort(kind="stable")
    worth = worth[order]
    order = order[np.concatenate([[True], worth[1:] > np.maximum.accumulate(worth)[:-1]])]
    load = load[order]
    return np.compress(np.concatenate([load[:-1] < load[1:], [True]]), order)

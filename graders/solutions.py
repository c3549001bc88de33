"""What the graders of tours and packings share: their verdict, and the reading of arrays and indices."""

import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from agentbench.core.errors import UsageError, brief

TOLERANCE = 1e-9
"""The share by which a total of fractions may miss its bound. Whole numbers get none."""


class Grade(NamedTuple):
    """The verdict on a solution."""

    feasible: bool
    objective: float
    """NaN for an infeasible solution."""
    reason: str = ""
    """Why it is infeasible."""


def infeasible(reason: str) -> Grade:
    """The verdict on a solution that breaks a rule."""
    return Grade(False, math.nan, reason)


def numbers(name: str, values: ArrayLike, *shape: int | None) -> NDArray[Any]:
    """An argument as finite numbers of a shape, in which `None` is any length."""
    try:
        array = np.asarray(values)
    except (TypeError, ValueError):
        array = np.asarray(None)
    if array.dtype.kind not in "iuf" or not np.isfinite(array).all():
        raise UsageError(f"{name} must be finite numbers, not {brief(values)}")
    if not shape and array.size == 1:
        return array.reshape(())
    if array.ndim != len(shape) or any(want not in (None, have) for want, have in zip(shape, array.shape, strict=True)):
        wanted = ", ".join("n" if length is None else str(length) for length in shape)
        raise UsageError(f"{name} must have the shape ({wanted}) of one instance, not {array.shape}")
    return array


def indices(name: str, solution: Iterable[Any]) -> list[int]:
    """A solution as a list of integers."""
    try:
        entries = list(solution)
        if not any(isinstance(entry, bool | np.bool_) for entry in entries):
            return [operator.index(entry) for entry in entries]
    except TypeError:
        pass
    raise UsageError(f"{name} must be a sequence of integer indices, not {brief(solution)}")


def misuse(noun: str, chosen: Sequence[int], count: int) -> str:
    """Why these are not distinct indices below `count`, or "" if they are."""
    seen = set()
    for index in chosen:
        if not 0 <= index < count:
            return f"there is no {noun} {index}: they run from 0 to {count - 1}"
        if index in seen:
            return f"{noun} {index} is named twice"
        seen.add(index)
    return ""


def excess(parts: Sequence[float], bound: float) -> str:
    """The sum of the parts as text if it exceeds the bound, and otherwise ""."""
    if all(part == int(part) for part in parts):
        whole = sum(map(int, parts))
        return str(whole) if whole > bound else ""
    total = math.fsum(parts)
    return f"{total:.12g}" if total > bound + TOLERANCE * abs(bound) else ""

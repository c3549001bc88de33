"""The grader of knapsack packings. It shares no code with the environment's rules."""

import math
from collections.abc import Iterable

from numpy.typing import ArrayLike

from agentbench.graders.solutions import Grade, excess, indices, infeasible, misuse, numbers


def knapsack_grade(items: Iterable[int], *, value: ArrayLike, weight: ArrayLike, capacity: ArrayLike) -> Grade:
    """Whether these items, counted from 0, fit; their total value; and if they do not, why."""
    values = numbers("value", value, None)
    weights, room = numbers("weight", weight, len(values)), numbers("capacity", capacity).item()
    packed = indices("items", items)
    if reason := misuse("item", packed, len(values)):
        return infeasible(reason)
    if load := excess(weights[packed].tolist(), room):
        return infeasible(f"the items weigh {load}, but the capacity is {room}")
    return Grade(True, math.fsum(values[packed].tolist()))

"""The kernel's heaps, sorting and bisection. Unsigned places spare numba's test for a negative one."""

import numpy as np

from agentbench.envs.retrieval.kernel_terms import Array, compiled, wide


@compiled
def _sink(heap: Array, size: int, place: int, value: int) -> None:
    """Put a value into a heap with the least on top, at or below a free place."""
    while 2 * place + 1 < size:
        child = 2 * place + 1
        if child + 1 < size and heap[child + 1] < heap[child]:
            child += 1
        if value <= heap[child]:
            break
        heap[place] = heap[child]
        place = child
    heap[place] = value


@compiled
def offer(heap: Array, size: int, k: int, value: int, floor: int) -> tuple[int, int]:
    """Add a sum above the floor to a heap of the best `k`, and return the new size and floor."""
    place = wide(0)
    if size < k:
        place = k - 1 - size
        size += 1
    _sink(heap, k, place, value)
    return size, max(floor, heap[0]) if size == k else floor


@compiled
def sort_down(values: Array) -> None:
    for place in range(len(values) // 2 - 1, -1, -1):
        _sink(values, len(values), place, values[place])
    for size in range(len(values) - 1, 0, -1):
        last, values[size] = values[size], values[0]
        _sink(values, size, wide(0), last)


@compiled
def seek(passages: Array, start: int, stop: int, wanted: int) -> int:
    """The first place from `start` with a passage of at least `wanted`, or `stop`; quick if it is near."""
    if passages[np.uint64(stop - 1)] < wanted:
        return stop
    step = 1
    while start + step <= stop and passages[np.uint64(start + step - 1)] < wanted:
        start += step
        step *= 2
    size = min(step - 1, stop - start)
    while size > 0:
        half = size >> 1
        below = passages[np.uint64(start + half)] < wanted
        start += below * (size - half)
        size = half
    return start


@compiled
def bisect(passages: Array, start: int, stop: int, wanted: int) -> int:
    """The last place before `stop` with a passage of at most `wanted`, or `start`."""
    size = stop - start
    while size > 1:
        half = size >> 1
        start += (passages[np.uint64(start + half)] <= wanted) * half
        size -= half
    return start

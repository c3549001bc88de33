"""MaxScore over integer impacts, for numba to compile. `acceleration` loads it.

Passages are scored a window at a time, the strongest term first. The floor is a sum that k passages are known to reach.
Once the terms to come cannot lift a new passage to it, they are only looked up for the passages already met.
All arithmetic is on integers, so the order of the terms changes nothing.
"""

import numba
import numpy as np

from agentbench.envs.retrieval.kernel_order import bisect, offer, seek, sort_down
from agentbench.envs.retrieval.kernel_terms import Array, compiled, number_of, to_term, wide
from agentbench.envs.retrieval.scoring import INTEGER_BM25

_SCALE = INTEGER_BM25.scale
_SLOTS = 1 << 14
_LOW_BITS = (1 << 32) - 1
_TERM_BITS = 40
_SEEDING_POSTINGS = 1 << 12
_LOOK_UP_COST = 16
"""Finding one passage in a list costs about as much as adding this many postings."""
_ENOUGH_RESULTS = 1 << 16

_SPACE, _TAB, _LINE_FEED = b" \t\n"

_U8, _U16, _U32, _U64 = (
    numba.types.Array(kind, 1, "C", readonly=True) for kind in (numba.uint8, numba.uint16, numba.uint32, numba.uint64)
)
SIGNATURE = (numba.typeof(b""), *[numba.int64] * 3, _U32, _U64, _U8, _U64, _U16, _U32, _U16)


@compiled
def _plan(words: Array, starts: Array, peaks: Array, plan: Array) -> int:
    """Fill a row for each distinct term, strongest first, and return how many there are.

    A row holds the term's next posting, the end of its postings, its repeats, and the most that it and the rest add.
    """
    for place in range(len(words)):
        words[place] |= np.int64(peaks[words[place]]) << _TERM_BITS
    sort_down(words)
    count = 0
    for place in range(len(words)):
        if place == 0 or words[place] != words[place - 1]:
            term = words[place] & ((1 << _TERM_BITS) - 1)
            plan[count, 0], plan[count, 1], plan[count, 2], plan[count, 3] = starts[term], starts[term + 1], 0, 0
            count += 1
        plan[count - 1, 2] += 1
        plan[count - 1, 3] += words[place] >> _TERM_BITS
    for row in range(count - 2, -1, -1):
        plan[row, 3] += plan[row + 1, 3]
    return count


@compiled
def _first_floor(plan: Array, impacts: Array, k: int, heap: Array, floor: int) -> int:
    """The best k-th impact of a rare term, which spares the windows before that term's passages."""
    for row in range(len(plan)):
        size = wide(0)
        if plan[row, 1] - plan[row, 0] <= _SEEDING_POSTINGS and plan[row, 3] > floor:
            for place in range(plan[row, 0], plan[row, 1]):
                weight = impacts[place] * plan[row, 2]
                if weight > floor:
                    size, floor = offer(heap, size, k, weight, floor)
    return floor


@compiled
def _score_window(
    plan: Array,
    passages: Array,
    impacts: Array,
    low: int,
    high: int,
    k: int,
    floor: int,
    heap: Array,
    sums: Array,
    met: Array,
) -> tuple[int, int]:
    """Sum the passages from `low` to `high`, and return how many slots of `sums` are listed in `met`, and the floor.

    A listed sum is complete or below the floor. Every other slot is 0.
    """
    count, mask = 0, np.uint64(_SLOTS - 1)
    for row in range(len(plan)):
        repeats, reach, size = plan[row, 2], plan[row, 3], wide(0)
        if reach < floor and count == 0:
            break
        start = seek(passages, plan[row, 0], plan[row, 1], low)
        stop = plan[row, 0] = seek(passages, start, plan[row, 1], high)
        if reach >= floor:
            for place in range(np.uint64(start), np.uint64(stop)):
                slot = np.uint64(passages[place] - low) & mask
                met[np.uint64(count)] = slot
                count += sums[slot] == 0
                sums[slot] = total = sums[slot] + impacts[place] * repeats
                if total > floor:
                    size, floor = offer(heap, size, k, total, floor)
            continue
        if count <= 4 * (stop - start):
            kept = 0
            for place in range(np.uint64(count)):
                slot = met[np.uint64(kept)] = met[place]
                alive = sums[slot] + reach >= floor
                sums[slot] *= alive
                kept += alive
            count = kept
        if _LOOK_UP_COST * count > stop - start:
            for place in range(np.uint64(start), np.uint64(stop)):
                slot = np.uint64(passages[place] - low) & mask
                sums[slot] += (sums[slot] > 0) * impacts[place] * repeats
        else:
            for place in range(np.uint64(count)):
                slot = met[place]
                found = bisect(passages, start, stop, low + slot)
                sums[slot] = total = (
                    sums[slot] + (passages[np.uint64(found)] == low + slot) * impacts[np.uint64(found)] * repeats
                )
                if total > floor:
                    size, floor = offer(heap, size, k, total, floor)
    return count, floor


@compiled
def _keep(results: Array, start: int, stop: int, floor: int) -> int:
    """Close up the results that reach the floor, and return where they end."""
    for place in range(start, stop):
        results[start] = results[place]
        start += results[place] >> 32 >= floor
    return start


@compiled
def _read_query(
    text: bytes, place: int, word: Array, words: Array, hashes: Array, offsets: Array, terms: Array
) -> tuple[int, int]:
    """List the term numbers of the line at `place`, and return how many there are and where the next line starts."""
    count, size, analysed = 0, wide(0), text[place] == _TAB
    while True:
        letter = text[place]
        place += 1
        if letter > _SPACE:
            word[size] = letter
            size += 1
            continue
        if size and not analysed:
            size = to_term(word, size)
        if size:
            words[count] = number_of(word, size, hashes, offsets, terms)
            count += words[count] >= 0
            size = 0
        if letter == _LINE_FEED:
            return count, place


def search(
    text: bytes,
    k: int,
    total: int,
    window: int,
    hashes: Array,
    offsets: Array,
    terms: Array,
    starts: Array,
    peaks: Array,
    passages: Array,
    impacts: Array,
) -> tuple[Array, Array, Array]:
    """The numbers and scores of each query's best `k` of `total` passages and all that tie, and where each query's end.

    A query is a line of `English.spaced` words in ASCII, or a tab and then terms. It has at most 2**15, so that its
    sums fit 31 bits. Later queries are left out once there are very many results.
    """
    word, words = np.empty(len(text), np.uint8), np.empty(len(text), np.int64)
    window = min(window, _SLOTS)
    sums, met = np.zeros(_SLOTS, np.int32), np.empty(_SLOTS + 1, np.uint16)
    heap, best, ends = np.empty(k, np.int64), np.empty(k, np.int64), np.empty(len(text), np.int64)
    # A result is a sum above the complement of its passage's number, so sorting puts the lower of equal passages first.
    results, rows = np.empty(_SLOTS, np.int64), np.empty((len(text) // 2, 4), np.int64)
    read = done = end = wide(0)
    while read < len(text) and end <= _ENOUGH_RESULTS:
        known, read = _read_query(text, read, word, words, hashes, offsets, terms)
        plan = rows[: _plan(words[:known], starts, peaks, rows)]
        begin, size, floor = end, wide(0), wide(1)
        if total > window:
            floor = _first_floor(plan, impacts, k, heap, floor)
        for low in range(0, total, window):
            count, floor = _score_window(plan, passages, impacts, low, low + window, k, floor, heap, sums, met)
            if end + count > len(results):
                end, old = _keep(results, begin, end, floor), results
                results = np.empty(2 * (end + _SLOTS), np.int64)
                for place in range(end):
                    results[place] = old[place]
            for place in range(count):
                slot = met[place]
                score, sums[slot] = wide(sums[slot]), 0
                if score >= floor:
                    results[end] = score << 32 | _LOW_BITS - (low + slot)
                    end += 1
                    if size < k or score > best[0]:
                        size, floor = offer(best, size, k, score, floor)
        end = ends[done] = _keep(results, begin, end, floor)
        sort_down(results[begin:end])
        done += 1
    numbers, scores = np.empty(end, np.int64), np.empty(end, np.float64)
    for place in range(end):
        numbers[place], scores[place] = _LOW_BITS - (results[place] & _LOW_BITS), (results[place] >> 32) / _SCALE
    return numbers, scores, ends[:done]

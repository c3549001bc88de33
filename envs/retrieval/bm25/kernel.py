"""The numba kernel of the `bm25` back end, which `acceleration` compiles. `search` is its entry point.

The first part repeats `English.term` for ASCII words, because stemming in Python costs more than a search. A word is
the first `size` bytes of a buffer, and suffixes are compared as integers with their last byte lowest.

The second part has heaps and bisection. Unsigned positions spare numba's test for a negative index.

The third part is MaxScore. Passages are scored a window at a time, strongest term first. The threshold is a score that
k passages are known to reach. Once the remaining terms cannot lift a new passage to it, they are looked up only for the
passages already seen. All arithmetic is on integers, so the order of the terms changes nothing.
"""

import zlib
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

from agentbench.envs.retrieval.analysis.english import MAX_WORD_CHARACTERS, STOPWORDS
from agentbench.envs.retrieval.analysis.porter import STEPS
from agentbench.envs.retrieval.bm25.scoring import INTEGER_BM25

F = TypeVar("F")
Array = NDArray[Any]

# For functions that allocate nothing, and so need not count references to their arrays. `_nrt` is a private option
# of numba, which is why setup.cfg caps its version.
compiled: Callable[[F], F] = numba.njit(  # type: ignore[call-overload]
    _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True
)
# Wraps integer constants, because numba compiles a function again for each literal that it is called with.
as_int64 = cast("Callable[[int], int]", numba.int64)


def _packed(text: str) -> int:
    return int.from_bytes(text.encode(), "big")


_A, _E, _I, _O, _U, _Y, _L, _S, _T, _W, _X, _Z, _QUOTE = b"aeiouylstwxz'"
_SS, _SSES, _IES, _EED, _ED, _ING, _AT, _BL, _IZ, _ION, _LL = map(
    _packed, ("ss", "sses", "ies", "eed", "ed", "ing", "at", "bl", "iz", "ion", "ll")
)
_STOPWORDS = np.array(sorted(map(_packed, STOPWORDS)), np.int64)
# A row for each rule of steps 2 to 4, longest suffix first: step, least measure, suffix and replacement with sizes.
_RULES = np.array(
    [
        (number, least, _packed(suffix), len(suffix), _packed(step[suffix]), len(step[suffix]))
        for number, (_, step, least) in enumerate(STEPS)
        for suffix in sorted(step, key=len, reverse=True)
    ],
    np.int64,
)
_ALL = 0xFFFFFFFF
_CRC = np.array([zlib.crc32(bytes([byte]), _ALL) ^ _ALL for byte in range(256)], np.int64)


@compiled
def _tail(word: Array, size: int) -> int:
    """Pack the last seven bytes of a word into an integer."""
    tail = 0
    for place in range(max(size - 7, 0), size):
        tail = tail << 8 | word[place]
    return tail


@compiled
def _shape(word: Array, size: int) -> tuple[int, bool, int]:
    """Return Porter's measure, whether the word has a vowel, and a mask of the vowels among its last three letters."""
    measure, some, last = 0, False, 0
    for place in range(size):
        letter = word[place]
        vowel = letter in (_A, _E, _I, _O, _U) or (letter == _Y and place > 0 and not last & 1)
        measure += last & 1 and not vowel
        some |= vowel
        last = (last << 1 | vowel) & 0b111
    return measure, some, last


@compiled
def _ends_short(word: Array, size: int, last: int) -> bool:
    return size >= 3 and last == 0b010 and word[size - 1] not in (_W, _X, _Y)


@compiled
def _step_1(word: Array, size: int) -> int:
    tail = _tail(word, size)
    if tail & 0xFF == _S and tail & 0xFFFF != _SS:
        size -= 2 if tail & 0xFFFFFFFF == _SSES or tail & 0xFFFFFF == _IES else 1
        tail = _tail(word, size)
    if tail & 0xFFFFFF == _EED:
        size -= _shape(word, size - 3)[0] > 0
    elif tail & 0xFFFF == _ED or tail & 0xFFFFFF == _ING:
        rest = size - (2 if tail & 0xFFFF == _ED else 3)
        measure, some, last = _shape(word, rest)
        if some:
            size, pair = rest, _tail(word, rest) & 0xFFFF
            if pair >> 8 == pair & 0xFF and not last & 1:
                size -= word[size - 1] not in (_L, _S, _Z)
            elif pair in (_AT, _BL, _IZ) or (measure == 1 and _ends_short(word, size, last)):
                word[size] = _E
                size += 1
    if word[size - 1] == _Y and _shape(word, size - 1)[1]:
        word[size - 1] = _I
    return size


@compiled
def _stem(word: Array, size: int) -> int:
    size = _step_1(word, size)
    done, tail = -1, _tail(word, size)
    for rule in range(len(_RULES)):
        if tail & (1 << 8 * _RULES[rule, 3]) - 1 == _RULES[rule, 2] and _RULES[rule, 0] > done:
            done, rest = _RULES[rule, 0], size - _RULES[rule, 3]
            if _shape(word, rest)[0] > _RULES[rule, 1] and (_RULES[rule, 2] != _ION or word[rest - 1] in (_S, _T)):
                size = rest + _RULES[rule, 5]
                for place in range(rest, size):
                    word[place] = _RULES[rule, 4] >> 8 * (size - 1 - place) & 0xFF
                tail = _tail(word, size)
    if word[size - 1] == _E:
        measure, _, last = _shape(word, size - 1)
        size -= measure > 1 or (measure == 1 and not _ends_short(word, size - 1, last))
    return size - (_tail(word, size) & 0xFFFF == _LL and _shape(word, size)[0] > 1)


@compiled
def to_term(word: Array, size: int) -> int:
    """Turn a word into its term in place, and return the term's length, which is 0 if the word is dropped."""
    start = 0
    while start < size and word[start] == _QUOTE:
        start += 1
    while size > start and word[size - 1] == _QUOTE:
        size -= 1
    if size - start >= 2 and word[size - 2] == _QUOTE and word[size - 1] == _S:
        size -= 2
    kept = 0
    for place in range(start, size):
        word[kept] = word[place]
        kept += word[kept] != _QUOTE
    tail, stopword = _tail(word, kept), False
    for place in range(len(_STOPWORDS)):
        stopword |= tail == _STOPWORDS[place]
    if stopword:
        return 0
    return _stem(word, min(kept, MAX_WORD_CHARACTERS)) if kept > 2 else kept


@compiled
def term_number(term: Array, size: int, hashes: Array, offsets: Array, terms: Array) -> int:
    """Return a term's number in the index, or -1 if the index lacks it."""
    crc = _ALL
    for place in range(size):
        crc = _CRC[(crc ^ term[place]) & 0xFF] ^ crc >> 8
    crc ^= _ALL
    number, left = 0, len(hashes)
    while left > 0:
        half = left >> 1
        number += (hashes[number + half] < crc) * (left - half)
        left = half
    while number < len(hashes) and hashes[number] == crc:
        stored = terms[offsets[number] : offsets[number + 1]]
        same = len(stored) == size
        for place in range(min(size, len(stored))):
            same &= stored[place] == term[place]
        if same:
            return number
        number += 1
    return -1


@compiled
def _sift_down(heap: Array, size: int, place: int, value: int) -> None:
    """Put a value into a min-heap, at or below the free position `place`."""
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
def heap_push(heap: Array, size: int, k: int, value: int, threshold: int) -> tuple[int, int]:
    """Add a score to a heap of the best `k`, and return the heap's new size and the new threshold."""
    place = as_int64(0)
    if size < k:
        place = k - 1 - size
        size += 1
    _sift_down(heap, k, place, value)
    return size, max(threshold, heap[0]) if size == k else threshold


@compiled
def sort_descending(values: Array) -> None:
    for place in range(len(values) // 2 - 1, -1, -1):
        _sift_down(values, len(values), place, values[place])
    for size in range(len(values) - 1, 0, -1):
        last, values[size] = values[size], values[0]
        _sift_down(values, size, as_int64(0), last)


@compiled
def seek(passages: Array, start: int, stop: int, wanted: int) -> int:
    """Gallop from `start` to the first position whose passage is at least `wanted`. Return `stop` if there is none."""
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
    """Return the last position before `stop` whose passage is at most `wanted`, or `start` if there is none."""
    size = stop - start
    while size > 1:
        half = size >> 1
        start += (passages[np.uint64(start + half)] <= wanted) * half
        size -= half
    return start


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
def _plan_terms(words: Array, starts: Array, peaks: Array, plan: Array) -> int:
    """Fill a row of `plan` for each distinct query term, strongest first, and return the number of rows.

    A row holds the term's next posting, the end of its postings, its count in the query, and the most that this term
    and all later ones can add to a score.
    """
    for place in range(len(words)):
        words[place] |= np.int64(peaks[words[place]]) << _TERM_BITS
    sort_descending(words)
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
def _first_threshold(plan: Array, impacts: Array, k: int, heap: Array, threshold: int) -> int:
    """Seed the threshold with the k-th best impact of a rare term, so that pruning starts in the first window."""
    for row in range(len(plan)):
        size = as_int64(0)
        if plan[row, 1] - plan[row, 0] <= _SEEDING_POSTINGS and plan[row, 3] > threshold:
            for place in range(plan[row, 0], plan[row, 1]):
                weight = impacts[place] * plan[row, 2]
                if weight > threshold:
                    size, threshold = heap_push(heap, size, k, weight, threshold)
    return threshold


@compiled
def _score_window(
    plan: Array,
    passages: Array,
    impacts: Array,
    low: int,
    high: int,
    k: int,
    threshold: int,
    heap: Array,
    sums: Array,
    met: Array,
) -> tuple[int, int]:
    """Score the passages from `low` to `high`. Return how many slots of `sums` `met` lists, and the new threshold.

    A listed sum is complete or below the threshold. Every other slot is 0.
    """
    count, mask = 0, np.uint64(_SLOTS - 1)
    for row in range(len(plan)):
        repeats, reach, size = plan[row, 2], plan[row, 3], as_int64(0)
        if reach < threshold and count == 0:
            break
        start = seek(passages, plan[row, 0], plan[row, 1], low)
        stop = plan[row, 0] = seek(passages, start, plan[row, 1], high)
        if reach >= threshold:
            for place in range(np.uint64(start), np.uint64(stop)):
                slot = np.uint64(passages[place] - low) & mask
                met[np.uint64(count)] = slot
                count += sums[slot] == 0
                sums[slot] = total = sums[slot] + impacts[place] * repeats
                if total > threshold:
                    size, threshold = heap_push(heap, size, k, total, threshold)
            continue
        if count <= 4 * (stop - start):
            kept = 0
            for place in range(np.uint64(count)):
                slot = met[np.uint64(kept)] = met[place]
                alive = sums[slot] + reach >= threshold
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
                if total > threshold:
                    size, threshold = heap_push(heap, size, k, total, threshold)
    return count, threshold


@compiled
def _drop_below(results: Array, start: int, stop: int, threshold: int) -> int:
    """Remove the results in a range that score below the threshold, and return the new end of the range."""
    for place in range(start, stop):
        results[start] = results[place]
        start += results[place] >> 32 >= threshold
    return start


@compiled
def _read_query(
    text: bytes, place: int, word: Array, words: Array, hashes: Array, offsets: Array, terms: Array
) -> tuple[int, int]:
    """Parse the query line at `place` into term numbers in `words`. Return their count and the next line's start."""
    count, size, analysed = 0, as_int64(0), text[place] == _TAB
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
            words[count] = term_number(word, size, hashes, offsets, terms)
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
    """Find each query's best `k` of `total` passages, and all that tie with the last.

    Returns the passage numbers and the scores of all queries, concatenated, and the end offset of each query's part.
    Later queries are left out once there are very many results.

    `text` has a line for each query: either ASCII words from `English.spaced`, or a tab followed by finished terms. A
    query has at most 2**15 words, so that its scores fit in 31 bits.
    """
    word, words = np.empty(len(text), np.uint8), np.empty(len(text), np.int64)
    window = min(window, _SLOTS)
    sums, met = np.zeros(_SLOTS, np.int32), np.empty(_SLOTS + 1, np.uint16)
    heap, best, ends = np.empty(k, np.int64), np.empty(k, np.int64), np.empty(len(text), np.int64)
    # A result is a sum above the complement of its passage's number, so sorting puts the lower of equal passages first.
    results, rows = np.empty(_SLOTS, np.int64), np.empty((len(text) // 2, 4), np.int64)
    read = done = end = as_int64(0)
    while read < len(text) and end <= _ENOUGH_RESULTS:
        known, read = _read_query(text, read, word, words, hashes, offsets, terms)
        plan = rows[: _plan_terms(words[:known], starts, peaks, rows)]
        begin, size, threshold = end, as_int64(0), as_int64(1)
        if total > window:
            threshold = _first_threshold(plan, impacts, k, heap, threshold)
        for low in range(0, total, window):
            count, threshold = _score_window(plan, passages, impacts, low, low + window, k, threshold, heap, sums, met)
            if end + count > len(results):
                end, old = _drop_below(results, begin, end, threshold), results
                results = np.empty(2 * (end + _SLOTS), np.int64)
                for place in range(end):
                    results[place] = old[place]
            for place in range(count):
                slot = met[place]
                score, sums[slot] = as_int64(sums[slot]), 0
                if score >= threshold:
                    results[end] = score << 32 | _LOW_BITS - (low + slot)
                    end += 1
                    if size < k or score > best[0]:
                        size, threshold = heap_push(best, size, k, score, threshold)
        end = ends[done] = _drop_below(results, begin, end, threshold)
        sort_descending(results[begin:end])
        done += 1
    numbers, scores = np.empty(end, np.int64), np.empty(end, np.float64)
    for place in range(end):
        numbers[place], scores[place] = _LOW_BITS - (results[place] & _LOW_BITS), (results[place] >> 32) / _SCALE
    return numbers, scores, ends[:done]

"""`English.term` for ASCII words and an index's look-up, for numba to compile. In Python they cost more than a search.

A word is the first `size` bytes of a buffer. Short texts are compared as numbers, with their last byte lowest.
"""

import zlib
from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np
from numpy.typing import NDArray

from agentbench.envs.retrieval.analysis import MAX_WORD_CHARACTERS, STOPWORDS
from agentbench.envs.retrieval.porter import STEPS

F = TypeVar("F")
Array = NDArray[Any]

# For functions that allocate nothing, and so can do without counting references to their arrays.
compiled: Callable[[F], F] = numba.njit(_nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)
# For a bare constant as an argument, numba would compile the function once more.
wide: Callable[[int], int] = numba.int64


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
    """The last seven bytes."""
    tail = 0
    for place in range(max(size - 7, 0), size):
        tail = tail << 8 | word[place]
    return tail


@compiled
def _shape(word: Array, size: int) -> tuple[int, bool, int]:
    """Porter's measure, whether there is a vowel, and a bit for each of the last three letters that is one."""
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
    """Turn a word into its term, and return that one's size: 0 if the word is dropped."""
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
def number_of(term: Array, size: int, hashes: Array, offsets: Array, terms: Array) -> int:
    """A term's number in the index, or -1."""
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

"""WebShop's fuzzy match: a token-set ratio above 85, as thefuzz computes it with difflib."""

import difflib
import functools
import re

from agentbench.core.unicode import drop_newer

THRESHOLD = 85

_WORD = re.compile(r"\w+")
_LATIN_1 = dict.fromkeys(range(0x80, 0x100))


def similar(first: str, second: str) -> bool:
    """Whether the texts match. The words of one being among the other's is enough, and order can matter."""
    left, right = _words(first), _words(second)
    if not left or not right:
        return False
    shared = left & right
    if len(shared) in (len(left), len(right)):
        return True
    start = sorted(shared)
    both, one, other = (" ".join(start + sorted(words - shared)) for words in (shared, left, right))
    return _close(both, one) or _close(both, other) or _close(one, other)


@functools.lru_cache(maxsize=4096)
def _words(text: str) -> frozenset[str]:
    if not text.isascii():
        text = drop_newer(text.translate(_LATIN_1))
    return frozenset(" ".join(_WORD.findall(text)).lower().split())


def _close(first: str, second: str) -> bool:
    """Whether difflib's ratio passes. Two cheap upper bounds on its matches spare nearly every call to it."""
    total = len(first) + len(second)
    return (
        _passes(2.0 * min(len(first), len(second)) / total)
        and _passes(2.0 * _common_subsequence(first, second) / total)
        and _passes(difflib.SequenceMatcher(None, first, second).ratio())
    )


def _passes(ratio: float) -> bool:
    return round(100 * ratio) > THRESHOLD


def _common_subsequence(first: str, second: str) -> int:
    """The length of the longest common subsequence, with a row of the usual table packed into one integer."""
    places: dict[str, int] = {}
    for place, character in enumerate(first):
        places[character] = places.get(character, 0) | 1 << place
    row = full = (1 << len(first)) - 1
    for character in second:
        hits = row & places.get(character, 0)
        row = ((row + hits) | (row - hits)) & full
    return len(first) - row.bit_count()

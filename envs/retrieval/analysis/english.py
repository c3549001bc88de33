"""From text to terms. One analyser serves passages and queries, and gives the same terms on every Python."""

import functools
import re
import unicodedata
from typing import Protocol

from agentbench.core.unicode import drop_newer
from agentbench.envs.retrieval.analysis.porter import stem

STOPWORDS = frozenset(
    re.findall(
        r"\w+",
        "a an and are as at be but by for if in into is it no not of on or such that the their then there these they "
        "this to was will with",
    )
)
"""Lucene's English list."""

MAX_WORD_CHARACTERS = 64

_APOSTROPHES = "'‘’ʼ"
# Letters that look accented, or are typed as two, but have no decomposition.
_PLAIN = str.maketrans({"æ": "ae", "œ": "oe", "þ": "th"} | dict(zip("ðđħıłøŧ", "ddhilot", strict=True)))
# Kana and Han, which are written without spaces.
_UNSPACED = re.compile("[\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff]")
_BEYOND_ASCII = re.compile(r"[^\x00-\x7f]+")
_ASCII = bytes(
    byte if byte > 127 else ord(chr(byte).lower() if chr(byte).isalnum() or chr(byte) == "'" else " ")
    for byte in range(256)
)


class Analyser(Protocol):
    """Turns text into terms in two steps, so that an index can take the slow second one once for many equal words.

    Neither a word nor a term holds a line feed.
    """

    @property
    def name(self) -> str:
        """Part of an index's key in the cache. It must change whenever any result does."""

    def words(self, text: str) -> list[str]:
        """The words of a text, in linear time."""

    def term(self, word: str) -> str:
        """What a word is indexed as; empty for a word that is dropped."""


class English:
    """Folds case and accents, splits at all but letters, digits and apostrophes, drops stopwords, and stems."""

    name = "english-1"

    def words(self, text: str) -> list[str]:
        return self.spaced(text).decode().split()

    def spaced(self, text: str) -> bytes:
        """The words in UTF-8, with one space or more between them."""
        if not text.isascii():
            text = _BEYOND_ASCII.sub(lambda run: "".join(map(_fold, run[0])), text)
        return text.encode().translate(_ASCII)

    def term(self, word: str) -> str:
        if "'" in word:
            word = word.strip("'").removesuffix("'s").replace("'", "")
        return "" if word in STOPWORDS else stem(word[:MAX_WORD_CHARACTERS])


ENGLISH = English()


def analyse(analyser: Analyser, text: str) -> list[str]:
    """The terms of a text, in order."""
    return list(filter(None, map(analyser.term, analyser.words(text))))


@functools.lru_cache(maxsize=1 << 14)
def _fold(character: str) -> str:
    """What a character is indexed as. Whole texts are not normalised: that is quadratic in a run of accents."""
    if character in _APOSTROPHES:
        return "'"
    kind = unicodedata.category(character := drop_newer(character))
    if kind == "Cf":
        # Soft hyphens, joiners and direction marks stand inside words; a zero-width space between them.
        return " " if character == "\u200b" else ""
    if kind[0] not in "LMN":
        return " "
    parts = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", character).casefold()).translate(_PLAIN)
    kept = [part for part in parts if not unicodedata.combining(part) and not "\ufe00" <= part <= "\ufe0f"]
    folded = "".join(part if unicodedata.category(part)[0] in "LMN" else " " for part in kept)
    # A fraction or a superscript is a number of its own: 6½ is not 61 and 2.
    return f" {folded} " if kind == "No" else _UNSPACED.sub(r" \g<0> ", folded)

"""The `Analyser` protocol and the default English analyser, whose terms are the same on every Python version."""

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
    """Turns text into index terms in two steps: splitting it into words, and normalising each word.

    The steps are separate so that an index can run the slow second one once for each distinct word. Neither a word nor
    a term may contain a line feed.
    """

    @property
    def name(self) -> str:
        """The analyser's part of an index's cache key. It must change whenever any term does."""

    def words(self, text: str) -> list[str]:
        """Split a text into words, in linear time."""

    def term(self, word: str) -> str:
        """Return the term that a word is indexed as, or "" if the word is dropped."""


class English:
    """Folds case and accents, splits at all but letters, digits and apostrophes, drops stopwords, and stems."""

    name = "english-1"

    def words(self, text: str) -> list[str]:
        return self.spaced(text).decode().split()

    def spaced(self, text: str) -> bytes:
        """Return the words of a text as UTF-8 bytes, separated by one or more spaces."""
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
    """Fold one character's case and accents. Normalising whole texts would be quadratic in a run of accents."""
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

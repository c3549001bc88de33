"""An exact match that is safe as a reward: blind to how an answer is written, strict about what it says."""

import functools
import re
import unicodedata
from typing import NamedTuple

from agentbench.core.unicode import apply_pinned
from agentbench.graders.qa import Golds, checked_golds, checked_text

_CURRENCIES = "$¢£¥€₹₩₽₪₫₺₱"
_PLAIN = str.maketrans(
    {"ł": "l", "ø": "o", "đ": "d", "ð": "d", "ħ": "h", "ı": "i", "æ": "ae", "œ": "oe", "þ": "th", "&": " and "}
    | {"−": "-", "⁄": "/", "♯": "#", "ʻ": "'", "ʼ": "'", "°": " ", "®": " ", "©": " "}
)
_SMALL_NUMBERS = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen"
_NUMBER_WORDS = {
    word: str(value)
    for value, word in enumerate(f"{_SMALL_NUMBERS} sixteen seventeen eighteen nineteen twenty".split())
}
_MONTH = "january|february|march|april|may|june|july|august|september|october|november|december"
_DAY = r"([0-9]{1,2})(?:st|nd|rd|th)?"
_DAY_FIRST = re.compile(rf"(?<![0-9a-z]){_DAY} (?:of )?({_MONTH})(?![a-z])")
_MONTH_FIRST = re.compile(rf"(?<![a-z])({_MONTH}) {_DAY}(?![0-9a-z])")
_UNIT = re.compile(rf"[{_CURRENCIES}%]|(?<=[0-9] )per ?cent(?![a-z])")
_ACCENTS = re.compile(r"(?<=[a-z\u00df-\u024f\u0370-\u03ff])[\u0300-\u036f]+")
# Decomposing would fuse these with the digit before them: 1½ is not 11/2, and 10² is not 102.
_FRACTION, _POWER = re.compile(r"(?<=[0-9])(?=[¼-¾⅐-⅞])"), re.compile(r"(?<=[0-9])(?=[²³¹⁰⁴-⁹⁻])")
# In folded text all that is not ASCII counts as a letter. Said this way round, the classes compile quickly.
_LETTER, _LETTER_OR_DIGIT = r"[^\x00-`{-\x7f]", r"[^\x00-/:-`{-\x7f]"
_APART = rf"(?<!{_LETTER_OR_DIGIT})"
_TOKEN = re.compile(
    rf"""
      {_APART}(?<!-)(?<![0-9][ ])-(?=\.?[0-9])      # a sign, but not the hyphen of B-52 or of a range
    | (?P<number>(?:[0-9]{{1,3}}(?:,[0-9]{{3}})+(?![0-9])|[0-9]+)(?:\.[0-9]+)*|{_APART}(?<!\.)\.[0-9]+)
    | (?P<article>{_APART}(?<![.'-])(?:the(?!{_LETTER_OR_DIGIT})|an?(?=[ ])))
    | {_LETTER}+
    | (?<=[0-9])[/:^](?=-?[0-9])                    # 1/2, 3:10
    | (?<={_LETTER_OR_DIGIT})[+\#]+                 # C++, C#, A+
    | (?<=[a-z])(?<![a-z]{{3}})-(?=[ .'"*)]{{0,4}}$)  # A-, AB-
    | [<>](?=[ ]?[0-9])
    """,
    re.VERBOSE | re.ASCII,
)
_BLOCK = 256


class _Reading(NamedTuple):
    spelling: str
    without_articles: str
    units: tuple[str, ...]


def qa_hardened_em(answer: str, golds: Golds) -> float:
    """1.0 if the answer says the same as a gold, else 0.0. An empty answer, or one that says more, scores 0.

    Case, accents, dashes, quotes, spacing, articles, thousands separators and the order of day and month make no
    difference. Signs, decimal points, and the marks in `C#` or `A+` do.
    """
    said = _read(checked_text(answer))
    wanted = checked_golds(golds)
    return float(bool(said.spelling) and any(_agree(said, _read(gold)) for gold in wanted))


def _agree(said: _Reading, gold: _Reading) -> bool:
    if said.units and gold.units and said.units != gold.units:
        return False
    return said.spelling == gold.spelling or said.without_articles == gold.without_articles != ""


def _read(text: str) -> _Reading:
    folded = " ".join(apply_pinned(_fold, text).split())
    units = tuple(unit if len(unit) == 1 else "%" for unit in _UNIT.findall(folded))
    plain = _MONTH_FIRST.sub(r"\1 \2", _DAY_FIRST.sub(r"\2 \1", _UNIT.sub("", folded)))
    tokens = [(found.lastgroup, _spell(found)) for found in _TOKEN.finditer(plain)]
    # A text of marks alone, such as the band !!!, is its own spelling.
    spelling = "".join(token for _, token in tokens) or folded.replace(" ", "")
    return _Reading(spelling, "".join(token for kind, token in tokens if kind != "article"), units)


def _spell(found: re.Match[str]) -> str:
    """A token as it is compared. Words run together, so that spacing is free; numbers are bracketed and stay apart."""
    token = found[0]
    if found.lastgroup == "number":
        whole, _, fraction = token.replace(",", "").partition(".")
        return f"[{whole or 0}.{fraction}]" if fraction.strip("0") else f"[{whole or 0}]"
    return f"[{_NUMBER_WORDS[token]}]" if token in _NUMBER_WORDS else token


def _fold(text: str) -> str:
    if text.isascii():
        return text.lower().translate(_PLAIN)
    text = _POWER.sub("^", _FRACTION.sub(" ", text)).replace("´", "'").replace("™", " ")
    # Normalising sorts each run of combining marks in quadratic time, so the runs are kept short.
    text = "".join(unicodedata.normalize("NFKD", text[at : at + _BLOCK]) for at in range(0, len(text), _BLOCK))
    return "".join(map(_plain_character, _ACCENTS.sub("", text.casefold()).translate(_PLAIN)))


@functools.lru_cache(maxsize=4096)
def _plain_character(character: str) -> str:
    if character.isascii():
        return character
    category = unicodedata.category(character)
    if category == "Nd":
        return str(unicodedata.digit(character))
    return {"Pd": "-", "Pi": "'", "Pf": "'", "Cf": ""}.get(category, " " if category[0] in "PZ" else character)

"""Splitting text at Unicode's word boundaries (UAX #29), as Lucene 8's standard tokeniser does, in linear time."""

import itertools
import re
from collections.abc import Iterator

from agentbench.envs.retrieval.word_classes import classify

MAX_TOKEN_UNITS = 255
"""Lucene looks no further ahead than this many UTF-16 units, so it cuts a longer token into pieces."""

# The patterns below are over the classes of `word_classes`. Marks belong to the character before them.
_MARKS = "[XsZCTV]*+"
_CONNECTORS = f"(?:U{_MARKS})"
_LETTERS_AND_DIGITS = (
    f"(?:H{_MARKS}(?:q{_MARKS}|d{_MARKS}H{_MARKS})"
    f"|[AHL]{_MARKS}(?:[mbq]{_MARKS}[AHL]{_MARKS})*+"
    f"|[DN]{_MARKS}(?:[nbq]{_MARKS}[DN]{_MARKS})*+)++"
)
_RUN = f"(?:{_LETTERS_AND_DIGITS}|(?:K{_MARKS})++)"
_WORD = f"{_CONNECTORS}*+{_RUN}(?:{_CONNECTORS}++{_RUN}?)*+"
_EMOJI_MARKS = "[XsZC]*+"
_PICTURE = f"(?:(?:Z*+B{_EMOJI_MARKS})?E{_EMOJI_MARKS}|Z*+[PBL]{_EMOJI_MARKS}V?)"
_EMOJI = f"{_PICTURE}(?:(?:(?<=Z)|Z){_PICTURE})*+"
_KEYCAP = f"k(?:{_EMOJI_MARKS}VC|[XsZ]*+C){_EMOJI_MARKS}"
_TOKEN = re.compile(f"{_WORD}|I{_MARKS}|{_EMOJI}|{_KEYCAP}|R{_MARKS}R{_MARKS}|(?:[Ss]{_MARKS})++")
_EMOJI_TOKEN = re.compile(_EMOJI)
_START = re.compile("[AHLDNKUISsPBERkZ]")
_LEAD_IN = re.compile("U++|Z++|.")

_LOOSE_PUNCTUATION = re.compile(rb"[.,:;'](?!(?<=[A-Za-z][.:'])[A-Za-z]|(?<=[0-9][.,;'])[0-9])")
_BLANK_OTHERS = bytes(byte if re.match(rb"[\w.,:;']", bytes([byte])) else ord(" ") for byte in range(256))


def tokens(text: str) -> list[str]:
    """The words, numbers, ideographs and emoji of a text, in order."""
    if text.isascii():
        return _ascii_tokens(text)
    found: list[str] = []
    for plain, pieces in itertools.groupby(text.split(" "), str.isascii):
        found += (_ascii_tokens if plain else scan)(" ".join(pieces))
    return found


def _ascii_tokens(text: str) -> list[str]:
    """What `scan` gives, several times as fast."""
    found = _LOOSE_PUNCTUATION.sub(b" ", text.encode().translate(_BLANK_OTHERS)).decode().split()
    if len(text) > MAX_TOKEN_UNITS and max(map(len, found), default=0) > MAX_TOKEN_UNITS:
        return list(scan(text))
    return [token for token in found if token.strip("_")] if "_" in text else found


def scan(text: str) -> Iterator[str]:
    """The tokens of any text: at each place, the longest that starts there."""
    classes, at = classify(text), 0
    while start := _START.search(classes, at):
        at = start.start()
        end = reach = _token_end(classes, at, at + MAX_TOKEN_UNITS)
        if end - at > MAX_TOKEN_UNITS // 2:
            end = _token_end(classes, at, at + _characters_in_sight(text[at:end]))
        if end > at:
            yield text[at:end]
            at = end
        elif reach > at:
            at += 1
        elif run := _LEAD_IN.match(classes, at):
            # Of connectors or joiners that lead nowhere, only the last of a very long run may yet start a token.
            at = run.end() if run.end() - at < MAX_TOKEN_UNITS else run.end() - MAX_TOKEN_UNITS + 1


def _token_end(classes: str, at: int, limit: int) -> int:
    token = _TOKEN.match(classes, at, limit)
    end = token.end() if token else at
    if classes[at] == "L" and (emoji := _EMOJI_TOKEN.match(classes, at, limit)):
        return max(end, emoji.end())
    return end


def _characters_in_sight(text: str) -> int:
    units = text.encode("utf-16-le", "surrogatepass")[: 2 * MAX_TOKEN_UNITS]
    return len(units.decode("utf-16-le", "ignore"))

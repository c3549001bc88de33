"""Streaming the values of a JSON array, of JSON Lines, or of any JSON values one after another."""

import json
import re
from collections.abc import Iterator
from typing import Any

from agentbench.core.errors import DataError
from agentbench.data import limits
from agentbench.data.archives import DamageError

_SPACE = re.compile(r"[\s\ufeff\x1a]*")
_DECODER = json.JSONDecoder(strict=False)
_LONGEST_TOKEN = 16


class JsonValues:
    """Iterates over (row, line, value), holding about one value's text at a time. Top-level arrays are flattened."""

    def __init__(self, pieces: Iterator[str], label: str) -> None:
        self._pieces, self._label = pieces, label
        self._text, self._at = "", 0
        self._row = self._line = 1
        self._damage: DamageError | None = None

    def __iter__(self) -> Iterator[tuple[int, int, Any]]:
        while first := self._peek():
            if first != "[":
                yield self._value()
                continue
            self._at += 1
            while self._peek() != "]":
                yield self._value()
                if (after := self._peek()) == ",":
                    self._at += 1
                elif after != "]":
                    raise self._error("a comma is missing before this row" if after else "the file is cut short")
            self._at += 1

    def entries(self) -> Iterator[tuple[int, int, str, Any]]:
        """Instead of iterating: (row, line, key, value) for each entry of a file that is one object, of any size."""
        if self._peek() != "{":
            start = self._text[self._at : self._at + 30].partition("\n")[0]
            raise self._error(f"expected one JSON object, not {start!r}" if start else "the file is empty")
        self._at += 1
        while (first := self._peek()) != "}":
            if first != '"':
                raise self._error("a key must be in double quotes" if first else "the file is cut short")
            row, line, key = self._value()
            self._row = row
            if (after := self._peek()) != ":":
                raise self._error("a colon is missing after the key" if after else "the file is cut short")
            self._at += 1
            self._peek()
            yield row, line, key, self._value()[2]
            if (after := self._peek()) == ",":
                self._at += 1
            elif after != "}":
                raise self._error("a comma is missing before this row" if after else "the file is cut short")
        self._at += 1
        if self._peek():
            raise self._error("more follows the object's end; the file must be one JSON object")

    def _value(self) -> tuple[int, int, Any]:
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                unfinished = error.msg.startswith("Unterminated") or error.pos >= len(self._text) - _LONGEST_TOKEN
                if unfinished and self._read_more():
                    continue
                if error.msg.startswith("Unterminated") or not self._text[error.pos :].strip():
                    raise self._error("the file is cut short, or a quote or bracket is not closed") from None
                near = self._text[error.pos : error.pos + 20].partition("\n")[0]
                raise self._error(f"not valid JSON: {error.msg.removesuffix(' at').lower()} near {near!r}") from None
            except RecursionError:
                raise self._too_deep() from None
            except ValueError:
                raise self._error("a number has too many digits") from None
            # A bare number may go on in the next piece.
            if end < len(self._text) - _LONGEST_TOKEN or isinstance(value, dict) or not self._read_more():
                break
        text, start = self._text, self._at
        if end - start > limits.MAX_ROW_CHARACTERS:
            raise self._too_long()
        if text.count("[", start, end) + text.count("{", start, end) > limits.MAX_NESTING and _nests_too_deep(value):
            raise self._too_deep()
        found = (self._row, self._line, value)
        self._row += 1
        self._move(end)
        return found

    def _peek(self) -> str:
        """Skip white space, and return the next character, or "" at the end."""
        while True:
            if space := _SPACE.match(self._text, self._at):
                self._move(space.end())
            if self._at < len(self._text):
                return self._text[self._at]
            if not self._read_more():
                return ""

    def _move(self, end: int) -> None:
        self._line += self._text.count("\n", self._at, end)
        self._at = end

    def _read_more(self) -> bool:
        """At least double the text in hand, so that parsing a long value again and again takes linear time."""
        held = len(self._text) - self._at
        if held > limits.MAX_ROW_CHARACTERS:
            raise self._too_long()
        more, size = [], 0
        try:
            for piece in self._pieces:
                more.append(piece)
                size += len(piece)
                if size >= held or held + size > limits.MAX_ROW_CHARACTERS:
                    break
        except DamageError as damage:
            self._damage = damage
        if more:
            self._text, self._at = "".join([self._text[self._at :], *more]), 0
        elif self._damage:
            raise self._error(self._damage.cause)
        return bool(more)

    def _too_long(self) -> DataError:
        return self._error(f"the row is over the limit of {limits.MAX_ROW_CHARACTERS:,} characters; use JSON Lines")

    def _too_deep(self) -> DataError:
        return self._error(f"lists and objects are nested over the limit of {limits.MAX_NESTING} deep")

    def _error(self, cause: str) -> DataError:
        return DataError(f"{place(self._label, self._row, self._line)}: {cause}")


def place(label: str, row: int, line: int) -> str:
    """How a message names a row: by its number, and by its line where that tells more."""
    return f"{label}, row {row}" if line in (row, 0, 1) else f"{label}, row {row} (line {line})"


def _nests_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(limits.MAX_NESTING):
        inner = (item for outer in level for item in (outer.values() if isinstance(outer, dict) else outer))
        level = [item for item in inner if isinstance(item, dict | list)] if isinstance(value, dict | list) else []
        if not level:
            return False
    return True

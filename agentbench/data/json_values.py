"""The values in JSON text: JSON Lines, an array, or several values one after another.

The standard library parses each line of JSON Lines, and any other document that is within the limit of a row. A larger
document is streamed through ijson, which takes only strict JSON.
"""

import itertools
import json
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from agentbench.core.errors import DataError
from agentbench.data import limits
from agentbench.data.archives import DamageError
from agentbench.data.report import place
from agentbench.data.text import split_lines

# Files that were joined keep their byte order marks, and DOS ends a file with Ctrl-Z.
_SPACE = re.compile(r"[\s\ufeff\x1a]*")
_DECODER = json.JSONDecoder(strict=False)


def json_values(pieces: Iterator[str], label: str) -> Iterator[tuple[int, int, Any]]:
    """The (row, line, value) of each value, with top-level arrays flattened. The line is 0 where it is not known."""
    row = 1
    try:
        for line, value in _values(pieces, label):
            if _nests_too_deep(value):
                raise DataError(f"{place(label, row, line)}: {_too_deep()}")
            yield row, line, value
            row += 1
    except DamageError as damage:
        raise DataError(f"{label}, row {row}: {damage.cause}") from None


def json_entries(pieces: Iterator[str], label: str) -> Iterator[tuple[str, Any]]:
    """The keys and values of a file that is one JSON object, of any size."""
    start = deque[str]()
    if _read_ahead(start, pieces):
        values = [value for _, value in _parse("".join(start), label, 1)]
        if len(values) != 1 or not isinstance(values[0], dict):
            raise DataError(f"{label}, line 1: {'must be one JSON object' if values else 'the file is empty'}")
        entries: Iterable[tuple[str, Any]] = values[0].items()
    elif _first_character(start) != "{":
        raise DataError(f"{label}, line 1: must be one JSON object")
    else:
        import ijson

        entries = _stream(_drain(start, pieces), label, lambda found: ijson.kvitems_coro(found, "", use_float=True))
    for row, (key, value) in enumerate(entries, 1):
        if _nests_too_deep(value):
            raise DataError(f"{label}, row {row}: {_too_deep()}")
        yield key, value


def _values(pieces: Iterator[str], label: str) -> Iterator[tuple[int, Any]]:
    start = deque[str]()
    _read_ahead(start, pieces, until=lambda piece: "\n" in piece.lstrip())
    if _starts_with_a_whole_line(start):
        for number, line in enumerate(split_lines(_drain(start, pieces), label), 1):
            yield from _flatten(_parse(line, label, number))
    elif _read_ahead(start, pieces):
        yield from _flatten(_parse("".join(_drain(start, pieces)), label, 1))
    else:
        import ijson

        prefix = "item" if _first_character(start) == "[" else ""
        rows = _stream(
            _drain(start, pieces),
            label,
            lambda found: ijson.items_coro(found, prefix, use_float=True, multiple_values=not prefix),
        )
        yield from zip(itertools.repeat(0), rows)


def _read_ahead(start: deque[str], pieces: Iterator[str], until: Callable[[str], bool] = lambda _: False) -> bool:
    """Add pieces to `start` up to the limit of a row, and tell whether the text ended before that."""
    size = sum(map(len, start))
    while size <= limits.MAX_ROW_CHARACTERS and not (start and until(start[-1])):
        if (piece := next(pieces, None)) is None:
            return True
        start.append(piece)
        size += len(piece)
    return False


def _drain(start: deque[str], pieces: Iterator[str]) -> Iterator[str]:
    """All the text. What was read ahead is freed as it is used."""
    while start:
        yield start.popleft()
    yield from pieces


def _first_character(start: Iterable[str]) -> str:
    return next((text[0] for piece in start if (text := piece.lstrip())), "")


def _starts_with_a_whole_line(start: deque[str]) -> bool:
    """Whether the first line is an object by itself, as in JSON Lines."""
    if _first_character(start) != "{" or "\n" not in start[-1]:
        return False
    try:
        _DECODER.raw_decode("".join(start).lstrip().partition("\n")[0])
    except (ValueError, RecursionError):
        return False
    return True


def _parse(text: str, label: str, line: int) -> Iterator[tuple[int, Any]]:
    """The (line, value) of each value in a text that starts on the line `line` of its file."""
    start = end = 0
    while (space := _SPACE.match(text, end)) and space.end() < len(text):
        line += text.count("\n", start, space.end())
        start = space.end()
        try:
            value, end = _DECODER.raw_decode(text, start)
        except json.JSONDecodeError as error:
            line += text.count("\n", start, min(error.pos, len(text.rstrip())))
            if error.msg.startswith("Unterminated") or not text[error.pos :].strip():
                cause = "the file is cut short, or a quote or bracket is not closed"
            else:
                near = text[error.pos : error.pos + 20].partition("\n")[0]
                problem = error.msg.removesuffix(" at").lower()
                cause = f"not valid JSON: {problem} at column {error.colno}, near {near!r}"
            raise DataError(f"{label}, line {line}: {cause}") from None
        except RecursionError:
            raise DataError(f"{label}, line {line}: {_too_deep()}") from None
        except ValueError:
            raise DataError(f"{label}, line {line}: a number has too many digits") from None
        yield line, value


def _flatten(values: Iterable[tuple[int, Any]]) -> Iterator[tuple[int, Any]]:
    for line, value in values:
        if isinstance(value, list):
            yield from zip(itertools.repeat(0), value)
        else:
            yield line, value


def _stream(pieces: Iterator[str], label: str, make_parser: Callable[[Any], Any]) -> Iterator[Any]:
    """What an ijson parser finds in the text. `make_parser` gets the list that the parser is to fill."""
    import ijson

    found = ijson.sendable_list()
    parser, row, held = make_parser(found), 1, 0
    try:
        for piece in filter(None, pieces):
            parser.send(piece.encode())
            held = 0 if found else held + len(piece)
            if held > limits.MAX_ROW_CHARACTERS:
                cause = f"the row is over the limit of {limits.MAX_ROW_CHARACTERS:,} characters; use JSON Lines"
                raise DataError(f"{label}, row {row}: {cause}")
            yield from found
            row += len(found)
            found.clear()
        parser.close()
    except (ijson.JSONError, UnicodeError) as error:
        problem = " ".join(str(error).split("\n")[0].split())
        cause = "the file is cut short" if "EOF" in problem else f"not valid JSON ({problem})"
        hint = "" if "EOF" in problem else "; a document of this size cannot hold NaN, but JSON Lines can"
        raise DataError(f"{label}, row {row + len(found)}: {cause}{hint}") from None
    yield from found


def _too_deep() -> str:
    return f"lists and objects are nested over the limit of {limits.MAX_NESTING} deep"


def _nests_too_deep(value: Any) -> bool:
    level = [value] if type(value) in (dict, list) else []
    for _ in range(limits.MAX_NESTING):
        level = [
            item
            for outer in level
            for item in (outer.values() if type(outer) is dict else outer)
            if type(item) is dict or type(item) is list
        ]
        if not level:
            return False
    return True

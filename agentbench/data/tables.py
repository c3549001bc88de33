"""Reading delimited text, with the delimiter and the header found by the names of its columns."""

import csv
import io
import re
from collections import deque
from collections.abc import Collection, Iterator

from agentbench.core.errors import DataError, brief
from agentbench.data import limits
from agentbench.data.archives import DamageError
from agentbench.data.json_values import place

_DELIMITERS = "\t,;|"
_LONGEST_HEADER = 1 << 16


def column_name(name: str) -> str:
    """The form in which names are compared: `Golden Answers` is `golden_answers`."""
    return "_".join(name.replace("-", " ").replace("\ufeff", "").lower().split())


class Table:
    """Iterates over (row, line, fields). The header is the first line that has one of the `columns`."""

    def __init__(self, pieces: Iterator[str], label: str, columns: Collection[str]) -> None:
        self._label, self._columns = label, columns
        self._source = self._split(pieces)
        self._again: deque[str] = deque()
        self._taken: list[str] = []
        self._row = self._line = 1
        self._held = 0
        csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_ROW_CHARACTERS))

    def __iter__(self) -> Iterator[tuple[int, int, dict[str, str]]]:
        delimiter, header = self._header()
        names = [column_name(cell) for cell in header]
        if twice := [name for name in names if name and names.count(name) > 1]:
            raise DataError(f"{self._label}, line {self._line}: the header has the column {twice[0]!r} twice")
        needed = max(number for number, name in enumerate(names, 1) if name)
        for cells in self._records(delimiter):
            if not "".join(cells).strip() or cells == header:
                continue
            # Editors that trim trailing white space take the tabs of empty last cells with it.
            trimmed = delimiter == "\t" and self._taken[-1].endswith("\n")
            if (len(cells) < needed and not trimmed) or "".join(cells[len(names) :]).strip():
                shown = brief(self._taken[0].strip(), 40)
                cure = "it may be cut short" if len(cells) < needed else f"quote any text that holds {delimiter!r}"
                raise self._error(f"has {len(cells)} fields, but the header has {needed}: {shown}; {cure}")
            cells += [""] * (len(names) - len(cells))
            yield self._row, self._line, {name: cell for name, cell in zip(names, cells, strict=False) if name}
            self._row += 1

    def _header(self) -> tuple[str, list[str]]:
        first, tried = "", 0
        for line in self._lines():
            if line.strip():
                first, tried = first or line.strip(), tried + 1
                if re.match(r'\s*(\[\s*)?\{\s*"|\s*[\[{]\s*$', line):
                    cause = f"JSON starts here, after {brief(first)}; remove all that is not JSON"
                    raise DataError(f"{self._label}, line {self._line}: {cause}")
                if found := self._as_header(line):
                    return found
            if tried >= limits.MAX_HEADER_LINE:
                break
            self._next_record()
        if not first:
            raise DataError(f"{self._label}, row 1: the file is empty")
        wanted = " or ".join(map(repr, self._columns))
        cause = f"is neither JSON nor a table whose header has {wanted}; it starts with {brief(first)}"
        raise DataError(f"{self._label}, row 1: {cause}")

    def _as_header(self, line: str) -> tuple[str, list[str]] | None:
        if len(line) > _LONGEST_HEADER:
            return None
        readings = [(mark, next(csv.reader([line], delimiter=mark, skipinitialspace=True))) for mark in _DELIMITERS]
        fitting = [(mark, cells) for mark, cells in readings if any(column_name(c) in self._columns for c in cells)]
        return max(fitting, key=lambda reading: len(reading[1]), default=None)

    def _records(self, delimiter: str) -> Iterator[list[str]]:
        reader = csv.reader(self._lines(), delimiter=delimiter, strict=True, skipinitialspace=True)
        while True:
            self._next_record()
            try:
                yield next(reader)
            except StopIteration:
                return
            except csv.Error as error:
                if "end of data" in str(error):
                    raise self._error("the file is cut short, or a quote is not closed") from None
                if delimiter != "\t":
                    raise self._error("a quote inside quotes must be doubled") from None
                # Many TSV files use no quoting, so a quote at the start of a cell is just text.
                self._again.extendleft(reversed(self._taken[1:]))
                del self._taken[1:]
                yield self._taken[0].rstrip("\n").split("\t")
                reader = csv.reader(self._lines(), delimiter=delimiter, strict=True, skipinitialspace=True)

    def _next_record(self) -> None:
        self._line += len(self._taken)
        self._taken.clear()
        self._held = 0

    def _lines(self) -> Iterator[str]:
        while line := (self._again.popleft() if self._again else next(self._source, "")):
            self._taken.append(line)
            self._held += len(line)
            self._check_length(self._held)
            yield line

    def _split(self, pieces: Iterator[str]) -> Iterator[str]:
        begun: list[str] = []
        size = 0
        try:
            for piece in pieces:
                for part in io.StringIO(piece, newline="\n"):
                    begun.append(part)
                    size += len(part)
                    self._check_length(size)
                    if part.endswith("\n"):
                        yield "".join(begun)
                        begun, size = [], 0
        except DamageError as damage:
            raise self._error(damage.cause) from None
        yield "".join(begun).rstrip("\x1a")

    def _check_length(self, size: int) -> None:
        if size > limits.MAX_ROW_CHARACTERS:
            raise self._error(f"the row is over the limit of {limits.MAX_ROW_CHARACTERS:,} characters")

    def _error(self, cause: str) -> DataError:
        return DataError(f"{place(self._label, self._row, self._line)}: {cause}")

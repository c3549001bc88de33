"""Tables: finding the header of a sheet or of delimited text, and splitting such text into cells."""

import csv
import itertools
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from agentbench.core.errors import DataError, brief
from agentbench.data import limits
from agentbench.data.archives import DamageError
from agentbench.data.columns import column_name
from agentbench.data.report import Report, place

_DELIMITERS = "\t,;|"
_LONGEST_HEADER = 1 << 16
_ESCAPED_QUOTE = re.compile(r'(?:^|[\t,;|])"[^"]*\\"')  # As R's write.table writes a quote inside quotes.

T = TypeVar("T")
Records = Iterator[tuple[int, int, dict[str, Any]]]
"""The (row, line, fields) of each row of a file."""


class Schema(NamedTuple):
    """What a reader expects of a file's columns."""

    keys: Collection[str]
    """Names of which a record has at least one. They tell the header from any titles above it."""
    name_columns: Callable[[Sequence[str]], Sequence[str] | None] = lambda cells: None
    """Given the first row of a sheet or TSV without a header, the names of its columns if their content shows them."""
    by_position: bool = False
    """Whether the user has said that tables have no header. Their columns are then called `0`, `1` and so on."""
    line_column: str = ""
    """If set, each line of a `.txt` file that is no table is a row with this one column."""
    hint: str = ""
    """How the user can name other columns."""
    least_columns: int = 1
    """A line with fewer cells is taken for a title, if a header with enough follows."""

    def is_header(self, cells: Iterable[Any]) -> bool:
        """Whether a row of cells, or the keys of an object, hold one of the expected names."""
        return any(isinstance(cell, str) and len(cell) < 200 and column_name(cell) in self.keys for cell in cells)

    def choose_header(self, candidates: Iterable[tuple[T, Sequence[Any]]]) -> tuple[T, Sequence[Any]] | None:
        """The header among these rows of cells, each of which comes with a value of the caller's."""
        fitting = [each for each in candidates if self.is_header(each[1])]
        wide = (each for each in fitting if sum(cell != "" for cell in each[1]) >= self.least_columns)
        return next(wide, fitting[0] if fitting else None)

    def no_header(self, first: object) -> str:
        """Why a table that starts with `first` cannot be read."""
        wanted = " or ".join(map(repr, self.keys))
        return f"has no header with {wanted}; it starts with {brief(first)}" + (f"; {self.hint}" if self.hint else "")


class Header:
    """The names of a table's columns. It turns rows of cells into records."""

    def __init__(self, cells: Sequence[Any], where: str) -> None:
        self.cells = list(cells)
        self.names = [column_name(str(cell)) for cell in cells]
        self.width = max(number for number, name in enumerate(self.names, 1) if name)
        """How many cells a row has, up to the last column with a name."""
        seen: set[str] = set()
        for name in filter(None, self.names):
            if name in seen:
                raise DataError(f"{where}: the header has the column {name!r} twice")
            seen.add(name)

    def fields(self, cells: Sequence[Any], report: Report) -> dict[str, Any] | None:
        """The record of a row, or `None` if the row is blank or repeats the header."""
        if all(isinstance(cell, str) and not cell.strip() for cell in cells):
            return None
        if cells == self.cells:
            report.skip("repeated header(s)")
            return None
        fields = dict(zip(self.names, itertools.chain(cells, itertools.repeat("")), strict=False))
        if fields.pop("", None) is not None:
            # An unnamed first column is a data frame's index.
            unnamed = (cell for name, cell in zip(self.names[1:], cells[1:], strict=False) if not name)
            for cell in filter(lambda cell: str(cell).strip(), unnamed):
                report.skip("cell(s) in a column without a name", str(cell))
        return fields


def delimited_records(lines: Iterator[str], label: str, schema: Schema, report: Report, *, plain: bool) -> Records:
    """The records of CSV, TSV and the like. `plain` says that a file which is no table may have a row on each line."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_ROW_CHARACTERS))
    numbered = enumerate(lines, 1)
    row = 1
    try:
        start = _opening(numbered, label)
        found = _find_header(start, label, schema, report, plain=plain)
        rest = itertools.chain(start, numbered)
        if found:
            table = _Delimited(rest, label, *found)
            for line, cells in table:
                if (fields := table.header.fields(cells, report)) is not None:
                    yield row, line, fields
                    row = table.row = row + 1
        elif plain and not re.match(r"\s*<|.*\t", start[0][1]):
            report.used("the lines of", [label.rpartition("/")[2]])
            for line, text in rest:
                if text.strip():
                    yield row, line, {schema.line_column: text.removesuffix("\n")}
                    row += 1
        else:
            raise DataError(f"{label}, row 1: is not JSON, and {schema.no_header(start[0][1].strip())}")
    except DamageError as damage:
        raise DataError(f"{label}, row {row}: {damage.cause}") from None


def _opening(numbered: Iterator[tuple[int, str]], label: str) -> list[tuple[int, str]]:
    """The lines among which the header must stand, from the first that is not blank."""
    start, filled, size = [], 0, 0
    for number, line in itertools.dropwhile(lambda pair: not pair[1].strip(), numbered):
        start.append((number, line))
        filled, size = filled + bool(line.strip()), size + len(line)
        if filled >= limits.MAX_HEADER_LINE or size > limits.MAX_HEADER_LINE * _LONGEST_HEADER:
            break
    if not start:
        raise DataError(f"{label}, row 1: the file is empty")
    return start


def _find_header(
    start: list[tuple[int, str]], label: str, schema: Schema, report: Report, *, plain: bool
) -> tuple[str, Header] | None:
    """The delimiter and the header, which is removed from `start` with the lines above it."""
    first = start[0][1]
    tabbed = next(csv.reader([first[:_LONGEST_HEADER]], delimiter="\t", quoting=csv.QUOTE_NONE))
    if not (schema.by_position or schema.is_header(tabbed)) and (names := schema.name_columns(tabbed)):
        return "\t", Header(names, label)
    candidates: list[tuple[tuple[int, str], list[str]]] = []
    for index, (number, line) in enumerate(start[:1] if schema.by_position else start):
        if not candidates and re.match(r'\s*(\[\s*)?\{\s*"|\s*[\[{]\s*$', line):
            cause = f"JSON starts here, after {brief(first.strip())}; remove all that is not JSON"
            raise DataError(f"{label}, line {number}: {cause}")
        if fitting := [reading for reading in _readings(line) if schema.is_header(reading[1])]:
            delimiter, cells = max(fitting, key=lambda reading: len(reading[1]))
            # In plain text, a heading or a sentence may well have the word "text" or "contents".
            if not plain or (all(len(cell.split()) <= 2 for cell in cells) and (index == 0 or len(cells) > 1)):
                candidates.append(((index, delimiter), cells))
    if chosen := schema.choose_header(candidates):
        (index, delimiter), header = chosen
        for _, line in start[: index + schema.by_position]:
            if (title := line.strip(f'{delimiter}" \n')) and not title.startswith("sep="):
                report.skip("header(s)" if schema.by_position else "line(s) above a header", title)
        where = f"{label}, line {start[index][0]}"
        del start[: index + 1]
        return delimiter, Header(range(len(header)) if schema.by_position else header, where)
    # Text holds commas and semicolons, so the first delimiter that divides the line counts.
    divided = (reading for reading in _readings(first) if len(reading[1]) > 1)
    if schema.by_position and (reading := next(divided, None)):
        return reading[0], Header(range(len(reading[1])), label)
    return None


def _readings(line: str) -> list[tuple[str, list[str]]]:
    """The cells that each delimiter would make of a line."""
    if len(line) > _LONGEST_HEADER:
        return []
    return [(mark, next(csv.reader([line], delimiter=mark, skipinitialspace=True), [])) for mark in _DELIMITERS]


class _Delimited:
    """Iterates over the (line, cells) of the rows below a header."""

    def __init__(self, lines: Iterator[tuple[int, str]], label: str, delimiter: str, header: Header) -> None:
        self._lines, self._label, self._delimiter = lines, label, delimiter
        self._ahead: tuple[int, str] | None = None
        self._line = 0
        self.header = header
        self.row = 1
        """The number of the row being read, for messages."""

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        width = self.header.width
        while taken := self._take():
            self._line, line = taken
            cells = self._cells(line)
            # Editors that trim trailing white space take the tabs of empty last cells with it.
            short = len(cells) < width and not (self._delimiter == "\t" and line.endswith("\n"))
            if (short and "".join(cells).strip()) or "".join(cells[width:]).strip():
                hint = (
                    "it may be cut short"
                    if short
                    else f"quote any text that holds {self._delimiter!r}, or name the column"
                )
                shown = brief(line.strip(), 40)
                raise self._error(f"has {len(cells)} fields, but the header has {width}: {shown}; {hint}")
            yield self._line, cells

    def _take(self) -> tuple[int, str] | None:
        taken, self._ahead = self._ahead or next(self._lines, None), None
        return taken

    def _parse(self, lines: list[str]) -> list[str] | None:
        """The cells of a row, or `None` if a quote is still open at the end of its lines."""
        try:
            return next(csv.reader(lines, delimiter=self._delimiter, strict=True, skipinitialspace=True), [])
        except csv.Error as error:
            if "end of data" in str(error):
                return None
            raise

    def _cells(self, line: str) -> list[str]:
        try:
            cells = self._parse([line])
        except csv.Error:
            if _ESCAPED_QUOTE.search(line):
                return next(csv.reader([line], delimiter=self._delimiter, escapechar="\\", doublequote=False))
            if self._delimiter != "\t":
                raise self._error("a quote inside quotes must be doubled") from None
        else:
            if cells is not None:
                return cells
            if self._delimiter != "\t" or not self._is_whole_without_quoting(line):
                return self._spanning_cells(line)
        # Many TSV files use no quoting, so that a quote at the start of a cell is just text.
        return line.removesuffix("\n").split("\t")

    def _is_whole_without_quoting(self, line: str) -> bool:
        """Whether a line of TSV that opens a quote has all its cells, and so has the next line if there is one."""
        self._ahead = self._take()
        lines = [line, self._ahead[1]] if self._ahead else [line]
        tabs = len(self.header.names) - 1
        return tabs > 0 and line.endswith("\n") and all(each.count("\t") == tabs for each in lines)

    def _spanning_cells(self, first: str) -> list[str]:
        """The cells of a row in which a quoted cell goes on over line ends."""
        unclosed = f"a quote is not closed: {brief(first.strip(), 40)}; double any quote that is part of a cell's text"
        lines, size, tries = [first], len(first), len(self.header.names)
        while (taken := self._take()) and tries:
            lines.append(taken[1])
            size += len(taken[1])
            if size > limits.MAX_ROW_CHARACTERS or len(lines) > limits.MAX_ROW_LINES:
                most = f"{limits.MAX_ROW_CHARACTERS:,} characters or {limits.MAX_ROW_LINES:,} lines"
                raise self._error(f"the row is over the limit of {most}, or {unclosed}")
            if '"' not in taken[1].replace('""', ""):
                continue
            try:
                cells = self._parse(lines)
            except csv.Error:
                break
            if cells is not None:
                if self._swallows_rows(lines):
                    break
                return cells
            tries -= 1
        raise self._error(unclosed if taken else f"the file is cut short, or {unclosed}")

    def _swallows_rows(self, lines: list[str]) -> bool:
        """Whether the lines inside a quoted cell look like rows, so that two stray quotes have joined them."""
        lines = [line for line in lines if line.strip()]
        if self.header.width < 2 or any(line.count(self._delimiter) < self.header.width - 1 for line in lines):
            return False
        starts = (line.partition(self._delimiter)[0].strip('" ') for line in lines)
        shapes = {"?" if start.endswith("?") else re.sub("[0-9]+", "0", start) for start in starts}
        return self._delimiter == "\t" or len(shapes) == 1

    def _error(self, cause: str) -> DataError:
        return DataError(f"{place(self._label, self.row, self._line)}: {cause}")

"""The syntax of TSPLIB files: `KEY : value` lines, and sections of numbers."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from agentbench.core.errors import DataError, brief, suggest
from agentbench.envs.combinatorial.formats.documents import MAX_TOTAL, Document, Line

MAX_MATRIX_NODES = 4000

_KEYWORD = re.compile(r"([A-Za-z][A-Za-z0-9_]*)\s*(:?)\s*(.*)")
# A triangle by columns lists the same numbers as the opposite one by rows. Each is (upper by rows, has a diagonal).
_TRIANGLES = {
    "UPPER_ROW": (True, False),
    "LOWER_ROW": (False, False),
    "UPPER_DIAG_ROW": (True, True),
    "LOWER_DIAG_ROW": (False, True),
    "UPPER_COL": (False, False),
    "LOWER_COL": (True, False),
    "UPPER_DIAG_COL": (False, True),
    "LOWER_DIAG_COL": (True, True),
}


@dataclass(frozen=True)
class Entry:
    """A key with its value, or a section with its lines."""

    key: str
    line: Line
    value: str
    body: list[Line]

    def words(self) -> Iterator[tuple[Line, str]]:
        """A section's words, whatever its line breaks."""
        return ((line, word) for line in self.body for word in line.text.split())


class Tsplib:
    """The entries of one file. Unknown keys are kept and do no harm."""

    def __init__(self, document: Document) -> None:
        self.entries: dict[str, Entry] = {}
        self._last = Line(document.label, 1, "")
        section: Entry | None = None
        ended = False
        for line in document.lines():
            if ended:
                raise line.error("there is text after EOF; keep one instance in a file")
            self._last = line
            key, colon, value = found.groups() if (found := _KEYWORD.fullmatch(line.text)) else ("", "", "")
            key = key.upper()
            if key == "EOF":
                ended = True
            elif key.endswith("_SECTION"):
                section = self._add(Entry(key, line, "", [line._replace(text=value)] if value else []))
            elif colon:
                section = None
                self._add(Entry(key, line, value, []))
            elif section:
                section.body.append(line)
            else:
                raise line.error(f"expected `KEY : value` or a section of an OPLib file, but found {brief(line.text)}")

    def _add(self, entry: Entry) -> Entry:
        first = self.entries.setdefault(entry.key, entry)
        if first is not entry and entry.key != "COMMENT" and (first.value != entry.value or not entry.value):
            raise entry.line.error(f"{entry.key} was already given on line {first.line.number}; remove one")
        return entry

    def require(self, key: str) -> Entry:
        """An entry that must be there."""
        if key not in self.entries:
            raise self._last.error(f"the file ends without {key}; add it, or copy the file again if it is cut short")
        return self.entries[key]

    def node_rows(self, key: str, size: int, *columns: str) -> list[tuple[Line, list[str]]]:
        """The words after each node's number in a section with a line for each node, in the order of the numbers."""
        section = self.require(key)
        rows: dict[int, tuple[Line, list[str]]] = {}
        for line in section.body:
            word, *rest = line.fields("node", *columns)
            node = line.whole(word, "the node's number", 1, size)
            if node in rows:
                raise line.error(f"node {node} was already given on line {rows[node][0].number}; remove one")
            rows[node] = line, rest
        if len(rows) < size:
            missing = next(node for node in range(1, size + 1) if node not in rows)
            raise section.line.error(f"{key} lacks node {missing} of {size}; add it, or correct DIMENSION")
        return [rows[node] for node in range(1, size + 1)]

    def node_list(self, key: str, size: int) -> list[int]:
        """The nodes, counted from 0, of a section that -1 ends."""
        words = list(self.require(key).words())
        if words and words[-1][1] == "-1":
            words.pop()
        return [line.whole(word, "the node's number", 1, size) - 1 for line, word in words]

    def matrix(self, size: int) -> NDArray[np.int64]:
        """The explicit distances, in any of the nine formats, with 0 on the diagonal."""
        entry, section = self.require("EDGE_WEIGHT_FORMAT"), self.require("EDGE_WEIGHT_SECTION")
        form, forms = entry.value.upper(), ("FULL_MATRIX", *_TRIANGLES)
        if form not in forms:
            raise entry.line.error(f"EDGE_WEIGHT_FORMAT is {brief(entry.value)}; {suggest(form, forms)}")
        if size > MAX_MATRIX_NODES:
            raise section.line.error(f"a matrix may have {MAX_MATRIX_NODES} nodes, not {size}; give coordinates")
        cells = np.ones((size, size), dtype=bool)
        if form in _TRIANGLES:
            upper, diagonal = _TRIANGLES[form]
            cells = np.triu(cells, 1 - diagonal) if upper else np.tril(cells, diagonal - 1)
        most = MAX_TOTAL // (size + 1)
        numbers = np.fromiter((line.whole(word, "a distance", 0, most) for line, word in section.words()), np.int64)
        if len(numbers) != (needed := np.count_nonzero(cells)):
            raise section.line.error(
                f"{form} of {size} nodes takes {needed} numbers, but there are {len(numbers)}; "
                "correct them, DIMENSION or EDGE_WEIGHT_FORMAT"
            )
        matrix = np.zeros((size, size), dtype=np.int64)
        matrix[cells] = numbers
        np.fill_diagonal(matrix, 0)
        if form in _TRIANGLES:
            return matrix + matrix.T
        if not np.array_equal(matrix, matrix.T):
            raise _asymmetry(section, matrix)
        return matrix


def _asymmetry(section: Entry, matrix: NDArray[np.int64]) -> DataError:
    place = int(np.argmax(matrix != matrix.T))
    row, column = divmod(place, len(matrix))
    line = next(line for count, (line, _) in enumerate(section.words()) if count == place)
    return line.error(
        f"node {row + 1} is {matrix[row, column]} from node {column + 1}, but the way back is {matrix[column, row]}; "
        "make the matrix symmetric"
    )

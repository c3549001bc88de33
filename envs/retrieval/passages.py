"""`Passage` and `Hit`, and reading them from files, from Python objects and from a server's answers."""

import datetime
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Integral, Real
from pathlib import Path
from typing import Any, NamedTuple

from agentbench.core.errors import DataError, brief, suggest
from agentbench.core.progress import progress
from agentbench.data.columns import Columns, by_position, field_names
from agentbench.data.records import read_rows
from agentbench.data.report import Report
from agentbench.data.tables import Schema


class _Names(NamedTuple):
    """The columns that may hold each part of a passage. The first that is filled counts."""

    text: tuple[str, ...]
    title: tuple[str, ...]
    id: tuple[str, ...]


_KNOWN = _Names(
    text=("contents", "text", "passage", "paragraph_text", "content", "page_content"),
    title=("title",),
    id=("id", "_id", "docid", "doc_id", "pid"),
)
ROLES = _Names._fields


class Passage(NamedTuple):
    """One searchable text."""

    id: str
    title: str
    text: str


class Hit(NamedTuple):
    """A passage that a search found. A higher score is a better match."""

    id: str
    title: str
    text: str
    score: float


class ShapeError(Exception):
    """A value is not a passage or a hit. The code that catches this error adds where the value came from."""


def read_passages(path: Path, columns: Columns, encoding: str, report: Report) -> Iterator[Passage]:
    """Stream the passages of a file, folder or archive. A row without an id gets its position, from 0."""
    named = _Names(*(field_names(columns, role) or default for role, default in _KNOWN._asdict().items()))
    hint = "name the column of the text, as in columns=text=NAME, or by position from 0 if there is no header"
    keys = _KNOWN.text if by_position(columns) else [name.partition(".")[0] for name in named.text]
    nested = [name for names in named for name in names if "." in name]
    schema = Schema(keys, _msmarco_columns, by_position(columns), "" if columns else "text", hint)
    size, label = path.stat().st_size if path.is_file() else None, ""
    with progress(f"Reading {path.name}", total=size, unit="B") as bar:
        for position, row in enumerate(read_rows(path, schema, encoding=encoding, report=report, on_read=bar.update)):
            for name in nested:
                outer, _, inner = name.partition(".")
                if isinstance(holder := row.fields.get(outer), dict) and inner in holder:
                    row.fields[name] = holder[inner]
            try:
                if row.label != label:
                    label = row.label
                    _note_columns(row.fields, columns, named, report)
                yield _from_fields(row.fields, str(position), named)
            except ShapeError as error:
                raise row.error(str(error)) from None


def _msmarco_columns(cells: Sequence[str]) -> Sequence[str] | None:
    """Name the columns of MS MARCO's collection, which has no header and an id and a text on each line."""
    return ("id", "text") if len(cells) == 2 and re.fullmatch(r"[\w.-]*[0-9]", cells[0]) else None


def _note_columns(fields: Mapping[str, Any], columns: Columns, named: _Names, report: Report) -> None:
    """Report which columns the first row of a file has, and refuse it if it lacks one that the user named."""
    for role, names in named._asdict().items():
        present = [name for name in names if name in fields][:1]
        if role in columns and not present:
            raise ShapeError(f"has no column {names[0]!r} for {role}; {suggest(names[0], fields)}")
        if present or role == "id":
            report.used(role, present)


def as_passages(items: Iterable[object]) -> Iterator[Passage]:
    """Convert `Passage`s, dicts or strings to passages. An item without an id gets its position, from 0."""
    for position, item in enumerate(items):
        try:
            yield _as_passage(item, str(position))
        except ShapeError as error:
            raise DataError(f"the corpus, item {position}: {error}") from None


def as_rankings(result: object, queries: int, k: int) -> list[list[Hit]]:
    """Convert what a server or a user's retriever returned to at most `k` hits for each query."""
    if isinstance(result, Mapping) and "result" in result:
        result = result["result"]
    if not isinstance(result, list | tuple) or not all(isinstance(hits, list | tuple) for hits in result):
        raise ShapeError(f"expected a list of hits for each query, not {brief(result)}")
    if len(result) != queries:
        raise ShapeError(f"expected as many lists of hits as queries ({queries}), not {len(result)}")
    return [[_as_hit(item) for item in hits[:k]] for hits in result]


def split_title(contents: str) -> tuple[str, str]:
    """Split a string into its first line, which is the title, and the text. A single line is a text without a title."""
    title, divided, text = contents.partition("\n")
    return (title, text) if divided else ("", title)


def _as_hit(item: object) -> Hit:
    score: object = None
    if isinstance(item, Hit):
        score, item = item.score, Passage(*item[:3])
    elif isinstance(item, Mapping):
        item, score = item.get("document", item), item.get("score")
    elif not isinstance(item, Passage):
        raise ShapeError(f"expected a Hit or a dict, not {brief(item)}")
    if score is None:
        score = 0.0
    if not isinstance(score, Real | float) or not -math.inf < float(score) < math.inf:
        raise ShapeError(f"a score must be a finite number, not {brief(score)}")
    return Hit(*_as_passage(item, ""), float(score))


def _as_passage(item: object, default_id: str) -> Passage:
    if isinstance(item, Passage):
        return Passage(_text("id", item.id), _text("title", item.title), _text("text", item.text))
    if isinstance(item, str):
        return Passage(default_id, *split_title(item))
    if isinstance(item, Mapping):
        return _from_fields({str(name).lower(): value for name, value in item.items()}, default_id)
    raise ShapeError(f"expected a Passage, a dict or a string, not {brief(item)}")


def _from_fields(fields: Mapping[str, Any], default_id: str, names: _Names = _KNOWN) -> Passage:
    column, text = _first(fields, names.text)
    title = _text("title", fields.get(names.title[0]))
    if not text and not (title and any(name in fields for name in names.text)):
        if empty := next((name for name in names.text if name in fields), None):
            raise ShapeError(f"has no text: {empty!r} is empty; fill it in or remove the row")
        found = brief(", ".join(fields) or "nothing")
        raise ShapeError(f"has no text among {found}; call it 'text', or name a file's column with columns=text=NAME")
    # Some corpora repeat the title at the start of `contents`, and some keep it apart.
    if column == "contents" and (not title or text.partition("\n")[0].strip('"') == title.strip('"')):
        title, _, text = text.partition("\n")
    return Passage(_first(fields, names.id)[1] or default_id, title, text)


def _first(fields: Mapping[str, Any], columns: Iterable[str]) -> tuple[str, str]:
    """Return the name and text of the first of the columns that is filled."""
    for column in columns:
        if column in fields and (text := _text(column, fields[column])):
            return column, text
    return "", ""


def _text(column: str, value: object) -> str:
    if isinstance(value, str):
        return value
    # Data frames write an empty cell as NaN, and the numbers of a column that has one as floats.
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, float):
        return str(int(value) if value.is_integer() else value)
    if isinstance(value, Integral | datetime.date) and not isinstance(value, bool):
        return str(value)
    raise ShapeError(f"{column!r} must be text, not {brief(value)}")

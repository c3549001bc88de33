"""The rows of a data file, whatever its format."""

import functools
import itertools
from collections.abc import Callable, Collection, Iterator
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from agentbench.core.errors import DataError, brief, describe
from agentbench.data import limits
from agentbench.data.archives import Member, read_members, seekable
from agentbench.data.json_values import JsonValues, place
from agentbench.data.tables import Table, column_name
from agentbench.data.text import read_text

_NOT_DATA_STEMS = ("readme", "license", "licence", "notice", "dataset_info", "dataset_infos", "thumbs", "desktop")
_NOT_DATA_SUFFIXES = (".md", ".rst", ".py", ".sh", ".yaml", ".yml", ".pdf", ".png", ".jpg", ".html", ".lock")

_key = functools.lru_cache(maxsize=4096)(column_name)


class Row(NamedTuple):
    """One record. The keys of `fields` are in lower case, with `_` for spaces; nested keys are as in the file."""

    fields: dict[str, Any]
    member: str
    """The name of the file that it is in, inside the folder or archive."""
    label: str
    number: int
    line: int

    def error(self, cause: str) -> DataError:
        """An error that names this row's file and place."""
        return DataError(f"{place(self.label, self.number, self.line)}: {cause}")


def is_data_file(name: str) -> bool:
    """Whether a file in a folder or archive may hold data, unlike a README or a script beside it."""
    file = PurePosixPath(name.lower())
    return file.stem not in _NOT_DATA_STEMS and file.suffix not in _NOT_DATA_SUFFIXES


def read_rows(path: Path, columns: Collection[str], *, on_read: Callable[[int], object] | None = None) -> Iterator[Row]:
    """Stream the rows of every data file in `path`, which may be a folder, an archive or compressed.

    `columns` are names of which a record has at least one. They find the header of a table, and the list of records
    inside a JSON object such as `{"data": [...]}`.
    """
    found = False
    for member in read_members(path, wanted=is_data_file, on_read=on_read):
        found = True
        yield from member_rows(member, columns)
    if not found:
        raise DataError(f"{path}: holds no data files")


def member_rows(member: Member, columns: Collection[str]) -> Iterator[Row]:
    """The rows of one plain file, of which there must be at least one."""
    row = None
    for number, line, value in _values(member, columns):
        row = Row({}, member.name, member.label, number, line)
        if not isinstance(value, dict):
            raise row.error(f"expected an object with {' or '.join(map(repr, columns))}, not {brief(value)}")
        row.fields.update(zip(map(_key, value), value.values(), strict=True))
        if len(row.fields) < len(value):
            # Where two names differ only in case, the one that needed no change counts.
            row.fields.update((key, value[key]) for key in value if key == _key(key))
        yield row
    if row is None:
        raise DataError(f"{member.label}, row 1: the file has no rows")


def _values(member: Member, columns: Collection[str]) -> Iterator[tuple[int, int, Any]]:
    if member.head.startswith(b"PAR1"):
        return _parquet_values(member)
    if member.head.startswith(b"version https://git-lfs"):
        raise DataError(f"{member.label}, row 1: is a Git LFS pointer, not the data; run git lfs pull")
    pieces = read_text(member)
    start, size = [], 0
    for piece in pieces:
        start.append(piece)
        size += len(piece)
        if piece.strip() or size > limits.MAX_ROW_CHARACTERS:
            break
    pieces = itertools.chain(start, pieces)
    if start and start[-1].lstrip().startswith(("{", "[")):
        return _json_records(iter(JsonValues(pieces, member.label)), columns)
    return iter(Table(pieces, member.label, columns))


def _json_records(values: Iterator[tuple[int, int, Any]], columns: Collection[str]) -> Iterator[tuple[int, int, Any]]:
    """The values themselves, or the records inside a single object that only wraps them."""

    def is_record(value: Any) -> bool:
        return isinstance(value, dict) and any(_key(key) in columns for key in value)

    first = list(itertools.islice(values, 1))
    if first and isinstance(wrapper := first[0][2], dict) and not is_record(wrapper):
        first += itertools.islice(values, 1)
        lists = [inner for inner in wrapper.values() if isinstance(inner, list) and inner and is_record(inner[0])]
        if len(first) == 1 and len(lists) == 1:
            first = [(number, 0, record) for number, record in enumerate(lists[0], 1)]
    yield from first
    yield from values


def _parquet_values(member: Member) -> Iterator[tuple[int, int, Any]]:
    import pyarrow
    import pyarrow.parquet

    number = 0
    with seekable(member.stream) as file:
        try:
            for batch in pyarrow.parquet.ParquetFile(file).iter_batches(batch_size=1024, use_threads=False):
                for fields in batch.to_pylist():
                    number += 1
                    yield number, 0, fields
        except (pyarrow.ArrowException, OSError, UnicodeError) as error:
            cause = f"the parquet file is cut short or damaged ({describe(error, 120)})"
            raise DataError(f"{member.label}, row {number + 1}: {cause}") from error

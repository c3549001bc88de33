"""The rows of a data file, whatever its format. The format is told by the content, not by the name."""

import itertools
import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from agentbench.core.errors import DataError, brief, describe
from agentbench.data import limits
from agentbench.data.archives import DamageError, Member, read_members, seekable
from agentbench.data.columns import column_name
from agentbench.data.json_values import json_values
from agentbench.data.report import Report, place
from agentbench.data.tables import Records, Schema, delimited_records
from agentbench.data.text import UTF8, read_text, split_lines

_NOT_DATA = re.compile(
    r"(readme|licen[cs]e|notice|copying|changelog|requirements)(\.txt)?|dataset_infos?\.json|thumbs\.db|~\$.*"
    r"|.*\.(md|rst|py|ipynb|sh|ya?ml|toml|ini|pdf|docx?|png|jpe?g|html|lock)"
)


class Row(NamedTuple):
    """One record. The keys of `fields` are in lower case, with `_` for spaces; nested keys are as in the file."""

    fields: dict[str, Any]
    member: str
    """The name of the file that it is in, inside the folder or archive. One of several sheets counts as a file."""
    label: str
    number: int
    line: int
    in_table: bool
    """Whether it comes from delimited text or a sheet, where text may stand for a number or a missing value."""

    def error(self, cause: str) -> DataError:
        """An error that names this row's file and place."""
        return DataError(f"{place(self.label, self.number, self.line)}: {cause}")


def is_data_file(name: str) -> bool:
    """Whether a file in a folder or archive may hold data, unlike a README or a script beside it."""
    return not _NOT_DATA.fullmatch(PurePosixPath(name.lower()).name)


def is_plain_text(name: str) -> bool:
    """Whether a file's name says that it is plain text. Nothing in the content tells that from a wrong file."""
    return name.lower().endswith((".txt", ".txt.gz", ".txt.xz", ".txt.bz2"))


def read_rows(
    path: Path,
    schema: Schema | Collection[str],
    *,
    encoding: str = UTF8,
    report: Report | None = None,
    on_read: Callable[[int], object] | None = None,
) -> Iterator[Row]:
    """Stream the rows of every data file in `path`, which may be a folder, an archive or compressed.

    `schema` may be just the names of which a record has at least one. They find the header of a table, and the list of
    records inside a JSON object such as `{"data": [...]}`. `report` is told what is skipped.
    """
    report, found = report or Report(), False
    for member in read_members(path, wanted=is_data_file, on_read=on_read, skip=report.skip):
        found = True
        yield from member_rows(member, schema, encoding=encoding, report=report)
    if not found:
        raise DataError(f"{path}: holds no data files")


def member_rows(
    member: Member, schema: Schema | Collection[str], *, encoding: str = UTF8, report: Report | None = None
) -> Iterator[Row]:
    """The rows of one plain file, of which there must be at least one."""
    schema = schema if isinstance(schema, Schema) else Schema(schema)
    rows = _rows(member, schema, encoding, report or Report())
    if (first := next(rows, None)) is None:
        raise DataError(f"{member.label}, row 1: the file has no rows")
    yield first
    yield from rows


def _rows(member: Member, schema: Schema, encoding: str, report: Report) -> Iterator[Row]:
    if member.head.startswith(b"version https://git-lfs"):
        raise DataError(f"{member.label}, row 1: is a Git LFS pointer, not the data; run git lfs pull")
    if member.head.startswith(b"PAR1"):
        return _object_rows(member, _parquet_values(member), schema)
    if member.is_workbook:
        return _sheet_rows(member, schema, report)
    start, pieces = _opening(read_text(member, encoding), member.label)
    plain = is_plain_text(member.name) and bool(schema.line_column)
    if re.match(r"[\[\s]*\{" if plain else r"[\[{]", start):
        return _object_rows(member, _unwrapped(json_values(pieces, member.label), schema), schema)
    records = delimited_records(split_lines(pieces, member.label), member.label, schema, report, plain=plain)
    return (Row(fields, member.name, member.label, number, line, True) for number, line, fields in records)


def _opening(pieces: Iterator[str], label: str) -> tuple[str, Iterator[str]]:
    """The first few characters after any white space, and the whole text again."""
    start, size = [""], 0
    try:
        while not start[-1].strip() and size <= limits.MAX_ROW_CHARACTERS and (piece := next(pieces, None)) is not None:
            start.append(piece)
            size += len(piece)
    except DamageError as damage:
        raise DataError(f"{label}, row 1: {damage.cause}") from None
    return start[-1].lstrip()[:200], itertools.chain(start, pieces)


def _sheet_rows(member: Member, schema: Schema, report: Report) -> Iterator[Row]:
    from agentbench.data.workbooks import sheet_records

    sheets = sheet_records(member, schema, report)
    for sheet, records in sheets.items():
        name, label = member.name, member.label
        if len(sheets) > 1:
            name, label = f"{name}/{sheet}", f"{label}, sheet {sheet!r}"
        yield from (Row(fields, name, label, number, line, True) for number, line, fields in records)


def _object_rows(member: Member, values: Iterator[tuple[int, int, Any]], schema: Schema) -> Iterator[Row]:
    for number, line, value in values:
        row = Row({}, member.name, member.label, number, line, False)
        if not isinstance(value, dict):
            raise row.error(f"expected an object with {' or '.join(map(repr, schema.keys))}, not {brief(value)}")
        row.fields.update(zip(map(column_name, value), value.values(), strict=True))
        if len(row.fields) < len(value):
            # Where two names differ only in case, the one that needed no change counts.
            row.fields.update((key, value[key]) for key in value if key == column_name(key))
        yield row


def _unwrapped(values: Iterator[tuple[int, int, Any]], schema: Schema) -> Iterator[tuple[int, int, Any]]:
    """The values themselves, or the records inside a single object that only wraps them."""

    def is_record(value: Any) -> bool:
        return isinstance(value, dict) and schema.is_header(value)

    first = list(itertools.islice(values, 1))
    if first and isinstance(wrapper := first[0][2], dict) and not is_record(wrapper):
        first += itertools.islice(values, 1)
        lists = [inner for inner in wrapper.values() if isinstance(inner, list) and inner and is_record(inner[0])]
        if len(first) == 1 and len(lists) == 1:
            first = [(number, 0, record) for number, record in enumerate(lists[0], 1)]
    yield from first
    yield from values


def _parquet_values(member: Member) -> Records:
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

"""The tables on the sheets of a workbook: xlsx, xls or ods."""

from collections.abc import Iterator
from typing import Any

import python_calamine

from agentbench.core.errors import DataError, describe
from agentbench.data import limits
from agentbench.data.archives import Member, seekable
from agentbench.data.report import Report
from agentbench.data.tables import Header, Records, Schema

_Rows = list[tuple[int, list[Any]]]


def sheet_records(member: Member, schema: Schema, report: Report) -> dict[str, Records]:
    """The records of each visible sheet that holds the expected table, by the sheet's name."""
    tables: dict[str, Records] = {}
    first = None
    for name, rows in _sheets(member, report):
        first = first or rows[0][1]
        if header := _find_header(rows, f"{member.label}, sheet {name!r}", schema, report):
            tables[name] = _records(rows, header, report)
        else:
            report.skip("sheet(s) without the header", name)
    if not tables:
        raise DataError(f"{member.label}: {schema.no_header(first) if first else 'the workbook is empty'}")
    return tables


def _sheets(member: Member, report: Report) -> Iterator[tuple[str, _Rows]]:
    """The name of each sheet that is not empty, and its rows that are not blank with the numbers that Excel shows."""
    try:
        with seekable(member.stream) as file:
            workbook = python_calamine.CalamineWorkbook.from_filelike(file)
        for sheet in workbook.sheets_metadata:
            if sheet.visible != python_calamine.SheetVisibleEnum.Visible:
                report.skip("hidden sheet(s)", sheet.name)
            elif sheet.typ == python_calamine.SheetTypeEnum.WorkSheet:
                cells = workbook.get_sheet_by_name(sheet.name).iter_rows()
                if rows := [(number, row) for number, row in enumerate(cells, 1) if row.count("") < len(row)]:
                    yield sheet.name, rows
    except python_calamine.CalamineError as error:
        raise DataError(
            f"{member.label}: cannot be read as a workbook ({describe(error, 120)}); save it as CSV"
        ) from None


def _find_header(rows: _Rows, where: str, schema: Schema, report: Report) -> Header | None:
    """The header, which is removed from `rows` with the titles above it."""
    opening = rows[: 1 if schema.by_position else limits.MAX_HEADER_LINE]
    chosen = schema.choose_header(enumerate(cells for _, cells in opening))
    if chosen:
        for _, title in rows[: chosen[0] + schema.by_position]:
            report.skip(
                "header(s)" if schema.by_position else "line(s) above a header", " ".join(map(str, title)).strip()
            )
        del rows[: chosen[0] + 1]
    if schema.by_position:
        return Header(range(len(opening[0][1])), where)
    names = chosen[1] if chosen else schema.name_columns(list(map(str, rows[0][1])))
    return Header(names, where) if names else None


def _records(rows: _Rows, header: Header, report: Report) -> Records:
    number = 0
    for line, cells in rows:
        # A sheet stores every number as a float.
        cells = [int(cell) if isinstance(cell, float) and cell.is_integer() else cell for cell in cells]
        if (fields := header.fields(cells, report)) is not None:
            number += 1
            yield number, line, fields

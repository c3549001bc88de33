"""Printing results. Users' text stays text: it is never read as markup or as terminal control codes."""

import json
import re
import sys
from collections.abc import Iterable, Sequence


def printable(text: str) -> str:
    """Text with its control characters, other than line feeds and tabs, written as escapes."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: f"\\x{ord(found[0]):02x}", text)


def print_json(value: object) -> None:
    """Print a value for programs to read."""
    print(json.dumps(value, indent=2))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table. Numbers are set flush right; nothing is cut off, and only a terminal wraps it."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    body = [list(row) for row in rows]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for column, name in enumerate(header):
        numeric = all(isinstance(row[column], int) for row in body)
        table.add_column(name, justify="right" if numeric else "left", overflow="fold")
    for row in body:
        table.add_row(*(Text(f"{cell:,}" if isinstance(cell, int) else printable(_or_dash(cell))) for cell in row))
    Console(width=None if sys.stdout.isatty() else 10_000, highlight=False).print(table)


def _or_dash(cell: object) -> str:
    return "-" if cell is None else str(cell)

"""The names of columns, and the `columns` argument by which users say which column holds what."""

import functools
import re
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from agentbench.core.errors import UsageError, brief, suggest

Columns: TypeAlias = dict[str, list[str | int]]
"""For each role, such as `gold`, the columns that hold it: by name, or by position from 0 where there is no header."""

ColumnsLike: TypeAlias = str | Mapping[str, str | int | Sequence[str | int]]


@functools.lru_cache(maxsize=4096)
def column_name(name: str) -> str:
    """The form in which names are compared: `Golden Answers` is `golden_answers`."""
    return "_".join(name.replace("-", " ").replace("\ufeff", "").lower().split())


def parse_columns(given: object, roles: Sequence[str]) -> Columns:
    """The argument as a mapping, or as text such as `question=problem,gold=answer`. Only `gold` may have several."""
    pairs: list[tuple[object, object]] = []
    if isinstance(given, str):
        for part in given.split(","):
            role, name = [*re.split("[=:]", part, maxsplit=1), ""][:2]
            pairs.append((role.strip(), int(name) if re.fullmatch(r"\s*[0-9]{1,4}\s*", name) else name))
    elif isinstance(given, Mapping):
        for role, names in given.items():
            pairs += [(role, name) for name in (names if isinstance(names, list | tuple) else [names])]
    else:
        raise UsageError(f"columns is a mapping, or text such as {roles[0]}=NAME,{roles[1]}=NAME, not {brief(given)}")
    columns: Columns = {}
    for key, column in pairs:
        if not isinstance(key, str) or key not in roles:
            raise UsageError(f"columns has no role {brief(key)}; {suggest(str(key), roles)}")
        if not ((isinstance(column, str) and column.strip()) or (type(column) is int and column >= 0)):
            raise UsageError(f"columns needs a name or a position from 0 for {key}, as in {key}=NAME")
        if key in columns and key != "gold":
            raise UsageError(f"columns names two columns as {key}; keep one")
        columns.setdefault(key, []).append(column.strip() if isinstance(column, str) else column)
    return columns


def field_names(columns: Columns, role: str) -> tuple[str, ...]:
    """The keys under which a row holds the columns of a role. The inner part of `outer.inner` keeps its case."""
    parts = (str(name).partition(".") for name in columns.get(role, ()))
    return tuple(column_name(outer) + dot + inner for outer, dot, inner in parts)


def by_position(columns: Columns) -> bool:
    """Whether the columns are those of a table without a header."""
    return any(isinstance(name, int) for names in columns.values() for name in names)

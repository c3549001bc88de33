"""Parsing the values in a row's cells. A table holds lists as text: as JSON, or as Python, NumPy and R print them."""

import contextlib
import datetime
import decimal
import json
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from agentbench.core.errors import brief
from agentbench.data.limits import MAX_NESTING

Fields = Mapping[str, Any]

MISSING = frozenset(
    {"nan", "NaN", "NaT", "NA", "<NA>", "N/A", "n/a", "NULL", "null", "\\N"}
    | {"#N/A", "#VALUE!", "#REF!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!", "#ERROR!"}
)
"""How data frames, databases and spreadsheets write a missing value into a table."""

_MIDNIGHT = re.compile(r"([0-9]{4}-[0-9]{2}-[0-9]{2})[T ]00:00:00(?:\.0+)?(?:Z|[+-]00:?00)?")
_TOKEN = re.compile(
    r"""[\s,]*+(?:
      (?P<text>'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")
    | (?P<open>[\[({]) | (?P<close>[\])}]) | (?P<colon>:)
    | (?P<number>[-+]?[0-9]+(?:\.[0-9]*)?(?:[eE][-+]?[0-9]+)?)(?=[\s,\])}])
    | (?P<word>True|False|None|nan|true|false|null)
    | (?P<call>(?:np\.|numpy\.)?(?:array|str_|int64|float64)\()
    | (?P<vector>c\()
    | (?P<dtype>dtype=[^)]*+)
    )""",
    re.VERBOSE | re.DOTALL,
)
_WORDS = {"true": True, "false": False}
_CLOSERS = {"[": "]", "(": ")", "{": "}"}
_ESCAPE = re.compile(r"\\(x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U00(?:0[0-9a-fA-F]|10)[0-9a-fA-F]{4}|[nrt'\"\\])")
_CONTROLS = {"n": "\n", "r": "\r", "t": "\t"}
_MAY_BE_STRUCTURE = re.compile(r"""\s*(?:[\[{]|\(\s*['"]|(?:np\.)?array\(|c\(")""")
_SURELY_STRUCTURE = re.compile(r"""\s*(?:[\[{][\s\[{]*['"]|(?:np\.)?array\(\[)""")


def lookup(fields: Fields, path: str) -> Any:
    """Return the value at `name` or `name.inner`, or `None`. A flattened table may have the whole path as a column."""
    if path in fields or "." not in path:
        return fields.get(path)
    outer, _, inner = path.partition(".")
    holder = unpack(fields.get(outer))
    return holder.get(inner) if isinstance(holder, dict) else fields.get(path.lower())


def scalar_text(value: Any) -> str:
    """Convert a single value to text. A missing value becomes ""."""
    if isinstance(value, str):
        return value.strip()
    if value is None or (isinstance(value, float) and not math.isfinite(value)):
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, int | float | decimal.Decimal | datetime.date):
        return str(value)
    hint = '; from pandas, save with orient="records"' if isinstance(value, dict) and "0" in value else ""
    raise ValueError(f"has {brief(value)} where text should be{hint}")


def answer_text(value: Any) -> str:
    """Convert a single answer to the text that a person would write."""
    if isinstance(value, float) and math.isfinite(value) and not value.is_integer():
        # 3.14 as a 32-bit float comes back as 3.140000104904175, or from pandas' JSON as 3.1400001049.
        short = float(f"{value:.6g}")
        widened = abs(short) < 1e38 and abs(float(np.float32(short)) - value) <= min(1e-10, 1e-9 * abs(value))
        return np.format_float_positional(short if widened else value)
    if isinstance(value, decimal.Decimal):
        return format(value.normalize(), "f")
    text = str(value) if isinstance(value, datetime.time | datetime.timedelta) else scalar_text(value)
    return midnight[1] if (midnight := _MIDNIGHT.fullmatch(text)) else text


def unpack(cell: Any) -> Any:
    """Parse a text that spells a list or an object. Any other value, such as the text `[sic]`, is returned as it is."""
    if not isinstance(cell, str) or not _MAY_BE_STRUCTURE.match(cell):
        return cell
    if cell.count("[") + cell.count("{") <= MAX_NESTING:
        with contextlib.suppress(ValueError):
            return json.loads(cell)
    try:
        (value,) = _items(_tokens(cell.rstrip()), "", 0)
    except ValueError:
        if _SURELY_STRUCTURE.match(cell):
            raise ValueError(f"{brief(cell)} starts as a list but is cut short or damaged") from None
        return cell
    return value if isinstance(value, list | dict) else cell


def _tokens(text: str) -> Iterator[tuple[str, str]]:
    at = 0
    while at < len(text):
        if not (found := _TOKEN.match(text, at)) or not found.lastgroup:
            raise ValueError
        at = found.end()
        yield found.lastgroup, found[found.lastgroup]


def _items(tokens: Iterator[tuple[str, str]], closer: str, depth: int) -> list[Any]:
    """Parse the values up to a closing bracket. Commas are optional, since NumPy prints none."""
    if depth > MAX_NESTING:
        raise ValueError
    items: list[Any] = []
    for kind, token in tokens:
        if kind == "close" and token == closer:
            return items
        if kind == "close" or (kind == "colon" and closer != "}"):
            raise ValueError
        if kind == "open":
            inner = _items(tokens, _CLOSERS[token], depth + 1)
            items.append(dict(zip(map(str, inner[::2]), inner[1::2], strict=True)) if token == "{" else inner)
        elif kind == "call":
            (argument,) = _items(tokens, ")", depth + 1)
            items.append(argument)
        elif kind == "vector":
            items.append(_items(tokens, ")", depth + 1))
        elif kind == "text":
            items.append(_unquote(token))
        elif kind == "number":
            items.append(int(token) if token.lstrip("+-").isdigit() else float(token))
        elif kind == "word":
            items.append(_WORDS.get(token.lower()))
    if closer:
        raise ValueError
    return items


def _unquote(token: str) -> str:
    if token.startswith('"'):
        with contextlib.suppress(ValueError):
            return str(json.loads(token))
    return _ESCAPE.sub(
        lambda found: chr(int(found[1][1:], 16)) if found[1][1:] else _CONTROLS.get(found[1], found[1]), token[1:-1]
    )

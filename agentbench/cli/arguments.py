"""The options that several commands take."""

import json
from collections.abc import Sequence
from typing import Annotated, Any

import typer

from agentbench.core.errors import UsageError

EnvName = Annotated[str, typer.Argument(metavar="ENV", help="An id, or a short name such as searchqa.")]
Settings = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="An argument of the environment; repeatable.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def parse_pairs(flag: str, pairs: Sequence[str] | None) -> dict[str, Any]:
    """`key=value` pairs as a mapping. A value that reads as JSON is taken so, and any other as text."""
    values: dict[str, Any] = {}
    for pair in pairs or ():
        key, equals, text = pair.partition("=")
        key = key.strip().replace("-", "_")
        if not key or not equals:
            raise UsageError(f"{flag} takes KEY=VALUE, not {pair!r}")
        if key in values:
            raise UsageError(f"{flag} gives {key} twice; keep one")
        try:
            values[key] = json.loads(text, parse_constant=str)
        except (ValueError, RecursionError):
            values[key] = {"None": None, "True": True, "False": False}.get(text, text)
    return values

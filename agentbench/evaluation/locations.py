"""Telling the panels of a suite where their data is: `data=PATH` for all that take it, `PANEL.data=PATH` for one."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any


def spelled(key: str) -> str:
    """A key as `--set` hands it over."""
    return key.lower().replace("-", "_")


def stray_key(given: Mapping[str, Any], takes: Mapping[str, Collection[str]]) -> str | None:
    """The first key that no panel takes, given the arguments that each does."""
    known = {spelled(key) for panel, names in takes.items() for name in names for key in (name, f"{panel}.{name}")}
    return next((key for key in given if spelled(key) not in known), None)


def located(panel: str, takes: Collection[str], given: Mapping[str, Any]) -> dict[str, Any]:
    """The given values that apply to a panel, by argument."""
    values = {spelled(key): value for key, value in given.items()}
    found = {name: _inside(values[name], panel) if name == "data" else values[name] for name in takes if name in values}
    return found | {name: values[key] for name in takes if (key := spelled(f"{panel}.{name}")) in values}


def _inside(place: Any, panel: str) -> Any:
    """In a folder that serves all panels, the one entry that is named after this panel; or else the place itself."""
    if not isinstance(place, str | os.PathLike) or not place or not os.path.isdir(os.path.expanduser(place)):  # noqa: PTH111, PTH112
        return place
    named = [entry for entry in Path(place).expanduser().iterdir() if entry.name.partition(".")[0] == panel]
    named = [entry for entry in named if entry.is_dir()] or named
    return named[0] if len(named) == 1 else place

"""A user's suite, from a TOML or JSON file."""

import json
import re
import tomllib
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, JsonValue, ValidationError

from agentbench.core import registry
from agentbench.core.chat import CHAT_OPTIONS, Chat
from agentbench.core.errors import DataError, UsageError, brief, suggest
from agentbench.data.archives import read_members
from agentbench.data.text import read_text
from agentbench.evaluation.locations import spelled
from agentbench.evaluation.suites.shapes import Panel, Suite

FORMAT = 1
_MAX_CHARACTERS = 16 << 20
_NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,39}")
_Count = Annotated[int, Field(ge=1)]


class _Written(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class _Decoding(_Written):
    temperature: float | None = Field(default=None, ge=0)
    top_p: float | None = Field(default=None, gt=0, le=1)
    max_tokens: _Count | None = None


class _Panel(_Written):
    env: str
    name: str | None = None
    arguments: dict[str, JsonValue] = {}
    tasks: _Count | Annotated[list[str], Field(min_length=1)] | None = None
    repeats: _Count = 1
    chat: dict[str, JsonValue] = {}
    decoding: _Decoding = _Decoding()
    fingerprint: str | None = Field(default=None, pattern=r"^[0-9a-f]{64}$")
    verifiable: bool | None = None


class _Suite(_Written):
    format: int = FORMAT
    name: str
    version: int = Field(default=0, ge=0, le=9999)
    summary: str = ""
    mean: bool = False
    panels: list[_Panel] = Field(min_length=1)


def read_suite(path: Path) -> Suite:
    """The suite in a file. Its relative paths start at the file's folder."""
    content = _parse(path)
    if isinstance(content, dict) and isinstance(content.get("format"), int) and content["format"] > FORMAT:
        raise DataError(f"{path}: has format {content['format']}, which needs a newer agentbench")
    try:
        return _suite(_Suite.model_validate(content), path.absolute().parent)
    except ValidationError as error:
        raise DataError(f"{path}: {_explain(error)}") from None
    except UsageError as error:
        raise DataError(f"{path}: {error}") from None


def _parse(path: Path) -> Any:
    if path.is_dir():
        raise DataError(f"{path}: is a folder; a suite is a TOML or JSON file")
    text = ""
    for member in read_members(path):
        for piece in read_text(member):
            if len(text := text + piece) > _MAX_CHARACTERS:
                raise DataError(f"{path}: has over {_MAX_CHARACTERS:,} characters, too many for a suite")
    is_json = text.lstrip().startswith("{") or path.suffix.lower() == ".json"
    try:
        return json.loads(text, object_pairs_hook=_unique) if is_json else tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path}: is not valid {'JSON' if is_json else 'TOML'}: {error}") from None


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if twice := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
        raise ValueError(f"the key {brief(twice[0])} is given twice")
    return dict(pairs)


def _explain(error: ValidationError) -> str:
    # A mistyped key is also a missing one, and the first says more.
    problem = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
    place, where = problem["loc"], ""
    if len(place) > 1 and isinstance(number := place[1], int):
        place, where = place[2:], f"panel {number + 1}: "
    if not place:
        return f"{where}it must be a table of keys and values"
    if problem["type"] == "extra_forbidden":
        shape = _Decoding if len(place) > 1 else _Panel if where else _Suite
        return f"{where}no key {brief(place[-1])}; {suggest(str(place[-1]), shape.model_fields)}"
    if problem["type"] == "missing":
        return f"{where}{place[0]} is missing; add it"
    if place[0] == "tasks":
        return f"{where}tasks must be a number from 1, or a list of task ids in quotes"
    return f"{where}{'.'.join(map(str, place[:2]))}: {problem['msg'].replace('Input', 'it', 1)}"


def _suite(written: _Suite, folder: Path) -> Suite:
    name = _name(written.name)
    if re.search(r"-v\d+$", name):
        raise UsageError(f"the name {name!r} ends like a version; give that as version")
    panels: dict[str, Panel] = {}
    for number, each in enumerate(written.panels, 1):
        try:
            panel = _panel(each, folder)
            if panels.setdefault(spelled(panel.name), panel) is not panel:
                raise UsageError(f"an earlier one is called {panel.name!r} too; give each its own name")
        except UsageError as error:
            raise UsageError(f"panel {number}: {error}") from None
    if written.mean and len({panel.env for panel in panels.values()}) > 1:
        raise UsageError("scores of different environments have no mean; leave out mean")
    return Suite(
        name=name, version=written.version, summary=written.summary, panels=tuple(panels.values()), mean=written.mean
    )


def _panel(written: _Panel, folder: Path) -> Panel:
    entry = registry.resolve(written.env.strip())
    kind = registry.env_class(entry.id)
    arguments: dict[str, Any] = dict(written.arguments)
    known = kind.Options.locations
    locations = tuple(name for name in known if isinstance(arguments.get(name), str) and arguments[name] != "builtin")
    for name in locations:
        if arguments[name] and arguments[name] not in known[name]:
            arguments[name] = str(folder / Path(arguments[name]).expanduser())
    kind.Options.parse(entry.id, arguments)
    if unknown := [name for name in written.chat if name not in CHAT_OPTIONS]:
        raise UsageError(f"its chat has no field {brief(unknown[0])}; {suggest(unknown[0], CHAT_OPTIONS)}")
    Chat().replace(**written.chat)
    return Panel(
        name=entry.name if written.name is None else _name(written.name),
        env=entry.id,
        arguments=arguments,
        tasks=tuple(written.tasks) if isinstance(written.tasks, list) else written.tasks,
        repeats=written.repeats,
        chat=written.chat,
        decoding=written.decoding.model_dump(exclude_none=True),
        locations=locations,
        fingerprint=written.fingerprint,
        verifiable=kind.verifiable if written.verifiable is None else written.verifiable,
    )


def _name(text: str) -> str:
    if not (text.isascii() and _NAME.fullmatch(name := text.strip().lower())):
        raise UsageError(f"the name {brief(text)} must be up to 40 letters, digits, - and _")
    return name

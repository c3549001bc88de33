"""The self-reported facts of an entry, from the author's file."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from agentbench.core.errors import DataError, UsageError
from agentbench.data.archives import read_members
from agentbench.data.text import read_text
from agentbench.leaderboard import limits
from agentbench.leaderboard.privacy import leak_in_facts
from agentbench.leaderboard.reader import RejectedError, explain, parse_json, read_bytes
from agentbench.leaderboard.submission import Facts

Meta = Mapping[str, Any] | str | os.PathLike[str]


def make_facts(name: str, meta: Meta | None, *, privileged: bool) -> Facts:
    """The facts to publish. An agent that was privileged in a run stays so, whatever `meta` says."""
    source = "meta" if meta is None or isinstance(meta, Mapping) else os.fspath(meta)
    given = {} if meta is None else meta if isinstance(meta, Mapping) else _read(Path(meta).expanduser())
    fields = {key: _tidy(value) for key, value in {**given, "name": name}.items() if value is not None}
    if isinstance(links := fields.get("links"), str):
        fields["links"] = links.split()
    try:
        facts = Facts.model_validate(fields, strict=False)
    except ValidationError as error:
        raise UsageError(_blame(source, explain(error, fields))) from None
    if leak := leak_in_facts(facts):
        raise UsageError(_blame(source, f"{leak}; reword it, since entries are public"))
    return facts.model_copy(update={"privileged": facts.privileged or privileged})


def _blame(source: str, problem: str) -> str:
    return f"the {problem.replace(':', '', 1)}" if problem.startswith("name:") else f"{source}: {problem}"


def _tidy(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [" ".join(item.split()) if isinstance(item, str) else item for item in value]
    return " ".join(value.split()) if isinstance(value, str) else value


def _read(path: Path) -> Mapping[str, Any]:
    if len(read_bytes(path, limits.MAX_META_BYTES)) > limits.MAX_META_BYTES:
        raise DataError(f"{path}: is over the limit of {limits.MAX_META_BYTES:,} bytes")
    text = "".join(piece for member in read_members(path) for piece in read_text(member))
    try:
        content = parse_json(text) if text.lstrip().startswith("{") else tomllib.loads(text)
    except RejectedError as error:
        raise DataError(f"{path}: {error}") from None
    except (ValueError, RecursionError) as error:
        raise DataError(f'{path}: is neither a JSON object nor TOML, such as method = "PPO": {error}') from None
    if not content:
        raise DataError(f'{path}: holds no facts; write some, such as method = "PPO", or leave the file out')
    return dict(content)

"""An entry's self-reported facts: reading the author's file, and noticing secrets before they are published."""

import functools
import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from agentbench.core.errors import DataError, UsageError
from agentbench.core.validation import explain_invalid
from agentbench.data.archives import read_members
from agentbench.data.text import read_text
from agentbench.leaderboard import limits
from agentbench.leaderboard.format import Facts, RejectedError
from agentbench.leaderboard.reader import name_location, parse_json, read_bytes

Meta = Mapping[str, Any] | str | os.PathLike[str]


_KEY = re.compile(
    r"(?<![\w-])(sk-[\w-]{20}|hf_[A-Za-z0-9]{20}|gh[pousr]_\w{20}|github_pat_\w{20}|A[KS]IA[A-Z0-9]{16}|AIza[\w-]{30}"
    r"|xox[abprs]-[\w-]{10}|eyJ[\w-]{10,200}\.eyJ)|-----BEGIN [A-Z ]{0,20}PRIVATE KEY|Bearer [\w.~+/-]{20}"
    r"|://[^/\s@:]{0,100}:[^/\s@]{1,200}@",
    re.ASCII,
)
_NAMED_KEY = re.compile(
    r"(?i)(api[_-]?key|(access|auth|hf|hub)[_-]?token|secret|password|signature|credential)\s?[=:]\s?\S"
    r"|[?&](key|token|sig)="
)
_HOME = re.compile(r"(?<![\w./-])/(home|Users|root)/[\w.-]|\b[A-Za-z]:[\\/]+Users[\\/]")
_PATH = re.compile(
    r"(?<![^\s\"'`(\[=,;:])(~[\w.-]*/[A-Za-z_.]|\.\.?[/\\]\w|/[\w.-]+/[\w.-]|[A-Za-z]:[\\/]\w|\\\\\w)|file:/"
    r"|\$\{?HOME\b"
)
_LOCAL_HOST = re.compile(
    r"(?i)://([\w-]+|[\d.]+|\[[\da-f:]+\]|[\w.-]+\.(local|localhost|internal|lan))(?![\w.-])"
    r"|\b\d{1,3}(\.\d{1,3}){3}:\d"
)


def make_facts(name: str, meta: Meta | None, *, privileged: bool) -> Facts:
    """The facts to publish. An agent that was privileged in a run stays so, whatever `meta` says."""
    source = "meta" if meta is None or isinstance(meta, Mapping) else os.fspath(meta)
    given = {} if meta is None else meta if isinstance(meta, Mapping) else _read_facts(Path(meta).expanduser())
    fields = {key: _collapse_spaces(value) for key, value in {**given, "name": name}.items() if value is not None}
    if isinstance(links := fields.get("links"), str):
        fields["links"] = links.split()
    try:
        facts = Facts.model_validate(fields, strict=False)
    except ValidationError as error:
        problem = explain_invalid(
            error, name=functools.partial(name_location, fields), fields=lambda _: Facts.model_fields
        )
        raise UsageError(_with_source(source, problem)) from None
    if leak := leak_in_facts(facts):
        raise UsageError(_with_source(source, f"{leak}; reword it, since entries are public"))
    return facts.model_copy(update={"privileged": facts.privileged or privileged})


def _with_source(source: str, problem: str) -> str:
    """Say where a problem lies. The name is an argument of its own, and the other facts come from `source`."""
    return re.sub("^name:( it)?", "the name", problem) if problem.startswith("name:") else f"{source}: {problem}"


def _collapse_spaces(value: object) -> object:
    if isinstance(value, list | tuple):
        return [" ".join(item.split()) if isinstance(item, str) else item for item in value]
    return " ".join(value.split()) if isinstance(value, str) else value


def _read_facts(path: Path) -> Mapping[str, Any]:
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


def leak_in_facts(facts: Facts) -> str | None:
    """Describe the first fact that seems to hold a secret. The patterns are broad, since facts can be reworded."""
    texts = ((field, text) for field, value in facts for text in (value if isinstance(value, list) else [value]))
    leaks = ((field, _leak(text)) for field, text in texts if isinstance(text, str))
    return next((f"{field}: seems to hold {leak}" for field, leak in leaks if leak), None)


def _leak(text: str) -> str | None:
    if _KEY.search(text) or _NAMED_KEY.search(text):
        return "a key or password"
    if _PATH.search(text) or _HOME.search(text):
        return "a local path"
    return "a private address" if _LOCAL_HOST.search(text) else None


def leak_in_action(text: str) -> str | None:
    """The kind of secret that an action seems to hold. The patterns are narrow, since an action is any text."""
    return "a key or password" if _KEY.search(text) else "a local path" if _HOME.search(text) else None

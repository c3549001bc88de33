"""Reading a submission that anyone may have written: within limits, and with one meaning only."""

import json
import math
import zlib
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from pydantic import ValidationError

from agentbench.core.errors import DataError, brief, suggest
from agentbench.data.text import decode
from agentbench.leaderboard import limits
from agentbench.leaderboard.submission import FORMAT, LINE, LINK, TRIMMED, Facts, Submission

_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_PATTERNS = {
    LINE: "must be one line, without control characters",
    TRIMMED: "must be one line that is not empty, without control characters or spaces around it",
    LINK: "must be an https:// address without a password, spaces, quotes or brackets",
}


class RejectedError(DataError):
    """The fault lies in the submission, and not with whoever reads it. The message leaves out the file's name."""


def read_bytes(path: Path, limit: int) -> bytes:
    """A plain file's first `limit + 1` bytes, which are enough to tell that it is too large."""
    try:
        if path.exists() and not path.is_file():
            raise DataError(f"{path}: is {'a folder' if path.is_dir() else 'a pipe or a device'}; name a file")
        with path.open("rb") as file:
            return file.read(limit + 1)
    except OSError as error:
        raise DataError(f"{path}: cannot be read: {error.strerror}") from None


def read_submission(path: Path) -> Submission:
    """The submission in a file. Only its shape is checked: `verify` says whether it is true."""
    return parse_submission(read_bytes(path, limits.MAX_BYTES))


def parse_submission(data: bytes) -> Submission:
    """The submission in gzip-compressed or plain JSON. Raises `RejectedError` for anything else."""
    if not data:
        raise RejectedError("the file is empty")
    if len(data) > limits.MAX_BYTES:
        raise RejectedError(f"the file is over the limit of {limits.MAX_BYTES:,} bytes")
    content = parse_json(_decode(_gunzip(data) if data.startswith(b"\x1f\x8b") else data))
    if not isinstance(content, dict) or "format" not in content or "configuration" in content:
        raise RejectedError("it is not a submission; make one from a run folder with `agentbench submit`")
    if type(version := content["format"]) is not int:
        raise RejectedError(f"its format must be an integer, not {brief(version)}")
    if version > FORMAT:
        raise RejectedError(f"it has format {version}, which needs a newer agentbench")
    try:
        submission = Submission.model_validate(content)
    except ValidationError as error:
        raise RejectedError(explain(error, content)) from None
    episodes = [episode for panel in submission.panels for run in panel.runs for episode in run.episodes]
    if len(episodes) > limits.MAX_EPISODES:
        raise RejectedError(f"it is over the limit of {limits.MAX_EPISODES:,} episodes")
    if sum(len(episode.valid) for episode in episodes) > limits.MAX_TURNS:
        raise RejectedError(f"it is over the limit of {limits.MAX_TURNS:,} turns")
    return submission


def _gunzip(data: bytes) -> bytes:
    stream = zlib.decompressobj(wbits=31)
    try:
        plain = stream.decompress(data, limits.MAX_BYTES + 1)
    except zlib.error:
        raise RejectedError("its compressed data is damaged; copy it again, as a binary file") from None
    if len(plain) > limits.MAX_BYTES:
        raise RejectedError(f"it unpacks to over the limit of {limits.MAX_BYTES:,} bytes")
    if not stream.eof:
        raise RejectedError("it is cut short; copy it again")
    if stream.unused_data:
        raise RejectedError("more follows the end of its compressed data")
    return plain


def _decode(data: bytes) -> str:
    """Text in UTF-8, or in UTF-16 with a byte order mark."""
    try:
        return decode(data)
    except UnicodeDecodeError as error:
        raise RejectedError(
            f"it is not valid {error.encoding.upper()} at byte {error.start}; save it as UTF-8"
        ) from None


def parse_json(text: str) -> Any:
    """One JSON value, without the forms on which readers of JSON disagree."""
    _check_size(text.encode())
    try:
        return json.loads(
            text, object_pairs_hook=_object, parse_int=_integer, parse_float=_float, parse_constant=_constant
        )
    except json.JSONDecodeError as error:
        cause = "more follows its end" if error.msg == "Extra data" else error.msg.removesuffix(" at").lower()
        raise RejectedError(f"it is not valid JSON: {cause} at line {error.lineno}, column {error.colno}") from None


def _check_size(data: bytes) -> None:
    """Measure the structure before a parser builds it, since two bytes of JSON can take a hundred of memory."""
    unescaped = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    too_many = RejectedError(f"it is over the limit of {limits.MAX_VALUES:,} JSON values")
    if unescaped.count(b'"') > 2 * limits.MAX_VALUES:
        raise too_many
    bare = b"".join(unescaped.split(b'"')[::2])
    brackets = bare.translate(None, _NOT_BRACKETS)
    if bare.count(b",") + bare.count(b":") + len(brackets) // 2 > limits.MAX_VALUES:
        raise too_many
    opens = np.isin(np.frombuffer(brackets, np.uint8), list(b"[{"))
    if np.cumsum(opens.view(np.int8) * 2 - 1, dtype=np.int32).max(initial=0) > limits.MAX_NESTING:
        raise RejectedError(f"its lists and objects are nested over the limit of {limits.MAX_NESTING} deep")


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(pairs) > limits.MAX_KEYS:
        raise RejectedError(f"it has an object over the limit of {limits.MAX_KEYS} keys")
    if len(found := dict(pairs)) < len(pairs):
        raise RejectedError(f"it has the key {brief(Counter(key for key, _ in pairs).most_common(1)[0][0])} twice")
    return found


def _integer(text: str) -> int:
    return int(text) if len(text) <= limits.MAX_NUMBER_CHARACTERS else _constant(text)


def _float(text: str) -> float:
    return (
        value if len(text) <= limits.MAX_NUMBER_CHARACTERS and math.isfinite(value := float(text)) else _constant(text)
    )


def _constant(text: str) -> NoReturn:
    limit = limits.MAX_NUMBER_CHARACTERS
    raise RejectedError(f"it holds {brief(text, 24)}, which is not a finite number of at most {limit} characters")


def explain(error: ValidationError, content: Any) -> str:
    """The first problem as one line, with panels and episodes called by their names."""
    problem = error.errors(include_url=False, include_input=False)[0]
    kind, context = problem["type"], problem.get("ctx", {})
    places: list[str] = []
    for step in problem["loc"]:
        if isinstance(content, list) and isinstance(step, int):
            content = content[step]
            places[-1] = _item(places[-1], step, content if isinstance(content, dict) else {})
        else:
            content = content.get(step) if isinstance(content, dict) else None
            places.append(str(step))
    if kind == "extra_forbidden":
        name = places.pop()
        cure = f"; {suggest(name[:60], Facts.model_fields)}" if places == ["facts"] or error.title == "Facts" else ""
        cause = f"has the unknown field {brief(name)}{cure}"
    elif kind == "missing":
        cause = f"lacks the field {places.pop()!r}"
    elif kind == "model_type":
        cause = "must be an object"
    else:
        plain = problem["msg"].removeprefix("Value error, ").removeprefix("Input ").removeprefix("String ")
        cause = _PATTERNS.get(context.get("pattern", ""), plain[:1].lower() + plain[1:])
    return f"{', '.join(places)}: {cause}" if places else f"it {cause}"


def _item(field: str, number: int, item: Mapping[str, Any]) -> str:
    if field == "panels" and isinstance(item.get("name"), str):
        return f"panel {brief(item['name'])}"
    if field == "episodes" and isinstance(item.get("task"), str):
        return f"task {brief(item['task'], 200)}, repeat {brief(item.get('repeat'), 20)}"
    return f"{field.removesuffix('s')} {number + 1}"

"""The text environments as tasks of Inspect."""

import importlib.util
import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agentbench.core.chat import CHAT_OPTIONS
from agentbench.core.errors import DataError, UsageError, describe, missing_extra
from agentbench.data.folders import atomic_write, check_output, has_only_lines
from agentbench.rollout.chats.presets import make_chat
from agentbench.rollout.llm_agent import require_text
from agentbench.rollout.tasks import EnvLike, choose_tasks, make_env

if TYPE_CHECKING:
    from inspect_ai import Task
    from inspect_ai.log import EvalLog

__all__ = ["export_actions", "make_task"]

_ROW_KEYS = ("env", "task", "repeat", "actions")


def make_task(env: EnvLike, *, tasks: Iterable[str] | None = None, limit: int | None = None, **options: Any) -> "Task":
    """An Inspect task with a sample for each task of a text environment, given by name or already made.

    The options are the fields of the chat layer and, with a name, the environment's arguments. A name's split is
    `test`, and the `continue` layout gives way to `turns` unless it is asked for, both as in `evaluate`.
    """
    _require_inspect()
    chat = {name: options.pop(name) for name in CHAT_OPTIONS if name in options}
    if options and not isinstance(env, str):
        raise UsageError(f"{next(iter(options))!r} is no option of the chat layer, and the environment is already made")
    made = make_env(env, options)
    default = require_text(made, "Inspect")
    chosen = make_chat(made, {"layout": "turns"} if default.layout == "continue" else {}, chat)
    assert chosen is not None

    from agentbench.integrations.inspect.solver import build_task

    return build_task(made, chosen, choose_tasks(made, tasks, limit))


def export_actions(log: "EvalLog | str | os.PathLike[str]", out: str | os.PathLike[str]) -> int:
    """Write a log's episodes as a file for the `actions:FILE` agent, and return how many there are."""
    _require_inspect()
    from inspect_ai.log import read_eval_log_samples

    from agentbench.integrations.inspect.solver import EPISODE

    source = os.fspath(log) if isinstance(log, str | os.PathLike) else log.location
    try:
        samples = read_eval_log_samples(source, all_samples_required=False)
        played = [sample.store[EPISODE] for sample in samples if EPISODE in sample.store]
    except Exception as error:
        raise DataError(f"{source}: cannot be read as a log of Inspect: {describe(error)}") from error
    if not played:
        raise DataError(f"{source}: holds no episode; give the log of an agentbench task, with its samples")
    if Path(out).exists() and Path(source).exists() and Path(out).samefile(source):
        raise UsageError(f"{out} is the log itself; name another file")
    check_output(Path(out), "a file of exported actions", _is_exported)
    with atomic_write(Path(out)) as file:
        for episode in played:
            row = {name: episode[name] for name in _ROW_KEYS}
            file.write(json.dumps(row).encode() + b"\n")
    return len(played)


def _is_exported(path: Path) -> bool:
    return has_only_lines(path, b'{"env": "', set(_ROW_KEYS).__eq__)


def _require_inspect() -> None:
    if importlib.util.find_spec("inspect_ai") is None:
        raise missing_extra("running under Inspect", "inspect")

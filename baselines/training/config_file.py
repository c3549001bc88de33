"""The arguments of `train` in a TOML or JSON file."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from agentbench.baselines.training.schema import UNITS
from agentbench.core import registry
from agentbench.core.errors import DataError
from agentbench.core.validation import explain_invalid
from agentbench.data.config import read_config
from agentbench.rollout.chats.presets import PRESETS
from agentbench.rollout.resolve import AGENT_NAMES

PATH_OPTIONS = {"chat": PRESETS, "prompts": (), "teacher": (), "demonstrations": AGENT_NAMES}
"""The options that may name a file or folder, each with the names that it also takes."""


class _Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, defer_build=True)

    method: str | None = None
    env: str | None = None
    model: str | None = None
    preset: str | None = None
    minutes: float | None = None
    tokens: int | None = None
    steps: int | None = None
    instances: int | None = None
    seed: int | None = None
    device: str | None = None
    workers: int | None = None
    out: str | None = None
    wandb: str | None = None
    env_options: dict[str, Any] = {}
    options: dict[str, Any] = {}


def with_config_file(path: Path, given: Mapping[str, Any]) -> dict[str, Any]:
    """The `given` arguments of `train` laid over those in a file, whose relative paths start at its folder."""
    path = path.expanduser()
    if not (content := read_config(path, "a training's settings")):
        raise DataError(f'{path}: holds no settings; write some, such as method = "hpo"')
    try:
        file = _Arguments.model_validate(content)
    except ValidationError as error:
        cause = explain_invalid(error, fields=lambda _: _Arguments.model_fields)
        hint = ". A method's options go under [options]" if content.keys() - _Arguments.model_fields.keys() else ""
        raise DataError(f"{path}: {cause}{hint}") from None
    arguments = located({name: value for name, value in file if value is not None}, path, {"model": ()})
    if file.out is not None:
        arguments["out"] = path.parent / Path(file.out).expanduser()
    if given.keys() & (budgets := {"minutes", *UNITS}):
        arguments = {name: value for name, value in arguments.items() if name not in budgets}
    arguments |= given
    locations = registry.env_class(arguments["env"]).Options.locations if "env" in arguments else {}
    return arguments | {
        "env_options": located(file.env_options, path, locations) | given.get("env_options", {}),
        "options": located(file.options, path, PATH_OPTIONS) | given.get("options", {}),
    }


def located(values: Mapping[str, Any], file: Path, names: Mapping[str, Collection[str]]) -> dict[str, Any]:
    """The values under the spelling of `--opt`, and with each path that exists beside the file made to start there."""
    found = {name.replace("-", "_"): value for name, value in values.items()}
    if len(found) < len(values):
        raise DataError(f"{file}: gives an option both with hyphens and with underscores; keep one")
    for name, known in names.items():
        if isinstance(value := found.get(name), str) and value and value not in known:
            beside = os.path.join(file.parent, value)  # noqa: PTH118 (`Path` would drop the `./` of a known name)
            found[name] = beside if file.parent != Path() and os.path.exists(beside) else value  # noqa: PTH110
    return found

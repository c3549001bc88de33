"""The checks that the trainers of small networks share."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from agentbench.baselines.training.learner import Setup
from agentbench.core.errors import UsageError, brief, suggest
from agentbench.core.options import Options
from agentbench.core.splits import canonical_split

PRESETS = ("laptop", "paper")


def preset_name(setup: Setup) -> str:
    """The preset that was asked for, or the default."""
    if setup.preset not in (None, *PRESETS):
        raise UsageError(f"no preset {brief(setup.preset)} for {setup.method}; {suggest(str(setup.preset), PRESETS)}")
    return setup.preset or PRESETS[0]


def require_train_split(setup: Setup) -> None:
    """Refuse any other split."""
    if canonical_split(str(setup.env_options.get("split") or "train")) != "train":
        raise UsageError(f"{setup.method} trains on the train split and chooses on dev; leave split out")


def model_folder(setup: Setup) -> Path | None:
    """The policy to go on from, if one is given."""
    folder = None if setup.model is None else Path(setup.model).expanduser()
    if folder and not folder.is_dir():
        raise UsageError(f"{setup.model}: is not a folder; give one that `agentbench train {setup.method}` wrote")
    return folder


def require_architecture(options: Options, inherited: Mapping[str, Any]) -> None:
    """Refuse options that differ from the given model's architecture."""
    for name, value in inherited.items():
        if getattr(options, name) != value:
            raise UsageError(f"the model has {name}={value}, which training cannot change; leave it out")

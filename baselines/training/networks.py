"""The folder of a small network that is made from an architecture: its weights, and that part of `policy.json`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import safetensors
import safetensors.torch

from agentbench.baselines.policies import POLICY_FILE
from agentbench.baselines.training.learner import Setup
from agentbench.core.errors import DataError, UsageError, brief, describe, suggest
from agentbench.core.options import Options
from agentbench.core.splits import canonical_split

WEIGHTS_FILE = "model.safetensors"

Shape = TypeVar("Shape", bound=Options)


def save_weights(network: Any, folder: Path) -> None:
    """Write a module's state."""
    weights = {name: tensor.detach().cpu().clone() for name, tensor in network.state_dict().items()}
    safetensors.torch.save_file({name: each.contiguous() for name, each in weights.items()}, folder / WEIGHTS_FILE)


def load_weights(network: Any, folder: Path) -> None:
    """Fill a module that was made on the `meta` device, so that a wrong architecture takes no memory."""
    path, kinds = folder / WEIGHTS_FILE, {name: each.dtype for name, each in network.state_dict().items()}
    try:
        stored = safetensors.torch.load_file(path)
        weights = {name: each.to(kinds.get(name, each.dtype), copy=True) for name, each in stored.items()}
        network.load_state_dict(weights, assign=True)
    except (safetensors.SafetensorError, OSError, RuntimeError) as error:
        raise DataError(f"{path}: is missing or damaged ({describe(error, 100)}); restore it, or train anew") from None
    if not all(each.isfinite().all() for each in weights.values()):
        raise DataError(f"{path}: holds weights that are not finite; restore it, or train anew")


def stored_architecture(folder: Path, policy: Mapping[str, Any], shape: type[Shape]) -> Shape:
    """The `architecture` of a `policy.json`."""
    fields = policy.get("architecture")
    if not isinstance(fields, dict) or set(fields) != set(shape.defaults()):
        raise damaged(folder, "it names no whole architecture")
    try:
        return shape.parse("the network", fields)
    except UsageError as error:
        raise damaged(folder, str(error)) from None


def damaged(folder: Path, cause: str) -> DataError:
    """The error for a `policy.json` that cannot be used."""
    return DataError(f"{folder / POLICY_FILE}: is damaged ({cause}); restore it, or train anew")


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

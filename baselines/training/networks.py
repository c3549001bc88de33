"""What RWPO and METTA share as trainers of small networks: their argument checks, optimiser and weight files."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, TypeVar

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from agentbench.baselines.policies import POLICY_FILE
from agentbench.baselines.training.checkpoint import load_optimizer_state, optimizer_state, strip_prefix
from agentbench.baselines.training.distributed import Distributed
from agentbench.baselines.training.learner import Setup, Tensors
from agentbench.baselines.training.optimizers import Muon, checked_step
from agentbench.core.errors import DataError, UsageError, brief, describe, suggest
from agentbench.core.options import Options
from agentbench.core.splits import canonical_split

PRESETS = ("laptop", "paper")
WEIGHTS_FILE = "model.safetensors"

OptionsT = TypeVar("OptionsT", bound=Options)


def preset_name(setup: Setup) -> str:
    """The preset that the user asked for, or else the default one."""
    if setup.preset not in (None, *PRESETS):
        raise UsageError(f"no preset {brief(setup.preset)} for {setup.method}; {suggest(str(setup.preset), PRESETS)}")
    return setup.preset or PRESETS[0]


def require_train_split(setup: Setup) -> None:
    """Refuse a request to train on any split but `train`."""
    if canonical_split(str(setup.env_options.get("split") or "train")) != "train":
        raise UsageError(f"{setup.method} trains on the train split and chooses on dev; leave split out")


def model_folder(setup: Setup) -> Path | None:
    """The folder of the policy to start from, if the user gave one."""
    folder = None if setup.model is None else Path(setup.model).expanduser()
    if folder and not folder.is_dir():
        raise UsageError(f"{setup.model}: is not a folder; give one that `agentbench train {setup.method}` wrote")
    return folder


def require_architecture(options: Options, inherited: Mapping[str, object]) -> None:
    """Refuse options that differ from the architecture of the model to start from."""
    for name, value in inherited.items():
        if getattr(options, name) != value:
            raise UsageError(f"the model has {name}={value}, which training cannot change; leave it out")


class NetworkOptimizer:
    """Adam on all of a network's parameters, or Muon on its hidden matrices and Adam on the rest."""

    def __init__(self, kind: Literal["muon", "adam"], network: nn.Module, hidden_matrices: Sequence[Tensor]) -> None:
        self._hidden_count = len(hidden_matrices)
        self._by_prefix: dict[str, torch.optim.Optimizer]
        if kind == "adam":
            self._by_prefix = {"optimizer": torch.optim.Adam(network.parameters())}
        else:
            hidden = set(hidden_matrices)
            others = [parameter for parameter in network.parameters() if parameter not in hidden]
            self._by_prefix = {
                "muon": Muon(hidden_matrices, lr=0.0, weight_decay=0.01),
                "adam": torch.optim.Adam(others, betas=(0.9, 0.99), eps=1e-12, fused=True),
            }

    def step(self, loss: float, learning_rate: float, max_norm: float, distributed: Distributed) -> float:
        """Make a `checked_step` at the given learning rate, and return the gradients' norm."""
        optimizers = list(self._by_prefix.values())
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = learning_rate
        return checked_step(optimizers, loss, max_norm, distributed)

    def state_dict(self) -> Tensors:
        """The optimisers' state, as tensors for a checkpoint."""
        tensors: Tensors = {}
        for prefix, optimizer in self._by_prefix.items():
            tensors |= optimizer_state(optimizer, prefix)
        return tensors

    def load_state_dict(self, tensors: Tensors) -> None:
        """Load the optimisers' state from the tensors of a checkpoint of any format."""
        if "muon" in self._by_prefix:
            tensors = tensors | self._migrate_format_1(tensors)
        for prefix, optimizer in self._by_prefix.items():
            load_optimizer_state(optimizer, tensors, prefix)

    def _migrate_format_1(self, tensors: Tensors) -> Tensors:
        """Split the state of format 1, whose one optimiser numbered the hidden matrices first and then the rest."""
        migrated = {}
        for key, tensor in strip_prefix(tensors, "optimizer").items():
            index, _, name = key.partition(".")
            if adam_name := {"mean": "exp_avg", "square": "exp_avg_sq", "step": "step"}.get(name):
                migrated[f"adam.{int(index) - self._hidden_count}.{adam_name}"] = tensor
            else:
                migrated[f"muon.{key}"] = tensor
        return migrated


def save_weights(network: nn.Module, folder: Path) -> None:
    """Write a network's state into a policy's folder."""
    weights = {name: tensor.detach().cpu().clone().contiguous() for name, tensor in network.state_dict().items()}
    safetensors.torch.save_file(weights, folder / WEIGHTS_FILE)


def load_weights(network: nn.Module, folder: Path) -> None:
    """Load a policy's weights into a network. Make it on the `meta` device, so a wrong architecture takes no memory."""
    path, dtypes = folder / WEIGHTS_FILE, {name: tensor.dtype for name, tensor in network.state_dict().items()}
    try:
        stored = safetensors.torch.load_file(path)
        weights = {name: tensor.to(dtypes.get(name, tensor.dtype), copy=True) for name, tensor in stored.items()}
        network.load_state_dict(weights, assign=True)
    except (safetensors.SafetensorError, OSError, RuntimeError) as error:
        raise DataError(f"{path}: is missing or damaged ({describe(error, 100)}); restore it, or train anew") from None
    if not all(tensor.isfinite().all() for tensor in weights.values()):
        raise DataError(f"{path}: holds weights that are not finite; restore it, or train anew")


def parse_architecture(folder: Path, fields: object, architecture: type[OptionsT]) -> OptionsT:
    """Validate the `architecture` of a folder's `policy.json`, which must name every field."""
    if not isinstance(fields, dict) or set(fields) != set(architecture.defaults()):
        raise damaged_policy(folder, "it names no whole architecture")
    try:
        return architecture.parse("the network", fields)
    except UsageError as error:
        raise damaged_policy(folder, str(error)) from None


def damaged_policy(folder: Path, cause: str) -> DataError:
    """The error for a `policy.json` that cannot be used."""
    return DataError(f"{folder / POLICY_FILE}: is damaged ({cause}); restore it, or train anew")

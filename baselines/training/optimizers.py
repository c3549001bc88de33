"""Stepping an optimiser safely, and keeping its state as flat named tensors, with no pickle."""

import math
from collections.abc import Mapping
from typing import Any

import torch

from agentbench.baselines.training.failures import NotFiniteError
from agentbench.baselines.training.hardware import Hardware
from agentbench.baselines.training.learner import Tensors
from agentbench.core.errors import DataError


def with_prefix(tensors: Mapping[str, Any], prefix: str) -> Tensors:
    """The tensors, each named `prefix.name`. The prefix may be given with or without its dot."""
    return {f"{prefix.removesuffix('.')}.{name}": tensor for name, tensor in tensors.items()}


def under(tensors: Mapping[str, Any], prefix: str) -> Tensors:
    """The tensors that `with_prefix` named, under their own names again."""
    start = f"{prefix.removesuffix('.')}."
    return {name.removeprefix(start): tensor for name, tensor in tensors.items() if name.startswith(start)}


def optimizer_tensors(optimizer: Any, prefix: str) -> Tensors:
    """What an optimiser has learnt about each parameter. Its options, such as the learning rate, are not included."""
    state = optimizer.state_dict()["state"]
    flat = {f"{index}.{name}": value for index, held in state.items() for name, value in held.items()}
    return with_prefix({name: torch.as_tensor(value) for name, value in flat.items() if value is not None}, prefix)


def load_optimizer(optimizer: Any, tensors: Mapping[str, Any], prefix: str) -> None:
    """Put `optimizer_tensors` back, into an optimiser of the same parameters in the same order."""
    count = len(_parameters(optimizer))
    state: dict[int, Tensors] = {}
    for key, tensor in under(tensors, prefix).items():
        index, _, name = key.partition(".")
        if not index.isdecimal() or int(index) >= count:
            raise DataError(f"the checkpoint's {prefix} has {key!r}, which fits no parameter; train into a new folder")
        state.setdefault(int(index), {})[name] = tensor.clone()
    optimizer.load_state_dict({"state": state, "param_groups": optimizer.state_dict()["param_groups"]})


def checked_step(optimizer: Any, loss_value: float, max_norm: float | None, hardware: Hardware) -> float:
    """Sum the gradients over all processes, clip them, step and clear them. Gives their norm before clipping.

    If any process's loss or gradient is not finite, every process raises `NotFiniteError`, and no weight changes.
    A `max_norm` of `None` or 0 does not clip.
    """
    parameters = _parameters(optimizer)
    try:
        hardware.sum_gradients(parameters)
        loss = float(hardware.sum(torch.tensor(float(loss_value), dtype=torch.float64)))
        if not math.isfinite(loss):
            raise NotFiniteError(f"the loss is {loss}")
        norm = torch.nn.utils.get_total_norm([each.grad for each in parameters if each.grad is not None])
        if not math.isfinite(size := float(norm)):
            raise NotFiniteError(f"the gradient's norm is {size}")
        if max_norm:
            torch.nn.utils.clip_grads_with_norm_(parameters, max_norm, norm)
        optimizer.step()
    finally:
        optimizer.zero_grad(set_to_none=True)
    return size


def _parameters(optimizer: Any) -> list[Any]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]

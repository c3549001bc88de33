"""Stepping an optimiser safely, and keeping its state as flat named tensors, with no pickle."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import torch

from agentbench.baselines.training.distributed import Distributed
from agentbench.baselines.training.failures import NotFiniteError


def checked_step(optimizer: Any, loss_value: float, max_norm: float | None, distributed: Distributed) -> float:
    """Sum the gradients over all processes, clip them, step and clear them. Gives their norm before clipping.

    If any process's loss or gradient is not finite, every process raises `NotFiniteError`, and no weight changes.
    A `max_norm` of `None` or 0 does not clip.
    """
    parameters = _parameters(optimizer)
    try:
        distributed.sum_gradients(parameters)
        loss = float(distributed.sum(torch.tensor(float(loss_value), dtype=torch.float64)))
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


_MOMENTUM = 0.95
_QUINTIC = (3.4445, -4.7750, 2.0315)
_ADAM_BETAS = (0.9, 0.99)
_SMALL_DECAY = 0.01


class Muon(torch.optim.Optimizer):  # type: ignore[misc]
    """Orthogonalised Nesterov momentum for the hidden matrices, and Adam for the other parameters.

    Muon's steps are scaled to the size of Adam's, so that one rate serves both. Only the matrices decay.
    """

    def __init__(self, matrices: Iterable[Any], others: Iterable[Any] = (), *, lr: float, decay: float = 0.1) -> None:
        super().__init__([{"params": list(matrices)}, {"params": list(others)}], {"lr": lr, "decay": decay})

    def step(self) -> None:
        """Step on the gradients. A parameter that has none stays as it is."""
        matrices, others = self.param_groups
        stacks: dict[Any, list[Any]] = {}
        for matrix in matrices["params"]:
            if matrix.grad is not None:
                stacks.setdefault(matrix.shape, []).append(matrix)
        with torch.no_grad():
            for stack in stacks.values():
                self._muon(stack, matrices["lr"], matrices["decay"])
            if moving := [parameter for parameter in others["params"] if parameter.grad is not None]:
                self._adam(moving, others["lr"])

    def _muon(self, matrices: Sequence[Any], rate: float, decay: float) -> None:
        gradients, momenta = [matrix.grad for matrix in matrices], self._held(matrices, "momentum")
        torch._foreach_mul_(momenta, _MOMENTUM)
        torch._foreach_add_(momenta, gradients)
        directions = _orthogonalised(torch.stack(gradients) + _MOMENTUM * torch.stack(momenta))
        torch._foreach_mul_(matrices, 1 - rate * decay)
        torch._foreach_add_(matrices, directions.unbind(), alpha=-0.2 * rate * max(matrices[0].shape) ** 0.5)

    def _adam(self, parameters: Sequence[Any], rate: float) -> None:
        gradients = [parameter.grad for parameter in parameters]
        means, squares = self._held(parameters, "mean"), self._held(parameters, "square")
        first, second = _ADAM_BETAS
        sizes = []
        for parameter in parameters:
            step = self.state[parameter]["step"] = int(self.state[parameter].get("step", 0)) + 1
            sizes.append(-rate * (1 - second**step) ** 0.5 / (1 - first**step))
        torch._foreach_lerp_(means, gradients, 1 - first)
        torch._foreach_mul_(squares, second)
        torch._foreach_addcmul_(squares, gradients, gradients, 1 - second)
        roots = torch._foreach_sqrt(squares)
        torch._foreach_add_(roots, 1e-12)
        torch._foreach_addcdiv_(parameters, means, roots, sizes)

    def _held(self, parameters: Sequence[Any], name: str) -> list[Any]:
        for parameter in parameters:
            if name not in self.state[parameter]:
                self.state[parameter][name] = torch.zeros_like(parameter)
        return [self.state[parameter][name] for parameter in parameters]


def small_optimizer(name: str, network: Any, rate: float) -> Any:
    """`adam`, or `muon` on the network's `hidden_matrices()`."""
    if name == "adam":
        return torch.optim.Adam(network.parameters(), lr=rate)
    hidden = network.hidden_matrices()
    others = [each for each in network.parameters() if all(each is not matrix for matrix in hidden)]
    return Muon(hidden, others, lr=rate, decay=_SMALL_DECAY)


def _orthogonalised(stack: Any) -> Any:
    """Five Newton-Schulz steps, which bring all singular values near 1."""
    if stack.shape[1] > stack.shape[2]:
        return _orthogonalised(stack.mT).mT
    stack = stack / (stack.norm(dim=(1, 2), keepdim=True) + 1e-7)
    linear, cubic, quintic = _QUINTIC
    for _ in range(5):
        gram = stack @ stack.mT
        stack = linear * stack + (cubic * gram + quintic * gram @ gram) @ stack
    return stack

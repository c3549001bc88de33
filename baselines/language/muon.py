"""Muon (Jordan et al., 2024) in float32. torch's own works in bfloat16, which takes most CPUs several times as long."""

from collections.abc import Iterable
from typing import Any

import torch

_MOMENTUM = 0.95
_DECAY = 0.1
_QUINTIC = (3.4445, -4.7750, 2.0315)


class Muon:
    """Nesterov momentum, orthogonalised. Steps are scaled to the size of Adam's, so that one rate serves both."""

    def __init__(self, matrices: Iterable[Any]) -> None:
        self._stacks: dict[Any, list[Any]] = {}
        for matrix in matrices:
            self._stacks.setdefault(matrix.shape, []).append(matrix)
        self._momenta: dict[Any, Any] = dict.fromkeys(self._stacks, 0.0)

    def step(self, rate: float) -> None:
        """Step on the gradients, and clear them."""
        for shape, matrices in self._stacks.items():
            gradients = torch.stack([matrix.grad for matrix in matrices])
            momentum = self._momenta[shape] = _MOMENTUM * self._momenta[shape] + gradients
            for matrix, direction in zip(matrices, _orthogonalised(gradients + _MOMENTUM * momentum), strict=True):
                matrix.detach().mul_(1 - rate * _DECAY).sub_(direction, alpha=0.2 * rate * max(shape) ** 0.5)
                matrix.grad = None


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

"""A running mean and variance."""

from collections.abc import Callable
from typing import Any

import torch


class Moments(torch.nn.Module):  # type: ignore[misc]
    """Of all rows seen so far, in float64. Before any, the mean is 0 and the variance 1."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("variance", torch.ones(size, dtype=torch.float64))

    @property
    def std(self) -> Any:
        """Never quite 0, so that it can divide."""
        return (self.variance + 1e-8).sqrt()

    def add(self, rows: Any, total: Callable[[Any], Any]) -> None:
        """Take in rows [count, size]. `total` sums a tensor over all processes."""
        shifted = torch.as_tensor(rows).to(self.mean) - self.mean
        count, first, second = total(torch.stack([shifted.pow(power).sum(0) for power in range(3)]))
        whole = self.count + count[0]
        self.variance.copy_(((self.count * self.variance + second) / whole - (first / whole).square()).clamp(min=0))
        self.mean.add_(first / whole)
        self.count.copy_(whole)

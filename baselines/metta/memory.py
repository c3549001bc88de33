"""What the policy asks of a memory."""

from typing import Any

import numpy as np
import torch

from agentbench.baselines.metta.tokens import Places
from agentbench.envs.meta.trials import Array

State = dict[str, Any]
"""What a memory carries from token to token. Tensors have the trials on axis 1, and NumPy counters on axis 0."""


class Memory(torch.nn.Module):  # type: ignore[misc]
    """Turns embedded tokens into z, for whole trials or one token at a time. Both give the same outputs."""

    def forward(self, embedded: Any, places: Places) -> Any:
        """[trials, length, width] to the same shape. Outputs at padding mean nothing."""
        raise NotImplementedError

    def start(self, trials: int) -> State:
        """The state before the first token."""
        raise NotImplementedError

    def step(self, state: State, embedded: Any, last: Array) -> Any:
        """Take in one token [trials, width], changing the state. `last` says where it ends an attempt."""
        raise NotImplementedError


class FeedForward(torch.nn.Sequential):  # type: ignore[misc]
    """The second half of a pre-norm residual block."""

    def __init__(self, width: int) -> None:
        linear = torch.nn.Linear
        super().__init__(torch.nn.LayerNorm(width), linear(width, 2 * width), torch.nn.GELU(), linear(2 * width, width))

    def forward(self, hidden: Any) -> Any:
        return hidden + super().forward(hidden)


def keep(state: State, rows: Array) -> State:
    """The state of some trials."""
    return {name: held[rows] if isinstance(held, np.ndarray) else held[:, rows] for name, held in state.items()}


def state_bytes(state: State) -> int:
    """How much room a state takes."""
    return sum(held.nbytes for held in state.values())

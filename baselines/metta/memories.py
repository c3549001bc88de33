"""The interface of a policy's memory, and the three memories that METTA is compared with.

A memory reads a trial as a sequence of tokens. An attempt of n steps is n + 1 tokens, since its last token holds the
state and the reward with which it ended. No action follows that token.
"""

import dataclasses
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from agentbench.baselines.metta.config import Architecture
from agentbench.envs.meta.trials import Array

_CACHE_BLOCK = 64
"""The key-value cache grows by this many tokens at a time."""


class TokenLayout(NamedTuple):
    """The positions of a batch of tokens, as arrays [trials, length]. Shorter trials are padded at their end."""

    present: Array
    """Whether a token is real, and not padding."""
    last: Array
    """Whether a token ends its attempt."""

    @property
    def attempt(self) -> Array:
        """Each token's attempt, from 0."""
        attempts: Array = self.last.cumsum(1) - self.last
        return attempts

    @property
    def step(self) -> Array:
        """How many tokens of its attempt come before each token."""
        columns = np.arange(self.last.shape[1])
        after = np.maximum.accumulate(np.where(self.last, columns + 1, 0), 1)
        steps: Array = columns - np.pad(after, ((0, 0), (1, 0)))[:, :-1]
        return steps

    @property
    def acting(self) -> Array:
        """Whether an action follows a token."""
        return self.present & ~self.last

    def select(self, rows: Array, attempts: int) -> "TokenLayout":
        """The first `attempts` attempts of some trials, with no more padding than they need."""
        part = TokenLayout(self.present[rows], self.last[rows])
        present = part.present & (part.attempt < attempts)
        length = int(present.sum(1).max())
        return TokenLayout(present[:, :length], (part.last & present)[:, :length])


@dataclasses.dataclass
class MemoryState:
    """What a memory carries from one token to the next while the policy acts."""

    tensors: dict[str, Tensor] = dataclasses.field(default_factory=dict)
    """Tensors with the trials on axis 1."""
    counters: dict[str, Array] = dataclasses.field(default_factory=dict)
    """Integers [trials]. They stay on the CPU, so that branching on them never waits for a GPU."""

    def select(self, rows: Array) -> "MemoryState":
        """The state of some of the trials."""
        tensors = {name: tensor[:, rows] for name, tensor in self.tensors.items()}
        return MemoryState(tensors, {name: counter[rows] for name, counter in self.counters.items()})

    @property
    def nbytes(self) -> int:
        """The size of the state in bytes."""
        return sum(each.nbytes for each in self.tensors.values()) + sum(each.nbytes for each in self.counters.values())


class Memory(nn.Module, ABC):
    """A causal sequence model from embedded tokens to the context z, which the actor and the critic read.

    Training calls `forward` on whole trials, and acting calls `step` on one token at a time. Both give the same z.
    """

    @abstractmethod
    def forward(self, embedded: Tensor, layout: TokenLayout) -> Tensor:
        """Map tokens [trials, length, width] to z of the same shape. The outputs at padding mean nothing."""

    @abstractmethod
    def initial_state(self, trials: int) -> MemoryState:
        """The state before the first token."""

    @abstractmethod
    def step(self, state: MemoryState, embedded: Tensor, last: Array) -> Tensor:
        """Map one token [trials, width] to z, and update the state. `last` says which tokens end an attempt."""


class FeedForward(nn.Sequential):
    """The feed-forward half of a pre-norm residual block."""

    def __init__(self, width: int) -> None:
        super().__init__(nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width))

    def forward(self, hidden: Tensor) -> Tensor:
        return hidden + super().forward(hidden)  # type: ignore[no-untyped-call]


class Memoryless(Memory):
    """An MLP of the present token, which remembers nothing."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.blocks = nn.Sequential(
            *(FeedForward(architecture.width) for _ in range(architecture.layers)), nn.LayerNorm(architecture.width)
        )

    def forward(self, embedded: Tensor, layout: TokenLayout) -> Tensor:
        return self.blocks(embedded)

    def initial_state(self, trials: int) -> MemoryState:
        return MemoryState()

    def step(self, state: MemoryState, embedded: Tensor, last: Array) -> Tensor:
        return self.blocks(embedded)


class Rl2(Memory):
    """RL2: a GRU whose state lasts the whole trial (Duan et al., 2016)."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.gru = nn.GRU(architecture.width, architecture.width, architecture.layers, batch_first=True)
        self.norm = nn.LayerNorm(architecture.width)

    def forward(self, embedded: Tensor, layout: TokenLayout) -> Tensor:
        return self.norm(self.gru(embedded)[0])

    def initial_state(self, trials: int) -> MemoryState:
        return MemoryState({"hidden": self.norm.weight.new_zeros(self.gru.num_layers, trials, self.gru.hidden_size)})

    def step(self, state: MemoryState, embedded: Tensor, last: Array) -> Tensor:
        output, state.tensors["hidden"] = self.gru(embedded[:, None], state.tensors["hidden"].contiguous())
        return self.norm(output[:, 0])


class _AttentionBlock(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self._heads = architecture.heads
        self.norm, self.project = (
            nn.LayerNorm(architecture.width),
            nn.Linear(architecture.width, 3 * architecture.width),
        )
        self.out, self.feed_forward = nn.Linear(architecture.width, architecture.width), FeedForward(architecture.width)

    def qkv(self, hidden: Tensor) -> Tensor:
        """The queries, keys and values of inputs [trials, tokens, width], as [3, trials, heads, tokens, size]."""
        return self.project(self.norm(hidden)).unflatten(-1, (3, self._heads, -1)).permute(2, 0, 3, 1, 4)

    def finish(self, hidden: Tensor, attended: Tensor) -> Tensor:
        """The block's output, from its input and the attention's output [trials, heads, tokens, size]."""
        return self.feed_forward(hidden + self.out(attended.transpose(1, 2).flatten(2)))


class Transformer(Memory):
    """Causal attention over the whole trial, with sinusoidal positions and a key-value cache."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self._heads, self._width = architecture.heads, architecture.width
        # The plain list keeps the blocks' type, which a ModuleList loses.
        self._blocks = [_AttentionBlock(architecture) for _ in range(architecture.layers)]
        self.blocks, self.norm = nn.ModuleList(self._blocks), nn.LayerNorm(architecture.width)

    def forward(self, embedded: Tensor, layout: TokenLayout) -> Tensor:
        hidden = self._add_positions(embedded, 0)
        for block in self._blocks:
            query, key, value = block.qkv(hidden)
            hidden = block.finish(hidden, scaled_dot_product_attention(query, key, value, is_causal=True))
        return self.norm(hidden)

    def initial_state(self, trials: int) -> MemoryState:
        empty = self.norm.weight.new_zeros(2, trials, self._heads, 0, self._width // self._heads)
        caches = {f"cache.{number}": empty for number in range(len(self.blocks))}
        return MemoryState(caches, {"seen": np.zeros(trials, np.int64)})

    def step(self, state: MemoryState, embedded: Tensor, last: Array) -> Tensor:
        seen, caches = int(state.counters["seen"][0]), state.tensors
        hidden = self._add_positions(embedded[:, None], seen)
        for number, block in enumerate(self._blocks):
            if seen == caches[name := f"cache.{number}"].shape[3]:
                caches[name] = nn.functional.pad(caches[name], (0, 0, 0, _CACHE_BLOCK))
            qkv = block.qkv(hidden)
            caches[name][:, :, :, seen] = qkv[1:, :, :, 0]
            hidden = block.finish(hidden, scaled_dot_product_attention(qkv[0], *caches[name][:, :, :, : seen + 1]))
        state.counters["seen"] = state.counters["seen"] + 1
        return self.norm(hidden[:, 0])

    def _add_positions(self, embedded: Tensor, first: int) -> Tensor:
        columns = np.arange(self._width)
        angles = np.arange(first, first + embedded.shape[1])[:, None] * 1e-4 ** (columns // 2 * 2 / self._width)
        return embedded + embedded.new_tensor(np.sin(angles + columns % 2 * np.pi / 2))

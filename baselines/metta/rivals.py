"""The memories that METTA is compared with."""

from typing import Any

import numpy as np
from torch import nn
from torch.nn.functional import scaled_dot_product_attention

from agentbench.baselines.metta.memory import FeedForward, Memory, State
from agentbench.baselines.metta.options import Architecture
from agentbench.baselines.metta.tokens import Places
from agentbench.envs.meta.trials import Array

_CACHE_BLOCK = 64
"""The key-value cache grows by so many tokens at a time."""


class Memoryless(Memory):
    """An MLP of the present token."""

    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.blocks = nn.Sequential(*(FeedForward(shape.width) for _ in range(shape.layers)), nn.LayerNorm(shape.width))

    def forward(self, embedded: Any, places: Places) -> Any:
        return self.blocks(embedded)

    def start(self, trials: int) -> State:
        return {}

    def step(self, state: State, embedded: Any, last: Array) -> Any:
        return self.blocks(embedded)


class Rl2(Memory):
    """A GRU whose state lasts the whole trial (Duan et al., 2016)."""

    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.gru = nn.GRU(shape.width, shape.width, shape.layers, batch_first=True)
        self.norm = nn.LayerNorm(shape.width)

    def forward(self, embedded: Any, places: Places) -> Any:
        return self.norm(self.gru(embedded)[0])

    def start(self, trials: int) -> State:
        return {"hidden": self.norm.weight.new_zeros(self.gru.num_layers, trials, self.gru.hidden_size)}

    def step(self, state: State, embedded: Any, last: Array) -> Any:
        output, state["hidden"] = self.gru(embedded[:, None], state["hidden"].contiguous())
        return self.norm(output[:, 0])


class _Block(nn.Module):  # type: ignore[misc]
    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self._heads = shape.heads
        self.norm, self.project = nn.LayerNorm(shape.width), nn.Linear(shape.width, 3 * shape.width)
        self.out, self.feed_forward = nn.Linear(shape.width, shape.width), FeedForward(shape.width)

    def views(self, hidden: Any) -> Any:
        """Queries, keys and values as [3, trials, heads, tokens, size]."""
        return self.project(self.norm(hidden)).unflatten(-1, (3, self._heads, -1)).permute(2, 0, 3, 1, 4)

    def finish(self, hidden: Any, attended: Any) -> Any:
        return self.feed_forward(hidden + self.out(attended.transpose(1, 2).flatten(2)))


class Transformer(Memory):
    """Causal attention over the whole trial, with sinusoidal positions and a key-value cache."""

    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self._heads, self._width = shape.heads, shape.width
        self.blocks, self.norm = nn.ModuleList(_Block(shape) for _ in range(shape.layers)), nn.LayerNorm(shape.width)

    def forward(self, embedded: Any, places: Places) -> Any:
        hidden = self._placed(embedded, 0)
        for block in self.blocks:
            hidden = block.finish(hidden, scaled_dot_product_attention(*block.views(hidden), is_causal=True))
        return self.norm(hidden)

    def start(self, trials: int) -> State:
        empty = self.norm.weight.new_zeros(2, trials, self._heads, 0, self._width // self._heads)
        return {"seen": np.zeros(trials, np.int64)} | {f"cache.{number}": empty for number in range(len(self.blocks))}

    def step(self, state: State, embedded: Any, last: Array) -> Any:
        seen = int(state["seen"][0])
        hidden = self._placed(embedded[:, None], seen)
        for number, block in enumerate(self.blocks):
            if seen == state[name := f"cache.{number}"].shape[3]:
                state[name] = nn.functional.pad(state[name], (0, 0, 0, _CACHE_BLOCK))
            views = block.views(hidden)
            state[name][:, :, :, seen] = views[1:, :, :, 0]
            hidden = block.finish(hidden, scaled_dot_product_attention(views[0], *state[name][:, :, :, : seen + 1]))
        state["seen"] = state["seen"] + 1
        return self.norm(hidden[:, 0])

    def _placed(self, embedded: Any, first: int) -> Any:
        columns = np.arange(self._width)
        angles = np.arange(first, first + embedded.shape[1])[:, None] * 1e-4 ** (columns // 2 * 2 / self._width)
        return embedded + embedded.new_tensor(np.sin(angles + columns % 2 * np.pi / 2))

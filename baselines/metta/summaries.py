"""How the summaries of earlier attempts reach the present one: equations 5 to 8 of the METTA paper."""

from typing import Any

import torch
from torch import nn

from agentbench.baselines.metta.memory import State
from agentbench.baselines.metta.options import Architecture
from agentbench.envs.meta.trials import Array


class Across(nn.Module):  # type: ignore[misc]
    """Without summaries, z = LN(h). `hidden` is [trials, tokens, width], and `attempt` [trials, tokens]."""

    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(shape.width)

    def forward(self, hidden: Any, summaries: Any, attempt: Any) -> Any:
        """z, where each token sees the summaries [trials, attempts, width] of the attempts before its own."""
        return self.norm(hidden)

    def start(self, trials: int, like: Any) -> State:
        """What is carried from attempt to attempt, with the type and device of `like`."""
        return {}

    def read(self, state: State, hidden: Any, attempt: Any) -> Any:
        """z, from what `write` has carried."""
        return self.norm(hidden)

    def write(self, state: State, rows: Array, summary: Any, attempt: Array) -> None:
        """Take in the summary of each attempt that has ended in these rows."""


class Attention(Across):
    """z = LN(h + Attn(W_q h, earlier summaries)). They have no order, and without any the attention is 0."""

    def __init__(self, shape: Architecture) -> None:
        super().__init__(shape)
        self._heads = shape.heads
        self.query, self.key_value = nn.Linear(shape.width, shape.width), nn.Linear(shape.width, 2 * shape.width)

    def forward(self, hidden: Any, summaries: Any, attempt: Any) -> Any:
        return self._attend(hidden, self._split(self.key_value(summaries)), attempt)

    def start(self, trials: int, like: Any) -> State:
        return {"summaries": like.new_zeros(self._heads, trials, 1, 2 * like.shape[-1] // self._heads)}

    def read(self, state: State, hidden: Any, attempt: Any) -> Any:
        return self._attend(hidden, state["summaries"], attempt)

    def write(self, state: State, rows: Array, summary: Any, attempt: Array) -> None:
        if attempt.max() == state["summaries"].shape[2]:
            state["summaries"] = nn.functional.pad(state["summaries"], (0, 0, 0, 1))
        state["summaries"][:, rows, attempt] = self._split(self.key_value(summary[:, None]))[:, :, 0]

    def _attend(self, hidden: Any, key_value: Any, attempt: Any) -> Any:
        query, (key, value) = self._split(self.query(hidden)), key_value.chunk(2, -1)
        # Summaries come first in the scores, since a softmax over a short last axis is slow on a CPU.
        unseen = torch.arange(key.shape[2], device=key.device)[:, None] >= attempt.clamp(min=1)[:, None]
        weights = (key @ query.mT * query.shape[-1] ** -0.5).masked_fill(unseen, -torch.inf).softmax(2)
        found = (weights.mT @ value).permute(1, 2, 0, 3).flatten(2)
        return self.norm(hidden + found * (attempt > 0)[..., None])

    def _split(self, rows: Any) -> Any:
        return rows.unflatten(-1, (self._heads, -1)).permute(2, 0, 1, 3)


class Average(Across):
    """z = a c + (1 - a) h, where c is the moving average of the summaries. In the first attempt z = h.

    A pre-norm stack ends in a norm, so here h and the summaries are normed.
    """

    def __init__(self, shape: Architecture) -> None:
        super().__init__(shape)
        self._blend = shape.blend

    def forward(self, hidden: Any, summaries: Any, attempt: Any) -> Any:
        first, *later = self.norm(summaries).unbind(1)
        averages = [first]
        for summary in later[:-1]:
            averages.append(self._mixed(averages[-1], summary))
        before = (attempt - 1).clamp(min=0)[..., None].expand_as(hidden)
        return self._output(hidden, torch.stack(averages, 1).gather(1, before), attempt)

    def start(self, trials: int, like: Any) -> State:
        return {"average": like.new_zeros(1, trials, like.shape[-1])}

    def read(self, state: State, hidden: Any, attempt: Any) -> Any:
        return self._output(hidden, state["average"].transpose(0, 1), attempt)

    def write(self, state: State, rows: Array, summary: Any, attempt: Array) -> None:
        earlier = state["average"][0, rows]
        state["average"][0, rows] = self._output(summary, earlier, torch.as_tensor(attempt, device=summary.device))

    def _output(self, hidden: Any, average: Any, attempt: Any) -> Any:
        hidden = self.norm(hidden)
        return torch.where((attempt > 0)[..., None], self._mixed(average, hidden), hidden)

    def _mixed(self, average: Any, new: Any) -> Any:
        return self._blend * average + (1 - self._blend) * new


ACROSS = {"attention": Attention, "average": Average, "none": Across}

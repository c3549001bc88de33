"""METTA's memory: test-time training within an attempt (section 3.1), and summaries across attempts (3.2)."""

from typing import Any

import numpy as np
import torch
from torch import nn

from agentbench.baselines.metta import ttt
from agentbench.baselines.metta.memory import FeedForward, Memory, State
from agentbench.baselines.metta.options import Architecture
from agentbench.baselines.metta.summaries import ACROSS
from agentbench.baselines.metta.tokens import Places
from agentbench.envs.meta.trials import Array

_INNER_WIDTH = 4


class Layer(nn.Module):  # type: ignore[misc]
    """A pre-norm residual block around one memory for each head."""

    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self._heads, self._size = heads, size = shape.heads, shape.width // shape.heads
        self.norm, self.out = nn.LayerNorm(shape.width), nn.Linear(shape.width, shape.width)
        self.project = nn.Linear(shape.width, 3 * shape.width + heads)
        sizes = [size, _INNER_WIDTH * size, size] if shape.inner == "mlp" else [size, size]
        self.initial = nn.ParameterList(torch.randn(heads, a, b) / a**0.5 for a, b in zip(sizes, sizes[1:]))  # noqa: B905, RUF007
        """W_0."""
        self.feed_forward = FeedForward(shape.width)

    def views(self, hidden: Any) -> ttt.Views:
        """Of inputs [sequences, steps, width]."""
        projected = self.project(self.norm(hidden)).unflatten(-1, (self._heads, -1)).permute(2, 0, 1, 3)
        query, key, value, rate = (part.contiguous() for part in projected.split(self._size, -1))
        return ttt.Views(query, key, value, rate.sigmoid() / self._size)

    def finish(self, hidden: Any, read: Any) -> Any:
        """The block's output, from its input and what the memories gave."""
        return self.feed_forward(hidden + self.out(read.permute(1, 2, 0, 3).flatten(2)))


class Metta(Memory):
    """Fast weights return to W_0 at each attempt's start. Its top output at the last token is its summary."""

    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self._chunk, self._online = shape.chunk, shape.online
        self.layers = nn.ModuleList(Layer(shape) for _ in range(shape.layers))
        self.across = ACROSS[shape.summaries](shape)

    def forward(self, embedded: Any, places: Places) -> Any:
        # Attempts do not depend on each other until the summaries, so each becomes a sequence of its own.
        trials, _, width = embedded.shape
        attempt, step = (np.where(places.present, each, 0) for each in (places.attempt, places.step))
        attempts, steps = int(attempt.max()) + 1, int(step.max()) + 1
        slots = (np.arange(trials)[:, None] * attempts + attempt) * steps + step
        sources = np.zeros(trials * attempts * steps, np.int64)
        sources[slots[places.present]] = np.flatnonzero(places.present)
        lasts = np.zeros((trials, attempts), np.int64)
        lasts[places.last.nonzero()[0], attempt[places.last]] = slots[places.last]

        hidden = _rows(embedded, sources).view(-1, steps, width)
        for layer in self.layers:
            views, initial = layer.views(hidden), list(layer.initial)
            read = ttt.chunked(initial, views, self._chunk) if self._online else ttt.read(initial, views.query)
            hidden = layer.finish(hidden, read)
        return self.across(_rows(hidden, slots), _rows(hidden, lasts), torch.as_tensor(attempt, device=hidden.device))

    def start(self, trials: int) -> State:
        state: State = {"step": np.zeros(trials, np.int64), "attempt": np.zeros(trials, np.int64)}
        for name, initial in self._initial().items():
            for kind in ("first", "current"):
                state[f"{kind}.{name}"] = initial.detach()[:, None].repeat(1, trials, 1, 1)
        return state | self.across.start(trials, self.layers[0].out.weight)

    def step(self, state: State, embedded: Any, last: Array) -> Any:
        hidden = embedded[:, None]
        for number, layer in enumerate(self.layers):
            views, initial = layer.views(hidden), list(layer.initial)
            if self._online:
                names = [f"{number}.{depth}" for depth in range(len(initial))]
                # In an attempt's first chunk the first weights are W_0, which is quicker to apply to all at once.
                first = [state[f"first.{name}"] for name in names] if state["step"].max() >= self._chunk else initial
                read = ttt.step(first, [state[f"current.{name}"] for name in names], views)
            else:
                read = ttt.read(initial, views.query)
            hidden = layer.finish(hidden, read)
        output = self.across.read(state, hidden, torch.as_tensor(state["attempt"][:, None], device=hidden.device))
        self._move_on(state, hidden[:, 0], last)
        return output[:, 0]

    def _move_on(self, state: State, hidden: Any, last: Array) -> None:
        state["step"] = np.where(last, 0, state["step"] + 1)
        if len(ended := last.nonzero()[0]):
            self.across.write(state, ended, hidden[ended], state["attempt"][ended])
            state["attempt"] = state["attempt"] + last
            for name, initial in self._initial().items():
                state[f"current.{name}"][:, ended] = initial[:, None]
        if len(anew := (state["step"] % self._chunk == 0).nonzero()[0]):
            for name in self._initial():
                state[f"first.{name}"][:, anew] = state[f"current.{name}"][:, anew]

    def _initial(self) -> dict[str, Any]:
        layers = self.layers if self._online else ()
        return {f"{n}.{depth}": weight for n, layer in enumerate(layers) for depth, weight in enumerate(layer.initial)}


def _rows(tensor: Any, numbers: Array) -> Any:
    """The rows of these numbers, counted over all axes but the last."""
    chosen = torch.as_tensor(numbers.ravel(), device=tensor.device)
    return tensor.flatten(0, -2).index_select(0, chosen).unflatten(0, numbers.shape)

"""METTA's memory: test-time training within an attempt, and summaries across attempts (sections 3.1 and 3.2).

In test-time training (Sun et al., 2024) the memory is the weights W of a small inner model, f_W(u) = u + LN(GELU(u W1)
W2) or u + LN(u W1). A step writes by descending eta * |f_W(k) - v|^2 / 2, and then reads f_W(q). All steps of a chunk
take their gradients at the chunk's first weights. A weight is [heads, sequences, in, out], or [heads, in, out] while
all sequences still share it.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, layer_norm, scaled_dot_product_attention

from agentbench.baselines.metta.config import Architecture
from agentbench.baselines.metta.memories import FeedForward, Memory, MemoryState, TokenLayout
from agentbench.envs.meta.trials import Array

_EPSILON = 1e-5
_INNER_WIDTH = 4
"""The inner MLP's hidden layer is this many times as wide as a head."""

Weights = Sequence[Tensor]


class Projections(NamedTuple):
    """A layer's projections of its input. Each is [heads, sequences, steps, size]."""

    query: Tensor
    key: Tensor
    value: Tensor
    eta: Tensor
    """The inner learning rate, [heads, sequences, steps, 1]."""


def inner_forward(weights: Weights, query: Tensor) -> Tensor:
    """The inner model's output f_W(q)."""
    hidden = _linear(query, weights[0])
    return query + _layer_norm(_linear(gelu(hidden), weights[1]) if weights[1:] else hidden)


def _gradient_factors(weights: Weights, projections: Projections) -> list[tuple[Tensor, Tensor]]:
    """For each linear map, its input and eta times the loss gradient at its output.

    A step subtracts the outer product of the two from the map's weights.
    """
    key = projections.key
    hidden = _linear(key, weights[0])
    active = gelu(hidden) if weights[1:] else None
    output = hidden if active is None else _linear(active, weights[1])
    centred = output - output.mean(-1, keepdim=True)
    scale = (centred.square().mean(-1, keepdim=True) + _EPSILON).rsqrt()
    normed = centred * scale
    error = key + normed - projections.value
    # This is the backward pass of the layer norm.
    gradient = error - error.mean(-1, keepdim=True) - normed * (error * normed).mean(-1, keepdim=True)
    gradient = gradient * (scale * projections.eta)
    if active is None:
        return [(key, gradient)]
    return [(key, torch.ops.aten.gelu_backward(_linear(gradient, weights[1].mT), hidden)), (active, gradient)]


def ttt_chunked(weights: Weights, projections: Projections, chunk: int) -> Tensor:
    """The outputs of whole sequences, one chunk at a time, without forming the weights inside a chunk."""
    outputs = []
    parts = [Projections(*part) for part in zip(*(each.split(chunk, 2) for each in projections), strict=True)]
    for part in parts:
        pairs, hidden = _gradient_factors(weights, part), part.query
        for depth, (weight, (inputs, gradient)) in enumerate(zip(weights, pairs, strict=True)):
            hidden = gelu(hidden) if depth else hidden
            hidden = _linear(hidden, weight) - (hidden @ inputs.mT).tril() @ gradient
        outputs.append(part.query + _layer_norm(hidden))
        if part is not parts[-1]:
            weights = [_per_sequence(weight) - a.mT @ b for weight, (a, b) in zip(weights, pairs, strict=True)]
    return outputs[0] if len(outputs) == 1 else torch.cat(outputs, 2)


def ttt_step(first: Weights, current: Weights, projections: Projections) -> Tensor:
    """Update `current` in place by one step, and return its output. `first` are the weights at the chunk's start."""
    for weight, (inputs, gradient) in zip(current, _gradient_factors(first, projections), strict=True):
        weight.addcmul_(inputs.mT, gradient, value=-1)
    return inner_forward(current, projections.query)


def _linear(rows: Tensor, weight: Tensor) -> Tensor:
    if weight.dim() == 4:
        return rows @ weight
    return (rows.flatten(1, 2) @ weight).unflatten(1, rows.shape[1:3])


def _per_sequence(weight: Tensor) -> Tensor:
    return weight if weight.dim() == 4 else weight[:, None]


def _layer_norm(rows: Tensor) -> Tensor:
    return layer_norm(rows, rows.shape[-1:], eps=_EPSILON)


class TttLayer(nn.Module):
    """A pre-norm residual block around one inner model for each head."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self._heads, self._size = heads, size = architecture.heads, architecture.width // architecture.heads
        self.norm, self.out = nn.LayerNorm(architecture.width), nn.Linear(architecture.width, architecture.width)
        self.project = nn.Linear(architecture.width, 3 * architecture.width + heads)
        sizes = [size, _INNER_WIDTH * size, size] if architecture.inner == "mlp" else [size, size]
        self.initial = nn.ParameterList(torch.randn(heads, a, b) / a**0.5 for a, b in pairwise(sizes))
        """The learnt initial weights W_0 of the inner models."""
        self.feed_forward = FeedForward(architecture.width)

    def projections(self, hidden: Tensor) -> Projections:
        """Project inputs [sequences, steps, width]."""
        projected = self.project(self.norm(hidden)).unflatten(-1, (self._heads, -1)).permute(2, 0, 1, 3)
        query, key, value, rate = (part.contiguous() for part in projected.split(self._size, -1))
        return Projections(query, key, value, rate.sigmoid() / self._size)

    def finish(self, hidden: Tensor, read: Tensor) -> Tensor:
        """The block's output, from its input and the inner models' outputs."""
        return self.feed_forward(hidden + self.out(read.permute(1, 2, 0, 3).flatten(2)))


class Summaries(nn.Module):
    """The way in which earlier attempts reach the present one. This base class ignores them: z = LN(h).

    `hidden` is h, [trials, tokens, width], and `attempt` is each token's attempt, [trials, tokens].
    """

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(architecture.width)

    def forward(self, hidden: Tensor, summaries: Tensor, attempt: Tensor) -> Tensor:
        """Compute z, where each token sees the summaries [trials, attempts, width] of the attempts before its own."""
        return self.norm(hidden)

    def initial_state(self, trials: int, like: Tensor) -> dict[str, Tensor]:
        """The tensors that are carried from attempt to attempt, with the dtype and device of `like`."""
        return {}

    def read(self, state: dict[str, Tensor], hidden: Tensor, attempt: Tensor) -> Tensor:
        """Compute z from the summaries that `write` has stored."""
        return self.norm(hidden)

    def write(self, state: dict[str, Tensor], rows: Array, summary: Tensor, attempt: Array) -> None:
        """Store the summaries [rows, width] of the attempts that have ended in some trials."""


class AttendedSummaries(Summaries):
    """Attention over the earlier summaries, in no order: z = LN(h + Attn(W_q h, summaries)). Without any it is 0."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        self._heads = architecture.heads
        self.query = nn.Linear(architecture.width, architecture.width)
        self.key_value = nn.Linear(architecture.width, 2 * architecture.width)

    def forward(self, hidden: Tensor, summaries: Tensor, attempt: Tensor) -> Tensor:
        return self._attend(hidden, self._split_heads(self.key_value(summaries)), attempt)

    def initial_state(self, trials: int, like: Tensor) -> dict[str, Tensor]:
        return {"summaries": like.new_zeros(self._heads, trials, 1, 2 * like.shape[-1] // self._heads)}

    def read(self, state: dict[str, Tensor], hidden: Tensor, attempt: Tensor) -> Tensor:
        return self._attend(hidden, state["summaries"], attempt)

    def write(self, state: dict[str, Tensor], rows: Array, summary: Tensor, attempt: Array) -> None:
        if attempt.max() == state["summaries"].shape[2]:
            state["summaries"] = nn.functional.pad(state["summaries"], (0, 0, 0, 1))
        state["summaries"][:, rows, attempt] = self._split_heads(self.key_value(summary[:, None]))[:, :, 0]

    def _attend(self, hidden: Tensor, key_value: Tensor, attempt: Tensor) -> Tensor:
        query, (key, value) = self._split_heads(self.query(hidden)), key_value.chunk(2, -1)
        seen = torch.arange(key.shape[2], device=key.device) < attempt.clamp(min=1)[..., None]
        attended = scaled_dot_product_attention(query, key, value, seen).permute(1, 2, 0, 3).flatten(2)
        return self.norm(hidden + attended * (attempt > 0)[..., None])

    def _split_heads(self, rows: Tensor) -> Tensor:
        return rows.unflatten(-1, (self._heads, -1)).permute(2, 0, 1, 3)


class AveragedSummaries(Summaries):
    """A moving average c of the summaries: z = alpha c + (1 - alpha) h. In the first attempt z = h.

    A pre-norm stack ends in a norm, so here h and the summaries are normed.
    """

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        self._blend = architecture.blend

    def forward(self, hidden: Tensor, summaries: Tensor, attempt: Tensor) -> Tensor:
        first, *later = self.norm(summaries).unbind(1)
        averages = [first]
        for summary in later[:-1]:
            averages.append(self._mix(averages[-1], summary))
        before = (attempt - 1).clamp(min=0)[..., None].expand_as(hidden)
        return self._output(hidden, torch.stack(averages, 1).gather(1, before), attempt)

    def initial_state(self, trials: int, like: Tensor) -> dict[str, Tensor]:
        return {"average": like.new_zeros(1, trials, like.shape[-1])}

    def read(self, state: dict[str, Tensor], hidden: Tensor, attempt: Tensor) -> Tensor:
        return self._output(hidden, state["average"].transpose(0, 1), attempt)

    def write(self, state: dict[str, Tensor], rows: Array, summary: Tensor, attempt: Array) -> None:
        earlier = state["average"][0, rows]
        state["average"][0, rows] = self._output(summary, earlier, torch.as_tensor(attempt, device=summary.device))

    def _output(self, hidden: Tensor, average: Tensor, attempt: Tensor) -> Tensor:
        hidden = self.norm(hidden)
        return torch.where((attempt > 0)[..., None], self._mix(average, hidden), hidden)

    def _mix(self, average: Tensor, new: Tensor) -> Tensor:
        return self._blend * average + (1 - self._blend) * new


_SUMMARIES = {"attention": AttendedSummaries, "average": AveragedSummaries, "none": Summaries}


class Metta(Memory):
    """METTA's memory. The fast weights return to W_0 at each attempt's start.

    An attempt's summary is the top layer's output at its last token.
    """

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self._chunk, self._online = architecture.chunk, architecture.online
        # The plain list keeps the layers' type, which a ModuleList loses.
        self._layers = [TttLayer(architecture) for _ in range(architecture.layers)]
        self.layers = nn.ModuleList(self._layers)
        self.across = _SUMMARIES[architecture.summaries](architecture)

    def forward(self, embedded: Tensor, layout: TokenLayout) -> Tensor:
        # Attempts do not depend on each other until the summaries, so each becomes a sequence of its own.
        trials, _, width = embedded.shape
        attempt, step = (np.where(layout.present, each, 0) for each in (layout.attempt, layout.step))
        attempts, steps = int(attempt.max()) + 1, int(step.max()) + 1
        # `slots` maps each token to its place among those sequences, and `sources` maps back.
        slots = (np.arange(trials)[:, None] * attempts + attempt) * steps + step
        sources = np.zeros(trials * attempts * steps, np.int64)
        sources[slots[layout.present]] = np.flatnonzero(layout.present)
        lasts = np.zeros((trials, attempts), np.int64)
        lasts[layout.last.nonzero()[0], attempt[layout.last]] = slots[layout.last]

        hidden = _select_rows(embedded, sources).view(-1, steps, width)
        for layer in self._layers:
            projections, initial = layer.projections(hidden), list(layer.initial)
            if self._online:
                read = ttt_chunked(initial, projections, self._chunk)
            else:
                read = inner_forward(initial, projections.query)
            hidden = layer.finish(hidden, read)
        return self.across(
            _select_rows(hidden, slots), _select_rows(hidden, lasts), torch.as_tensor(attempt, device=hidden.device)
        )

    def initial_state(self, trials: int) -> MemoryState:
        tensors = self.across.initial_state(trials, self.across.norm.weight)
        for name, initial in self._initial_weights().items():
            for kind in ("first", "current"):
                tensors[f"{kind}.{name}"] = initial.detach()[:, None].repeat(1, trials, 1, 1)
        return MemoryState(tensors, {"step": np.zeros(trials, np.int64), "attempt": np.zeros(trials, np.int64)})

    def step(self, state: MemoryState, embedded: Tensor, last: Array) -> Tensor:
        hidden, tensors, counters = embedded[:, None], state.tensors, state.counters
        for number, layer in enumerate(self._layers):
            projections, initial = layer.projections(hidden), list(layer.initial)
            if self._online:
                names = [f"{number}.{depth}" for depth in range(len(initial))]
                # In an attempt's first chunk the first weights are W_0, which is quicker to apply to all at once.
                in_first_chunk = counters["step"].max() < self._chunk
                first = initial if in_first_chunk else [tensors[f"first.{name}"] for name in names]
                read = ttt_step(first, [tensors[f"current.{name}"] for name in names], projections)
            else:
                read = inner_forward(initial, projections.query)
            hidden = layer.finish(hidden, read)
        output = self.across.read(tensors, hidden, torch.as_tensor(counters["attempt"][:, None], device=hidden.device))
        self._advance(state, hidden[:, 0], last)
        return output[:, 0]

    def _advance(self, state: MemoryState, hidden: Tensor, last: Array) -> None:
        """Count a step. Store the summaries and reset the weights where an attempt ends, and begin new chunks."""
        tensors, counters = state.tensors, state.counters
        counters["step"] = np.where(last, 0, counters["step"] + 1)
        if len(ended := last.nonzero()[0]):
            self.across.write(tensors, ended, hidden[ended], counters["attempt"][ended])
            counters["attempt"] = counters["attempt"] + last
            for name, initial in self._initial_weights().items():
                tensors[f"current.{name}"][:, ended] = initial[:, None]
        if len(new_chunk := (counters["step"] % self._chunk == 0).nonzero()[0]):
            for name in self._initial_weights():
                tensors[f"first.{name}"][:, new_chunk] = tensors[f"current.{name}"][:, new_chunk]

    def _initial_weights(self) -> dict[str, Tensor]:
        layers = self._layers if self._online else ()
        return {f"{n}.{depth}": weight for n, layer in enumerate(layers) for depth, weight in enumerate(layer.initial)}


def _select_rows(tensor: Tensor, numbers: Array) -> Tensor:
    """Select rows by their numbers, which count over all axes but the last."""
    chosen = torch.as_tensor(numbers.ravel(), device=tensor.device)
    return tensor.flatten(0, -2).index_select(0, chosen).unflatten(0, numbers.shape)

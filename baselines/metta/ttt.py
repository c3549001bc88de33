"""Test-time training (Sun et al., 2024): a small model whose weights are the memory.

The model is f_W(u) = u + LN(GELU(u W1) W2), or u + LN(u W1). A step writes by descending eta * |f_W(k) - v|^2 / 2,
and then reads f_W(q). All steps of a chunk take their gradients at the chunk's first weights.

Views are [heads, sequences, steps, size]. A weight is [heads, sequences, in, out], or [heads, in, out] while all
sequences still share it.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.nn.functional import gelu, layer_norm

EPSILON = 1e-5

Weights = Sequence[Any]


class Views(NamedTuple):
    """What a layer makes of its input."""

    query: Any
    key: Any
    value: Any
    eta: Any
    """[heads, sequences, steps, 1]."""


def read(weights: Weights, query: Any) -> Any:
    """f_W(q)."""
    hidden = _through(query, weights[0])
    return query + _normed(_through(gelu(hidden), weights[1]) if weights[1:] else hidden)


def corrections(weights: Weights, views: Views) -> list[tuple[Any, Any]]:
    """Each linear map's input and eta times the loss gradient at its output. A step subtracts their outer product."""
    key = views.key
    hidden = _through(key, weights[0])
    active = gelu(hidden) if weights[1:] else None
    output = hidden if active is None else _through(active, weights[1])
    centred = output - output.mean(-1, keepdim=True)
    scale = (centred.square().mean(-1, keepdim=True) + EPSILON).rsqrt()
    normed = centred * scale
    error = key + normed - views.value
    last = (error - error.mean(-1, keepdim=True) - normed * (error * normed).mean(-1, keepdim=True)) * (
        scale * views.eta
    )
    if active is None:
        return [(key, last)]
    return [(key, torch.ops.aten.gelu_backward(_through(last, weights[1].mT), hidden)), (active, last)]


def chunked(weights: Weights, views: Views, chunk: int) -> Any:
    """The reads of whole sequences, one chunk at a time, without forming the weights inside a chunk."""
    outputs = []
    parts = [Views(*part) for part in zip(*(view.split(chunk, 2) for view in views), strict=True)]
    for part in parts:
        pairs, hidden = corrections(weights, part), part.query
        for depth, (weight, (inputs, gradient)) in enumerate(zip(weights, pairs, strict=True)):
            hidden = gelu(hidden) if depth else hidden
            hidden = _through(hidden, weight) - (hidden @ inputs.mT).tril() @ gradient
        outputs.append(part.query + _normed(hidden))
        if part is not parts[-1]:
            weights = [_each(weight) - a.mT @ b for weight, (a, b) in zip(weights, pairs, strict=True)]
    return outputs[0] if len(outputs) == 1 else torch.cat(outputs, 2)


def step(first: Weights, current: Weights, views: Views) -> Any:
    """Write one step into `current`, in place, and read. `first` are the weights at which its chunk began."""
    for weight, (inputs, gradient) in zip(current, corrections(first, views), strict=True):
        weight.addcmul_(inputs.mT, gradient, value=-1)
    return read(current, views.query)


def _through(rows: Any, weight: Any) -> Any:
    if weight.dim() == 4:
        return rows @ weight
    return (rows.flatten(1, 2) @ weight).unflatten(1, rows.shape[1:3])


def _each(weight: Any) -> Any:
    return weight if weight.dim() == 4 else weight[:, None]


def _normed(rows: Any) -> Any:
    return layer_norm(rows, rows.shape[-1:], eps=EPSILON)

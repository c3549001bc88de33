"""The policy: an attention encoder and a pointer decoder, as in POMO (Kwon et al., 2020)."""

from typing import Any, NamedTuple

import torch
from torch import nn

from agentbench.baselines.rwpo.options import Architecture
from agentbench.baselines.rwpo.views import VIEWS, Situation, View, rows_at
from agentbench.envs.combinatorial.instances import Problem

_NEVER = -1e9
"""The logit of an action that is not legal. It is finite, so that no sum or gradient turns into NaN."""
_ENCODER_CELLS = 1 << 24
"""The most attention scores that the encoder works on at once."""
_GATE_GAIN, _POINTER_GAIN = 3.0, 0.3
"""With hints, these make a new policy prefer near nodes, or items of high value for their weight."""


class Encoded(NamedTuple):
    """All that the decoder needs of the nodes, projected once for every step of every rollout."""

    query: Any
    """[B, N, D]: the part of the query that follows from the instance and the current node. Knapsack's N is 1."""
    keys: Any
    """[B, H, D / H, N]"""
    values: Any
    """[B, H, N, D / H]"""
    pointers: Any
    """[B, D, N]"""


class Network(nn.Module):  # type: ignore[misc]
    """No weight depends on the number of nodes."""

    def __init__(self, problem: Problem, architecture: Architecture) -> None:
        super().__init__()
        self.problem, self.architecture = problem, architecture
        kind, width = VIEWS[problem], architecture.width
        widths, near = kind.widths[architecture.hints], kind.routes and architecture.hints
        self.embed = nn.Linear(widths.node, width)
        self.embed_depot = nn.Linear(widths.node, width) if kind.routes else None
        self.layers = nn.ModuleList(_Layer(architecture, near) for _ in range(architecture.layers))
        self.project = nn.Linear(width, 3 * width, bias=False)
        self.embed_current = nn.Linear(width, width, bias=False) if kind.routes else None
        self.context = nn.Linear(2 * width if kind.routes else width, width)
        self.embed_situation = nn.Linear(widths.situation, width, bias=False)
        self.combine = nn.Linear(width, width)
        self.reach = _reach(architecture.heads) if near else None
        self.gates = nn.Linear(width, widths.move) if widths.move else None
        if self.gates is not None:
            nn.init.zeros_(self.gates.weight)
            self.gates.bias.detach().copy_(torch.tensor([-1.0, 0.0]))

    def hidden_matrices(self) -> list[Any]:
        """The weights that map embeddings to embeddings."""
        modules = [*self.layers.modules(), self.project, self.embed_current, self.context, self.combine]
        return [module.weight for module in modules if isinstance(module, nn.Linear)]

    def encode(self, view: View) -> Encoded:
        """Embed the nodes."""
        nodes = self.embed(view.nodes)
        if self.embed_depot is not None:
            nodes = torch.cat([self.embed_depot(view.nodes[:, :1]), nodes[:, 1:]], 1)
        for layer in self.layers:
            nodes = layer(nodes, view.distances)
        keys, values, pointers = self.project(nodes).chunk(3, -1)
        whole = torch.cat([nodes.mean(1), nodes[:, 0]], -1) if view.routes else nodes.mean(1)
        query = self.context(whole)[:, None]
        if self.embed_current is not None:
            query = query + self.embed_current(nodes)
        heads, width = self.architecture.heads, self.architecture.width
        keys = (_split(keys, heads).mT * (width // heads) ** -0.5).contiguous()
        pointers = pointers.mT * (width**-0.5 * (_POINTER_GAIN if view.hints else 1))
        return Encoded(query, keys, _split(values, heads).contiguous(), pointers.contiguous())

    def logits(self, view: View, encoded: Encoded, now: Situation) -> Any:
        """[B, R, N], for any R situations of each instance: one step of all rollouts, or all their steps."""
        barred = (~view.choices(now.mask)).float() * _NEVER
        moves = view.moves(now) if self.gates is not None else []
        query = rows_at(encoded.query, now.current) if view.routes else encoded.query
        query = query + self.embed_situation(view.situation(now))
        scores = (_split(query, self.architecture.heads) @ encoded.keys).add_(barred[:, None])
        if self.reach is not None:
            scores.addcmul_(-self.reach.exp(), moves[0][:, None])
        glimpse = self.combine(_joined(scores.softmax(-1) @ encoded.values))
        if self.gates is not None:
            glimpse = glimpse + query
            # These terms stay outside the clip, so that far nodes remain unlikely however many there are.
            for gate, move in zip((_GATE_GAIN * self.gates(glimpse)).split(1, -1), moves, strict=True):
                barred = torch.addcmul(barred, gate, move)
        return barred.add((glimpse @ encoded.pointers).tanh_(), alpha=self.architecture.clip)


class _Layer(nn.Module):  # type: ignore[misc]
    def __init__(self, architecture: Architecture, near: bool) -> None:
        super().__init__()
        width, hidden, self.heads = architecture.width, architecture.feed_forward, architecture.heads
        self.project = nn.Linear(width, 3 * width, bias=False)
        self.combine = nn.Linear(width, width)
        self.feed_forward = nn.Sequential(nn.Linear(width, hidden), nn.ReLU(inplace=True), nn.Linear(hidden, width))
        self.norms = nn.ModuleList([nn.LayerNorm(width), nn.LayerNorm(width)])
        self.reach = _reach(self.heads) if near else None

    def forward(self, nodes: Any, distances: Any) -> Any:
        queries, keys, values = (_split(part, self.heads) for part in self.project(nodes).chunk(3, -1))
        count, _, size, width = keys.shape
        rows = max(1, _ENCODER_CELLS // (count * self.heads * size))
        parts = []
        for first in range(0, size, rows):
            scores = (queries[:, :, first : first + rows] * width**-0.5) @ keys.mT
            if self.reach is not None:
                scores.addcmul_(-self.reach.exp(), distances[:, None, first : first + rows])
            parts.append(scores.softmax(-1) @ values)
        nodes = self.norms[0](nodes + self.combine(_joined(torch.cat(parts, 2))))
        return self.norms[1](nodes + self.feed_forward(nodes))


def _reach(heads: int) -> Any:
    """The logarithm of how fast each head's attention falls with distance: from hardly at all to steeply."""
    return nn.Parameter(torch.linspace(-2.0, 1.0, heads)[:, None, None].clone())


def _split(rows: Any, heads: int) -> Any:
    return rows.unflatten(-1, (heads, -1)).transpose(1, 2)


def _joined(heads: Any) -> Any:
    return heads.transpose(1, 2).flatten(2)

"""The policy network, an attention encoder and a pointer decoder as in POMO (Kwon et al., 2020), and its folder.

In shapes, B counts instances, N nodes or items, and H heads. D is the width of an embedding.
"""

from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn

from agentbench.baselines.policies import read_policy, write_policy
from agentbench.baselines.rwpo.config import Architecture
from agentbench.baselines.rwpo.features import FEATURES, DecoderState, Features, gather_rows
from agentbench.baselines.training.networks import damaged_policy, load_weights, parse_architecture, save_weights
from agentbench.core.errors import UsageError
from agentbench.envs.combinatorial.instances import Instances, Problem

_KIND = "rwpo"
_MASKED_LOGIT = -1e9
"""The logit of an action that is not legal. It is finite, so that no sum or gradient turns into NaN."""
_GATE_GAIN, _POINTER_GAIN = 3.0, 0.3
"""With hints, these gains make a new policy prefer near nodes, or items of high value for their weight."""


class Encoding(NamedTuple):
    """The encoder's output. It is projected once, and the decoder reads it at every step of every rollout."""

    features: Features
    query: Tensor
    """[B, N, D]: the part of the query that follows from the instance and the current node. In Knapsack, [B, 1, D]."""
    keys: Tensor
    """[B, H, D / H, N]"""
    values: Tensor
    """[B, H, N, D / H]"""
    pointers: Tensor
    """[B, D, N]"""


class Network(nn.Module):
    """The policy for one problem. No weight depends on the number of nodes, so it plays any size."""

    def __init__(self, problem: Problem, architecture: Architecture) -> None:
        super().__init__()
        self.problem, self.architecture = problem, architecture
        width, routing = architecture.width, FEATURES[problem].is_routing
        sizes, distance_bias = FEATURES[problem].sizes[architecture.hints], routing and architecture.hints
        self.embed = nn.Linear(sizes.node, width)
        self.embed_depot = nn.Linear(sizes.node, width) if routing else None
        self.layers = nn.ModuleList(_EncoderLayer(architecture, distance_bias) for _ in range(architecture.layers))
        self.project = nn.Linear(width, 3 * width, bias=False)
        self.embed_current = nn.Linear(width, width, bias=False) if routing else None
        self.context = nn.Linear(2 * width if routing else width, width)
        self.embed_situation = nn.Linear(sizes.state, width, bias=False)
        self.combine = nn.Linear(width, width)
        self.reach = _distance_slopes(architecture.heads) if distance_bias else None
        self.gates = nn.Linear(width, sizes.move) if sizes.move else None
        if self.gates is not None:
            nn.init.zeros_(self.gates.weight)
            self.gates.bias.detach().copy_(torch.tensor([-1.0, 0.0]))

    @property
    def device(self) -> torch.device:
        return self.embed.weight.device

    def hidden_matrices(self) -> list[Tensor]:
        """The weights that map embeddings to embeddings, which Muon trains."""
        modules = [*self.layers.modules(), self.project, self.embed_current, self.context, self.combine]
        return [module.weight for module in modules if isinstance(module, nn.Linear)]

    def encode(self, instances: Instances, max_scores: int = 1 << 24) -> Encoding:
        """Embed instances that hold tensors and have no padding, with at most `max_scores` attention scores at once."""
        features = FEATURES[self.problem](instances, self.architecture.hints)
        nodes = self.embed(features.nodes)
        if self.embed_depot is not None:
            nodes = torch.cat([self.embed_depot(features.nodes[:, :1]), nodes[:, 1:]], 1)
        for layer in self.layers:
            nodes = layer(nodes, features, max_scores)
        keys, values, pointers = self.project(nodes).chunk(3, -1)
        summary = torch.cat([nodes.mean(1), nodes[:, 0]], -1) if features.is_routing else nodes.mean(1)
        query = self.context(summary)[:, None]
        if self.embed_current is not None:
            query = query + self.embed_current(nodes)
        heads, width = self.architecture.heads, self.architecture.width
        keys = (_split_heads(keys, heads).mT * (width // heads) ** -0.5).contiguous()
        pointers = pointers.mT * (width**-0.5 * (_POINTER_GAIN if features.hints else 1))
        return Encoding(features, query, keys, _split_heads(values, heads).contiguous(), pointers.contiguous())

    def logits(self, encoding: Encoding, state: DecoderState) -> Tensor:
        """The actions' logits [B, R, N] in R states of each instance: one step of all rollouts, or all their steps."""
        features = encoding.features
        bias = (~features.action_mask(state.mask)).float() * _MASKED_LOGIT
        moves = features.move_features(state) if self.gates is not None else []
        query = gather_rows(encoding.query, state.current) if features.is_routing else encoding.query
        query = query + self.embed_situation(features.state_features(state))
        scores = (_split_heads(query, self.architecture.heads) @ encoding.keys).add_(bias[:, None])
        if self.reach is not None:
            scores.addcmul_(-self.reach.exp(), moves[0][:, None])
        glimpse = self.combine(_merge_heads(scores.softmax(-1) @ encoding.values))
        if self.gates is not None:
            glimpse = glimpse + query
            # These terms stay outside the clip, so that far nodes remain unlikely however many there are.
            for gate, move in zip((_GATE_GAIN * self.gates(glimpse)).split(1, -1), moves, strict=True):
                bias = torch.addcmul(bias, gate, move)
        return bias.add((glimpse @ encoding.pointers).tanh_(), alpha=self.architecture.clip)


class _EncoderLayer(nn.Module):
    def __init__(self, architecture: Architecture, distance_bias: bool) -> None:
        super().__init__()
        width, hidden, self.heads = architecture.width, architecture.feed_forward, architecture.heads
        self.project = nn.Linear(width, 3 * width, bias=False)
        self.combine = nn.Linear(width, width)
        self.feed_forward = nn.Sequential(nn.Linear(width, hidden), nn.ReLU(inplace=True), nn.Linear(hidden, width))
        self.norms = nn.ModuleList([nn.LayerNorm(width), nn.LayerNorm(width)])
        self.reach = _distance_slopes(self.heads) if distance_bias else None

    def forward(self, nodes: Tensor, features: Features, max_scores: int) -> Tensor:
        """Transform embeddings [B, N, D]. The attention is computed for a block of queries at a time."""
        queries, keys, values = (_split_heads(part, self.heads) for part in self.project(nodes).chunk(3, -1))
        count, _, size, width = keys.shape
        rows = max(1, max_scores // (count * self.heads * size))
        parts = []
        for first in range(0, size, rows):
            scores = (queries[:, :, first : first + rows] * width**-0.5) @ keys.mT
            if self.reach is not None:
                scores.addcmul_(-self.reach.exp(), features.distances[:, None, first : first + rows])
            parts.append(scores.softmax(-1) @ values)
        nodes = self.norms[0](nodes + self.combine(_merge_heads(torch.cat(parts, 2))))
        return self.norms[1](nodes + self.feed_forward(nodes))


def _distance_slopes(heads: int) -> nn.Parameter:
    """The log of the slope at which each head's attention falls with distance, [H, 1, 1], from flat to steep."""
    return nn.Parameter(torch.linspace(-2.0, 1.0, heads)[:, None, None].clone())


def _split_heads(rows: Tensor, heads: int) -> Tensor:
    """Reshape [B, N, D] to [B, H, N, D / H]."""
    return rows.unflatten(-1, (heads, -1)).transpose(1, 2)


def _merge_heads(heads: Tensor) -> Tensor:
    return heads.transpose(1, 2).flatten(2)


def save_network(network: Network, folder: Path, *, method: str, env: str) -> None:
    """Write a policy into an empty folder."""
    save_weights(network, folder)
    write_policy(
        folder, _KIND, method=method, env=env, problem=network.problem, architecture=vars(network.architecture)
    )


def load_network(folder: Path, problem: Problem) -> Network:
    """Load a folder's policy onto the CPU. PCTSP and StochasticPCTSP take each other's policies."""
    policy = read_policy(folder)
    if policy["kind"] != _KIND:
        raise UsageError(f"{folder}: holds no policy of rwpo, po or pomo; name a folder that one of them wrote")
    if (trained := policy.get("problem")) not in tuple(FEATURES):
        raise damaged_policy(folder, "it names no known problem")
    architecture = parse_architecture(folder, policy.get("architecture"), Architecture)
    if FEATURES[policy["problem"]] is not FEATURES[problem]:
        raise UsageError(f"{folder}: holds a policy for {trained}, which cannot play {problem}; train one for it")
    with torch.device("meta"):
        network = Network(problem, architecture)
    load_weights(network, folder)
    return network

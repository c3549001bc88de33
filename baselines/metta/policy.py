"""What all four methods share: the embedding of tokens, and the actor and critic on (state, z)."""

import math
from typing import Any

import torch
from torch import nn

from agentbench.baselines.metta.memory import Memory, State
from agentbench.baselines.metta.metta import Metta
from agentbench.baselines.metta.moments import Moments
from agentbench.baselines.metta.options import Architecture
from agentbench.baselines.metta.rivals import Memoryless, Rl2, Transformer
from agentbench.baselines.metta.tokens import Places
from agentbench.envs.meta.trials import Array

MEMORIES: dict[str, type[Memory]] = {"metta": Metta, "rl2": Rl2, "transformer": Transformer, "memoryless": Memoryless}

_CLIP = 10.0


class Policy(nn.Module):  # type: ignore[misc]
    """The slow weights and the statistics of the states. Neither changes while it acts."""

    def __init__(self, method: str, shape: Architecture, state_size: int, action_size: int, top_reward: float) -> None:
        super().__init__()
        self.method, self.shape, self.top_reward = method, shape, top_reward
        self.state_size, self.action_size = state_size, action_size
        self.states = Moments(state_size)
        self.embed = nn.Linear(state_size + action_size + 2, shape.width)
        self.memory = MEMORIES[method](shape)
        inputs = shape.width + state_size * shape.raw_state
        self.actor, self.critic = _head(inputs, shape.head_width, action_size, 0.01), _head(inputs, shape.head_width, 1)
        self.log_std = nn.Parameter(torch.zeros(action_size))
        self.bound_std()

    def normalised(self, tokens: Array) -> Any:
        """Tokens as the network takes them: states standardised, and rewards as a share of that for success."""
        scaled = torch.tensor(tokens, device=self.log_std.device)
        states = scaled[..., : self.state_size]
        states.sub_(self.states.mean).div_(self.states.std).clamp_(-_CLIP, _CLIP)
        scaled[..., -2] /= self.top_reward
        return scaled.to(self.log_std.dtype)

    def forward(self, tokens: Any, places: Places) -> Any:
        """The heads' inputs for whole trials of normalised tokens [trials, length, size]."""
        return self._beside_state(tokens, self.memory(self.embed(tokens), places))

    def step(self, state: State, tokens: Any, last: Array) -> Any:
        """The same for one token of each trial, from `memory.start` on."""
        return self._beside_state(tokens, self.memory.step(state, self.embed(tokens), last))

    def log_chance(self, mean: Any, actions: Any) -> Any:
        """The Gaussian's log-density of unclipped actions."""
        each = -0.5 * ((actions - mean) / self.log_std.exp()).square() - self.log_std
        return each.sum(-1) - 0.5 * self.action_size * math.log(2 * math.pi)

    def bound_std(self) -> None:
        """Put the standard deviation back within its bounds. A clamp in the loss would leave it stuck at one."""
        self.log_std.data.clamp_(math.log(self.shape.min_std), math.log(self.shape.max_std))

    def hidden_matrices(self) -> list[Any]:
        """The weights that neither read a token nor give an output."""
        outer = {id(layer.weight) for layer in (self.embed, self.actor[-1], self.critic[-1])}
        return [each for each in self.parameters() if each.dim() == 2 and id(each) not in outer]

    def _beside_state(self, tokens: Any, context: Any) -> Any:
        return torch.cat((tokens[..., : self.state_size], context), -1) if self.shape.raw_state else context


def _head(inputs: int, width: int, outputs: int, gain: float = 1.0) -> Any:
    head = nn.Sequential(nn.Linear(inputs, width), nn.Tanh(), nn.Linear(width, width), nn.Tanh())
    head.append(nn.Linear(width, outputs))
    head[-1].weight.data.mul_(gain)
    head[-1].bias.data.zero_()
    return head

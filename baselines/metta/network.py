"""The policy network of all four methods, and its folder. It embeds tokens, and acts on the state and a memory's z."""

import math
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn

from agentbench.baselines.metta.arm import RELATIVE_SIZE, relative_view
from agentbench.baselines.metta.config import AnyTrialEnv, Architecture, check_architecture
from agentbench.baselines.metta.memories import Memory, Memoryless, MemoryState, Rl2, TokenLayout, Transformer
from agentbench.baselines.metta.ttt import Metta
from agentbench.baselines.policies import read_policy, write_policy
from agentbench.baselines.training.distributed import AllReduce
from agentbench.baselines.training.networks import damaged_policy, load_weights, parse_architecture, save_weights
from agentbench.core.errors import UsageError
from agentbench.envs.meta.env import MetaPointMaze
from agentbench.envs.meta.tasks import MAZES
from agentbench.envs.meta.trials import TASK_ARGUMENTS, Array

MEMORIES: dict[str, Callable[[Architecture], Memory]] = {
    "metta": Metta,
    "rl2": Rl2,
    "transformer": Transformer,
    "memoryless": Memoryless,
}

_KIND = "metta"
_STATE_CLIP = 10.0


class RunningMoments(nn.Module):
    """The mean and variance of all rows seen so far, in float64. Before the first row they are 0 and 1."""

    count: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("variance", torch.ones(size, dtype=torch.float64))

    @property
    def std(self) -> Tensor:
        """The standard deviation. It is never quite 0, so it can be divided by."""
        return (self.variance + 1e-8).sqrt()

    def add(self, rows: Array | Tensor, all_reduce: AllReduce) -> None:
        """Add the rows [count, size] of all processes."""
        shifted = torch.as_tensor(rows).to(self.mean) - self.mean
        count, first, second = all_reduce(torch.stack([shifted.pow(power).sum(0) for power in range(3)]))
        whole = self.count + count[0]
        self.variance.copy_(((self.count * self.variance + second) / whole - (first / whole).square()).clamp(min=0))
        self.mean.add_(first / whole)
        self.count.copy_(whole)


class Policy(nn.Module):
    """An actor and a critic over a memory. Its slow weights and its statistics of states stay fixed while it acts."""

    def __init__(
        self, method: str, architecture: Architecture, state_size: int, action_size: int, top_reward: float
    ) -> None:
        super().__init__()
        self.method, self.architecture, self.top_reward = method, architecture, top_reward
        self.state_size, self.action_size = state_size, action_size
        self._view_size = RELATIVE_SIZE if architecture.view == "relative" else state_size
        self.states = RunningMoments(self._view_size)
        self.embed = nn.Linear(self._view_size + action_size + 2, architecture.width)
        self.memory = MEMORIES[method](architecture)
        inputs = architecture.width + self._view_size * architecture.raw_state
        self.actor = _mlp(inputs, architecture.head_width, action_size, output_gain=0.01)
        self.critic = _mlp(inputs, architecture.head_width, 1)
        self.log_std = nn.Parameter(torch.zeros(action_size))
        self.clamp_std()

    def normalize(self, tokens: Array) -> Tensor:
        """Convert raw tokens to inputs: standardise the states, and divide the rewards by that of a success."""
        scaled = self._view(tokens)
        states = scaled[..., : self._view_size]
        states.sub_(self.states.mean).div_(self.states.std).clamp_(-_STATE_CLIP, _STATE_CLIP)
        scaled[..., -2] /= self.top_reward
        return scaled.to(self.log_std.dtype)

    def count_states(self, tokens: Array, all_reduce: AllReduce) -> None:
        """Add the states of all processes' raw tokens [count, size] to the statistics."""
        self.states.add(self._view(tokens)[:, : self._view_size], all_reduce)

    def forward(self, tokens: Tensor, layout: TokenLayout) -> Tensor:
        """The inputs of the actor and the critic for whole trials of normalised tokens [trials, length, size]."""
        return self._with_state(tokens, self.memory(self.embed(tokens), layout))

    def step(self, state: MemoryState, tokens: Tensor, last: Array) -> Tensor:
        """The inputs of the actor and the critic for one token [trials, size]. The memory's state is updated."""
        return self._with_state(tokens, self.memory.step(state, self.embed(tokens), last))

    def logprob(self, mean: Tensor, actions: Tensor) -> Tensor:
        """The Gaussian log-density [...] of unclipped actions [..., action_size]."""
        each = -0.5 * ((actions - mean) / self.log_std.exp()).square() - self.log_std
        return each.sum(-1) - 0.5 * self.action_size * math.log(2 * math.pi)

    def clamp_std(self) -> None:
        """Put the standard deviation back within its bounds. A clamp in the loss would leave it stuck at a bound."""
        self.log_std.data.clamp_(math.log(self.architecture.min_std), math.log(self.architecture.max_std))

    def hidden_matrices(self) -> list[Tensor]:
        """The weights that neither read a token nor give an output, which Muon trains."""
        outer = {id(layer.weight) for layer in (self.embed, self.actor[-1], self.critic[-1])}
        return [each for each in self.parameters() if each.dim() == 2 and id(each) not in outer]

    def _view(self, tokens: Array) -> Tensor:
        """A copy of raw tokens, with the states as the policy sees them."""
        raw = torch.tensor(tokens, device=self.log_std.device)
        if self.architecture.view == "raw":
            return raw
        return torch.cat((relative_view(raw), raw[..., self.state_size :]), -1)

    def _with_state(self, tokens: Tensor, context: Tensor) -> Tensor:
        return torch.cat((tokens[..., : self._view_size], context), -1) if self.architecture.raw_state else context


def _mlp(inputs: int, width: int, outputs: int, output_gain: float = 1.0) -> nn.Sequential:
    hidden = nn.Sequential(nn.Linear(inputs, width), nn.Tanh(), nn.Linear(width, width), nn.Tanh())
    output = nn.Linear(width, outputs)
    output.weight.data.mul_(output_gain)
    output.bias.data.zero_()
    return hidden.append(output)


def env_identity(env: AnyTrialEnv) -> dict[str, object]:
    """The values that make an environment another task to a policy, even if its states and actions fit."""
    identity = {"env": env.id} | {name: value for name, value in vars(env.options).items() if name in TASK_ARGUMENTS}
    if isinstance(env, MetaPointMaze) and env.maze == MAZES[env.options.maze]:
        identity["action_seconds"] = None
    return identity


def save_policy(policy: Policy, folder: Path, env: AnyTrialEnv) -> None:
    """Write a policy that was trained on `env` into an empty folder."""
    save_weights(policy, folder)
    fields = {**env_identity(env), "state_size": policy.state_size, "action_size": policy.action_size}
    write_policy(folder, _KIND, method=policy.method, **fields, architecture=vars(policy.architecture))


def load_policy(folder: Path, env: AnyTrialEnv) -> Policy:
    """Load a folder's policy onto the CPU. It plays trials of any length, if the states and actions of `env` fit."""
    stored = read_policy(folder)
    if stored["kind"] != _KIND:
        raise UsageError(f"{folder}: holds no policy of {', '.join(MEMORIES)}; name a folder that one of them wrote")
    if (method := str(stored.get("method"))) not in MEMORIES:
        raise damaged_policy(folder, "it names no known method")
    if (stored.get("state_size"), stored.get("action_size")) != (env.state_size, env.action_size):
        raise UsageError(f"{folder}: holds a policy for {stored.get('env')}, which cannot play {env.id}")
    if isinstance(fields := stored.get("architecture"), dict):
        fields = {"view": "raw", **fields}  # Policies of the first release name no view.
    architecture = parse_architecture(folder, fields, Architecture)
    try:
        check_architecture(method, architecture, env)
    except UsageError as error:
        raise damaged_policy(folder, str(error)) from None
    with torch.device("meta"):
        policy = Policy(method, architecture, env.state_size, env.action_size, env.top_reward)
    load_weights(policy, folder)
    return policy

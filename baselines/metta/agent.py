"""The agent that plays a trained policy (Algorithm 2 of the METTA paper). Its memory adapts; its weights do not."""

import dataclasses
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

from agentbench.baselines.policies import PolicyJson
from agentbench.core.env import AnyEnv
from agentbench.core.errors import UsageError, missing_extra
from agentbench.core.options import Options
from agentbench.data.folders import first_difference
from agentbench.envs.meta.trials import Array, Observation, TrialEnv, admit_action
from agentbench.rollout.agent import Turn
from agentbench.rollout.state_cache import EpisodeStateCache

try:
    import torch

    from agentbench.baselines.devices import choose_device
    from agentbench.baselines.metta.memories import MemoryState
    from agentbench.baselines.metta.network import Policy, env_identity, load_policy
    from agentbench.baselines.metta.rollouts import first_token, next_token
except ImportError as error:
    raise missing_extra("a trained policy", "train") from error


class AgentOptions(Options):
    """The options of the agent, which `eval --opt` sets."""

    sample: bool = False
    """Draw actions as in training, in place of the mean."""
    device: str = "cpu"
    """`cpu`, `cuda`, `cuda:1` and so on. Trials are taken one at a time, so `auto` is the CPU too."""


@dataclasses.dataclass
class _TrialState:
    memory: MemoryState
    features: torch.Tensor | None = None
    """The actor's input after the latest token."""


class MettaAgent:
    """An agent that runs the policy on each trial alone, so no action depends on which trials are played together."""

    batch_size = 4

    def __init__(self, policy: Policy, *, sample: bool = False) -> None:
        self.policy, self._sample = policy.requires_grad_(False), sample
        self.settings = {"sample": sample}
        self._trials = EpisodeStateCache(lambda: _TrialState(policy.memory.initial_state(1)), self._observe)

    def act(self, turns: Sequence[Turn]) -> list[Array]:
        with torch.inference_mode():
            return [self._action(trial, turn) for trial, turn in zip(self._trials.at(turns), turns, strict=True)]

    def _action(self, trial: _TrialState, turn: Turn) -> Array:
        action = self.policy.actor(trial.features)[0].cpu()
        if self._sample:
            noise = torch.randn(action.shape, generator=torch.Generator().manual_seed(turn.rng.bits()))
            action = action + self.policy.log_std.cpu().exp() * noise
        clipped: Array = action.clamp(-1, 1).numpy()
        return clipped

    def _observe(self, trial: _TrialState, action: object, observation: Observation) -> None:
        size = self.policy.action_size
        tokens = [] if action is None else [next_token(observation, admit_action(action, size)[0])]
        if action is None or observation["done"]:
            tokens.append(first_token(observation, size))
        for token in tokens:
            trial.features = self.policy.step(trial.memory, self.policy.normalize(token[None]), last=token[-1:] == 1)


def build(env: AnyEnv, folder: Path, policy: PolicyJson, options: Mapping[str, object]) -> MettaAgent:
    """Build the agent of a policy's folder."""
    if not isinstance(env, TrialEnv):
        raise UsageError(f"{folder}: holds a policy for {policy.get('env')}, which cannot play {env.id}")
    chosen = AgentOptions.parse(f"the {policy.get('method')} agent", options)
    device = choose_device("cpu" if chosen.device == "auto" else chosen.device)
    agent, identity = MettaAgent(load_policy(folder, env).to(device), sample=chosen.sample), env_identity(env)
    if change := first_difference({name: policy.get(name) for name in identity}, identity):
        warnings.warn(f"{folder}: was trained with {change}", stacklevel=1)
    return agent

"""A trained policy as an agent: Algorithm 2 of the METTA paper. Its memory adapts, and its slow weights do not."""

import dataclasses
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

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
    from agentbench.baselines.metta import tokens
    from agentbench.baselines.metta.memory import State
    from agentbench.baselines.metta.policy import Policy
    from agentbench.baselines.metta.stored import load_policy, setting_of
except ImportError as error:
    raise missing_extra("a trained policy", "train") from error


class AgentOptions(Options):
    """What `eval --opt` takes."""

    sample: bool = False
    """Draw actions as in training, in place of the mean."""
    device: str = "cpu"
    """`cpu`, `cuda`, `cuda:1` and so on. Trials are taken one at a time, so `auto` is the CPU too."""


@dataclasses.dataclass
class _Mind:
    state: State
    features: Any = None


class Adapter:
    """Each trial has its own memory and its own calls, so no action depends on which trials are played together."""

    batch_size = 4

    def __init__(self, policy: Policy, *, sample: bool = False) -> None:
        self.policy, self._sample = policy.requires_grad_(False), sample
        self.settings = {"sample": sample}
        self._minds = EpisodeStateCache(lambda: _Mind(policy.memory.start(1)), self._note)

    def act(self, turns: Sequence[Turn]) -> list[Array]:
        with torch.inference_mode():
            return [self._action(mind, turn) for mind, turn in zip(self._minds.at(turns), turns, strict=True)]

    def _action(self, mind: _Mind, turn: Turn) -> Array:
        action = self.policy.actor(mind.features)[0].cpu()
        if self._sample:
            noise = torch.randn(action.shape, generator=torch.Generator().manual_seed(turn.rng.bits()))
            action = action + self.policy.log_std.cpu().exp() * noise
        clipped: Array = action.clamp(-1, 1).numpy()
        return clipped

    def _note(self, mind: _Mind, action: Any, observation: Observation) -> None:
        size = self.policy.action_size
        sequence = [] if action is None else [tokens.following(observation, admit_action(action, size)[0])]
        if action is None or observation["done"]:
            sequence.append(tokens.opening(observation, size))
        for token in sequence:
            mind.features = self.policy.step(mind.state, self.policy.normalised(token[None]), token[-1:] == 1)


def build(game: AnyEnv, folder: Path, policy: Mapping[str, Any], options: Mapping[str, Any]) -> Adapter:
    """The agent of a policy's folder."""
    if not isinstance(game, TrialEnv):
        raise UsageError(f"{folder}: holds a policy for {policy.get('env')}, which cannot play {game.id}")
    chosen = AgentOptions.parse(f"the {policy.get('method')} agent", options)
    device = choose_device("cpu" if chosen.device == "auto" else chosen.device)
    agent, here = Adapter(load_policy(folder, game).to(device), sample=chosen.sample), setting_of(game)
    if change := first_difference({name: policy.get(name) for name in here}, here):
        warnings.warn(f"{folder}: was trained with {change}", stacklevel=1)
    return agent

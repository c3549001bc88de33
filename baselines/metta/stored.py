"""A policy's folder: what it is in `policy.json`, and its weights and statistics."""

from pathlib import Path
from typing import Any

import torch

from agentbench.baselines.metta.options import Architecture, check_heads
from agentbench.baselines.metta.policy import MEMORIES, Policy
from agentbench.baselines.policies import read_policy, write_policy
from agentbench.baselines.training.networks import damaged, load_weights, save_weights, stored_architecture
from agentbench.core.errors import UsageError
from agentbench.envs.meta.trials import TrialEnv

KIND = "metta"


def save_policy(policy: Policy, folder: Path, game: TrialEnv[Any]) -> None:
    """Write a policy that was trained on `game` into an empty folder."""
    save_weights(policy, folder)
    sizes = {"state_size": policy.state_size, "action_size": policy.action_size}
    write_policy(folder, KIND, method=policy.method, **setting_of(game), **sizes, architecture=vars(policy.shape))


def setting_of(game: TrialEnv[Any]) -> dict[str, str]:
    """What makes an environment another task to a policy, although its states and actions fit."""
    return {"env": game.id} | {
        name: vars(game.options)[name] for name in ("maze", "protocol") if name in vars(game.options)
    }


def load_policy(folder: Path, game: TrialEnv[Any]) -> Policy:
    """A folder's policy, on the CPU, for trials of any length with its states and actions."""
    stored = read_policy(folder)
    if stored["kind"] != KIND:
        raise UsageError(f"{folder}: holds no policy of {', '.join(MEMORIES)}; name a folder that one of them wrote")
    if (method := stored.get("method")) not in tuple(MEMORIES):
        raise damaged(folder, "it names no known method")
    if (stored.get("state_size"), stored.get("action_size")) != (game.state_size, game.action_size):
        raise UsageError(f"{folder}: holds a policy for {stored.get('env')}, which cannot play {game.id}")
    shape = stored_architecture(folder, stored, Architecture)
    try:
        check_heads(method, shape)
    except UsageError as error:
        raise damaged(folder, str(error)) from None
    with torch.device("meta"):
        policy = Policy(method, shape, game.state_size, game.action_size, game.top_reward)
    load_weights(policy, folder)
    return policy

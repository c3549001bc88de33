"""PPO over whole trials: appendix B.1 of the METTA paper, as pure functions."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

from agentbench.baselines.metta.options import MettaOptions
from agentbench.baselines.metta.policy import Policy
from agentbench.baselines.metta.rollouts import Rollouts
from agentbench.envs.meta.trials import Array

FIGURES = ("policy_loss", "value_loss", "kl", "clipped")


class Targets(NamedTuple):
    """[trials, length]."""

    advantages: Any
    returns: Any


def running_returns(rewards: Array, acting: Array, gamma: float) -> Array:
    """The discounted sum of a trial's rewards up to each step. Their spread scales the rewards."""
    sums, total = np.zeros_like(rewards), np.zeros(len(rewards))
    for column in range(rewards.shape[1]):
        sums[:, column] = total = np.where(acting[:, column], gamma * total + rewards[:, column], total)
    return sums[acting]


def gae(rewards: Array, values: Array, acting: Array, gamma: float, gae_lambda: float) -> Array:
    """Advantages over the whole trial, across the ends of attempts. Tokens without an action are skipped."""
    advantages = np.zeros_like(rewards)
    advantage = next_value = np.zeros(len(rewards))
    for column in reversed(range(rewards.shape[1])):
        acts, value = acting[:, column], values[:, column]
        surprise = rewards[:, column] + gamma * next_value - value
        advantages[:, column] = advantage = np.where(acts, surprise + gamma * gae_lambda * advantage, advantage)
        next_value = np.where(acts, value, next_value)
    return np.where(acting, advantages, 0.0)


def standardised(advantages: Array, acting: Array, groups: Array, count: int, total: Callable[[Any], Any]) -> Array:
    """With mean 0 and deviation 1 over the steps of each group of trials. `total` sums over all processes."""
    sums = [np.bincount(groups, (advantages**power * acting).sum(1), count) for power in range(3)]
    steps, first, second = total(torch.tensor(np.stack(sums))).numpy()[:, groups, None]
    mean = first / steps
    return np.where(acting, (advantages - mean) / (np.sqrt(np.maximum(second / steps - mean**2, 0)) + 1e-8), 0.0)


def loss(
    policy: Policy, played: Rollouts, targets: Targets, rows: Array, attempts: range, options: MettaOptions
) -> tuple[Any, Any]:
    """The loss of some attempts of some trials, and the `FIGURES` with the number of steps, all summed over steps.

    The memory is recomputed from each trial's start, so gradients pass through fast weights and earlier summaries.
    """
    places = played.places.cut(rows, attempts.stop)
    features = policy(played.tokens[rows, : places.present.shape[1]], places)
    trial, column = (places.acting & (places.attempt >= attempts.start)).nonzero()
    chosen = torch.as_tensor(trial * features.shape[1] + column, device=features.device)
    features, where = features.flatten(0, 1).index_select(0, chosen), (rows[trial], column)

    shift = policy.log_chance(policy.actor(features), played.actions[where]) - played.log_chances[where]
    ratio, advantage = shift.exp(), targets.advantages[where]
    gain = torch.minimum(ratio * advantage, ratio.clamp(1 - options.clip, 1 + options.clip) * advantage).sum()
    error = (policy.critic(features)[:, 0] - targets.returns[where]).square().sum()
    entropy = policy.log_std.sum() * len(ratio)
    with torch.no_grad():
        clipped = ((ratio - 1).abs() > options.clip).sum()
        figures = torch.stack((-gain, error, (ratio - 1 - shift).sum(), clipped, gain.new_tensor(len(ratio))))
    return options.value_weight * error - gain - options.entropy_weight * entropy, figures

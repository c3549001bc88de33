"""PPO over whole trials (appendix B.1 of the METTA paper): the advantages and the loss.

Arrays are [trials, length], by token. `acting` marks the tokens that an action follows.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from agentbench.baselines.metta.config import MettaOptions
from agentbench.baselines.metta.network import Policy, RunningMoments
from agentbench.baselines.metta.rollouts import Rollouts
from agentbench.baselines.training.distributed import AllReduce
from agentbench.envs.meta.trials import Array

METRICS = ("policy_loss", "value_loss", "kl", "clipped")


class Targets(NamedTuple):
    """The advantages that the actor learns from and the returns that the critic learns, each [trials, length]."""

    advantages: Tensor
    returns: Tensor


def make_targets(
    rollouts: Rollouts,
    families: Array,
    family_count: int,
    returns: RunningMoments,
    options: MettaOptions,
    all_reduce: AllReduce,
) -> Targets:
    """Compute the targets of trials that belong to the given task families [trials].

    The trials' discounted returns are added to `returns`, whose standard deviation then scales the rewards.
    """
    acting = rollouts.layout.acting
    returns.add(running_returns(rollouts.rewards, acting, options.gamma)[:, None], all_reduce)
    values, rewards = rollouts.values.cpu().numpy(), rollouts.rewards / float(returns.std)
    advantages = gae(rewards, values, acting, options.gamma, options.gae_lambda)
    groups = families if options.normalise == "family" else np.zeros_like(families)
    standard = standardize(advantages, acting, groups, family_count, all_reduce)
    return Targets(rollouts.values.new_tensor(standard), rollouts.values.new_tensor(advantages + values))


def running_returns(rewards: Array, acting: Array, gamma: float) -> Array:
    """The discounted sum of a trial's rewards up to each step, as a flat array over all steps."""
    sums, total = np.zeros_like(rewards), np.zeros(len(rewards))
    for column in range(rewards.shape[1]):
        sums[:, column] = total = np.where(acting[:, column], gamma * total + rewards[:, column], total)
    return sums[acting]


def gae(rewards: Array, values: Array, acting: Array, gamma: float, gae_lambda: float) -> Array:
    """Generalised advantage estimates, which run across the ends of attempts and skip tokens without an action."""
    advantages = np.zeros_like(rewards)
    advantage = next_value = np.zeros(len(rewards))
    for column in reversed(range(rewards.shape[1])):
        acts, value = acting[:, column], values[:, column]
        td_error = rewards[:, column] + gamma * next_value - value
        advantages[:, column] = advantage = np.where(acts, td_error + gamma * gae_lambda * advantage, advantage)
        next_value = np.where(acts, value, next_value)
    return np.where(acting, advantages, 0.0)


def standardize(advantages: Array, acting: Array, groups: Array, count: int, all_reduce: AllReduce) -> Array:
    """Give advantages mean 0 and deviation 1 within each of `count` groups of trials, over all processes."""
    sums = [np.bincount(groups, (advantages**power * acting).sum(1), count) for power in range(3)]
    steps, first, second = all_reduce(torch.tensor(np.stack(sums))).numpy()[:, groups, None]
    mean = first / steps
    return np.where(acting, (advantages - mean) / (np.sqrt(np.maximum(second / steps - mean**2, 0)) + 1e-8), 0.0)


def ppo_loss(
    policy: Policy, rollouts: Rollouts, targets: Targets, rows: Array, attempts: range, options: MettaOptions
) -> tuple[Tensor, Tensor]:
    """The loss of some attempts of some trials, and the `METRICS` followed by the step count, all summed over steps.

    The memory is recomputed from each trial's start, so gradients pass through fast weights and earlier summaries.
    """
    layout = rollouts.layout.select(rows, attempts.stop)
    features = policy(rollouts.tokens[rows, : layout.present.shape[1]], layout)
    trial, column = (layout.acting & (layout.attempt >= attempts.start)).nonzero()
    chosen = torch.as_tensor(trial * features.shape[1] + column, device=features.device)
    features, where = features.flatten(0, 1).index_select(0, chosen), (rows[trial], column)

    log_ratio = policy.logprob(policy.actor(features), rollouts.actions[where]) - rollouts.logprobs[where]
    ratio, advantage = log_ratio.exp(), targets.advantages[where]
    surrogate = torch.minimum(ratio * advantage, ratio.clamp(1 - options.clip, 1 + options.clip) * advantage).sum()
    value_error = (policy.critic(features)[:, 0] - targets.returns[where]).square().sum()
    entropy = policy.log_std.sum() * len(ratio)
    with torch.no_grad():
        clipped = ((ratio - 1).abs() > options.clip).sum()
        metrics = torch.stack(
            (-surrogate, value_error, (ratio - 1 - log_ratio).sum(), clipped, surrogate.new_tensor(len(ratio)))
        )
    return options.value_weight * value_error - surrogate - options.entropy_weight * entropy, metrics

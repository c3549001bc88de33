"""A warm start on Meta-World: behaviour cloning of the package's scripted policies on the train split."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from agentbench.baselines.metta.arm import vary_scenes
from agentbench.baselines.metta.config import AnyTrialEnv
from agentbench.baselines.metta.memories import TokenLayout
from agentbench.baselines.metta.network import Policy
from agentbench.baselines.metta.rollouts import first_token, next_token
from agentbench.envs.meta.trials import Array, clip_actions
from agentbench.envs.meta.vector import Batch

_LARGEST_NOISE, _NOISE_STEPS = 0.7, 5
"""Each trial's actions get noise with a deviation up to the first, which is drawn anew after so many steps."""


class Demonstrations(NamedTuple):
    """Whole trials as tensors [trials, length, size]. All attempts are equally long."""

    tokens: Tensor
    labels: Tensor
    """The scripted policy's action after each token, without the noise. It is 0 after an attempt's last token."""


def demonstrate(
    env: AnyTrialEnv, tasks: Array, generator: torch.Generator, batch_factory: Callable[[AnyTrialEnv, Array], Batch]
) -> Demonstrations:
    """Let the oracle play a trial of each task. Noise pushes it off its path, so that it shows the way back."""
    batch, rows, size = batch_factory(env, tasks), np.arange(len(tasks)), env.action_size
    deviations = _LARGEST_NOISE * torch.rand(len(rows), 1, generator=generator)
    tokens, labels = [], []
    for _ in range(env.episodes):
        tokens.append(first_token(batch.observe(rows), size))
        for step in range(env.horizon):
            if step % _NOISE_STEPS == 0:
                noise = (deviations * torch.randn(len(rows), size, generator=generator)).numpy()
            labels.append(clip_actions(batch.oracle_actions(rows)))
            batch.step(rows, actions := clip_actions(labels[-1] + noise))
            tokens.append(next_token(batch.observe(rows), actions))
        labels.append(np.zeros((len(rows), size)))
    return Demonstrations(*(torch.tensor(np.stack(each, 1)) for each in (tokens, labels)))


def draw_minibatch(policy: Policy, shown: Demonstrations, trials: int, generator: torch.Generator) -> Demonstrations:
    """Draw trials, and vary their scenes if the policy's view allows it.

    The previous actions and rewards are shuffled over all tokens. A clone that could trust them would repeat its last
    action, and know the family by the size of its rewards.
    """
    rows = torch.randint(len(shown.tokens), (trials,), generator=generator)
    tokens, labels, size = shown.tokens[rows], shown.labels[rows], policy.state_size
    previous = tokens.flatten(0, 1)[:, size:-1]
    previous[:] = previous[torch.randperm(len(previous), generator=generator)]
    if policy.architecture.view == "relative":
        tokens[..., :size], labels = vary_scenes(tokens[..., :size], labels, generator)
    return Demonstrations(tokens, labels)


def cloning_loss(policy: Policy, shown: Demonstrations) -> Tensor:
    """The mean squared error of the policy's mean actions."""
    tokens = shown.tokens.numpy()
    layout = TokenLayout(np.ones(tokens.shape[:2], bool), tokens[..., -1] == 1)
    means = policy.actor(policy(policy.normalize(tokens), layout))
    loss: Tensor = (means - shown.labels.to(means))[layout.acting].square().mean()
    return loss

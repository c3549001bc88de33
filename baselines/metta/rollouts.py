"""Playing whole trials side by side."""

from typing import Any, NamedTuple

import numpy as np
import torch

from agentbench.baselines.metta import tokens as token
from agentbench.baselines.metta.memory import keep
from agentbench.baselines.metta.policy import Policy
from agentbench.baselines.metta.tokens import Places
from agentbench.baselines.training.failures import NotFiniteError
from agentbench.envs.meta.trials import Array, TrialEnv, clip_actions
from agentbench.envs.meta.vector import make_batch


class Rollouts(NamedTuple):
    """Trials as [trials, length, ...], by token. Actions, values and rewards count only where `places.acting`."""

    places: Places
    raw: Array
    """The tokens as the environment gave them."""
    tokens: Any
    """As the policy took them."""
    actions: Any
    """As drawn, before they were clipped."""
    log_chances: Any
    values: Any
    rewards: Array
    successes: Array
    """bool [trials, attempts]."""


def play(policy: Policy, game: TrialEnv[Any], tasks: Array, generator: Any = None) -> Rollouts:
    """One trial of each task. Without a generator it takes the mean action.

    At each tick every unfinished trial takes in one token, so its environment rests while that is an attempt's last.
    """
    batch, rows = make_batch(game, tasks), np.arange(len(tasks))
    state, left = policy.memory.start(len(rows)), np.full(len(rows), game.episodes)
    raw, ticks = token.opening(batch.observe(rows), game.action_size), []
    with torch.no_grad():
        while len(rows):
            last, tokens = raw[:, -1] == 1, policy.normalised(raw)
            features = policy.step(state, tokens, last)
            actions = mean = policy.actor(features)
            if generator is not None:
                actions = mean + policy.log_std.exp() * torch.empty_like(mean).normal_(generator=generator)
            forces = clip_actions(actions.cpu().numpy())
            if np.isnan(forces).any():
                raise NotFiniteError("an action is nan")
            batch.step(rows[~last], forces[~last])
            seen = batch.observe(rows)
            rewards = np.where(last, 0.0, seen["reward"][:, 0])
            ticks.append((rows, last, raw, tokens, actions, mean, policy.critic(features)[:, 0], rewards))
            raw = np.where(last[:, None], token.opening(seen, game.action_size), token.following(seen, forces))
            if not (left := left - last).all():
                going = left.nonzero()[0]
                rows, raw, left, state = rows[going], raw[going], left[going], keep(state, going)
        trials, *fields = zip(*ticks, strict=True)
        where = (np.concatenate(trials), np.repeat(np.arange(len(ticks)), list(map(len, trials))))
        last, raw, tokens, actions, means, values, rewards = (_laid(f, where, len(tasks), len(ticks)) for f in fields)
        present = np.zeros_like(last)
        present[where] = True
        chances = policy.log_chance(means, actions)
    return Rollouts(Places(present, last), raw, tokens, actions, chances, values, rewards, batch.successes)


def _laid(parts: Any, where: tuple[Array, Array], *shape: int) -> Any:
    first = parts[0]
    if isinstance(first, np.ndarray):
        laid, joined = np.zeros((*shape, *first.shape[1:]), first.dtype), np.concatenate(parts)
    else:
        laid, joined = first.new_zeros(*shape, *first.shape[1:]), torch.cat(parts)
    laid[where] = joined
    return laid

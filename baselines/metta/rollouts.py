"""Playing whole trials side by side, as sequences of tokens.

A token is (state, previous action, previous reward, previous done). An attempt's first token has zeros for the three
previous parts.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from agentbench.baselines.metta.config import AnyTrialEnv
from agentbench.baselines.metta.memories import TokenLayout
from agentbench.baselines.metta.network import Policy
from agentbench.baselines.training.learner import NotFiniteError
from agentbench.envs.meta.trials import Array, Observation, clip_actions
from agentbench.envs.meta.vector import Batch, make_batch


class Rollouts(NamedTuple):
    """Trials as arrays [trials, length, ...], by token. Actions, values and rewards count where `layout.acting`."""

    layout: TokenLayout
    raw: Array
    """The tokens as the environment gave them."""
    tokens: Tensor
    """The normalised tokens that the policy read."""
    actions: Tensor
    """The actions as they were drawn, before they were clipped."""
    logprobs: Tensor
    values: Tensor
    rewards: Array
    successes: Array
    """bool [trials, attempts]"""


def first_token(observation: Observation, action_size: int) -> Array:
    """The token that starts an attempt. Observations may be stacked."""
    state = observation["state"]
    return np.concatenate((state, np.zeros((*state.shape[:-1], action_size + 2))), -1)


def next_token(observation: Observation, action: Array) -> Array:
    """The token that follows a clipped action. If the attempt has ended, it holds the attempt's final state."""
    done = np.asarray(observation["done"])[..., None]
    state = np.where(done, observation["final_state"], observation["state"])
    return np.concatenate((state, action, observation["reward"], done), -1)


@torch.no_grad()
def play(
    policy: Policy,
    env: AnyTrialEnv,
    tasks: Array,
    generator: torch.Generator | None = None,
    batch_factory: Callable[[AnyTrialEnv, Array], Batch] = make_batch,
) -> Rollouts:
    """Play one trial of each task. Actions are sampled with a generator, and are the policy's mean without one.

    At each tick every unfinished trial reads one token. Its environment rests while that token is an attempt's last.
    """
    batch, rows = batch_factory(env, tasks), np.arange(len(tasks))
    attempts_left, ticks = np.full(len(rows), env.episodes), []
    raw = first_token(batch.observe(rows), env.action_size)
    with torch.inference_mode():
        state, std = policy.memory.initial_state(len(rows)), policy.log_std.exp()
        while len(rows):
            last, tokens = raw[:, -1] == 1, policy.normalize(raw)
            features = policy.step(state, tokens, last)
            actions = mean = policy.actor(features)
            if generator is not None:
                actions = mean + std * torch.empty_like(mean).normal_(generator=generator)
            clipped = clip_actions(actions.cpu().numpy())
            if np.isnan(clipped).any():
                raise NotFiniteError("an action is nan")
            batch.step(rows[~last], clipped[~last])
            observation = batch.observe(rows)
            rewards = np.where(last, 0.0, observation["reward"][:, 0])
            ticks.append((rows, (last, raw, rewards), (tokens, actions, mean, features)))
            raw = np.where(last[:, None], first_token(observation, env.action_size), next_token(observation, clipped))
            if not (attempts_left := attempts_left - last).all():
                going = attempts_left.nonzero()[0]
                rows, raw, attempts_left, state = rows[going], raw[going], attempts_left[going], state.select(going)

    rows_by_tick, arrays, tensors = zip(*ticks, strict=True)
    present = np.zeros((len(tasks), len(ticks)), bool)
    for tick, rows in enumerate(rows_by_tick):
        present[rows, tick] = True
    last, raw, rewards = (_pad_arrays(field, present) for field in zip(*arrays, strict=True))
    tokens, actions, means, features = (_pad_tensors(field, present) for field in zip(*tensors, strict=True))
    logprobs, values = policy.logprob(means, actions), policy.critic(features)[..., 0]
    return Rollouts(TokenLayout(present, last), raw, tokens, actions, logprobs, values, rewards, batch.successes)


def _pad_arrays(by_tick: Sequence[Array], present: Array) -> Array:
    """Lay each tick's values [unfinished trials, ...] out as [trials, length, ...], with zeros for padding."""
    padded = np.zeros((*present.shape, *by_tick[0].shape[1:]), by_tick[0].dtype)
    padded.swapaxes(0, 1)[present.T] = np.concatenate(by_tick)
    return padded


def _pad_tensors(by_tick: Sequence[Tensor], present: Array) -> Tensor:
    padded = by_tick[0].new_zeros((*present.shape, *by_tick[0].shape[1:]))
    padded.swapaxes(0, 1)[present.T.nonzero()] = torch.cat(list(by_tick))
    return padded

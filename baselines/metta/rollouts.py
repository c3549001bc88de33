"""Playing whole trials side by side, as sequences of tokens.

A token is (state, previous action, previous reward, previous done). An attempt's first token has zeros for the three
previous parts.
"""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from agentbench.baselines.metta.config import AnyTrialEnv
from agentbench.baselines.metta.memories import TokenLayout
from agentbench.baselines.metta.network import Policy
from agentbench.baselines.training.learner import NotFiniteError
from agentbench.baselines.training.threads import torch_threads
from agentbench.envs.meta.pool import TrialPool
from agentbench.envs.meta.trials import Array, Observation, clip_actions
from agentbench.envs.meta.vector import Batch

_ALL = slice(None)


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


class _Record(NamedTuple):
    """What acting leaves of some trials, as [trials, ...]."""

    arrays: tuple[Array, ...]
    """present, last, raw, rewards and successes"""
    tensors: tuple[Tensor, ...]
    """tokens, actions, their means, and the features that the critic reads"""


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
    pool: TrialPool | None = None,
) -> Rollouts:
    """Play one trial of each task. Actions are sampled with a generator, and are the policy's mean without one.

    Where attempts have a fixed length and the policy is on the CPU, the pool's workers act too, and so never wait for
    each other. The last bits of an action depend on the batch's shape and on the threads, but not on other rows. So
    each worker acts on a batch of the whole size, on one thread as this process would, and the results are the same.
    """
    pool = pool or TrialPool()
    separable = env.fixed_length and policy.log_std.is_cpu
    with torch_threads(1) if separable else contextlib.nullcontext():
        if separable and pool.size > 1:
            record = _act_on_workers(policy, env, tasks, generator, pool)
        else:
            record = _act(policy, env, pool.batch(env, tasks), len(tasks), generator)
    (present, last, raw, rewards, successes), (tokens, actions, means, features) = record
    logprobs, values = policy.logprob(means, actions), policy.critic(features)[..., 0]
    return Rollouts(TokenLayout(present, last), raw, tokens, actions, logprobs, values, rewards, successes)


def _act(
    policy: Policy,
    env: AnyTrialEnv,
    batch: Batch,
    trials: int,
    generator: torch.Generator | None,
    kept: Array | slice = _ALL,
) -> _Record:
    """Play a batch to its end, and record the rows `kept`. They must be all rows unless the trials end together.

    At each tick every unfinished trial reads one token. Its environment rests while that token is an attempt's last.
    """
    rows = np.arange(trials)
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
            kept_tensors = [each[kept] for each in (tokens, actions, mean, features)]
            ticks.append((rows, [each[kept] for each in (last, raw, rewards)], kept_tensors))
            raw = np.where(last[:, None], first_token(observation, env.action_size), next_token(observation, clipped))
            if not (attempts_left := attempts_left - last).all():
                going = attempts_left.nonzero()[0]
                rows, raw, attempts_left, state = rows[going], raw[going], attempts_left[going], state.select(going)

    rows_by_tick, arrays, tensors = zip(*ticks, strict=True)
    present = np.zeros((trials, len(ticks)), bool)
    for tick, rows in enumerate(rows_by_tick):
        present[rows, tick] = True
    present = present[kept]
    return _Record(
        (present, *(_pad_arrays(field, present) for field in zip(*arrays, strict=True)), batch.successes[kept]),
        tuple(_pad_tensors(field, present) for field in zip(*tensors, strict=True)),
    )


def _act_on_workers(
    policy: Policy, env: AnyTrialEnv, tasks: Array, generator: torch.Generator | None, pool: TrialPool
) -> _Record:
    """Do what `_act` does, in parts. Each worker draws the same numbers from its copy of the generator."""

    def act(env: AnyTrialEnv, batch: Batch, own: Array) -> tuple[_Record, torch.Generator | None]:
        return _act(policy, env, batch, len(tasks), generator, own), generator

    rows, parts = zip(*pool.play_apart(env, tasks, act), strict=True)
    records, generators = zip(*parts, strict=True)
    if generator is not None:
        generator.set_state(generators[0].get_state())
    order = np.argsort(np.concatenate(rows))
    return _Record(
        tuple(np.concatenate(field)[order] for field in zip(*(each.arrays for each in records), strict=True)),
        tuple(torch.cat(field)[order] for field in zip(*(each.tensors for each in records), strict=True)),
    )


def _pad_arrays(by_tick: Sequence[Array], present: Array) -> Array:
    """Lay each tick's values [unfinished trials, ...] out as [trials, length, ...], with zeros for padding."""
    padded = np.zeros((*present.shape, *by_tick[0].shape[1:]), by_tick[0].dtype)
    padded.swapaxes(0, 1)[present.T] = np.concatenate(by_tick)
    return padded


def _pad_tensors(by_tick: Sequence[Tensor], present: Array) -> Tensor:
    padded = by_tick[0].new_zeros((*present.shape, *by_tick[0].shape[1:]))
    padded.swapaxes(0, 1)[present.T.nonzero()] = torch.cat(list(by_tick))
    return padded

"""Multi-start rollouts of the network: sampled ones for training, and greedy ones for solving.

Rollouts are played without gradients. For training, `log_likelihood` then scores all their steps in one pass.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from agentbench.baselines.rwpo.features import DecoderState, gather_rows, to_tensors
from agentbench.baselines.rwpo.network import Encoding, Network
from agentbench.envs.combinatorial.instances import Instances
from agentbench.envs.combinatorial.rules import Rules, State, rules_for


class Rollouts(NamedTuple):
    """M rollouts of each of B instances, of at most T steps."""

    actions: Tensor
    """int64 [B, M, T]"""
    steps: Tensor
    """int64 [B, M]: how many of the actions were taken."""
    score: Tensor
    """[B, M]: the environment's objective."""
    valid: Tensor
    """bool [B, M]: False for a spare rollout, which repeats the best first move as no other legal one was left."""
    states: list[DecoderState]
    """The state before each step. Only sampled rollouts keep them."""


class Solution(NamedTuple):
    """An instance's best rollout, with its actions as the environment takes them."""

    actions: list[int]
    score: float


def top_first_moves(network: Network, encoding: Encoding, rules: Rules, count: int) -> tuple[Tensor, Tensor]:
    """The `count` most probable first actions [B, M], and which are valid. The depot is one only if no node is."""
    start = rules.start()
    legal = start.mask[:, 0].clone()
    if encoding.features.is_routing:
        legal[:, 0] &= ~legal[:, 1:].any(1)
    logits = network.logits(encoding, _decoder_state(start))[:, 0].masked_fill(~legal, -torch.inf)
    ranked = logits.argsort(dim=1, descending=True, stable=True)[:, : min(count, int(legal.sum(1).max()))]
    valid = legal.gather(1, ranked)
    return torch.where(valid, ranked, ranked[:, :1]), valid


def sample_first_moves(
    network: Network, encoding: Encoding, rules: Rules, count: int, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """`count` first actions [B, M] drawn independently from the policy, and which are valid: all of them."""
    first = _choose(network.logits(encoding, _decoder_state(rules.start(count))), generator)
    return first, torch.ones_like(first, dtype=torch.bool)


def decode(
    network: Network,
    encoding: Encoding,
    rules: Rules,
    first: Tensor,
    valid: Tensor,
    generator: torch.Generator | None = None,
) -> Rollouts:
    """Play from the first moves [B, M] to the end, by sampling with a generator and greedily without one."""
    state, chosen = rules.start(first.shape[1]), first
    actions, states, done = [], [], []
    while True:
        actions.append(chosen)
        done.append(state.done)
        if generator is not None:
            states.append(_decoder_state(state))
        state = rules.step(state, chosen)
        # The second test ends rollouts whose logits are NaN, which may never choose a legal action.
        if state.done.all() or len(actions) > state.mask.shape[2]:
            break
        chosen = _choose(network.logits(encoding, _decoder_state(state)), generator)
    steps = (~torch.stack(done, -1)).sum(-1)
    return Rollouts(torch.stack(actions, -1), steps, state.score, valid, states)


def log_likelihood(
    network: Network, encoding: Encoding, rollouts: Rollouts, *, with_first: bool = True, max_scores: int = 1 << 28
) -> Tensor:
    """The summed log-probability [B, M] of each sampled rollout's actions. That of a spare rollout is 0.

    Above `max_scores` attention scores, the steps are scored in parts, which the backward pass computes again.
    """
    count, starts, length = rollouts.actions.shape
    taken = torch.arange(length, device=rollouts.steps.device) < (rollouts.steps * rollouts.valid)[..., None]
    taken[..., 0] &= with_first
    taken = taken.flatten(1)
    # Each instance's real steps move to the front, so that most of the padding is never computed.
    indices = taken.byte().argsort(dim=1, descending=True, stable=True)[:, : max(1, int(taken.sum(1).max()))]
    mask, current, remaining = (torch.stack(field, 2).flatten(1, 2) for field in zip(*rollouts.states, strict=True))
    actions = rollouts.actions.flatten(1)

    def score(part: Tensor) -> Tensor:
        state = DecoderState(gather_rows(mask, part), current.gather(1, part), remaining.gather(1, part))
        logprobs = network.logits(encoding, state).log_softmax(-1)
        return logprobs.gather(2, actions.gather(1, part)[..., None])[..., 0]

    parts = indices.split(max(1, max_scores // (count * network.architecture.heads * mask.shape[2])), 1)
    scored = [score(part) if len(parts) == 1 else checkpoint(score, part, use_reentrant=False) for part in parts]
    by_step = scored[0].new_zeros(taken.shape).scatter(1, indices, torch.cat(scored, 1))
    return torch.where(taken, by_step, 0).view(count, starts, length).sum(-1)


@torch.no_grad()
def solve(
    network: Network,
    instances: Instances,
    starts: int | None = None,
    *,
    max_logits: int | None = None,
    max_table_nodes: int = 2048,
) -> list[Solution]:
    """Solve NumPy instances without padding: play a greedy rollout from each first move, and keep the best.

    StochasticPCTSP gets one rollout, since choosing among several would use prizes that only a visit reveals.

    Args:
        network: The policy.
        instances: Instances of one size.
        starts: How many of the most probable first moves to try. Left out, all are tried.
        max_logits: The most instances times rollouts times nodes in one step. A CPU's default fits its cache.
        max_table_nodes: Up to this size the rules look distances up in a table, and above it they compute them.
    """
    count, size = instances["weight" if network.problem == "knapsack" else "prize"].shape
    starts = 1 if network.problem == "stochasticpctsp" else min(starts or size, size)
    max_logits = max_logits or (1 << 18 if network.device.type == "cpu" else 1 << 24)
    batch_size, solutions = max(1, max_logits // size**2), []
    for first in range(0, count, batch_size):
        batch = to_tensors(instances.select(slice(first, first + batch_size)), network.device)
        rules = rules_for(batch, table=size <= max_table_nodes)
        solutions += _best_rollouts(network, network.encode(batch), rules, starts, max(1, max_logits // size))
    return solutions


def _best_rollouts(network: Network, encoding: Encoding, rules: Rules, starts: int, at_once: int) -> list[Solution]:
    sign = 1 if rules.higher_is_better else -1
    first, valid = top_first_moves(network, encoding, rules, starts)
    rounds = []
    for part in zip(first.split(at_once, 1), valid.split(at_once, 1), strict=True):
        rollouts = decode(network, encoding, rules, *part)
        best = (torch.arange(len(first), device=first.device), (sign * rollouts.score).argmax(1))
        fields = (field[best].tolist() for field in (rollouts.actions, rollouts.steps, rollouts.score))
        rounds.append([Solution(actions[:steps], float(score)) for actions, steps, score in zip(*fields, strict=True)])
    return [max(candidates, key=lambda each: sign * each.score) for candidates in zip(*rounds, strict=True)]


def _choose(logits: Tensor, generator: torch.Generator | None) -> Tensor:
    """Take the argmax, after adding Gumbel noise to the logits in place if there is a generator."""
    if generator is not None:
        uniform = torch.rand(logits.shape, generator=generator, device=logits.device)
        logits -= uniform.clamp_(min=1e-20).log_().neg_().log_()
    return logits.argmax(-1)


def _decoder_state(state: State) -> DecoderState:
    return DecoderState(state.mask, state.current, state.remaining)

"""Multi-start rollouts. They are played without gradients; `log_likelihood` then scores all their steps at once."""

from typing import Any, NamedTuple

import torch
from torch.utils.checkpoint import checkpoint

from agentbench.baselines.rwpo.network import Encoded, Network
from agentbench.baselines.rwpo.views import Situation, View, rows_at
from agentbench.envs.combinatorial.rules import Rules, State

_SCORED_CELLS = 1 << 28
"""Above so many attention scores, `log_likelihood` works in parts, which the backward pass computes again."""


class Rollouts(NamedTuple):
    """M rollouts of each of B instances, of at most T steps."""

    actions: Any
    """[B, M, T]"""
    steps: Any
    """[B, M]: how many of the actions were taken."""
    score: Any
    """[B, M]: the environment's objective."""
    valid: Any
    """bool [B, M]: False for a spare rollout, for which no legal first move was left. It repeats the first one's."""
    situations: list[Situation]
    """Before each step. Only sampled rollouts keep them."""


def first_moves(network: Network, view: View, encoded: Encoded, rules: Rules, count: int) -> tuple[Any, Any]:
    """The `count` most probable first actions [B, M], and which are legal. A depot starts only if no node can."""
    start = rules.start()
    legal = start.mask[:, 0].clone()
    if view.routes:
        legal[:, 0] &= ~legal[:, 1:].any(1)
    logits = network.logits(view, encoded, _situation(start))[:, 0].masked_fill(~legal, -torch.inf)
    ranked = logits.argsort(dim=1, descending=True, stable=True)[:, : min(count, int(legal.sum(1).max()))]
    valid = legal.gather(1, ranked)
    return torch.where(valid, ranked, ranked[:, :1]), valid


def sampled_first_moves(
    network: Network, view: View, encoded: Encoded, rules: Rules, count: int, generator: Any
) -> tuple[Any, Any]:
    """As `first_moves`, but drawn independently from the policy, so that all are legal."""
    first = _choose(network.logits(view, encoded, _situation(rules.start(count))), generator)
    return first, torch.ones_like(first, dtype=torch.bool)


def play(
    network: Network, view: View, encoded: Encoded, rules: Rules, first: Any, valid: Any, generator: Any = None
) -> Rollouts:
    """Go on from the first moves to the end: sampling with a generator, and greedily without."""
    state, chosen = rules.start(first.shape[1]), first
    actions, situations, resting = [], [], []
    while True:
        actions.append(chosen)
        resting.append(state.done)
        if generator is not None:
            situations.append(_situation(state))
        state = rules.step(state, chosen)
        # The second test ends rollouts whose logits are NaN, which may never name a legal action.
        if state.done.all() or len(actions) > state.mask.shape[2]:
            break
        chosen = _choose(network.logits(view, encoded, _situation(state)), generator)
    steps = (~torch.stack(resting, -1)).sum(-1)
    return Rollouts(torch.stack(actions, -1), steps, state.score, valid, situations)


def log_likelihood(network: Network, view: View, encoded: Encoded, rollouts: Rollouts, *, first: bool = True) -> Any:
    """[B, M]: the summed log-probability of each sampled rollout's actions, with the first or without. 0 if spare."""
    count, starts, length = rollouts.actions.shape
    taken = torch.arange(length, device=rollouts.steps.device) < (rollouts.steps * rollouts.valid)[..., None]
    taken[..., 0] &= first
    taken = taken.flatten(1)
    # Each instance's real steps move to the front, so that most of the padding is never computed.
    places = taken.byte().argsort(dim=1, descending=True, stable=True)[:, : max(1, int(taken.sum(1).max()))]
    mask, current, remaining = (torch.stack(field, 2).flatten(1, 2) for field in zip(*rollouts.situations, strict=True))
    actions = rollouts.actions.flatten(1)

    def score(part: Any) -> Any:
        now = Situation(rows_at(mask, part), current.gather(1, part), remaining.gather(1, part))
        chances = network.logits(view, encoded, now).log_softmax(-1)
        return chances.gather(2, actions.gather(1, part)[..., None])[..., 0]

    parts = places.split(max(1, _SCORED_CELLS // (count * network.architecture.heads * mask.shape[2])), 1)
    scored = [score(part) if len(parts) == 1 else checkpoint(score, part, use_reentrant=False) for part in parts]
    spread = scored[0].new_zeros(taken.shape).scatter(1, places, torch.cat(scored, 1))
    return torch.where(taken, spread, 0).view(count, starts, length).sum(-1)


def _choose(logits: Any, generator: Any) -> Any:
    if generator is not None:
        uniform = torch.rand(logits.shape, generator=generator, device=logits.device)
        logits -= uniform.clamp_(min=1e-20).log_().neg_().log_()
    return logits.argmax(-1)


def _situation(state: State) -> Situation:
    return Situation(state.mask, state.current, state.remaining)

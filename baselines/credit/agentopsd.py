"""AgentOPSD (arXiv 2608.05987): a turn's share of the credit follows how far it moved a belief in success.

The evidence is how much likelier a reply becomes when the policy is also shown a skill text.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from agentbench.baselines.credit.arrays import (
    Floats,
    as_floats,
    discounted,
    joined,
    require_range,
    sigmoid,
    standardised,
)
from agentbench.baselines.credit.context import Context
from agentbench.baselines.credit.group import Group
from agentbench.baselines.credit.grpo import episode_credit
from agentbench.baselines.credit.method import Method
from agentbench.core.errors import UsageError
from agentbench.core.options import Options, option

_PRIOR_MARGIN, _BELIEF_MARGIN = 1e-4, 1e-6


def agentopsd_beliefs(evidence: ArrayLike, success_rate: float, *, gamma: float = 0.95) -> Floats:
    """B_0 to B_K, for an episode of K turns in a group with this success rate.

    A turn's evidence is its reply's log-probability with the skill text, less that without.
    """
    require_range("success_rate", success_rate, 0, 1)
    require_range("gamma", gamma, 0, 1)
    prior = min(max(float(success_rate), _PRIOR_MARGIN), 1 - _PRIOR_MARGIN)
    gathered = discounted(as_floats("evidence", evidence, None)[::-1], gamma)[::-1]
    beliefs = sigmoid(math.log(prior / (1 - prior)) + gathered).clip(_BELIEF_MARGIN, 1 - _BELIEF_MARGIN)
    return np.concatenate([[prior], beliefs])


def agentopsd_advantages(
    evidence: ArrayLike,
    advantage: float,
    success_rate: float,
    *,
    gamma: float = 0.95,
    lam: float = 0.5,
    band: float = 0.2,
) -> Floats:
    """A_k at each turn of an episode whose GRPO advantage is `advantage`. Each is within `lam * band` of that."""
    require_range("advantage", advantage)
    require_range("lam", lam, 0, 1)
    require_range("band", band, 0, 1)
    z = standardised(np.diff(agentopsd_beliefs(evidence, success_rate, gamma=gamma)), ddof=0)
    w = np.clip(1 + band * np.sign(advantage) * z, 1 - band, 1 + band)
    advantages: Floats = advantage * (1 - lam + lam * w)
    return advantages


def pivotal_turn(beliefs: ArrayLike) -> int:
    """The turn, from 0, that moved the belief most in either direction. Of equal ones, the first."""
    revisions = np.diff(as_floats("beliefs", beliefs, None))
    if not len(revisions):
        raise UsageError("beliefs must hold the prior and at least one turn's; take them from agentopsd_beliefs")
    return int(np.abs(revisions).argmax())


class AgentOPSDOptions(Options):
    gamma: float = option(0.95, ge=0, le=1)
    """How much of the evidence so far is kept at each turn."""
    lam: float = option(0.5, ge=0, le=1)
    """The share of the advantage that is reweighted. 0 gives GRPO."""
    band: float = option(0.2, ge=0, le=1)
    """A turn's weight stays within this distance of 1."""


class AgentOPSD(Method[AgentOPSDOptions]):
    """Only groups with something to reweight, and someone to learn from, are scored."""

    Options = AgentOPSDOptions
    needs_skill = True

    def estimate(self, groups: Sequence[Group], context: Context) -> list[list[Floats]]:
        batch = [episode_credit(group) for group in groups]
        scored = [
            (episode, row, float(group.successes.mean()))
            for group, rows in zip(groups, batch, strict=True)
            if joined(rows).any() and _has_teacher(group, context)
            for episode, row in zip(group.episodes, rows, strict=True)
        ]
        if not scored:
            return batch
        episodes = [episode for episode, _, _ in scored]
        taught, plain = context.rescore(episodes, skill=True), context.rescore(episodes)
        all_beliefs = []
        for (episode, row, rate), teacher, student in zip(scored, taught, plain, strict=True):
            evidence = as_floats("the teacher's scores", teacher, len(row)) - as_floats("scores", student, len(row))
            beliefs = agentopsd_beliefs(evidence, rate, gamma=self.options.gamma)
            row[:] = agentopsd_advantages(evidence, row[0], rate, **vars(self.options))
            pivot = pivotal_turn(beliefs)
            context.notes.setdefault("belief", {})[episode] = beliefs[1:].tolist()
            context.notes.setdefault("pivotal", {})[episode] = [float(turn == pivot) for turn in range(len(row))]
            all_beliefs.append(beliefs[1:])
        held = joined(all_beliefs)
        context.metrics["saturated_beliefs"] = float(np.mean((held <= _BELIEF_MARGIN) | (held >= 1 - _BELIEF_MARGIN)))
        return batch


def _has_teacher(group: Group, context: Context) -> bool:
    chat = context.agent.chat_for(context.env)
    return context.teacher is not None or (chat is not None and bool(chat.skill(group.episodes[0].info["task_type"])))

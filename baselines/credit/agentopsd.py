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
from agentbench.baselines.credit.method import Advantages, Method
from agentbench.core.errors import UsageError
from agentbench.core.options import Options, option

_PRIOR_MARGIN, _BELIEF_MARGIN = 1e-4, 1e-6


def agentopsd_beliefs(evidence: ArrayLike, success_rate: float, *, gamma: float = 0.95) -> Floats:
    """The beliefs in success B_0 to B_K, of shape (K + 1,), for an episode of K turns.

    B_0 is the group's success rate. `evidence` has the shape (K,): each reply's log-probability with the skill text,
    less its log-probability without.
    """
    require_range("success_rate", success_rate, 0, 1)
    require_range("gamma", gamma, 0, 1)
    prior = min(max(float(success_rate), _PRIOR_MARGIN), 1 - _PRIOR_MARGIN)
    accumulated = discounted(as_floats("evidence", evidence, None)[::-1], gamma)[::-1]
    beliefs = sigmoid(math.log(prior / (1 - prior)) + accumulated).clip(_BELIEF_MARGIN, 1 - _BELIEF_MARGIN)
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
    """The advantage of each turn of one episode, from `evidence` of shape (turns,) and its GRPO `advantage`.

    Each differs from `advantage` by a share of at most `lam * band`.
    """
    require_range("advantage", advantage)
    require_range("lam", lam, 0, 1)
    require_range("band", band, 0, 1)
    z = standardised(np.diff(agentopsd_beliefs(evidence, success_rate, gamma=gamma)), ddof=0)
    w = np.clip(1 + band * np.sign(advantage) * z, 1 - band, 1 + band)
    advantages: Floats = advantage * (1 - lam + lam * w)
    return advantages


def pivotal_turn(beliefs: ArrayLike) -> int:
    """The index of the turn that moved the belief most in either direction. The first wins a tie."""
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
    """The AgentOPSD estimator. It scores only groups that have unequal returns, and a teacher or a skill text."""

    Options = AgentOPSDOptions
    needs_skill = True

    def estimate(self, groups: Sequence[Group], context: Context) -> Advantages:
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
        teacher_scores, student_scores = context.rescore(episodes, skill=True), context.rescore(episodes)
        all_beliefs = []
        for (episode, row, rate), teacher, student in zip(scored, teacher_scores, student_scores, strict=True):
            evidence = as_floats("the teacher's scores", teacher, len(row)) - as_floats("scores", student, len(row))
            beliefs = agentopsd_beliefs(evidence, rate, gamma=self.options.gamma)
            row[:] = agentopsd_advantages(evidence, row[0], rate, **vars(self.options))
            pivot = pivotal_turn(beliefs)
            context.notes.setdefault("belief", {})[episode] = beliefs[1:].tolist()
            context.notes.setdefault("pivotal", {})[episode] = [float(turn == pivot) for turn in range(len(row))]
            all_beliefs.append(beliefs[1:])
        beliefs = joined(all_beliefs)
        saturated = (beliefs <= _BELIEF_MARGIN) | (beliefs >= 1 - _BELIEF_MARGIN)
        context.metrics["saturated_beliefs"] = float(saturated.mean())
        return batch


def _has_teacher(group: Group, context: Context) -> bool:
    """Whether the teacher differs from the policy, by being another model or by seeing a skill text."""
    chat = context.agent.chat_for(context.env)
    return context.teacher is not None or (chat is not None and bool(chat.skill(group.episodes[0].info["task_type"])))

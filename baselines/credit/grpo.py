"""GRPO: every turn gets its episode's return, standardised within the group."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from agentbench.baselines.credit.arrays import Floats, as_floats, standardised
from agentbench.baselines.credit.context import Context
from agentbench.baselines.credit.group import Group
from agentbench.baselines.credit.method import Advantages, Method
from agentbench.core.options import Options


def grpo_advantages(returns: ArrayLike) -> Floats:
    """The episode advantages of one group: A_E = (R - mean R) / (std R + 1e-6). Equal returns, or one, give 0."""
    return standardised(as_floats("returns", returns, None))


def episode_credit(group: Group) -> list[Floats]:
    """For each episode of a group, its advantage A_E at every turn, as an array of shape (turns,)."""
    pairs = zip(group.lengths, grpo_advantages(group.returns), strict=True)
    return [np.full(length, advantage) for length, advantage in pairs]


class GRPOOptions(Options):
    """GRPO has no options."""


class GRPO(Method[GRPOOptions]):
    """The GRPO estimator, which gives all turns of an episode the same advantage."""

    Options = GRPOOptions

    def estimate(self, groups: Sequence[Group], context: Context) -> Advantages:
        return [episode_credit(group) for group in groups]

"""GiGPO: besides the episodes of a group, compare its turns that began from the same observation."""

import dataclasses
import difflib
import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from agentbench.baselines.credit.arrays import Floats, as_rows, discounted, joined, require_range, split, standardised
from agentbench.baselines.credit.context import Context
from agentbench.baselines.credit.group import Group
from agentbench.baselines.credit.grpo import grpo_advantages
from agentbench.baselines.credit.method import Method
from agentbench.core.digest import encode
from agentbench.core.env import AnyEnv
from agentbench.core.errors import UsageError
from agentbench.core.options import Options, option

_SIMILARITY = {"agentbench/SearchQA": 0.9}


def gigpo_advantages(
    rewards: Sequence[ArrayLike],
    observations: Sequence[Sequence[Hashable]],
    *,
    gamma: float = 0.95,
    omega: float = 1.0,
    similarity: float = 1.0,
) -> list[Floats]:
    """A_E + omega A_S at each turn of one group's episodes, from each turn's reward and the observation before it.

    A_S is the discounted return, standardised among turns with the same observation. With `similarity` below 1, a
    text joins the first pool whose founder shares that much of its words, in order.
    """
    require_range("gamma", gamma, 0, 1)
    require_range("omega", omega, 0)
    require_range("similarity", similarity, 0, 1)
    rows = as_rows("rewards", rewards, len(observations))
    lengths = [len(row) for row in rows]
    if lengths != [len(seen) for seen in observations]:
        raise UsageError("observations must hold one entry for each reward: what was seen before that turn")
    returns = joined([discounted(row, gamma) for row in rows])
    advantages = np.repeat(grpo_advantages([math.fsum(row) for row in rows]), lengths)
    for pool in _pools([each for seen in observations for each in seen], similarity):
        advantages[pool] += omega * standardised(returns[pool])
    return split(advantages, lengths)


def _pools(observations: Sequence[Hashable], similarity: float) -> list[list[int]]:
    equal: dict[Hashable, list[int]] = {}
    for place, observation in enumerate(observations):
        equal.setdefault(observation, []).append(place)
    if similarity == 1:
        return list(equal.values())
    pools: list[tuple[difflib.SequenceMatcher[str], list[int]]] = []
    for text, places in equal.items():
        if not isinstance(text, str):
            raise UsageError(f"only texts can be pooled by similarity, not {type(text).__name__}; set similarity=1")
        words = text.split()
        for founder, pool in pools:
            founder.set_seq1(words)
            if founder.quick_ratio() >= similarity and founder.ratio() >= similarity:
                pool += places
                break
        else:
            pools.append((difflib.SequenceMatcher(b=words, autojunk=False), places))
    return [pool for _, pool in pools]


class GiGPOOptions(Options):
    gamma: float = option(0.95, ge=0, le=1)
    """The discount for each turn."""
    omega: float = option(1.0, ge=0)
    """The weight of the step advantage. 0 gives GRPO."""
    similarity: float | None = option(None, ge=0, le=1)
    """How alike observations must be to be pooled. By default 0.9 in SearchQA, and elsewhere 1: identical."""


class GiGPO(Method[GiGPOOptions]):
    """It needs no further rollouts, only observations that recur."""

    Options = GiGPOOptions

    def prepare(self, game: AnyEnv, env_name: Any, env_arguments: Mapping[str, Any]) -> None:
        self.options = self._resolved(game)

    def estimate(self, groups: Sequence[Group], context: Context) -> list[list[Floats]]:
        options = vars(self._resolved(context.env))
        return [gigpo_advantages(group.rewards, _observations(group), **options) for group in groups]

    def _resolved(self, game: AnyEnv) -> GiGPOOptions:
        if self.options.similarity is not None:
            return self.options
        return dataclasses.replace(self.options, similarity=_SIMILARITY.get(game.id.rpartition("-v")[0], 1.0))


def _observations(group: Group) -> list[list[Hashable]]:
    seen = [[step.observation for step in episode.steps] for episode in group.episodes]
    return [[each if isinstance(each, str) else encode(each) for each in row] for row in seen]

"""PPO's credit: generalised advantage estimation over turns, with a learned linear value head."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from agentbench.baselines.credit.arrays import Floats, as_floats, discounted, joined, require_range, split, standardised
from agentbench.baselines.credit.context import Context
from agentbench.baselines.credit.group import Group
from agentbench.baselines.credit.method import Method, State
from agentbench.baselines.credit.regression import OnlineRidge
from agentbench.core.options import Options, option


def ppo_advantages(rewards: ArrayLike, values: ArrayLike, *, gamma: float = 1.0, lam: float = 0.95) -> Floats:
    """GAE at each turn of one episode. `values` are those of the states before its turns; after the last, V is 0."""
    require_range("gamma", gamma, 0, 1)
    require_range("lam", lam, 0, 1)
    r = as_floats("rewards", rewards, None)
    v = np.append(as_floats("values", values, len(r)), 0.0)
    return discounted(r + gamma * v[1:] - v[:-1], gamma * lam)


class PPOOptions(Options):
    gamma: float = option(1.0, ge=0, le=1)
    """The discount for each turn."""
    lam: float = option(0.95, ge=0, le=1)
    """GAE's lambda: 0 trusts the value head, 1 the return."""
    ridge: float = option(1.0, gt=0)
    """The value head's penalty, relative to the variance of its features."""
    memory: float = option(0.9, ge=0, le=1)
    """How much of its data the value head keeps from one batch to the next."""
    whiten: bool = True
    """Whether advantages are standardised over all turns of the batch."""


class PPO(Method[PPOOptions]):
    """The head values a batch before it learns from it, so no episode is its own baseline."""

    Options = PPOOptions

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._head = OnlineRidge(ridge=self.options.ridge, memory=self.options.memory)

    def estimate(self, groups: Sequence[Group], context: Context) -> list[list[Floats]]:
        gamma, lam = self.options.gamma, self.options.lam
        episodes = [episode for group in groups for episode in group.episodes]
        rewards = [row for group in groups for row in group.rewards]
        lengths = [len(row) for row in rewards]
        features = as_floats("the states' features", np.concatenate(context.features(episodes)), sum(lengths), None)
        values, targets = self._head.predict(features), joined([discounted(row, gamma) for row in rewards])
        self._head.fit(features, targets)
        by_episode = split(values, lengths)
        context.metrics["value_error"] = float(np.square(values - targets).mean())
        context.notes.setdefault("value", {}).update(zip(episodes, map(list, by_episode), strict=True))
        raw = joined([ppo_advantages(r, v, gamma=gamma, lam=lam) for r, v in zip(rewards, by_episode, strict=True)])
        rows = iter(split(standardised(raw) if self.options.whiten else raw, lengths))
        return [[next(rows) for _ in group.episodes] for group in groups]

    def state_dict(self) -> dict[str, NDArray[Any]]:
        return self._head.state_dict()

    def load_state_dict(self, state: State) -> None:
        self._head.load_state_dict(state)

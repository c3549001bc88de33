"""PPO's credit: generalised advantage estimation over turns, with a learned linear value head."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from agentbench.baselines.credit.arrays import Floats, as_floats, discounted, joined, require_range, split, standardised
from agentbench.baselines.credit.context import Context
from agentbench.baselines.credit.group import Group, split_by_group
from agentbench.baselines.credit.method import Advantages, Method, StateDict
from agentbench.core.errors import UsageError
from agentbench.core.options import Options, option
from agentbench.core.rng import Rng

_MAX_WIDTH = 512


def ppo_advantages(rewards: ArrayLike, values: ArrayLike, *, gamma: float = 1.0, lam: float = 0.95) -> Floats:
    """The generalised advantage estimate of each turn of one episode.

    Both arrays have the shape (turns,). `values` are those of the states before the turns, and the final state's is 0.
    """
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
    """The PPO estimator. Its value head scores a batch before learning from it, so no episode is its own baseline."""

    Options = PPOOptions

    def __init__(self, **arguments: object) -> None:
        super().__init__(**arguments)
        self._head = OnlineRidge(ridge=self.options.ridge, memory=self.options.memory)

    def estimate(self, groups: Sequence[Group], context: Context) -> Advantages:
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
        return split_by_group(standardised(raw) if self.options.whiten else raw, groups)

    def state_dict(self) -> StateDict:
        return self._head.state_dict()

    def load_state_dict(self, state: StateDict) -> None:
        self._head.load_state_dict(state)


class OnlineRidge:
    """Ridge regression with a free intercept, which learns batch by batch and slowly forgets, as the policy changes.

    It predicts 0 until it has data. The penalty is `ridge` times the features' total variance, so their scale does not
    matter. Features wider than `_MAX_WIDTH` are folded down with fixed random signs, which bounds the state at 2 MiB.
    """

    def __init__(self, *, ridge: float, memory: float) -> None:
        self._ridge, self._memory = ridge, memory
        self._moments = np.zeros((0, 0))
        """The weighted sum of the outer products of (1, features, target)."""

    def predict(self, features: Floats) -> Floats:
        """Predict a value for each row of `features`, which has the shape (rows, width)."""
        x = self._folded(features)
        if not self._moments.size:
            return np.zeros(len(x))
        count = self._moments[0, 0]
        means = self._moments[0, 1:] / count
        scatter = self._moments[1:, 1:] - count * np.outer(means, means)
        # The second term keeps rounding from passing for variance where all features are equal.
        variance = np.trace(scatter[:-1, :-1]) / count + 1e-9 * (1 + means[:-1] @ means[:-1])
        slopes = np.linalg.solve(scatter[:-1, :-1] + self._ridge * variance * np.eye(x.shape[1]), scatter[:-1, -1])
        values: Floats = means[-1] + (x - means[:-1]) @ slopes
        return values

    def fit(self, features: Floats, targets: Floats) -> None:
        """Learn from one more batch: `features` of shape (rows, width) and `targets` of shape (rows,)."""
        rows = np.column_stack([np.ones(len(targets)), self._folded(features), targets])
        self._moments = rows.T @ rows + (self._memory * self._moments if self._moments.size else 0)

    def state_dict(self) -> StateDict:
        return {"moments": self._moments}

    def load_state_dict(self, state: StateDict) -> None:
        self._moments = as_floats("moments", state["moments"], None, len(state["moments"]))

    def _folded(self, features: Floats) -> Floats:
        count, width = features.shape
        if self._moments.size and len(self._moments) != min(width, _MAX_WIDTH) + 2:
            raise UsageError(f"the value head was fitted to features of another width than {width}; keep to one model")
        if width <= _MAX_WIDTH:
            return features
        signs = np.where(Rng("value head").bits_array(width) >> np.uint64(63), -1.0, 1.0)
        padded = np.pad(features * signs, ((0, 0), (0, -width % _MAX_WIDTH)))
        folded: Floats = padded.reshape(count, -1, _MAX_WIDTH).sum(axis=1)
        return folded

"""Two small regressions that learn batch by batch and slowly forget, since the policy that makes their data changes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from agentbench.baselines.credit.arrays import Floats, as_floats, sigmoid
from agentbench.baselines.credit.method import State
from agentbench.core.errors import UsageError
from agentbench.core.rng import Rng

MAX_WIDTH = 512
_NEWTON_STEPS = 8


class OnlineRidge:
    """Least squares with a free intercept. It predicts 0 until it has data.

    The penalty is `ridge` times the features' total variance, so their scale does not matter. Features wider than
    `MAX_WIDTH` are folded down to it with fixed random signs, which bounds the state at 2 MiB.
    """

    def __init__(self, *, ridge: float, memory: float) -> None:
        self._ridge, self._memory = ridge, memory
        self._moments = np.zeros((0, 0))
        """The weighted sum of the outer products of (1, features, target)."""

    def predict(self, features: Floats) -> Floats:
        """A value for each row."""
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
        """Learn from one more batch."""
        rows = np.column_stack([np.ones(len(targets)), self._folded(features), targets])
        self._moments = rows.T @ rows + (self._memory * self._moments if self._moments.size else 0)

    def state_dict(self) -> dict[str, NDArray[Any]]:
        """All that was learned."""
        return {"moments": self._moments}

    def load_state_dict(self, state: State) -> None:
        """Go on from a `state_dict`."""
        self._moments = as_floats("moments", state["moments"], None, len(state["moments"]))

    def _folded(self, features: Floats) -> Floats:
        count, width = features.shape
        if self._moments.size and len(self._moments) != min(width, MAX_WIDTH) + 2:
            raise UsageError(f"the value head was fitted to features of another width than {width}; keep to one model")
        if width <= MAX_WIDTH:
            return features
        signs = np.where(Rng("value head").bits_array(width) >> np.uint64(63), -1.0, 1.0)
        padded = np.pad(features * signs, ((0, 0), (0, -width % MAX_WIDTH)))
        folded: Floats = padded.reshape(count, -1, MAX_WIDTH).sum(axis=1)
        return folded


class OnlineLogistic:
    """Weighted logistic regression on top of given logits, which it returns as they are until it has data.

    Earlier batches are remembered as a Gaussian around the last fit, which is the prior of the next.
    """

    def __init__(self, width: int, *, memory: float) -> None:
        self._memory = memory
        self._slopes, self._precision = np.zeros(width), np.zeros((width, width))

    def predict(self, features: Floats, offsets: Floats) -> Floats:
        """A probability for each row."""
        return sigmoid(offsets + features @ self._slopes)

    def fit(self, features: Floats, offsets: Floats, labels: Floats, weights: Floats) -> None:
        """Learn from one more batch, by Newton's method."""
        if not len(labels):
            return
        past, start, unit = self._memory * self._precision, self._slopes, np.eye(len(self._slopes))

        def loss(slopes: Floats) -> float:
            logits, moved = offsets + features @ slopes, slopes - start
            misfit = weights @ (np.logaddexp(0.0, logits) - labels * logits)
            return float(misfit + (moved @ past @ moved + slopes @ slopes) / 2)

        for _ in range(_NEWTON_STEPS):
            slopes, chances = self._slopes, self.predict(features, offsets)
            gradient = features.T @ (weights * (chances - labels)) + past @ (slopes - start) + slopes
            self._precision = past + (features.T * weights * chances * (1 - chances)) @ features
            step, now = np.linalg.solve(self._precision + unit, gradient), loss(slopes)
            # A full step can overshoot where the classes are nearly separable.
            trials = (slopes - step / 2**halvings for halvings in range(20))
            self._slopes = next((trial for trial in trials if loss(trial) <= now), slopes)

    def state_dict(self) -> dict[str, NDArray[Any]]:
        """All that was learned."""
        return {"slopes": self._slopes, "precision": self._precision}

    def load_state_dict(self, state: State) -> None:
        """Go on from a `state_dict`."""
        self._slopes = as_floats("slopes", state["slopes"], *self._slopes.shape)
        self._precision = as_floats("precision", state["precision"], *self._precision.shape)

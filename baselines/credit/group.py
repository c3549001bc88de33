"""A group: the episodes of one task that an estimator compares."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from agentbench.core.episode import Episode

Floats = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Group:
    """Finished episodes of one task, each with at least one turn."""

    episodes: Sequence[Episode]
    rewards: Sequence[Floats]
    """Each episode's reward at each turn, as training sees it: with any penalty for invalid turns."""

    @property
    def task(self) -> str:
        """The id of the task."""
        return self.episodes[0].task

    @property
    def lengths(self) -> list[int]:
        """How many turns each episode has."""
        return [len(rewards) for rewards in self.rewards]

    @property
    def returns(self) -> Floats:
        """Each episode's undiscounted return."""
        return np.array([math.fsum(rewards) for rewards in self.rewards])

    @property
    def successes(self) -> NDArray[np.bool_]:
        """Which episodes were won."""
        return np.array([episode.info["success"] for episode in self.episodes], dtype=bool)

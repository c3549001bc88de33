"""Groups of episodes stepped together, for people's own training loops."""

from collections.abc import Iterable, Sequence
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

from agentbench.core.chat import Message
from agentbench.core.episode import Episode, step_episodes
from agentbench.core.errors import UsageError, require_count
from agentbench.core.registry import unwrap


class Batch:
    """`group_size` episodes of each task. Finished episodes rest, and each turn's searches go out as one call.

    The environment's own running episode is left alone.
    """

    def __init__(self, env: gymnasium.Env[Any, Any], tasks: Iterable[str], *, group_size: int = 8) -> None:
        if isinstance(tasks, str):
            raise UsageError("tasks is a list of task ids, not one string")
        require_count("group_size", group_size)
        self._game = unwrap(env)
        self._group_size = group_size
        self.groups = [[Episode(self._game, task, repeat) for repeat in range(group_size)] for task in tasks]
        """One list of episodes for each task."""

    @property
    def active(self) -> list[Episode]:
        """The episodes that await an action, in the order that `step` takes the actions."""
        return [episode for group in self.groups for episode in group if not episode.done]

    @property
    def done(self) -> bool:
        """Whether every episode has ended."""
        return not self.active

    @property
    def returns(self) -> NDArray[np.float64]:
        """Each episode's total reward, as a (tasks, group_size) array. An episode that failed has NaN."""
        totals = [np.nan if e.failure else e.total_reward for group in self.groups for e in group]
        return np.array(totals, dtype=np.float64).reshape(len(self.groups), self._group_size)

    def messages(self, *, skill: bool = False) -> list[list[Message]]:
        """The chat prompt of each active episode."""
        return [episode.messages(skill=skill) for episode in self.active]

    def step(self, actions: Sequence[Any]) -> list[float]:
        """Give each active episode an action, or a `Reply`, and return their rewards for this turn."""
        active = self.active
        if isinstance(actions, str) or len(actions) != len(active):
            raise UsageError(f"step takes a list with one action for each of the {len(active)} active episodes")
        return step_episodes(self._game, active, actions)

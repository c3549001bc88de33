"""Groups of episodes of one task, which an estimator compares, and how they are sampled."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from agentbench.baselines.credit.arrays import Floats, split
from agentbench.core.digest import encode
from agentbench.core.env import AnyEnv
from agentbench.core.episode import Episode
from agentbench.core.history import Reply
from agentbench.rollout.driver import rollout
from agentbench.rollout.resolve import ResolvedAgent


@dataclass(frozen=True, eq=False)
class Group:
    """Finished episodes of one task, each with at least one turn."""

    episodes: Sequence[Episode]
    rewards: Sequence[Floats]
    """For each episode an array of shape (turns,): its rewards, less any penalty for invalid turns."""

    @property
    def task(self) -> str:
        """The id of the task."""
        return self.episodes[0].task

    @property
    def lengths(self) -> list[int]:
        """The number of turns of each episode."""
        return [len(rewards) for rewards in self.rewards]

    @property
    def returns(self) -> Floats:
        """The undiscounted return of each episode."""
        return np.array([math.fsum(rewards) for rewards in self.rewards])

    @property
    def successes(self) -> NDArray[np.bool_]:
        """Whether each episode was won."""
        return np.array([episode.info["success"] for episode in self.episodes], dtype=bool)

    @property
    def tokens(self) -> int:
        """The number of tokens that the policy generated in all the episodes."""
        return sum(sum(turn_tokens(episode)) for episode in self.episodes)


@dataclass(frozen=True, kw_only=True)
class RolloutRules:
    """What training adds to an environment's rules: when an episode is given up, and what an invalid turn costs."""

    patience: int | None = None
    """An episode is given up after this many invalid turns in a row."""
    invalid_penalty: float = 0.0
    """The amount that is taken off the reward of each invalid turn."""
    turn_limit: Callable[[str], int] | None = None
    """Maps a task's id to the number of turns after which its episodes are given up."""

    def is_over(self, episode: Episode) -> bool:
        """Whether an episode has ended or is given up."""
        if episode.done:
            return True
        if self.patience is not None:
            latest = episode.snapshots[1:][-self.patience :]
            if len(latest) == self.patience and all(snapshot.reason for snapshot in latest):
                return True
        return self.turn_limit is not None and len(episode.steps) >= self.turn_limit(episode.task)

    def rewards(self, episode: Episode) -> Floats:
        """The reward of each turn of an episode, less the penalty where the turn was invalid."""
        pairs = zip(episode.steps, episode.snapshots[1:], strict=True)
        return np.array([step.reward - self.invalid_penalty * bool(after.reason) for step, after in pairs], dtype=float)

    def group(self, episodes: Sequence[Episode]) -> Group:
        """Make a group of finished episodes of one task."""
        return Group(tuple(episodes), tuple(map(self.rewards, episodes)))


def sample_groups(
    env: AnyEnv,
    agent: ResolvedAgent,
    tasks: Sequence[str],
    group_size: int,
    *,
    rules: RolloutRules,
    seed: int = 0,
    first_repeat: int = 0,
) -> list[Group]:
    """Play a group of `group_size` episodes for each task. An error in any episode is raised.

    The episodes take consecutive repeats from `first_repeat` on, so that each has sampling noise of its own.
    """
    chat, repeats = agent.chat_for(env), itertools.count(first_repeat)
    groups = [[Episode(env, task, next(repeats), chat=chat) for _ in range(group_size)] for task in tasks]
    rollout(agent, itertools.chain.from_iterable(groups), seed=seed, until=rules.is_over, raise_errors=True)
    return [rules.group(episodes) for episodes in groups]


def turn_tokens(episode: Episode) -> list[int]:
    """The number of tokens in each turn's reply. If the agent counts no tokens, a word stands for one."""
    return [step.reply.completion_tokens or max(1, len(str(step.reply.action).split())) for step in episode.steps]


def reply_key(reply: Reply) -> bytes:
    """A key that is equal for two replies if they leave the environment and the policy with the same history."""
    return encode((reply.action, reply.text, reply.completion_tokens))


def split_by_group(values: Floats, groups: Sequence[Group]) -> list[list[Floats]]:
    """Cut an array with a value for every turn of a batch into a row for each group and episode."""
    rows = iter(split(values, [length for group in groups for length in group.lengths]))
    return [[next(rows) for _ in group.episodes] for group in groups]

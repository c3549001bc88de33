"""An episode with its history, which can be branched at any turn."""

import copy
import hashlib
import math
import operator
from collections.abc import Sequence
from typing import Any, Self

from agentbench.core.chat import Chat, Message
from agentbench.core.digest import encode
from agentbench.core.env import INFO_KEYS, AnyEnv, Snapshot
from agentbench.core.errors import UsageError
from agentbench.core.history import Reply, Step

_standard_info = operator.itemgetter(*INFO_KEYS)


class Episode:
    """One play of a task. It holds snapshots, so it never disturbs the environment that it is played on.

    `chat` is the chat layer through which a language model sees this episode. By default it is the environment's.
    """

    def __init__(self, game: AnyEnv, task: str, repeat: int = 0, *, chat: Chat | None = None) -> None:
        self.game = game
        self._chat = chat
        self.task = task
        self.repeat = repeat
        self.steps: list[Step] = []
        self.snapshots: list[Snapshot[Any]] = []
        """The snapshot before each step, and the one after the last."""
        self.failure: Reply | None = None
        """The reply whose `error` ended the episode early."""
        self._turn_digests: list[bytes] = []
        self._arrive(game.begin(task), 0.0)

    @property
    def done(self) -> bool:
        """Whether it has ended, by the rules or by an error."""
        return self.failure is not None or self.snapshots[-1].done

    @property
    def total_reward(self) -> float:
        """The undiscounted return so far."""
        return math.fsum(step.reward for step in self.steps)

    @property
    def digest(self) -> str:
        """A SHA-256 over every turn's observation, reward, flags and standard `info` keys."""
        return hashlib.sha256(b"".join(self._turn_digests)).hexdigest()

    @property
    def chat(self) -> Chat:
        """The chat layer in force."""
        if (chat := self._chat or self.game.chat) is None:
            raise UsageError(f"{self.game.id} is not a text environment, so it has no chat messages")
        return chat

    def messages(self, *, skill: bool = False) -> list[Message]:
        """The prompt for the next reply."""
        return self.chat.messages(self.steps, self.observation, self.info, skill=skill)

    def step(self, action: Any) -> float:
        """Take one turn with an action or a `Reply`, and return its reward."""
        return step_episodes(self.game, [self], [action])[0]

    def branch(self, turn: int) -> Self:
        """A new episode that shares this one's first `turn` steps."""
        if not 0 <= turn <= len(self.steps):
            raise UsageError(f"cannot branch at turn {turn}: the episode has {len(self.steps)} steps")
        twin = copy.copy(self)
        twin.steps = self.steps[:turn]
        twin.snapshots = self.snapshots[: turn + 1]
        twin._turn_digests = self._turn_digests[: turn + 1]
        twin.failure = None
        twin.observation, twin.info = self.game.observe(twin.snapshots[-1])
        return twin

    def _arrive(self, now: Snapshot[Any], reward: float) -> None:
        self.snapshots.append(now)
        self.observation, self.info = self.game.observe(now)
        turn = (self.observation, reward, now.terminated, now.truncated, _standard_info(self.info))
        self._turn_digests.append(hashlib.sha256(encode(turn)).digest())

    def __repr__(self) -> str:
        return f"Episode(task={self.task!r}, repeat={self.repeat}, steps={len(self.steps)}, done={self.done})"


def step_episodes(game: AnyEnv, episodes: Sequence[Episode], moves: Sequence[Any]) -> list[float]:
    """Give each episode an action or a `Reply`, and return the rewards. If the environment raises, none has moved."""
    replies = [move if isinstance(move, Reply) else Reply(move) for move in moves]
    moving = [(episode, reply) for episode, reply in zip(episodes, replies, strict=True) if reply.error is None]
    results = game.advance([episode.snapshots[-1] for episode, _ in moving], [reply.action for _, reply in moving])
    for (episode, reply), (now, reward) in zip(moving, results, strict=True):
        episode.steps.append(Step(episode.observation, episode.info, reply, reward))
        episode._arrive(now, reward)
    for episode, reply in zip(episodes, replies, strict=True):
        if reply.error is not None:
            episode.failure = reply
    return [math.nan if episode.failure else episode.steps[-1].reward for episode in episodes]

"""The agent interface."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import gymnasium

from agentbench.core.chat import Chat, Message
from agentbench.core.env import AnyEnv
from agentbench.core.episode import Episode
from agentbench.core.errors import UsageError
from agentbench.core.history import Step
from agentbench.core.rng import Rng


class Turn:
    """What an agent is told when it must act."""

    __slots__ = ("_episode", "_privileged", "_rng", "history", "info", "key", "observation")

    def __init__(self, episode: Episode, seed: int, *, privileged: bool = False) -> None:
        self.key: tuple[int, str, int] = (seed, episode.task, episode.repeat)
        """Names the episode: the run's seed, the task and the repeat."""
        self.observation: Any = episode.observation
        self.info: Mapping[str, Any] = episode.info
        self.history: Sequence[Step] = tuple(episode.steps)
        """The earlier turns, each with `observation`, `info`, `reply` and `reward`."""
        self._episode, self._privileged = episode, privileged
        self._rng: Rng | None = None

    @property
    def env_id(self) -> str:
        """The environment's full id, such as `agentbench/SearchQA-v0`."""
        return self._episode.game.id

    @property
    def observation_space(self) -> gymnasium.Space[Any]:
        return self._episode.game.observation_space

    @property
    def action_space(self) -> gymnasium.Space[Any]:
        return self._episode.game.action_space

    @property
    def turns_left(self) -> int:
        """How many turns remain, this one included."""
        return self._episode.game.max_turns - len(self.history)

    @property
    def rng(self) -> Rng:
        """A random stream keyed by the episode and the turn, so the same however episodes are batched."""
        if self._rng is None:
            self._rng = Rng("agent", *self.key, len(self.history))
        return self._rng

    @property
    def chat(self) -> Chat:
        """The chat layer in force."""
        game = self._episode.game
        if game.chat is None:
            raise UsageError(f"{game.id} is not a text environment, so it has no chat messages")
        return game.chat

    @property
    def messages(self) -> list[Message]:
        """The prompt for a language model."""
        return self.chat.messages(self.history, self.observation, self.info)

    @property
    def env(self) -> AnyEnv:
        """The environment, set to this turn. Only an agent with `privileged = True` gets it."""
        if not self._privileged:
            raise UsageError("only an agent with `privileged = True` gets the environment")
        game = self._episode.game
        game.restore(self._episode.snapshots[len(self.history)])
        return game


class Agent(Protocol):
    """Acts in many episodes at once. These attributes are optional:

    - `batch_size`: how many episodes it is given at once.
    - `concurrency`: how many episodes to play side by side on threads, one turn a call, instead of in batches.
    - `privileged`: whether it may read `turn.env`.
    - `layout`: the chat layout that it needs unless the user sets another.
    - `chat_fields`: likewise, any other fields of the chat layer, by name.
    - `settings`: plain values that tell it from others of its class. A run stores them, and resumes only on equal ones.
    """

    def act(self, turns: Sequence[Turn]) -> Sequence[Any]:
        """One action, or one `Reply`, for each turn."""

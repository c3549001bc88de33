"""The share of an evaluation that falls to one environment: its tasks, its player, and the episodes to play."""

import contextlib
import traceback
from collections.abc import Generator, Iterable, Sequence
from typing import Any, NamedTuple

from agentbench.core.chat import CHAT_OPTIONS
from agentbench.core.env import AnyEnv
from agentbench.core.episode import Episode
from agentbench.core.errors import AgentBenchError, ServerError
from agentbench.core.jsonable import to_jsonable
from agentbench.evaluation.schema import EnvConfig, Record
from agentbench.rollout.driver import play
from agentbench.rollout.resolve import ResolvedAgent
from agentbench.rollout.tasks import tasks_digest

_STORED_CHAT = (*CHAT_OPTIONS, "stop", "tag")


class Played(NamedTuple):
    """An episode's outcome."""

    slot: int
    record: Record
    server_failed: bool
    trace: str | None
    """The traceback of an error that nobody raised on purpose."""


class Part(NamedTuple):
    """The episodes to play on one environment."""

    name: str
    """What its episodes carry as `env`."""
    game: AnyEnv
    tasks: Sequence[str]
    repeats: int
    chat: dict[str, Any]
    """The fields of the chat layer that a protocol fixes."""
    decoding: dict[str, Any]
    """Likewise, the options of language models."""


class Job:
    """A part with its player. Slot `first + n` is repeat `n % repeats` of task `n // repeats`."""

    def __init__(self, part: Part, player: ResolvedAgent, seed: int, *, first: int) -> None:
        self.name, self.game, self.tasks, self.repeats = part.name, part.game, part.tasks, part.repeats
        self.player, self.seed, self.first = player, seed, first
        chat = player.chat_for(self.game)
        self.chat = chat and chat.replace(**part.chat)

    def play(self, slots: Iterable[int]) -> Generator[list[Played], None, None]:
        """Play these episodes, and yield their outcomes as they finish."""
        started: dict[Episode, int] = {}

        def start(slot: int) -> Episode:
            task, repeat = divmod(slot - self.first, self.repeats)
            episode = Episode(self.game, self.tasks[task], repeat, chat=self.chat)
            started[episode] = slot
            return episode

        with contextlib.closing(play(self.player, map(start, slots), seed=self.seed)) as finished:
            for episodes in finished:
                yield [self._outcome(started.pop(episode), episode) for episode in episodes]

    def _outcome(self, slot: int, episode: Episode) -> Played:
        error = episode.failure.error if episode.failure else None
        expected = error is None or isinstance(error, AgentBenchError) or error.__traceback__ is None
        trace = None if expected else "".join(traceback.format_exception(error, limit=-8))
        return Played(slot, Record.of(self.name, episode), isinstance(error, ServerError), trace)

    def configuration(self) -> EnvConfig:
        """The environment and its tasks, as a run stores them."""
        game = self.game
        return EnvConfig(
            id=game.id,
            arguments=to_jsonable(game.options.changed()),
            chat={} if self.chat is None else to_jsonable({name: getattr(self.chat, name) for name in _STORED_CHAT}),
            tasks=len(self.tasks),
            tasks_digest=tasks_digest(self.tasks),
            higher_is_better=game.higher_is_better,
            verifiable=game.verifiable,
            generated=game.builtin_is_generated and game.options.data == "builtin",
        )

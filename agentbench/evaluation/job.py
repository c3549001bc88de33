"""The share of an evaluation that falls to one environment: its tasks, its player, and the episodes to play."""

import copy
import traceback
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium

from agentbench.core import registry
from agentbench.core.env import AnyEnv
from agentbench.core.episode import Episode
from agentbench.core.errors import AgentBenchError, ServerError, UsageError, require_count
from agentbench.evaluation.agents import Player
from agentbench.evaluation.plain import storable
from agentbench.evaluation.rollout import rollout
from agentbench.evaluation.stored import EnvConfig, Record
from agentbench.evaluation.tasklists import TaskRange, tasks_digest

CHAT_OPTIONS = ("layout", "window", "system", "instruction", "template", "rebuild_template")
_STORED_CHAT = (*CHAT_OPTIONS, "stop", "tag")
_ENDLESS = 50_000_000

EnvLike = str | gymnasium.Env[Any, Any]


class Played(NamedTuple):
    """An episode's outcome."""

    slot: int
    record: Record
    server_failed: bool
    trace: str | None
    """The traceback of an error that nobody raised on purpose."""


def make_game(env: EnvLike, arguments: Mapping[str, Any] | None) -> AnyEnv:
    """A private environment: a name's test split unless the arguments choose another, or a copy of a given one."""
    if isinstance(env, str):
        return registry.make(env, {"split": "test", **(arguments or {})})
    if arguments:
        raise UsageError("env_options go with an environment's name; this one is already made")
    return copy.deepcopy(registry.unwrap(env))


def choose_tasks(game: AnyEnv, tasks: Iterable[str] | None, limit: int | None) -> Sequence[str]:
    """The given tasks, or all; the first `limit` of them."""
    if limit is not None:
        require_count("limit", limit)
    if tasks is None:
        if limit is None and len(game.task_ids) > _ENDLESS:
            raise UsageError(f"this split has {len(game.task_ids):,} tasks, too many to play; set a limit (--limit N)")
        return TaskRange(game, range(len(game.task_ids))[:limit])
    if isinstance(tasks, str) or not (chosen := list(tasks)[:limit]):
        raise UsageError("tasks must be a list of at least one task id")
    for task, count in Counter(chosen).items():
        game.begin(task)
        if count > 1:
            raise UsageError(f"the task {task!r} is listed twice; use repeats to play it again")
    return chosen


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

    def __init__(self, part: Part, player: Player, seed: int, *, first: int) -> None:
        self.name, self.game, self.tasks, self.repeats = part.name, part.game, part.tasks, part.repeats
        self.player, self.seed, self.first = player, seed, first
        if self.game.chat is not None:
            self.game.chat = self.game.chat.replace(**{**player.chat, **player.spare, **part.chat})

    def play(self, slots: Sequence[int]) -> list[Played]:
        """Play these episodes."""
        places = (divmod(slot - self.first, self.repeats) for slot in slots)
        episodes = [Episode(self.game, self.tasks[task], repeat) for task, repeat in places]
        rollout(self.player, episodes, seed=self.seed)
        return list(map(self._outcome, slots, episodes))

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
            arguments=storable(game.options.changed()),
            chat={} if game.chat is None else storable({name: getattr(game.chat, name) for name in _STORED_CHAT}),
            tasks=len(self.tasks),
            tasks_digest=tasks_digest(self.tasks),
            higher_is_better=game.higher_is_better,
            verifiable=game.verifiable,
            generated=game.builtin_is_generated and game.options.data == "builtin",
        )

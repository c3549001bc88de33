"""What an evaluation is asked to do: an environment, an agent, and the episodes to play."""

import copy
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium

from agentbench.core import registry
from agentbench.core.digest import digest
from agentbench.core.env import AnyEnv
from agentbench.core.episode import Episode
from agentbench.core.errors import ServerError, UsageError, brief
from agentbench.evaluation.agents import AgentLike, make_player
from agentbench.evaluation.rollout import rollout
from agentbench.evaluation.stored import AgentConfig, Configuration, EnvConfig, Record, storable

CHAT_OPTIONS = ("layout", "window", "system", "instruction", "template", "rebuild_template")
_STORED_CHAT = (*CHAT_OPTIONS, "stop", "tag")

EnvLike = str | gymnasium.Env[Any, Any]


class Played(NamedTuple):
    """An episode's outcome."""

    slot: int
    record: Record
    server_failed: bool


def make_game(env: EnvLike, arguments: Mapping[str, Any] | None) -> AnyEnv:
    """A private environment: a name's test split unless the arguments choose another, or a copy of a given one."""
    if isinstance(env, str):
        return registry.make(env, {"split": "test", **(arguments or {})})
    if arguments:
        raise UsageError("env_options go with an environment's name; this one is already made")
    return copy.deepcopy(registry.unwrap(env))


def choose_tasks(game: AnyEnv, tasks: Iterable[str] | None, limit: int | None) -> list[str]:
    """The given tasks, or all; the first `limit` of them."""
    if limit is not None:
        require_count("limit", limit)
    if tasks is None:
        return [game.task_ids[number] for number in range(len(game.task_ids))[:limit]]
    if isinstance(tasks, str) or not (chosen := list(tasks)[:limit]):
        raise UsageError("tasks must be a list of at least one task id")
    for task, count in Counter(chosen).items():
        game.begin(task)
        if count > 1:
            raise UsageError(f"the task {task!r} is listed twice; use repeats to play it again")
    return chosen


def require_count(name: str, value: object, least: int = 1) -> None:
    """Refuse anything but a whole number from `least`."""
    if type(value) is not int or value < least:
        raise UsageError(f"{name} must be a whole number from {least}, not {brief(value)}")


class Job:
    """Episode `slot` is repeat `slot % repeats` of task `slot // repeats`. A pickled job builds its agent anew."""

    def __init__(
        self, game: AnyEnv, agent: AgentLike, options: Mapping[str, Any], tasks: Sequence[str], repeats: int, seed: int
    ) -> None:
        require_count("repeats", repeats)
        require_count("seed", seed, least=0)
        self._arguments = (game, agent, options, tasks, repeats, seed)
        self.game, self.tasks, self.repeats, self.seed = game, tasks, repeats, seed
        self.slots = len(tasks) * repeats
        own = {name: value for name, value in options.items() if game.chat is None or name not in CHAT_OPTIONS}
        self.player = make_player(agent, game, own)
        if game.chat is not None:
            needed = {"layout": self.player.layout} if self.player.layout else {}
            game.chat = game.chat.replace(**needed | {name: options[name] for name in options if name not in own})

    def __reduce__(self) -> tuple[Any, ...]:
        return Job, self._arguments

    def play(self, slots: Sequence[int]) -> list[Played]:
        """Play these episodes."""
        episodes = [Episode(self.game, self.tasks[slot // self.repeats], slot % self.repeats) for slot in slots]
        rollout(self.player, episodes, seed=self.seed)
        return [
            Played(
                slot, Record.of(self.game.id, episode), isinstance(getattr(episode.failure, "error", None), ServerError)
            )
            for slot, episode in zip(slots, episodes, strict=True)
        ]

    def configuration(self) -> Configuration:
        """All that decides the episodes, as a run stores it."""
        game, player = self.game, self.player
        environment = EnvConfig(
            id=game.id,
            arguments=storable(game.options.changed()),
            chat={} if game.chat is None else storable({name: getattr(game.chat, name) for name in _STORED_CHAT}),
            tasks=len(self.tasks),
            tasks_digest=digest(list(self.tasks)),
            higher_is_better=game.higher_is_better,
            verifiable=game.verifiable,
        )
        return Configuration(
            agent=AgentConfig(name=player.name, settings=player.settings, privileged=player.privileged),
            seed=self.seed,
            repeats=self.repeats,
            environments={game.id: environment},
        )

"""The scripted agents that suit every family, and the way to a family's own."""

import contextlib
import copy
import importlib
import importlib.util
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np
from gymnasium.spaces import Box

from agentbench.core import registry
from agentbench.core.env import AnyEnv
from agentbench.core.episode import Episode
from agentbench.core.errors import DeadEndError, NoOracleError, UsageError
from agentbench.core.options import Options
from agentbench.rollout.agent import Agent, Turn


class Random:
    """Draws among the admissible actions, or else from the action space."""

    def act(self, turns: Sequence[Turn]) -> list[Any]:
        return [_draw(turn) for turn in turns]


class Oracle:
    """Asks the environment. At a dead end it plays on at random, so the episode ends as the loss that it is."""

    privileged = True

    def act(self, turns: Sequence[Turn]) -> list[Any]:
        return [self._action(turn) for turn in turns]

    @staticmethod
    def _action(turn: Turn) -> Any:
        try:
            return turn.env.oracle_action()
        except DeadEndError:
            return _draw(turn)
        except NoOracleError as error:
            raise UsageError(f"{error}; choose another agent") from error


def oracle_episode(game: AnyEnv, task: str) -> Episode:
    """The oracle's play of a task. At a dead end it stops, unfinished."""
    episode = Episode(game, task)
    with contextlib.suppress(DeadEndError):
        while not episode.done:
            game.restore(episode.snapshots[-1])
            episode.step(game.oracle_action())
    return episode


def _draw(turn: Turn) -> Any:
    if admissible := turn.info.get("admissible_actions"):
        return turn.rng.choice(admissible)
    space, seed = turn.action_space, turn.rng.bits()
    if type(space) is Box and space.dtype == np.float32 and space.shape and space.is_bounded():
        return _uniform(space, seed)
    space = copy.deepcopy(space)
    space.seed(seed)
    return space.sample()


def _uniform(space: Box, seed: int) -> Any:
    """What a copy of the space samples with this seed, but quicker, and from a stream that NumPy keeps frozen."""
    shares = (np.random.PCG64(seed).random_raw(space.shape) >> np.uint64(11)) / 2**53
    low = space.low.astype(np.float64)
    return (low + (space.high - low) * shares).astype(np.float32)


def _family_agent(game: AnyEnv, name: str, options: Mapping[str, Any]) -> Agent | None:
    """An instance of the class `name` in the module that is called after the environment's family, if there is one.

    A class that takes options has a class method `build(game, options)`.
    """
    entry = registry.lookup(game.id)
    module = entry and f"{__package__}.{entry.family}"
    kind = getattr(importlib.import_module(module), name, None) if module and importlib.util.find_spec(module) else None
    if build := getattr(kind, "build", None):
        return cast(Agent, build(game, options))
    _refuse_options(name.lower(), options)
    return kind() if kind else None


def _refuse_options(name: str, options: Mapping[str, Any]) -> None:
    Options.parse(f"the {name} agent", options)


def build_random(game: AnyEnv, _: str, options: Mapping[str, Any]) -> Agent:
    """The `random` agent."""
    return _family_agent(game, "Random", options) or Random()


def build_heuristic(game: AnyEnv, _: str, options: Mapping[str, Any]) -> Agent:
    """The `heuristic` agent."""
    if agent := _family_agent(game, "Heuristic", options):
        return agent
    raise UsageError(f"{game.id} has no heuristic agent; choose another")


def build_oracle(game: AnyEnv, _: str, options: Mapping[str, Any]) -> Agent:
    """The `oracle` agent."""
    _refuse_options("oracle", options)
    return Oracle()

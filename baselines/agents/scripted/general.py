"""The `random`, `heuristic` and `oracle` agents: those that suit every family, and the look-up of a family's own."""

import contextlib
import copy
import importlib
import importlib.util
from collections.abc import Mapping, Sequence
from typing import Protocol, runtime_checkable

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray

from agentbench.core import registry
from agentbench.core.env import AnyEnv
from agentbench.core.episode import Episode
from agentbench.core.errors import DeadEndError, NoOracleError, UsageError
from agentbench.core.options import Options
from agentbench.rollout.agent import Agent, Turn


@runtime_checkable
class _Buildable(Protocol):
    """A family's agent class that needs the environment, or takes options."""

    def build(self, env: AnyEnv, options: Mapping[str, object]) -> Agent: ...


class Random:
    """An agent that draws among the admissible actions, or else from the action space."""

    def act(self, turns: Sequence[Turn]) -> list[object]:
        return [_random_action(turn) for turn in turns]


class Oracle:
    """An agent that takes the environment's oracle action. At a dead end it plays on at random, and loses."""

    privileged = True

    def act(self, turns: Sequence[Turn]) -> list[object]:
        return [self._action(turn) for turn in turns]

    @staticmethod
    def _action(turn: Turn) -> object:
        try:
            return turn.env.oracle_action()
        except DeadEndError:
            return _random_action(turn)
        except NoOracleError as error:
            raise UsageError(f"{error}; choose another agent") from error


def oracle_episode(env: AnyEnv, task: str) -> Episode:
    """Play a task with the environment's oracle. At a dead end the episode is left unfinished."""
    episode = Episode(env, task)
    with contextlib.suppress(DeadEndError):
        while not episode.done:
            env.restore(episode.snapshots[-1])
            episode.step(env.oracle_action())
    return episode


def _random_action(turn: Turn) -> object:
    if admissible := turn.info.get("admissible_actions"):
        return turn.rng.choice(admissible)
    space, seed = turn.action_space, turn.rng.bits()
    if type(space) is Box and space.dtype == np.float32 and space.shape and space.is_bounded():
        return _uniform(space, seed)
    space = copy.deepcopy(space)
    space.seed(seed)
    return space.sample()


def _uniform(space: Box, seed: int) -> NDArray[np.float32]:
    """Sample what the space would with this seed, but faster, and from a stream that NumPy keeps stable."""
    shares = (np.random.PCG64(seed).random_raw(space.shape) >> np.uint64(11)) / 2**53
    low = space.low.astype(np.float64)
    return np.asarray(low + (space.high - low) * shares, dtype=np.float32)


def _family_agent(env: AnyEnv, name: str, options: Mapping[str, object]) -> Agent | None:
    """Build the class `name` from the module of the environment's family, or return `None` if there is none."""
    entry = registry.lookup(env.id)
    module = entry and f"{__package__}.{entry.family}"
    kind = getattr(importlib.import_module(module), name, None) if module and importlib.util.find_spec(module) else None
    if isinstance(kind, _Buildable):
        return kind.build(env, options)
    _refuse_options(name.lower(), options)
    return kind() if kind else None


def _refuse_options(name: str, options: Mapping[str, object]) -> None:
    Options.parse(f"the {name} agent", options)


def build_random(env: AnyEnv, _: str, options: Mapping[str, object]) -> Agent:
    """Build the `random` agent."""
    return _family_agent(env, "Random", options) or Random()


def build_heuristic(env: AnyEnv, _: str, options: Mapping[str, object]) -> Agent:
    """Build the `heuristic` agent."""
    if agent := _family_agent(env, "Heuristic", options):
        return agent
    raise UsageError(f"{env.id} has no heuristic agent; choose another")


def build_oracle(env: AnyEnv, _: str, options: Mapping[str, object]) -> Agent:
    """Build the `oracle` agent."""
    _refuse_options("oracle", options)
    return Oracle()

"""The child process of the determinism check, which plays episodes under given conditions and records every field."""

import contextlib
import copy
import dataclasses
import hashlib
import pickle
import random
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeGuard

import gymnasium
import numpy as np

from agentbench.core.digest import encode
from agentbench.core.errors import AgentBenchError, describe
from agentbench.core.rng import Rng, keyed

if TYPE_CHECKING:
    from agentbench.core.env import AnyEnv
    from agentbench.rollout.resolve import AgentLike

EXCEPTION = "exception"
_LARGE_ARRAY = 256
_DEEPEST = 8

Fields = dict[str, Any]
Policy = Callable[[Any, Mapping[str, Any]], Any]


class Conditions(NamedTuple):
    """The circumstances of one play. None of them may change the episodes of a deterministic environment."""

    hash_seed: int = 0
    global_seed: int = 0
    clock_shift: float = 0.0
    reuse: bool = False
    """One environment plays every episode, backwards and after a first pass, instead of a new one each."""
    rewind: bool = False
    """Each step is taken, undone by `restore`, and taken again."""


class EpisodeSpec(NamedTuple):
    """The episodes to play: the environment, the agent, the reset seeds and the turn limit."""

    make: Callable[[], gymnasium.Env[Any, Any]]
    agent: "AgentLike | None"
    seeds: tuple[int, ...]
    turns: int


class Trace(NamedTuple):
    """One episode: its actions, and the fields after the reset and after each of them."""

    actions: list[Any]
    turns: list[Fields]


def play_episodes(spec: EpisodeSpec, conditions: Conditions, actions: list[list[Any]] | None) -> list[Trace]:
    """Play every episode, with the given actions or, on the first play, with those that a policy chooses."""
    traces: dict[int, Trace] = {}
    order = list(range(len(spec.seeds)))
    _reseed(conditions, "make")
    with contextlib.ExitStack() as stack:
        shared = stack.enter_context(contextlib.closing(spec.make())) if conditions.reuse else None
        for number in [*order, *reversed(order)] if shared is not None else order:
            with contextlib.nullcontext(shared) if shared is not None else contextlib.closing(spec.make()) as env:
                seed = spec.seeds[number]
                policy = _make_policy(env, spec, number) if actions is None else actions[number]
                traces[number] = _trace(env, seed, policy, spec.turns, conditions)
    return [traces[number] for number in order]


def _is_agentbench_env(env: object) -> "TypeGuard[AnyEnv]":
    """Whether this is an `agentbench.Env`. Importing that class would double the start-up for other environments."""
    return isinstance(env, getattr(sys.modules.get("agentbench.core.env"), "Env", ()))


def _make_policy(env: gymnasium.Env[Any, Any], spec: EpisodeSpec, number: int) -> list[Any] | Policy:
    """What chooses the actions of one episode: a fixed list of them, or a function of (observation, info)."""
    seed = spec.seeds[number]
    if _is_agentbench_env(env) and (spec.agent is not None or env.spec is not None):
        from agentbench.core.episode import Episode
        from agentbench.rollout.driver import rollout
        from agentbench.rollout.resolve import resolve_agent

        own = copy.deepcopy(env)
        episode = Episode(own, own.task_ids[seed % len(own.task_ids)])
        # The oracle reaches the end of a task, and random play the corners.
        agent = resolve_agent(spec.agent or ("oracle", "random")[number % 2], own, {})
        rollout(agent, [episode], until=lambda played: len(played.steps) >= spec.turns)
        if episode.failure and episode.failure.error and spec.agent is not None:
            raise episode.failure.error
        if episode.steps:
            return [step.reply.action for step in episode.steps]
    if callable(spec.agent):
        return spec.agent
    if spec.agent is not None:
        raise AgentBenchError("on an environment from elsewhere, the agent must be a function of (observation, info)")
    rng = Rng("check", seed)
    space = copy.deepcopy(env.action_space)
    space.seed(seed)

    def sample(observation: Any, info: Mapping[str, Any]) -> Any:
        if len(admissible := info.get("admissible_actions", ())):
            return rng.choice(sorted(admissible, key=repr))
        mask = info.get("action_mask", observation.get("action_mask") if isinstance(observation, Mapping) else None)
        if mask is not None and isinstance(space, gymnasium.spaces.Discrete):
            return space.sample(mask=np.asarray(mask, dtype=np.int8))
        return space.sample()

    return sample


def _trace(
    env: gymnasium.Env[Any, Any], seed: int, policy: list[Any] | Policy, turns: int, conditions: Conditions
) -> Trace:
    trace = Trace([], [])
    try:
        _reseed(conditions, seed)
        observation, info = env.reset(seed=seed)
        trace.turns.append(_fields(observation=observation, info=info))
        for turn in range(turns if callable(policy) else min(turns, len(policy))):
            trace.actions.append(copy.deepcopy(policy(observation, info) if callable(policy) else policy[turn]))
            _reseed(conditions, seed, turn)
            if conditions.rewind and _is_agentbench_env(env):
                saved = env.snapshot()
                env.step(copy.deepcopy(trace.actions[-1]))
                env.restore(saved)
            observation, reward, terminated, truncated, info = env.step(copy.deepcopy(trace.actions[-1]))
            trace.turns.append(
                _fields(observation=observation, reward=reward, terminated=terminated, truncated=truncated, info=info)
            )
            if terminated or truncated:
                break
    except Exception as error:
        trace.turns.append({EXCEPTION: describe(error)})
    return trace


def _reseed(conditions: Conditions, *key: object) -> None:
    """Reseed the global generators, as an agent that draws from them between steps in effect does."""
    seed = keyed(conditions.global_seed, *key) >> 32
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)


def _fields(**values: Any) -> Fields:
    return {name: leaf for key, value in values.items() for name, leaf in _leaves(key, value, _DEEPEST)}


def _leaves(name: str, value: Any, depth: int) -> Iterator[tuple[str, Any]]:
    """Flatten a value into plain values with dotted names. An opaque object gives its type and public attributes."""
    if hasattr(value, "__array__") and not isinstance(value, np.generic):
        value = np.array(value.detach().cpu().numpy() if hasattr(value, "detach") else value)
    if isinstance(value, set | frozenset):
        yield name, sorted(repr(list(_leaves("", item, depth - 1))) for item in value)
    elif isinstance(value, np.ndarray) and value.size > _LARGE_ARRAY and value.dtype != object:
        yield name, f"array {value.shape} with digest {hashlib.sha256(encode(value)).hexdigest()[:16]}"
    elif isinstance(value, Mapping) and depth:
        for key, item in value.items():
            yield from _leaves(f"{name}.{key}", item, depth - 1)
    elif _is_plain(value):
        yield name, _copy_plain(value)
    elif isinstance(value, list | tuple | np.ndarray) and depth:
        yield from _leaves(name, dict(enumerate(np.ravel(value) if isinstance(value, np.ndarray) else value)), depth)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type) and depth:
        yield from _leaves(name, {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}, depth)
    elif " at 0x" not in (shown := repr(value)):
        yield name, shown
    else:
        yield name, type(value).__name__
        if depth and not callable(value):
            yield from _leaves(
                name, {k: v for k, v in getattr(value, "__dict__", {}).items() if k[0] != "_"}, depth - 1
            )


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(not isinstance(item, list | tuple) and _is_plain(item) for item in value)
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biufSU"
    return value is None or type(value) in (str, bytes, int, float, bool)


def _copy_plain(value: Any) -> Any:
    return [_copy_plain(item) for item in value] if isinstance(value, list | tuple) else copy.copy(value)


def main(request: str, answer: str) -> None:
    """Read what to play from one file, and write the traces, or why there are none, to another."""
    import cloudpickle

    # time_machine imports pytest where it can, which would double the start-up.
    sys.modules["pytest"] = None  # type: ignore[assignment]
    import time_machine

    del sys.modules["pytest"]
    sys.path[:], now, conditions, spec, actions = pickle.loads(Path(request).read_bytes())
    result: tuple[list[list[Fields]], bytes] | str
    try:
        # The user's modules are imported only now, in case they read the clock or draw as they load.
        with time_machine.travel(now + conditions.clock_shift):
            _reseed(conditions, "import")
            traces = play_episodes(pickle.loads(spec), conditions, actions and pickle.loads(actions))
        result = [trace.turns for trace in traces], cloudpickle.dumps([trace.actions for trace in traces])
    except Exception as error:
        result = str(error) if isinstance(error, AgentBenchError) else describe(error)
    Path(answer).write_bytes(pickle.dumps(result))

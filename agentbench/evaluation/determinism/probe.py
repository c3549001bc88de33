"""The determinism check's child process: it plays episodes under given conditions and writes down every field."""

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
    """What may differ between two plays without changing them."""

    hash_seed: int = 0
    global_seed: int = 0
    clock_shift: float = 0.0
    reuse: bool = False
    """One environment plays every episode, backwards and after a first pass, instead of a new one each."""
    rewind: bool = False
    """Each step is taken, undone by `restore`, and taken again."""


class Subject(NamedTuple):
    """What is checked."""

    make: Callable[[], gymnasium.Env[Any, Any]]
    agent: "AgentLike | None"
    seeds: tuple[int, ...]
    turns: int


class Trace(NamedTuple):
    """One episode: its actions, and the fields after the reset and after each of them."""

    actions: list[Any]
    turns: list[Fields]


def observe(subject: Subject, conditions: Conditions, scripts: list[list[Any]] | None) -> list[Trace]:
    """Play every episode: along `scripts`, or choosing the actions if there are none yet."""
    traces: dict[int, Trace] = {}
    order = list(range(len(subject.seeds)))
    _disturb(conditions, "make")
    with contextlib.ExitStack() as stack:
        shared = stack.enter_context(contextlib.closing(subject.make())) if conditions.reuse else None
        for number in [*order, *reversed(order)] if shared is not None else order:
            with contextlib.nullcontext(shared) if shared is not None else contextlib.closing(subject.make()) as env:
                seed = subject.seeds[number]
                plan = _plan(env, subject, number) if scripts is None else scripts[number]
                traces[number] = _trace(env, seed, plan, subject.turns, conditions)
    return [traces[number] for number in order]


def _is_ours(env: object) -> "TypeGuard[AnyEnv]":
    """Without importing our base class, which would double the start-up of a check on another environment."""
    return isinstance(env, getattr(sys.modules.get("agentbench.core.env"), "Env", ()))


def _plan(env: gymnasium.Env[Any, Any], subject: Subject, number: int) -> list[Any] | Policy:
    seed = subject.seeds[number]
    if _is_ours(env) and (subject.agent is not None or env.spec is not None):
        from agentbench.core.episode import Episode
        from agentbench.rollout.driver import rollout
        from agentbench.rollout.resolve import resolve_agent

        game = copy.deepcopy(env)
        episode = Episode(game, game.task_ids[seed % len(game.task_ids)])
        # The oracle reaches the end of a task, and random play the corners.
        player = resolve_agent(subject.agent or ("oracle", "random")[number % 2], game, {})
        rollout(player, [episode], until=lambda played: len(played.steps) >= subject.turns)
        if episode.failure and episode.failure.error and subject.agent is not None:
            raise episode.failure.error
        if episode.steps:
            return [step.reply.action for step in episode.steps]
    if callable(subject.agent):
        return subject.agent
    if subject.agent is not None:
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


def _trace(env: gymnasium.Env[Any, Any], seed: int, plan: list[Any] | Policy, turns: int, at: Conditions) -> Trace:
    trace = Trace([], [])
    try:
        _disturb(at, seed)
        observation, info = env.reset(seed=seed)
        trace.turns.append(_fields(observation=observation, info=info))
        for turn in range(turns if callable(plan) else min(turns, len(plan))):
            trace.actions.append(copy.deepcopy(plan(observation, info) if callable(plan) else plan[turn]))
            _disturb(at, seed, turn)
            if at.rewind and _is_ours(env):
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


def _disturb(conditions: Conditions, *key: object) -> None:
    """Reseed the global generators, as an agent that draws from them between steps in effect does."""
    seed = keyed(conditions.global_seed, *key) >> 32
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)


def _fields(**values: Any) -> Fields:
    return {name: leaf for key, value in values.items() for name, leaf in _leaves(key, value, _DEEPEST)}


def _leaves(name: str, value: Any, depth: int) -> Iterator[tuple[str, Any]]:
    """The named plain values inside a value. Of an opaque object, only the type can be compared."""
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
        yield name, _plain(value)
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


def _plain(value: Any) -> Any:
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else copy.copy(value)


def main(request: str, answer: str) -> None:
    """Read what to play from one file, and write the traces, or why there are none, to another."""
    import cloudpickle

    # time_machine imports pytest where it can, which takes as long as all else here.
    sys.modules["pytest"] = None  # type: ignore[assignment]
    import time_machine

    del sys.modules["pytest"]
    sys.path[:], now, conditions, subject, scripts = pickle.loads(Path(request).read_bytes())
    result: tuple[list[list[Fields]], bytes] | str
    try:
        # The subject's modules are imported only now, in case they read the clock or draw as they load.
        with time_machine.travel(now + conditions.clock_shift):
            _disturb(conditions, "import")
            traces = observe(pickle.loads(subject), conditions, scripts and pickle.loads(scripts))
        result = [trace.turns for trace in traces], cloudpickle.dumps([trace.actions for trace in traces])
    except Exception as error:
        result = str(error) if isinstance(error, AgentBenchError) else describe(error)
    Path(answer).write_bytes(pickle.dumps(result))

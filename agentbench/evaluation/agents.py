"""How an agent's name, or a user's object, becomes something that acts."""

import functools
import inspect
import marshal
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from agentbench.core.digest import digest
from agentbench.core.env import AnyEnv
from agentbench.core.errors import UsageError, brief, suggest
from agentbench.core.imports import is_import_string, load_object, qualified_name
from agentbench.evaluation.agent import Agent, Turn
from agentbench.evaluation.stored import storable

# Each builder is called as `build(game, argument, options)`, where the argument is what follows the colon.
_BUILDERS = {
    "random": "agentbench.baselines.scripted.general:build_random",
    "heuristic": "agentbench.baselines.scripted.general:build_heuristic",
    "oracle": "agentbench.baselines.scripted.general:build_oracle",
    "hf:MODEL": "agentbench.baselines.models.hf:build",
    "openai:MODEL": "agentbench.baselines.models.openai:build",
    "actions:FILE": "agentbench.baselines.scripted.recorded:build",
}
AGENT_NAMES = (*_BUILDERS, "package.module:object")
_DEFAULT_BATCH_SIZE = 32

AgentLike = str | Agent | Callable[..., Any]


@dataclass(frozen=True)
class Player:
    """An agent with all that it declares."""

    name: str
    act: Callable[[Sequence[Turn]], Sequence[Any]]
    batch_size: int
    privileged: bool
    layout: str | None
    settings: dict[str, Any]


def make_player(agent: AgentLike, game: AnyEnv, options: Mapping[str, Any]) -> Player:
    """Resolve a name, a class, an object with `act`, or a function of (observation, info)."""
    if not isinstance(agent, str):
        return _own(_name_of(agent), agent, options)
    kind, colon, argument = agent.partition(":")
    for pattern, builder in _BUILDERS.items():
        if pattern.partition(":")[0] == kind:
            if bool(argument) != (":" in pattern) or (colon and not argument):
                raise UsageError(f"write this agent as {pattern}, not {agent!r}")
            return _player(agent, load_object(builder)(game, argument, options), {})
    if is_import_string(agent):
        return _own(agent, load_object(agent), options)
    raise UsageError(f"no agent {brief(agent)}; {suggest(agent, AGENT_NAMES)}")


def _own(name: str, agent: Any, options: Mapping[str, Any]) -> Player:
    """A user's agent. Options go to a class's constructor, or to a function with each call."""
    if inspect.isclass(agent):
        _check_call(name, agent, (), options)
        return _player(name, agent(**options), options)
    if hasattr(agent, "act") and options:
        raise UsageError(f"{name} is already built, so it cannot take the option {next(iter(options))!r}")
    if options and callable(agent):
        return _player(name, functools.update_wrapper(functools.partial(agent, **options), agent), options)
    return _player(name, agent, {})


def _player(name: str, agent: Any, options: Mapping[str, Any]) -> Player:
    privileged = bool(getattr(agent, "privileged", False))
    if hasattr(agent, "act"):
        _check_call(f"{name}.act", agent.act, ("turns",), {})
        act, batch_size = agent.act, getattr(agent, "batch_size", _DEFAULT_BATCH_SIZE)
    elif callable(agent):
        _check_call(name, agent, ("observation", "info"), {})
        # One episode at a time, so that a function may keep state from turn to turn.
        act, batch_size = (lambda turns: [agent(turn.observation, turn.info) for turn in turns]), 1
    else:
        raise UsageError(f"{name} is no agent: it must be a function of (observation, info), or have act(turns)")
    if not isinstance(batch_size, int) or batch_size < 1:
        raise UsageError(f"{name}.batch_size must be a whole number from 1, not {brief(batch_size)}")
    declared = getattr(agent, "settings", None)
    settings = {**options, **(declared if isinstance(declared, Mapping) else {})}
    if isinstance(agent, functools.partial):
        settings = {**agent.keywords, **({"args": agent.args} if agent.args else {}), **settings}
    settings.pop("device", None)
    return Player(name, act, batch_size, privileged, getattr(agent, "layout", None), storable(settings))


def _check_call(name: str, function: Any, arguments: tuple[str, ...], options: Mapping[str, Any]) -> None:
    try:
        inspect.signature(function, follow_wrapped=False).bind(*arguments, **options)
    except TypeError as error:
        raise UsageError(f"{name} cannot be called with ({', '.join((*arguments, *options))}): {error}") from None
    except ValueError as error:
        # A partial whose keywords do not fit has no signature; neither have some built-in callables, which may fit.
        if isinstance(error.__cause__, TypeError):
            raise UsageError(f"{name} cannot take these options: {error.__cause__}") from None


def _name_of(agent: Any) -> str:
    if isinstance(agent, functools.partial):
        return _name_of(agent.func)
    if getattr(agent, "__name__", "") == "<lambda>":
        # All lambdas share one name, and a run of one must not be resumed by another.
        code = agent.__code__.replace(co_filename="", co_firstlineno=1, co_linetable=b"")
        return f"{qualified_name(agent)}#{digest(marshal.dumps(code, 2))[:8]}"
    return qualified_name(agent)

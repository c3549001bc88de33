"""How an agent's name, or a user's object, becomes something that acts."""

import contextlib
import functools
import inspect
import marshal
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from agentbench.core.digest import digest
from agentbench.core.env import AnyEnv
from agentbench.core.errors import UsageError, brief, require_count, suggest
from agentbench.core.imports import is_import_string, load_object, qualified_name
from agentbench.evaluation.agent import Agent, Turn
from agentbench.evaluation.plain import storable

# Each builder is called as `build(game, argument, options)`, where the argument is what follows the colon.
_BUILDERS = {
    "random": "agentbench.baselines.scripted.general:build_random",
    "heuristic": "agentbench.baselines.scripted.general:build_heuristic",
    "oracle": "agentbench.baselines.scripted.general:build_oracle",
    "hf:MODEL": "agentbench.baselines.models.hf:build",
    "openai:MODEL": "agentbench.baselines.models.openai:build",
    "actions:FILE": "agentbench.baselines.scripted.recorded:build",
}
_POLICIES = "agentbench.baselines.training.policies"
AGENT_NAMES = (*_BUILDERS, "package.module:object")
_DEFAULT_BATCH_SIZE = 32

AgentLike = str | os.PathLike[str] | Agent | Callable[..., Any]


@dataclass(frozen=True)
class Player:
    """An agent with all that it declares."""

    name: str
    agent: Any
    act: Callable[[Sequence[Turn]], Sequence[Any]]
    batch_size: int
    concurrency: int
    privileged: bool
    chat: Mapping[str, Any]
    """The fields of the chat layer that it needs, unless the user sets others."""
    settings: dict[str, Any]
    spare: Mapping[str, Any]
    """The options that it was offered and did not take."""
    code: str | None = None
    """A digest of the file that defines a user's agent."""
    opaque: bool = False
    """Whether it holds values that neither its name nor its settings show."""


def make_player(agent: AgentLike, game: AnyEnv, options: Mapping[str, Any], optional: Collection[str] = ()) -> Player:
    """Resolve a name, a training folder, a class, an object with `act`, or a function of (observation, info).

    The `optional` options go only to a user's agent that has a parameter of their name.
    """
    if isinstance(agent, os.PathLike):
        return _trained(os.fspath(agent), game, options, optional)
    if not isinstance(agent, str):
        return _own(_name_of(agent), agent, options, optional)
    kind, colon, argument = agent.partition(":")
    for pattern, builder in _BUILDERS.items():
        if pattern.partition(":")[0] == kind:
            if ":" in pattern and not argument:
                raise UsageError(f"write this agent as {pattern}, not {agent!r}")
            if colon and ":" not in pattern:
                raise UsageError(f"{kind!r} is a built-in agent's name, so a module of your own needs another")
            taken, spare = _divide(options, optional)
            return _player(agent, load_object(builder)(game, argument, taken), {}, spare)
    if is_import_string(agent):
        return _own(agent, load_object(agent), options, optional)
    if os.sep in agent or (agent and os.path.isdir(agent)):  # noqa: PTH112 (`Path` raises on a name that is too long)
        return _trained(agent, game, options, optional)
    raise UsageError(f"no agent {brief(agent)}; {suggest(agent, (*AGENT_NAMES, 'a training folder'))}")


def kind_of(agent: AgentLike) -> Literal["scripted", "actions", "model", "trained", "own"]:
    """What `make_player` takes an agent for."""
    if not isinstance(agent, str):
        return "trained" if isinstance(agent, os.PathLike) else "own"
    start = agent.partition(":")[0]
    if start in _BUILDERS:
        return "scripted"
    if f"{start}:MODEL" in _BUILDERS:
        return "model"
    return "actions" if start == "actions" else "own" if is_import_string(agent) else "trained"


def _trained(name: str, game: AnyEnv, options: Mapping[str, Any], optional: Collection[str]) -> Player:
    folder = Path(name).expanduser()
    if not folder.is_dir():
        raise UsageError(
            f"no agent {brief(name)}: it is not a folder; give one that `agentbench train` wrote, or hf:MODEL"
        )
    taken, spare = _divide(options, optional)
    settings = {"policy": load_object(f"{_POLICIES}:fingerprint")(folder)}
    return _player(str(Path(name)), load_object(f"{_POLICIES}:build")(game, folder, taken), settings, spare)


def _divide(options: Mapping[str, Any], names: Collection[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    others = {name: value for name, value in options.items() if name not in names}
    return others, {name: value for name, value in options.items() if name in names}


def _own(name: str, agent: Any, options: Mapping[str, Any], optional: Collection[str]) -> Player:
    """A user's agent. Options go to a class's constructor, or to a function with each call."""
    with contextlib.suppress(TypeError, ValueError):
        optional = set(optional).difference(inspect.signature(agent).parameters)
    options, spare = _divide(options, optional)
    origin = agent.func if isinstance(agent, functools.partial) else agent
    if inspect.isclass(agent):
        _check_call(name, agent, (), options)
        built = agent(**options)
    elif options and (hasattr(agent, "act") or not callable(agent)):
        raise UsageError(f"{name} is already built, so it cannot take the option {next(iter(options))!r}")
    else:
        built = functools.update_wrapper(functools.partial(agent, **options), agent) if options else agent
    plain = inspect.isclass(origin) or (inspect.isfunction(origin) and not origin.__closure__)
    opaque = not plain and not hasattr(built, "settings")
    return replace(_player(name, built, options, spare), code=_code_digest(origin), opaque=opaque)


def _player(name: str, agent: Any, options: Mapping[str, Any], spare: Mapping[str, Any]) -> Player:
    if hasattr(agent, "act"):
        _check_call(f"{name}.act", agent.act, ("turns",), {})
        act, batch_size = agent.act, getattr(agent, "batch_size", _DEFAULT_BATCH_SIZE)
    elif callable(agent):
        _check_call(name, agent, ("observation", "info"), {})
        # One episode at a time, so that a function may keep state from turn to turn.
        act, batch_size = (lambda turns: [agent(turn.observation, turn.info) for turn in turns]), 1
    else:
        raise UsageError(f"{name} is no agent: it must be a function of (observation, info), or have act(turns)")
    concurrency = getattr(agent, "concurrency", 1)
    require_count(f"{name}.batch_size", batch_size)
    require_count(f"{name}.concurrency", concurrency)
    declared, layout = getattr(agent, "settings", None), getattr(agent, "layout", None)
    settings = {**options, **(declared if isinstance(declared, Mapping) else {})}
    if isinstance(agent, functools.partial):
        settings = {**agent.keywords, **({"args": agent.args} if agent.args else {}), **settings}
    for operational in ("device", "base_url"):
        settings.pop(operational, None)
    return Player(
        name=name,
        agent=agent,
        act=act,
        batch_size=batch_size if concurrency == 1 else 1,
        concurrency=concurrency,
        privileged=bool(getattr(agent, "privileged", False)),
        chat={**getattr(agent, "chat_fields", {}), **({"layout": layout} if layout else {})},
        settings=storable(settings),
        spare=spare,
    )


def _code_digest(agent: Any) -> str | None:
    try:
        file = inspect.getfile(agent if inspect.isclass(agent) or inspect.isroutine(agent) else type(agent))
        return digest(Path(file).read_bytes())[:16]
    except (OSError, TypeError):
        return None


def _check_call(name: str, function: Any, arguments: tuple[str, ...], options: Mapping[str, Any]) -> None:
    if inspect.iscoroutinefunction(function):
        raise UsageError(f"{name} is async; make it a plain function, and set `concurrency` to run many at once")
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

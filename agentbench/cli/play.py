"""`agentbench play`."""

import contextlib
import json
import re
import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer
from gymnasium import spaces

from agentbench.cli.arguments import EnvName, Settings
from agentbench.cli.output import printable
from agentbench.core import registry
from agentbench.core.errors import NoOracleError
from agentbench.core.options import parse_pairs

if TYPE_CHECKING:
    from agentbench.core.env import AnyEnv, Snapshot

_COMMANDS = ":actions, :oracle (take the oracle's move), :undo or :quit"


def command(
    name: EnvName,
    settings: Settings = None,
    task: Annotated[str | None, typer.Option(metavar="ID", help="The task to play.")] = None,
    seed: Annotated[int, typer.Option(metavar="N", min=0, help="Play the task with this number.")] = 0,
) -> None:
    """Play one episode yourself."""
    arguments = parse_pairs("--set", settings)
    if "ansi" in registry.env_class(name).metadata["render_modes"]:
        arguments["render_mode"] = "ansi"
    env = registry.make(name, arguments)
    observation, info = env.reset(seed=seed, options=None if task is None else {"task": task})
    print(printable(f"Task {info['task']}, at most {env.max_turns} turns. {_help(env)}\n"))
    print(printable(_show(env, observation)))
    undo_stack: list[Snapshot[Any]] = []
    if sys.stdin.isatty():
        with contextlib.suppress(ImportError):
            import readline  # noqa: F401 (importing it gives `input` line editing)
    while not env.snapshot().done:
        try:
            line = input(f"\n{info['turn'] + 1}> ")
        except EOFError:
            return
        if line.strip() == ":quit":
            return
        if line.strip() == ":undo":
            observation, info = env.restore(undo_stack.pop() if undo_stack else env.snapshot())
            print(printable(_show(env, observation)))
        elif line.strip() == ":actions":
            print(
                printable(_legal_actions(observation, info) or _describe_vector(env) or "This environment lists none.")
            )
        elif (action := _parse_action(env, line)) is not None:
            before = env.snapshot()
            try:
                observation, _, _, _, info = env.step(action)
            except TypeError as error:
                print(error)
                continue
            undo_stack.append(before)
            print(printable(_show(env, observation) + (f"\n(invalid: {info['reason']})" if info["reason"] else "")))
    print(f"{'Success' if info['success'] else 'No success'}, with score {info['score']:g} after {info['turn']} turns.")


def _describe_vector(env: "AnyEnv") -> str:
    """A description of the actions if they are vectors, and otherwise an empty string."""
    if not isinstance(space := env.action_space, spaces.Box):
        return ""
    example = " ".join(["0.5", *["0"] * (space.shape[0] - 1)])
    return f"{space.shape[0]} numbers from {space.low.min():g} to {space.high.max():g}, such as {example}"


def _help(env: "AnyEnv") -> str:
    return f"Type {_describe_vector(env) or 'an action'}, or {_COMMANDS}."


def _show(env: "AnyEnv", observation: object) -> str:
    return str(env.render() if env.render_mode == "ansi" and not isinstance(observation, str) else observation)


def _legal_actions(observation: object, info: dict[str, Any]) -> str:
    if isinstance(observation, dict) and "action_mask" in observation:
        return " ".join(str(action) for action, legal in enumerate(observation["action_mask"]) if legal)
    return "\n".join(info.get("admissible_actions") or ())


def _parse_action(env: "AnyEnv", line: str) -> Any:
    """The action that a line stands for, or `None` after saying why there is none."""
    if line.strip() == ":oracle":
        try:
            action = env.oracle_action()
        except NoOracleError as error:
            print(error)
            return None
        print(printable(str(action)))
        return action
    if line.strip() and not line.startswith(":"):
        with contextlib.suppress(ValueError):
            if _describe_vector(env):
                return [float(word) for word in re.split(r"[\s,]+", line.strip("[]() \t"))]
            return line if env.chat else json.loads(line)
    print(_help(env))
    return None

"""`agentbench check`."""

import dataclasses
import sys
from typing import Annotated

import typer

from agentbench.cli.arguments import AsJson, Settings
from agentbench.cli.output import print_json, printable
from agentbench.core import registry
from agentbench.core.errors import missing_extra
from agentbench.core.options import parse_pairs

_ENVS = "Short names, Gymnasium ids, module:Name-v0 or module:Class. By default all of ours that are installed."


def command(
    envs: Annotated[list[str] | None, typer.Argument(metavar="[ENV]...", help=_ENVS)] = None,
    settings: Settings = None,
    agent: Annotated[str | None, typer.Option(metavar="NAME", help="What chooses the actions.")] = None,
    episodes: Annotated[int, typer.Option(metavar="N", help="Reset seeds to try.")] = 8,
    turns: Annotated[int, typer.Option(metavar="N", help="The most steps of an episode.")] = 100,
    ignore: Annotated[
        list[str] | None, typer.Option(metavar="FIELD", help="A field that may differ, such as info.elapsed.")
    ] = None,
    timeout: Annotated[float, typer.Option(metavar="SECONDS", help="The time that one process may take.")] = 600,
    as_json: AsJson = False,
) -> int:
    """Check that episodes replay exactly in fresh processes."""
    from agentbench.evaluation.determinism.check import check

    options = parse_pairs("--set", settings)
    results = []
    for env in envs or _installed():
        result = check(
            env, env_options=options, agent=agent, episodes=episodes, turns=turns, ignore=ignore or (), timeout=timeout
        )
        results.append(result)
        if not as_json:
            print(printable(str(result)), flush=True)
    if as_json:
        print_json([{"passed": bool(result), **dataclasses.asdict(result)} for result in results])
    return 0 if all(results) else 1


def _installed() -> list[str]:
    """The ids that this install can make, after saying which it cannot."""
    for entry in registry.list_envs():
        if entry.extra and not entry.installed:
            print(f"Skipped: {missing_extra(entry.id, entry.extra)}", file=sys.stderr)
    return [entry.id for entry in registry.list_envs() if entry.installed]

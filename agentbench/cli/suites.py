"""`agentbench suites`."""

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any

import typer

from agentbench.cli.arguments import AsJson
from agentbench.cli.output import print_json, print_table, printable

if TYPE_CHECKING:
    from agentbench.evaluation.suites import Panel, Suite


def command(
    name: Annotated[str | None, typer.Argument(metavar="[SUITE]", help="Show this one, by name or file.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the suites, or the panels of one."""
    from agentbench.evaluation.suites import list_suites, load_suite

    if name is not None:
        suite = load_suite(name)
        if as_json:
            print_json(_as_dict(suite))
        else:
            _show(suite)
    elif as_json:
        print_json([_as_dict(each) for each in list_suites()])
    else:
        rows = [(each.name, each.id, len(each.panels), _verifiability(each), each.summary) for each in list_suites()]
        print_table(("name", "id", "panels", "scores", "summary"), rows)


def _show(suite: "Suite") -> None:
    print(printable(f"{suite.id}: {suite.summary}" if suite.summary else suite.id) + "\n")
    rows = [
        (panel.name, panel.env, _tasks(panel), panel.repeats, _pairs(panel.arguments | panel.chat | panel.decoding))
        for panel in suite.panels
    ]
    print_table(("panel", "environment", "tasks", "repeats", "fixed"), rows)
    print(f"\nscores: {_verifiability(suite)}{', with their unweighted mean' if suite.mean else ''}")
    if locations := sorted({name for panel in suite.panels for name in panel.locations}):
        print(f"--set takes: {', '.join(locations)}")
    if suite.parts:
        print(f"parts: {', '.join(suite.parts)}")
    print(f"digest: {suite.digest}")
    print_differences(suite)


def print_differences(suite: "Suite") -> None:
    """Print what differs from the published protocol that a suite follows."""
    if suite.differences:
        print(f"what differs from {suite.protocol}:", *(f"  - {line}" for line in suite.differences), sep="\n")


def _as_dict(suite: "Suite") -> dict[str, Any]:
    return {"id": suite.id, "digest": suite.digest, "verifiable": suite.verifiable, **suite.model_dump()}


def _verifiability(suite: "Suite") -> str:
    return "verifiable" if suite.verifiable else "self-reported"


def _tasks(panel: "Panel") -> int | str:
    return len(panel.tasks) if isinstance(panel.tasks, tuple) else panel.tasks or panel.split_size or "all"


def _pairs(values: Mapping[str, Any]) -> str:
    return " ".join(
        f"{name}={value if isinstance(value, str) else json.dumps(value)}" for name, value in values.items()
    )

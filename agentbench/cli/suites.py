"""`agentbench suites`, and the table of a run on a suite."""

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any

import typer

from agentbench.cli.arguments import AsJson
from agentbench.cli.output import print_json, print_table, printable

if TYPE_CHECKING:
    from agentbench.evaluation.runs.run import Run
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
        rows = [(each.name, each.id, len(each.panels), _proof(each), each.summary) for each in list_suites()]
        print_table(("name", "id", "panels", "scores", "summary"), rows)


def print_suite_run(run: "Run", suite: "Suite") -> None:
    """Print a row for each panel, and what a reader must know to compare them with other results."""
    config = run.configuration
    changes = config.suite.changes if config.suite else []
    notes = [
        *(["privileged agent"] if config.agent.privileged else []),
        *([f"{len(run.summaries)} of {len(suite.panels)} panels"] if len(run.summaries) < len(suite.panels) else []),
        *([f"NOT SUBMITTABLE: {', '.join(changes)}"] if changes else []),
    ]
    print(printable(f"{config.agent.name} on {suite.id}") + (f" ({'; '.join(notes)})" if notes else "") + "\n")
    rows = [
        (name, summary.tasks, summary.episodes, summary.score, summary.success, _remarks(run, name))
        for name, summary in run.summaries.items()
    ]
    print_table(("panel", "tasks", "episodes", "score [95%]", "success [95%]", "notes"), rows)
    print()
    if run.mean:
        print(f"unweighted mean of the {len(rows)} panels: {run.mean}")
    summaries = run.summaries.values()
    print(
        f"turns: {sum(each.turns for each in summaries):,} ({sum(each.invalid_turns for each in summaries):,} invalid)"
    )
    prompt, completion = (
        sum(each.tokens.prompt for each in summaries),
        sum(each.tokens.completion for each in summaries),
    )
    if prompt or completion:
        print(f"tokens: {prompt:,} prompt, {completion:,} completion")
        print(f"context overflows: {sum(each.overflows for each in summaries):,}")
        print(f"replies cut off at the token limit: {sum(each.cutoffs for each in summaries):,}")
    print(f"errors: {sum(each.errors for each in summaries):,}")
    _print_differences(suite)
    print(printable(f"run: {run.path}"))


def _remarks(run: "Run", name: str) -> str:
    env, summary = run.configuration.environments[name], run.summaries[name]
    remarks = [
        *([] if summary.complete else ["INCOMPLETE"]),
        *(["generated data"] if env.generated else []),
        *([] if env.higher_is_better else ["lower is better"]),
        *([f"gap {summary.gap.share.mean:.2%}"] if summary.gap and summary.gap.tasks == summary.tasks else []),
        *([] if env.verifiable else ["self-reported"]),
    ]
    return ", ".join(remarks)


def _show(suite: "Suite") -> None:
    print(printable(f"{suite.id}: {suite.summary}" if suite.summary else suite.id) + "\n")
    rows = [
        (panel.name, panel.env, _tasks(panel), panel.repeats, _pairs(panel.arguments | panel.chat | panel.decoding))
        for panel in suite.panels
    ]
    print_table(("panel", "environment", "tasks", "repeats", "fixed"), rows)
    print(f"\nscores: {_proof(suite)}{', with their unweighted mean' if suite.mean else ''}")
    if locations := sorted({name for panel in suite.panels for name in panel.locations}):
        print(f"--set takes: {', '.join(locations)}")
    if suite.parts:
        print(f"parts: {', '.join(suite.parts)}")
    print(f"digest: {suite.digest}")
    _print_differences(suite)


def _print_differences(suite: "Suite") -> None:
    if suite.differences:
        print(f"what differs from {suite.protocol}:", *(f"  - {line}" for line in suite.differences), sep="\n")


def _as_dict(suite: "Suite") -> dict[str, Any]:
    return {"id": suite.id, "digest": suite.digest, "verifiable": suite.verifiable, **suite.model_dump()}


def _proof(suite: "Suite") -> str:
    return "verifiable" if suite.verifiable else "self-reported"


def _tasks(panel: "Panel") -> int | str:
    return len(panel.tasks) if isinstance(panel.tasks, tuple) else panel.tasks or panel.split_size or "all"


def _pairs(values: Mapping[str, Any]) -> str:
    return " ".join(
        f"{name}={value if isinstance(value, str) else json.dumps(value)}" for name, value in values.items()
    )

"""`agentbench verify`."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from agentbench.cli.arguments import AsJson, Scheduler, Workers, chosen_pool
from agentbench.cli.output import print_json, print_table, printable
from agentbench.core.errors import AgentBenchError, UsageError
from agentbench.leaderboard.limits import MAX_SECONDS

if TYPE_CHECKING:
    from agentbench.leaderboard import Verdict

_DATA = "Your copy of the suite's data. Write corpus=PATH or PANEL.data=PATH for others; repeatable."
Data = Annotated[list[str] | None, typer.Option("--data", metavar="PATH", help=_DATA)]
MaxSeconds = Annotated[float, typer.Option(metavar="SECONDS", help="The CPU time that one file's replay may take.")]


def command(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Submissions.")],
    suite: Annotated[str | None, typer.Option(metavar="FILE", help="A suite of your own.")] = None,
    data: Data = None,
    max_seconds: MaxSeconds = MAX_SECONDS,
    workers: Workers = 1,
    scheduler: Scheduler = None,
    as_json: AsJson = False,
) -> int:
    """Recompute the scores of submissions by replay."""
    from agentbench.leaderboard.verifier import Verifier

    reports: list[dict[str, Any]] = []
    errors: list[str] = []
    with chosen_pool(workers, scheduler) as pool:
        verifier = Verifier(suite=suite, data=parse_data(data), max_seconds=max_seconds, pool=pool)
        for file in files:
            try:
                verdict = verifier.verify(file)
            except AgentBenchError as error:
                # It says nothing about the file, and must not hide the verdicts on the others.
                errors.append(str(error) if str(file) in str(error) else f"{file}: {error}")
                continue
            reports.append(verdict.to_dict())
            if not as_json:
                print_verdict(verdict)
    if as_json:
        print_json(reports)
    if errors:
        raise UsageError(printable(errors[0]) + (f" ({len(errors)} files were not checked)" if errors[1:] else ""))
    return int(any(report["status"] == "rejected" for report in reports))


def parse_data(values: Sequence[str] | None) -> dict[str, str]:
    """The values of `--data` by the location that each sets. A path that exists may hold an equals sign."""
    locations: dict[str, str] = {}
    for value in values or ():
        named = None if Path(value).exists() else re.fullmatch(r"([\w.-]+)=(.*)", value, re.DOTALL)
        key, path = named.groups() if named else ("data", value)
        if key in locations:
            raise UsageError(f"--data gives {key} twice; keep one")
        locations[key] = path
    return locations


def print_verdict(verdict: "Verdict") -> None:
    """Print a file's status, the reasons for it, and its scores."""
    facts, suite = verdict.facts, verdict.suite
    entry = f": {facts.name} on {suite.id}{' (privileged)' * facts.privileged}" if facts and suite and verdict else ""
    for line in (f"{verdict.path}: {verdict.status}{entry}", *(f"  {reason}" for reason in verdict.reasons)):
        print(printable(line).replace("\n", "\\n"), flush=True)
    if verdict:
        rows = [
            (name, each.summary.tasks, each.seeds, each.summary.score, "higher" if each.higher_is_better else "lower")
            for name, each in verdict.panels.items()
        ]
        print_table(("panel", "tasks", "seeds", "score [95%]", "better"), rows)
    if verdict.mean:
        print(f"unweighted mean of the {len(verdict.panels)} panels: {verdict.mean}")

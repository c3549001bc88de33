"""`agentbench export`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from agentbench.cli.arguments import AsJson, Settings
from agentbench.cli.output import print_json, printable
from agentbench.core.options import parse_pairs


def command(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The JSON Lines file to write.")],
    only_success: Annotated[bool, typer.Option("--only-success", help="Keep only successful episodes.")] = False,
    actions_only: Annotated[
        bool, typer.Option("--actions-only", help="Write the bare actions, in place of what a model wrote.")
    ] = False,
    layout: Annotated[
        str | None, typer.Option(metavar="NAME", help="turns, rebuild or continue. By default the run's.")
    ] = None,
    settings: Settings = None,
    as_json: AsJson = False,
) -> None:
    """Write a run's episodes as chat transcripts for fine-tuning."""
    from agentbench.evaluation.export import export

    unchecked: Any = layout
    options = parse_pairs("--set", settings)
    count = export(
        run, out, only_success=only_success, actions_only=actions_only, layout=unchecked, env_options=options
    )
    if as_json:
        print_json({"path": str(out), "transcripts": count})
    else:
        print(printable(f"Wrote {count:,} transcripts to {out}."))

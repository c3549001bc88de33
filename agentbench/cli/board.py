"""`agentbench board`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from agentbench.cli.arguments import AsJson, Data, MaxSeconds, parse_data
from agentbench.cli.output import print_json, printable
from agentbench.leaderboard.limits import MAX_SECONDS
from agentbench.leaderboard.site import EPISODES

_EPISODES = "The episodes of each entry and environment that the site shows; 0 for none."


def command(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A folder of submissions.")],
    out: Annotated[Path, typer.Option(metavar="SITE", help="A new or empty folder, or an earlier site.")],
    suite: Annotated[str | None, typer.Option(metavar="FILE", help="A suite of your own.")] = None,
    data: Data = None,
    episodes: Annotated[int, typer.Option(metavar="N", help=_EPISODES)] = EPISODES,
    max_seconds: MaxSeconds = MAX_SECONDS,
    as_json: AsJson = False,
) -> int:
    """Verify submissions and build the leaderboard's site."""
    from agentbench.leaderboard.site.build import build_board

    site = build_board(folder, out, suite=suite, data=parse_data(data), episodes=episodes, max_seconds=max_seconds)
    lines = [f"{folder / file}: skipped, since it is no plain .gz or .json file" for file in site.skipped]
    for file, reasons in site.rejected.items():
        lines += [f"{folder / file}: rejected", *(f"  {reason}" for reason in reasons)]
    for line in lines:
        print(printable(line).replace("\n", "\\n"), file=sys.stderr)
    if as_json:
        print_json(site.to_dict())
    else:
        print(printable(f"Entries: {len(site.entries):,} listed, {len(site.rejected):,} rejected. Open {site.index}"))
    return 0 if site else 1

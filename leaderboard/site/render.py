"""Writing the site's files."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from agentbench.core import VERSION
from agentbench.leaderboard.pages import write_page
from agentbench.leaderboard.site import exports
from agentbench.leaderboard.site.chart import HEIGHT, chart_of, scale_of
from agentbench.leaderboard.site.entries import Entry
from agentbench.leaderboard.site.tables import KINDS, make_tables
from agentbench.leaderboard.verdicts import PanelResult
from agentbench.leaderboard.viewer.page import Link, Section, fragment, write_viewer


def write_episodes(folder: Path, entry: Entry, panels: Mapping[str, PanelResult], most: int) -> None:
    """The viewer for the first episodes of each panel. They are the first run's, so all entries show the same tasks."""
    sections = {}
    for name, result in panels.items():
        shown, total = result.by_seed()[0][:most], len(result.records)
        note = f"These are the first {len(shown):,} of {total:,} episodes." if len(shown) < total else ""
        sections[name] = Section(result.game, shown, note)
    back = Link("Back to the entry", f"../entries/{entry.slug}.html")
    write_viewer(
        folder / "episodes" / f"{entry.slug}.html", entry.facts.name, sections, subtitle=entry.suite.id, back=back
    )


def write_site(folder: Path, entries: Sequence[Entry], rejected: Mapping[str, Sequence[str]], episodes: int) -> None:
    """All but the viewers. `rejected` gives the reasons by file."""
    suites = make_tables(entries)
    tables = [table for each in suites.values() for table in each]
    rows = {table.page: table.rows() for table in tables}

    def write(name: str, template: str, title: str, **values: Any) -> None:
        write_page(
            folder / name,
            f"site/{template}.html",
            title=f"{title} · agentbench leaderboard",
            styles=["site/site.css"],
            scripts=["site/sort.js"] if template == "table" else [],
            root="../" * name.count("/"),
            suites=suites,
            rejected=rejected,
            episodes=episodes,
            rows=rows,
            trust=exports.TRUST,
            kinds=KINDS,
            version=VERSION,
            figure=exports.figure,
            fragment=fragment,
            **{"table": None, **values},
        )

    for table in tables:
        drawings = {"scale": scale_of(table), "chart": chart_of(table), "height": HEIGHT}
        for name in (table.page, *(["index.html"] if table is tables[0] else [])):
            write(name, "table", table.title, table=table, **drawings)
    for name in ("about.html", *([] if tables else ["index.html"])):
        write(name, "about", "How it works")
    for entry in entries:
        write(f"entries/{entry.slug}.html", "entry", entry.facts.name, entry=entry)
    (folder / "leaderboard.md").write_bytes(exports.as_markdown(tables, list(rejected)).encode())
    (folder / "leaderboard.csv").write_bytes(exports.as_csv(tables).encode())

"""Writing one viewer page, and links into it."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple
from urllib.parse import urlencode

from agentbench.core.env import AnyEnv
from agentbench.core.progress import progress
from agentbench.data.credit_log import Credited
from agentbench.evaluation.schema import Record
from agentbench.leaderboard.pages import visible, write_page
from agentbench.leaderboard.viewer.blocks import Blocks, packed
from agentbench.leaderboard.viewer.contents import content, index_row
from agentbench.leaderboard.viewer.stories import stories

_SCRIPTS = ("dom", "data", "charts", "episode", "list", "main")


class Section(NamedTuple):
    """One environment's episodes."""

    game: AnyEnv | None
    """What replays them. Without it, the page shows what the records hold, and says so."""
    records: Iterable[Record | Credited]
    note: str = ""
    """Something that a reader of these episodes must know."""


class Link(NamedTuple):
    label: str
    href: str
    """An address relative to the page."""


class Written(NamedTuple):
    episodes: int
    unreplayed: int
    """How many of them are shown without observations."""


def write_viewer(
    path: Path,
    title: str,
    sections: Mapping[str, Section],
    *,
    subtitle: str = "",
    back: Link | None = None,
    total: int | None = None,
) -> Written:
    """Write the page of these environments, by name. `total` is the number of episodes, for the progress bar."""
    blocks, index, unreplayed = Blocks(), [], 0
    with progress("Replaying", total=total, unit="episode") as bar:
        for name, (game, records, note) in sections.items():
            first, columns = blocks.episodes, dict[str, list[Any]]()
            for story in stories(game, records):
                blocks.add(content(story, blocks.text))
                for key, value in index_row(story).items():
                    columns.setdefault(key, []).append(value)
                unreplayed += story.episode is None
                bar.update()
            facts = {"name": visible(name), "note": visible(note), "first": first, "count": blocks.episodes - first}
            index.append({**facts, "lowerIsBetter": bool(game and not game.higher_is_better), "columns": columns})
    blocks.close()
    write_page(
        path,
        "viewer/page.html",
        title=title,
        styles=["viewer/viewer.css"],
        scripts=[f"viewer/{name}.js" for name in _SCRIPTS],
        subtitle=subtitle,
        back=back,
        index=packed({"sections": index, "ends": blocks.ends}),
        blocks=blocks.closed,
    )
    return Written(blocks.episodes, unreplayed)


def fragment(
    *,
    env: str | None = None,
    task_type: str | None = None,
    outcome: Literal["success", "failure", "error", "invalid"] | None = None,
    update: int | None = None,
    search: str | None = None,
    sort: Literal["best", "worst", "longest", "shortest"] | None = None,
    task: str | None = None,
    repeat: int | None = None,
    turn: int | None = None,
) -> str:
    """What to put after a page's address, from the `#` on, so that it opens at this filter or episode."""
    filters = {"env": env, "type": task_type, "outcome": outcome, "update": update, "search": search, "sort": sort}
    parts = {**filters, "task": task, "repeat": repeat, "turn": turn}
    return "#" + urlencode({key: visible(str(value)) for key, value in parts.items() if value is not None})

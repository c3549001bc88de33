"""`build_board`: verify each submission in a folder, and rank those that hold."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agentbench.core.errors import AgentBenchError, DataError, require_count
from agentbench.core.progress import progress
from agentbench.leaderboard import limits
from agentbench.leaderboard.site import EPISODES
from agentbench.leaderboard.site.entries import Entry, Result
from agentbench.leaderboard.site.folder import MANIFEST, replacing
from agentbench.leaderboard.site.render import write_episodes, write_site
from agentbench.leaderboard.verifier import Data, PathLike, SuiteLike, Verifier


@dataclass(frozen=True, kw_only=True)
class Site:
    """The result of `build_board`. It is true unless a file was rejected. Files go by their paths within the folder."""

    index: Path
    """The page to open."""
    entries: dict[str, str]
    """The name of each file that is listed."""
    rejected: dict[str, tuple[str, ...]]
    """The reasons against each file that is not."""
    skipped: list[str]
    """What was not taken for a submission, apart from Markdown and hidden files."""

    def __bool__(self) -> bool:
        return not self.rejected

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return {**vars(self), "index": str(self.index)}


def build_board(
    folder: PathLike,
    out: PathLike,
    *,
    suite: SuiteLike | None = None,
    data: Data | None = None,
    episodes: int = EPISODES,
    max_seconds: float = limits.MAX_SECONDS,
) -> Site:
    """Build a static site, with Markdown and CSV exports, from a folder of submissions.

    Args:
        folder: Every `.gz` and `.json` file in it or below is verified. A rejected one is named, and never ranked.
        out: A new or empty folder, or an earlier site. After an error it is as it was.
        suite: A suite of your own, as for `verify`.
        data: Where your copy of the data is, as for `verify`.
        episodes: How many episodes of each entry and panel can be read on the site. 0 publishes none.
        max_seconds: The CPU time that one file's replay may take.
    """
    require_count("episodes", episodes, least=0)
    folder, out = Path(folder).expanduser(), Path(out).expanduser()
    files, skipped = _find(folder, Path(suite).expanduser() if isinstance(suite, str | os.PathLike) else None)
    verifier = Verifier(suite=suite, data=data, max_seconds=max_seconds)
    entries, rejected = [], {}
    with replacing(out) as draft, progress("Building", total=len(files), unit="file") as bar:
        for file in files:
            try:
                verdict = verifier.verify(folder / file)
            except AgentBenchError as error:
                raise type(error)(str(error) if file in str(error) else f"{folder / file}: {error}") from None
            if verdict and verdict.facts and verdict.suite:
                results = {name: Result.of(result) for name, result in verdict.panels.items()}
                entries.append(Entry(file=file, facts=verdict.facts, suite=verdict.suite, results=results))
                if episodes:
                    write_episodes(draft, entries[-1], verdict.panels, episodes)
            else:
                rejected[file] = verdict.reasons
            bar.update()
        write_site(draft, entries, rejected, episodes)
    names = {entry.file: entry.facts.name for entry in entries}
    return Site(index=out / "index.html", entries=names, rejected=rejected, skipped=skipped)


def _find(folder: Path, suite: Path | None) -> tuple[list[str], list[str]]:
    """The submissions and the other files, in a fixed order. Links are not followed, and sites are passed over."""
    if not folder.is_dir():
        raise DataError(f"{folder}: is not a folder; give the one that holds the submissions")
    files, skipped, pending = list[str](), list[str](), [folder]
    while pending:
        for path in pending.pop().iterdir():
            if path.name.startswith(".") or path.suffix.lower() == ".md" or (suite and _same(path, suite)):
                continue
            if path.is_dir() and not path.is_symlink():
                pending += [] if (path / MANIFEST).exists() else [path]
            else:
                wanted = path.suffix.lower() in (".gz", ".json") and path.is_file() and not path.is_symlink()
                (files if wanted else skipped).append(path.relative_to(folder).as_posix())
    return sorted(files), sorted(skipped)


def _same(one: Path, other: Path) -> bool:
    return os.path.realpath(one) == os.path.realpath(other)

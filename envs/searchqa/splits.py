"""`Task` and `Split`, and keeping splits that are slow to read or generate in the data cache."""

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple, Self

from agentbench.core.digest import digest, encode
from agentbench.data.cache import cached_folder
from agentbench.data.report import Summary

FORMAT = 2
"""Part of every cache key. Raise it when the stored file, the generator or the way that rows are read changes."""

_FILE = "tasks.json"


class Hop(NamedTuple):
    """One search of a known solution."""

    query: str
    passage: str
    """The id of the passage that states the fact."""
    need: str
    """A description of the fact that is looked for, such as `the director of Amber Tide`."""
    found: str


class Task(NamedTuple):
    """A question with its right answers."""

    id: str
    question: str
    golds: tuple[str, ...]
    type: str
    frame: tuple[str, ...] = ()
    """The data's own prompt, split where the question stands, so that tasks share the instruction's text."""
    hops: tuple[Hop, ...] = ()
    """The searches that solve the task. Only generated tasks have them."""


class Split(NamedTuple):
    """Tasks in a fixed order, with a digest of all that decides their episodes."""

    tasks: tuple[Task, ...]
    digest: str

    @classmethod
    def of(cls, tasks: Iterable[Task]) -> Self:
        kept, sha = tuple(tasks), hashlib.sha256()
        for task in kept:
            sha.update(encode((task.id, task.question, task.golds, task.type, task.frame)))
        return cls(kept, sha.hexdigest())


LoadedSplits = tuple[Mapping[str, Split], Summary | None]
"""The splits by name and, if they come from a file, a summary of what was read."""


def stored_splits(key: object, build: Callable[[], LoadedSplits]) -> LoadedSplits:
    """Read splits from the cache, calling `build` first if the cache has nothing under the key."""
    folder = cached_folder("searchqa", digest(FORMAT, key), lambda draft: _write(*build(), draft / _FILE))
    return _read(folder / _FILE)


def _write(splits: Mapping[str, Split], summary: Summary | None, path: Path) -> None:
    frames: dict[tuple[str, ...], int] = {}
    rows = {
        name: [split.digest, [[*t[:4], frames.setdefault(t.frame, len(frames)), t.hops] for t in split.tasks]]
        for name, split in splits.items()
    }
    stored = {"splits": rows, "frames": list(frames), "summary": summary}
    path.write_text(json.dumps(stored, separators=(",", ":")), "ascii")


def _read(path: Path) -> LoadedSplits:
    stored = json.loads(path.read_bytes())
    frames = [tuple(frame) for frame in stored["frames"]]
    splits = {
        name: Split(
            tuple(
                Task(task_id, question, tuple(golds), kind, frames[frame], tuple(map(Hop._make, hops)))
                for task_id, question, golds, kind, frame, hops in rows
            ),
            content,
        )
        for name, (content, rows) in stored["splits"].items()
    }
    return splits, Summary(*stored["summary"]) if stored["summary"] else None

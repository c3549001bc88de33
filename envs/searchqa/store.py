"""Keeping tasks that are slow to make in the data cache."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path

from agentbench.core.digest import digest
from agentbench.data.cache import cached_folder
from agentbench.data.report import Summary
from agentbench.envs.searchqa.question import Hop, Split, Task

FORMAT = 2
"""Part of every cache key. Raise it when the stored file, the generator or the way that rows are read changes."""

_FILE = "tasks.json"

Loaded = tuple[Mapping[str, Split], Summary | None]
"""Tasks by split, and what reading them gave if they come from a file."""


def stored_splits(key: object, build: Callable[[], Loaded]) -> Loaded:
    """What `build` gives, which runs only if the cache has nothing under the key."""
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


def _read(path: Path) -> Loaded:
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

"""Keeping tasks that are slow to make in the data cache."""

import functools
import json
from collections.abc import Callable, Mapping
from pathlib import Path

from agentbench.core.digest import digest
from agentbench.data.cache import cached_folder, path_digest
from agentbench.envs.searchqa.question import Hop, Split, Task

_FILE = "tasks.json"


@functools.cache
def code_digest() -> str:
    """A digest of this package's code. It is part of each cache key, so that an upgrade never meets stale tasks."""
    here = Path(__file__)
    return digest([path_digest(file) for file in sorted(here.parent.glob(f"*{here.suffix}"))])


def stored_splits(key: object, build: Callable[[], Mapping[str, Split]]) -> dict[str, Split]:
    """What `build` gives, which runs only if the cache has nothing under the key."""
    folder = cached_folder("searchqa", digest(code_digest(), key), lambda draft: _write(build(), draft / _FILE))
    return _read(folder / _FILE)


def _write(splits: Mapping[str, Split], path: Path) -> None:
    frames: dict[tuple[str, ...], int] = {}
    rows = {
        name: [split.digest, [[*t[:4], frames.setdefault(t.frame, len(frames)), t.hops] for t in split.tasks]]
        for name, split in splits.items()
    }
    path.write_text(json.dumps({"splits": rows, "frames": list(frames)}, separators=(",", ":")), "ascii")


def _read(path: Path) -> dict[str, Split]:
    stored = json.loads(path.read_bytes())
    frames = [tuple(frame) for frame in stored["frames"]]
    return {
        name: Split(
            tuple(
                Task(task_id, question, tuple(golds), kind, frames[frame], tuple(map(Hop._make, hops)))
                for task_id, question, golds, kind, frame, hops in rows
            ),
            content,
        )
        for name, (content, rows) in stored["splits"].items()
    }

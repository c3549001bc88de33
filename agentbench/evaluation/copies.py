"""Finding this machine's copy of a file or folder by its content."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Self

from agentbench.core.errors import DataError
from agentbench.data.cache import cache_dir, path_digest

VARIABLE = "AGENTBENCH_DATA"
"""Lists the folders that are searched, separated as in `PATH`."""


class Original(NamedTuple):
    """A file or folder on the machine that started a run."""

    path: str
    outline: int | tuple[str, ...]
    """A file's size, or the names in a folder. Only what has this outline is worth hashing."""
    digest: str

    @classmethod
    def of(cls, path: Path) -> Self:
        """What another machine needs to know of it."""
        return cls(str(path), _outline(path), path_digest(path))

    def copies(self) -> Iterator[Path]:
        """Its copies in the listed folders and among the cache's downloads, at any depth and under any name."""
        listed = [Path(each).expanduser().absolute() for each in os.environ.get(VARIABLE, "").split(os.pathsep) if each]
        for root in (*listed, cache_dir() / "downloads"):
            for path in _within(root, set()):
                with contextlib.suppress(OSError, DataError):
                    if _outline(path) == self.outline and path_digest(path) == self.digest:
                        yield path


def _outline(path: Path) -> int | tuple[str, ...]:
    return tuple(each.name for each in _entries(path)) if path.is_dir() else path.stat().st_size


def _entries(folder: Path) -> list[Path]:
    return sorted(each for each in folder.iterdir() if not each.name.startswith("."))


def _within(path: Path, seen: set[Path]) -> Iterator[Path]:
    """A path and all under it. Links are followed, each folder once."""
    yield path
    with contextlib.suppress(OSError):
        if path.is_dir() and (real := path.resolve()) not in seen:
            seen.add(real)
            for entry in _entries(path):
                yield from _within(entry, seen)

"""Keeping parsed games by the content of their files: in the cache if there are many, and once in a process."""

import contextlib
import functools
import hashlib
import json
import logging
import os
import time
from collections.abc import Sequence
from pathlib import Path

from agentbench.core.digest import digest
from agentbench.core.errors import DataError
from agentbench.core.memo import Memo
from agentbench.data.cache import cached_folder, path_digest
from agentbench.envs.alfworld.discovery import Entry, Found, data_files, outer_folders, read_entries
from agentbench.envs.alfworld.gamefile import Game

_FORMAT = 1
"""Part of each key. Raise it when the stored files change, or when any game file would be read differently."""

_STORE_FROM_BYTES = 256 << 10
_SETTLED_SECONDS = 2
_KEPT_IN_MEMORY = 8

_loaded = Memo[list[Entry]](_KEPT_IN_MEMORY)
_log = logging.getLogger("agentbench")


def load_entries(path: Path, *, keep_scripts: bool) -> tuple[str, Sequence[Entry]]:
    """A key that changes whenever the files do, and their games. Skipped games are counted once in a process."""
    files = data_files(path)
    stats = [_stat(file) for _, file in files]
    large = sum(stat.st_size for stat in stats) >= _STORE_FROM_BYTES
    content = _folder_digest(files, stats, large) if path.is_dir() else (path.name, path_digest(path))
    key = digest(_FORMAT, content, outer_folders(path), keep_scripts)
    read = functools.partial(read_entries, path, files, keep_scripts=keep_scripts)

    def load() -> list[Entry]:
        entries, skipped = _read(cached_folder("alfworld", key, lambda to: _write(read(), to))) if large else read()
        if skipped:
            _log.info(f"{path}: read {len(entries):,} of its games, and skipped as upstream does: {skipped}.")
        return entries

    return key, _loaded.get((key, path), load)


def _stat(file: str) -> os.stat_result:
    try:
        return os.stat(file)  # noqa: PTH116 (making thousands of Paths takes longer than the calls)
    except FileNotFoundError:
        raise DataError(f"{file}: no such file or folder") from None
    except OSError as error:
        raise DataError(f"{file}: cannot be read: {error.strerror}") from error


def _folder_digest(files: Sequence[tuple[str, str]], stats: Sequence[os.stat_result], large: bool) -> str:
    """A digest of the files' names and bytes. It is remembered while their sizes, times and inodes stay the same."""

    def content() -> str:
        return digest([(name, path_digest(Path(file))) for name, file in files])

    def write_note(folder: Path) -> None:
        (folder / "digest").write_text(content(), "ascii")

    # A file written within the clock's resolution could change again and keep its stamp.
    if large and time.time() - max(stat.st_ctime for stat in stats) > _SETTLED_SECONDS:
        stamps = [(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino) for stat in stats]
        stamp = hashlib.sha256(json.dumps([files, stamps]).encode()).hexdigest()
        with contextlib.suppress(OSError):
            return (cached_folder("alfworld", f"folder-{stamp}", write_note) / "digest").read_text("ascii")
    return content()


def _write(found: Found, folder: Path) -> None:
    entries = found.entries
    rows = [[*entry[:3], *entry.game[:4], len(entry.game.packed), len(entry.game.script)] for entry in entries]
    (folder / "index.json").write_text(json.dumps([rows, found.skipped]), "ascii")
    (folder / "games.bin").write_bytes(b"".join(entry.game.packed + entry.game.script for entry in entries))


def _read(folder: Path) -> Found:
    rows, skipped = json.loads((folder / "index.json").read_bytes())
    with (folder / "games.bin").open("rb") as games:
        entries = [
            Entry(split, task, name, Game(kind, dialect, unsupported, content, games.read(packed), games.read(script)))
            for split, task, name, kind, dialect, unsupported, content, packed, script in rows
        ]
    return Found(entries, skipped)

"""Output folders: naming one, locking it, writing its files atomically, and saying why it cannot be resumed."""

import contextlib
import errno
import json
import os
import re
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

from agentbench.core.digest import digest
from agentbench.core.errors import DataError, UsageError, brief

_FOLDER_FILES = {"run.json": ("episodes.jsonl",), "train.json": ("log.jsonl", "credit.jsonl", "policy.json")}
"""The files that a run or a training writes beside its main one. They may still be empty, or missing."""


@contextlib.contextmanager
def lock_folder(folder: Path, marker: str) -> Iterator[None]:
    """Lock a folder that is new, empty, or written by agentbench, which the file `marker` shows."""
    import filelock

    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder}: is a file; a run needs a folder")
    if not (folder / marker).exists() and any(not path.name.startswith(".") for path in folder.glob("*")):
        raise UsageError(f"{folder}: holds other files and no {marker}; choose a new or empty folder")
    lock = filelock.FileLock(folder / ".lock", timeout=0)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise UsageError(
            f"{folder}: another process is writing this run; wait for it, or choose another folder"
        ) from None
    except OSError as error:
        raise DataError(f"{folder}: cannot be written: {error.strerror}") from None
    try:
        yield
    finally:
        lock.release()


def check_output(path: Path, what: str, is_own: Callable[[Path], bool]) -> None:
    """Refuse to write a file unless it is new, empty, or an earlier output of the same kind, which `is_own` tells.

    `what` names that kind, such as "an export".
    """
    if path.is_dir():
        raise UsageError(f"{path}: is a folder; name the file to write")
    for marker, names in _FOLDER_FILES.items():
        if path.name.lower() in (marker, *names) and (path.parent / marker).exists():
            raise UsageError(f"{path}: belongs to a run; choose another file")
    if os.path.lexists(path) and not (path.is_file() and (not path.stat().st_size or is_own(path))):
        raise UsageError(f"{path}: exists and is not {what}; choose another file, or delete it")


def has_only_lines(path: Path, start: bytes, keys: Callable[[set[str]], bool]) -> bool:
    """Whether each line of a file begins with `start`, and is a JSON object whose `keys` are as expected."""
    with path.open("rb") as file, contextlib.suppress(ValueError, RecursionError):
        while head := file.read(len(start)):
            if head != start or not keys(set(json.loads(head + file.readline()))):
                return False
        return True
    return False


def folder_name(names: Iterable[str], *identity: object) -> str:
    """A readable name made of the last part of each name, which only runs of equal identity share."""
    parts = (re.sub(r"[^\w.]+", "-", name.rpartition("/")[2].lower()).strip("-")[:40] for name in names)
    return "-".join((*parts, digest(*identity)[:6]))


def first_difference(old: Mapping[str, Any], new: Mapping[str, Any]) -> str | None:
    """The first value that differs, as in `seed 0, not 1`."""
    changed = first_changed_key(old, new)
    return changed and f"{changed} {brief(old.get(changed, 'left out'))}, not {brief(new.get(changed, 'left out'))}"


def first_changed_key(old: Mapping[str, Any], new: Mapping[str, Any]) -> str | None:
    """The first key that one mapping lacks, or under which they differ."""
    return next((name for name in {**old, **new} if name not in old or name not in new or old[name] != new[name]), None)


@contextlib.contextmanager
def naming_full_disk(path: Path) -> Iterator[None]:
    """A block that writes to `path`. The system's error for a write that finds no room names no file, so this does."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) and error.filename is None:
            error.filename = str(path)
        raise


@contextlib.contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Open a binary file that replaces `path` on success, so that a crash leaves the old content or the new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
    try:
        with naming_full_disk(path), draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)

"""The data cache: folders that are built once, named by content, checked when opened, and safe among processes."""

import contextlib
import hashlib
import json
import logging
import os
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import platformdirs

from agentbench.core.digest import digest
from agentbench.core.errors import DataError
from agentbench.core.progress import progress
from agentbench.data.archives import list_files
from agentbench.data.folders import atomic_write

_MANIFEST = "manifest.json"
_REMEMBER_FROM_BYTES = 256 << 10
"""Reading a smaller file costs about as much as looking up a note of it."""
_LARGE_BYTES = 16 << 20
_TICK_SECONDS = 0.02
_COARSE_TICK_SECONDS = 2.0
"""How long a file system's clock can stand still: on most, and on those that keep whole seconds."""

_log = logging.getLogger(__name__)
_notes: dict[str, str] = {}


def cache_dir() -> Path:
    """Where downloads and indexes live: `AGENTBENCH_CACHE`, or the platform's cache folder."""
    chosen = os.environ.get("AGENTBENCH_CACHE")
    return Path(chosen).expanduser().absolute() if chosen else platformdirs.user_cache_path("agentbench")


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Hold the lock of a cache entry. The system frees it if the process dies."""
    import filelock

    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(path.with_name(path.name + ".lock")):
            yield
    except OSError as error:
        cause = error.strerror or error
        raise DataError(f"cannot write {path}: {cause}; set AGENTBENCH_CACHE to a folder with room") from error


@contextlib.contextmanager
def scratch_folder(path: Path) -> Iterator[Path]:
    """An empty folder beside a cache entry, for the holder of its lock. What a killed process left there goes first."""
    folder = path.with_name(path.name + ".partial")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def cached_folder(kind: str, key: str, build: Callable[[Path], None]) -> Path:
    """The folder `kind/key` of the cache; `build` fills an empty one if it is missing or has changed since its build.

    One process builds while the others wait. The folder counts only once it is whole, and is read-only from then on.
    """
    folder = cache_dir() / kind / key
    if is_whole(folder):
        return folder
    with writing(folder):
        if is_whole(folder):
            return folder
        if (folder / _MANIFEST).exists():
            _log.warning("%s has changed since it was built, or is of an older version; building it again", folder)
        shutil.rmtree(folder, ignore_errors=True)
        with scratch_folder(folder) as draft:
            build(draft)
            draft.rename(folder)
        _seal(folder)
    return folder


def is_whole(folder: Path) -> bool:
    """Whether a cached folder exists with exactly the files and bytes that it was built with."""
    try:
        built = json.loads((folder / _MANIFEST).read_bytes())
        files = _built_files(folder)
        return bool(files.keys() == built.keys()) and all(file_digest(files[name]) == built[name] for name in files)
    except (OSError, ValueError, AttributeError):
        return False


def _seal(folder: Path) -> None:
    """Write the manifest. The files are hashed at their final paths, so that the first open finds the notes."""
    files = _built_files(folder)
    for path in files.values():
        with path.open("rb+") as file:
            os.fsync(file.fileno())
    digests = {name: file_digest(path) for name, path in files.items()}
    with atomic_write(folder / _MANIFEST) as manifest:
        manifest.write(json.dumps(digests).encode())


def _built_files(folder: Path) -> dict[str, Path]:
    files = {path.relative_to(folder).as_posix(): path for path in list_files(folder)}
    files.pop(_MANIFEST, None)
    return files


def change_stamp(path: Path) -> object:
    """A value that differs once a file, or a cached folder at or below `path`, has been changed or built again."""
    try:
        if not path.is_dir():
            return _stamp(path.stat())
        folders = (manifest.parent for manifest in path.rglob(_MANIFEST))
        return {file: _stamp(file.stat()) for folder in folders for file in folder.iterdir()}
    except OSError:
        return None


def _stamp(stat: os.stat_result) -> tuple[int, int, int, int]:
    # A program can put the modification time back, but not the change time.
    return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino


def path_digest(path: Path) -> str:
    """The SHA-256 of a user's file, or a digest of a folder's files and their names: a key for what is built from it.

    Only that of a large file is remembered.
    """
    if path.is_dir():
        return digest([(file.relative_to(path).as_posix(), path_digest(file)) for file in list_files(path)])
    (path,) = list_files(path)
    try:
        return sha256_file(path) if path.stat().st_size < _LARGE_BYTES else file_digest(path)
    except OSError as error:
        raise DataError(f"{path}: cannot be read: {error.strerror}") from error


def file_digest(path: Path) -> str:
    """The SHA-256 of a file, which is read only if it may have changed since the last time."""
    return remembered(path, "sha256", lambda: sha256_file(path))


def remembered(path: Path, fact: str, compute: Callable[[], str]) -> str:
    """A fact about a file's content. It is noted on disk for as long as the size, times and inode stay the same."""
    stat = path.stat()
    if stat.st_size < _REMEMBER_FROM_BYTES:
        return compute()
    key = digest(fact, str(path.resolve()), *_stamp(stat))
    if known := _notes.get(key) or _read_note(key):
        _notes[key] = known
        return known
    # Until the file system's clock ticks, the file could change again and keep its stamp.
    tick = _TICK_SECONDS if stat.st_ctime_ns % 10**9 else _COARSE_TICK_SECONDS
    if time.time() - stat.st_ctime < tick:
        if stat.st_size < _LARGE_BYTES:
            return compute()
        time.sleep(tick)
    _notes[key] = found = compute()
    _write_note(key, found)
    return found


def _note_paths(key: str) -> Iterator[Path]:
    """Notes about a read-only cache go to the user's own, or else every process would hash all of it again."""
    yield cache_dir() / "notes" / key
    yield platformdirs.user_cache_path("agentbench") / "notes" / key


def _read_note(key: str) -> str | None:
    for path in _note_paths(key):
        with contextlib.suppress(OSError, ValueError):
            value, check = path.read_text("ascii").split()
            if check == digest(key, value):
                return value
    return None


def _write_note(key: str, value: str) -> None:
    for path in _note_paths(key):
        with contextlib.suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            # A note that is cut short or damaged fails its check, so the write need not be atomic.
            path.write_text(f"{value} {digest(key, value)}", "ascii")
            return


def sha256_file(path: Path) -> str:
    """The SHA-256 of a file, read now."""
    size = path.stat().st_size
    with path.open("rb") as file:
        if size < _LARGE_BYTES:
            # No progress bar: importing it takes longer than the hash.
            return hashlib.file_digest(file, "sha256").hexdigest()
        sha = hashlib.sha256()
        with progress(f"Hashing {path.name}", total=size, unit="B") as bar:
            while block := file.read(1 << 20):
                sha.update(block)
                bar.update(len(block))
        return sha.hexdigest()

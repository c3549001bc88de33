"""The data cache: folders that are built once, named by content, and safe among processes."""

import contextlib
import hashlib
import json
import os
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import platformdirs

from agentbench.core.atomic import atomic_write
from agentbench.core.digest import digest
from agentbench.core.errors import DataError
from agentbench.core.progress import progress
from agentbench.data.archives import list_files

_MANIFEST = "manifest.json"
_REMEMBER_FROM_BYTES = 16 << 20
_SETTLED_SECONDS = 2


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


def cached_folder(kind: str, key: str, build: Callable[[Path], None]) -> Path:
    """The folder `kind/key` of the cache; `build` fills an empty one if it is missing or has lost part of a file.

    One process builds while the others wait. The folder appears whole or not at all, and is read-only from then on.
    """
    folder = cache_dir() / kind / key
    if is_whole(folder):
        return folder
    with writing(folder):
        if is_whole(folder):
            return folder
        draft = folder.with_name(key + ".partial")
        for stale in (draft, folder):
            shutil.rmtree(stale, ignore_errors=True)
        draft.mkdir()
        try:
            build(draft)
            _seal(draft)
            draft.rename(folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    return folder


def is_whole(folder: Path) -> bool:
    """Whether a cached folder exists with every file at the size that it was built with."""
    try:
        sizes = json.loads((folder / _MANIFEST).read_bytes())
        return all((folder / name).stat().st_size == size for name, size in sizes.items())
    except (OSError, ValueError, AttributeError):
        return False


def _seal(folder: Path) -> None:
    sizes = {}
    for path in list_files(folder):
        with path.open("rb+") as file:
            os.fsync(file.fileno())
        sizes[path.relative_to(folder).as_posix()] = path.stat().st_size
    with atomic_write(folder / _MANIFEST) as manifest:
        manifest.write(json.dumps(sizes).encode())


def path_digest(path: Path) -> str:
    """The SHA-256 of a file's bytes, or a digest of a folder's files and their names: a key for what is built from it.

    That of a large file is remembered for as long as its size, times and inode stay the same.
    """
    if path.is_dir():
        return digest([(file.relative_to(path).as_posix(), path_digest(file)) for file in list_files(path)])
    (path,) = list_files(path)
    try:
        stat = path.stat()
        if stat.st_size < _REMEMBER_FROM_BYTES:
            # No progress bar: importing it takes longer than the hash.
            with path.open("rb") as small:
                return hashlib.file_digest(small, "sha256").hexdigest()
        stamp = digest(str(path.resolve()), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino)
        note = cache_dir() / "digests" / stamp
        with contextlib.suppress(OSError, ValueError):
            if len(known := note.read_text("ascii")) == 64:
                return known
        # A file written within the clock's resolution could change again and keep its stamp.
        settled = time.time() - stat.st_ctime > _SETTLED_SECONDS
        found = sha256_file(path)
    except OSError as error:
        raise DataError(f"{path}: cannot be read: {error.strerror}") from error
    if settled:
        with contextlib.suppress(OSError), atomic_write(note) as file:
            file.write(found.encode())
    return found


def sha256_file(path: Path) -> str:
    """The SHA-256 of a file, read now."""
    sha = hashlib.sha256()
    with path.open("rb") as file, progress(f"Hashing {path.name}", total=path.stat().st_size, unit="B") as bar:
        while block := file.read(1 << 20):
            sha.update(block)
            bar.update(len(block))
    return sha.hexdigest()

"""The plain files inside a path: through folders, tar and zip archives, and gzip, xz and bzip2 compression.

Everything is streamed and nothing is extracted, so the names in an archive never reach the file system.
"""

import bz2
import gzip
import io
import lzma
import re
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

from agentbench.core.errors import DataError
from agentbench.data import limits

_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"\xfd7zXZ\x00": lzma.open,
    rb"BZh\d(1AY&SY|\x17rE8P)": bz2.open,
}
_DAMAGE = (EOFError, OSError, zlib.error, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile)
_HEAD_BYTES = 512
_ZIP = (b"PK\x03\x04", b"PK\x05\x06")
_HIDDEN, _LINK = "hidden file(s)", "link(s)"


class DamageError(DataError):
    """The bytes of a file could not be read or unpacked. Readers of rows add the row to `cause`."""

    def __init__(self, label: str, cause: str) -> None:
        super().__init__(label, cause)
        self.label = label
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.label}: {self.cause}"


class Member(NamedTuple):
    """A plain file. Its stream is valid until the next member is taken."""

    name: str
    """Its path inside the folder or archive, with `/`; for a single file, that file's name."""
    label: str
    """How messages name it."""
    head: bytes
    """Its first bytes, which the stream still holds."""
    stream: IO[bytes]

    @property
    def is_workbook(self) -> bool:
        """Whether it is an office file. Any other zip file is an archive, and gives its members instead."""
        return self.head.startswith((*_ZIP, b"\xd0\xcf\x11\xe0"))


Skip = Callable[[str, str], None]
"""Is told the kind and the name of each entry of a folder or archive that is left out."""


@dataclass
class _Budget:
    """How many more bytes one layer of a file may unpack to."""

    left: int


class _Source(io.RawIOBase):
    """A stream whose start has been looked at, whose failures are `DamageError`s and whose length is bounded."""

    def __init__(self, stream: IO[bytes], label: str, budget: _Budget, on_read: Callable[[int], object] | None) -> None:
        # `read1` hands over what it has, so the rows before a damaged spot are read before the damage is met.
        self._read = getattr(stream, "read1", stream.read)
        self._label, self._budget, self._on_read = label, budget, on_read
        self.head = b""
        while len(self.head) < _HEAD_BYTES and (block := self._take(_HEAD_BYTES - len(self.head))):
            self.head += block
        self._unread = self.head

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if self._unread:
            block, self._unread = self._unread[: len(buffer)], self._unread[len(buffer) :]
        else:
            block = self._take(len(buffer))
        buffer[: len(block)] = block
        return len(block)

    def _take(self, size: int) -> bytes:
        with _reporting(self._label):
            block: bytes = self._read(size)
        self._budget.left -= len(block)
        if self._budget.left < 0:
            cause = f"unpacks to over {limits.MAX_EXPANSION} times its size; if that is right, unpack it first"
            raise DamageError(self._label, cause)
        if self._on_read:
            self._on_read(len(block))
        return block


def list_files(path: Path, skip: Skip = lambda *_: None) -> list[Path]:
    """A file by itself, or the files under a folder in the order of their names, without hidden ones."""
    if not path.exists():
        raise DataError(f"{path}: no such file or folder")
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise DataError(f"{path}: is a pipe or a device; save its content to a file first")
    files = []
    for name in sorted(found.relative_to(path).as_posix() for found in path.rglob("*")):
        if (path / name).is_dir():
            if (path / name).is_symlink():
                skip(_LINK, name)
        elif _is_hidden(name):
            skip(_HIDDEN, name)
        else:
            files.append(path / name)
    return files


def read_members(
    path: Path,
    *,
    wanted: Callable[[str], bool] | None = None,
    on_read: Callable[[int], object] | None = None,
    skip: Skip = lambda *_: None,
) -> Iterator[Member]:
    """Every plain file in `path`. Those of a tar come in its own order, all others in the order of their names.

    `wanted` chooses by name among the plain files of a folder or archive; a file given by itself is always read.
    `on_read` is told how many bytes each read took from the disk, for a progress bar.
    """
    for file in list_files(path, skip):
        inside = file != path
        name = file.relative_to(path).as_posix() if inside else file.name
        with _reporting(str(file)):
            stream = file.open("rb")
        with stream:
            allowed = max(limits.FREE_EXPANSION_BYTES, limits.MAX_EXPANSION * file.stat().st_size)
            budgets = [_Budget(allowed) for _ in range(limits.MAX_LAYERS + 1)]
            for member in _unpack(stream, name, str(file), budgets, skip, on_read, prefix=name + "/" if inside else ""):
                if wanted is None or (not inside and member.label == str(file)) or wanted(member.name):
                    yield member
                else:
                    skip("file(s) of another kind", member.name)


@contextmanager
def seekable(stream: IO[bytes]) -> Iterator[IO[bytes]]:
    """The stream itself if it is a file on disk, or else a temporary copy: zip and parquet are read from the end."""
    if stream.seekable():
        stream.seek(0)
        yield stream
        return
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(stream, copy)
        copy.seek(0)
        yield copy


def _unpack(
    raw: IO[bytes],
    name: str,
    label: str,
    budgets: list[_Budget],
    skip: Skip,
    on_read: Callable[[int], object] | None = None,
    *,
    prefix: str,
) -> Iterator[Member]:
    if not budgets:
        raise DataError(f"{label}: has over {limits.MAX_LAYERS} layers of archives and compression; unpack it first")

    def members(files: Iterator[tuple[str, IO[bytes] | None]]) -> Iterator[Member]:
        for inner, content in files:
            path = prefix + inner.removeprefix("./")
            if _is_hidden(inner) or content is None:
                skip(_HIDDEN if _is_hidden(inner) else _LINK, path)
            else:
                yield from _unpack(content, path, f"{label}: {inner}", budgets[1:], skip, prefix=path + "/")

    source = _Source(raw, label, budgets[0], on_read)
    head = source.head
    stream: IO[bytes] = io.BufferedReader(source, 1 << 16)
    if head.startswith((*_ZIP, b"PAR1")) and len(budgets) > limits.MAX_LAYERS:
        raw.seek(0)
        stream = raw
    if decompress := next((opener for magic, opener in _DECOMPRESSORS.items() if re.match(magic, head)), None):
        yield from _unpack(decompress(stream), name, label, budgets[1:], skip, prefix=prefix)
    elif head.startswith(_ZIP):
        with _reporting(label), seekable(stream) as file, zipfile.ZipFile(file) as archive:
            if {"[Content_Types].xml", "META-INF/manifest.xml"}.isdisjoint(archive.namelist()):
                yield from members(_zip_files(archive, label))
            elif sum(entry.file_size for entry in archive.infolist()) > budgets[-1].left:
                raise DamageError(label, f"unpacks to over {limits.MAX_EXPANSION} times its size; save it as CSV")
            else:
                file.seek(0)
                yield Member(name, label, head, file)
    elif head[257:263] in (b"ustar\x00", b"ustar "):
        yield from members(_tar_files(stream, label))
    else:
        yield Member(name, label, head, stream)


def _zip_files(archive: zipfile.ZipFile, label: str) -> Iterator[tuple[str, IO[bytes] | None]]:
    for entry in sorted(archive.infolist(), key=lambda entry: entry.filename):
        if entry.is_dir():
            continue
        try:
            content = archive.open(entry)
        except RuntimeError as error:
            cause = "is encrypted" if entry.flag_bits & 1 else "uses an unknown kind of compression"
            raise DataError(f"{label}: {entry.filename}: {cause}; unpack it first") from error
        with content:
            yield entry.filename, content


class _WholeTarInfo(tarfile.TarInfo):
    """`tarfile` takes a missing or damaged header for the end of the archive, which would lose files in silence."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Any:
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":
                raise
            raise EOFError("the archive ends before its end marker") from error


def _tar_files(stream: IO[bytes], label: str) -> Iterator[tuple[str, IO[bytes] | None]]:
    """The name and content of each entry but the folders. A link has no content."""
    with _reporting(label), tarfile.open(fileobj=stream, mode="r|", tarinfo=_WholeTarInfo) as archive:
        for entry in archive:
            if not entry.isdir():
                yield entry.name, archive.extractfile(entry) if entry.isfile() else None
    # The checksum of the compression around a tar is only met at the very end.
    while stream.read(1 << 16):
        pass


def _is_hidden(name: str) -> bool:
    return any(part == "__MACOSX" or (part.startswith(".") and part.strip(".")) for part in name.split("/"))


@contextmanager
def _reporting(label: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        if isinstance(error, OSError) and error.strerror:
            raise DamageError(label, f"cannot be read: {error.strerror}") from error
        raise DamageError(label, f"is cut short or damaged ({error}); copy or download it again") from error

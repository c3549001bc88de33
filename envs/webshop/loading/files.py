"""Finding upstream's three files among whatever else a folder or an archive holds."""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from agentbench.core.errors import DataError, UsageError, brief, suggest
from agentbench.core.progress import progress
from agentbench.data.archives import Member, list_files, read_members
from agentbench.data.cache import path_digest
from agentbench.data.download import fetch
from agentbench.envs.webshop import sources

PRODUCTS, ATTRIBUTES, HUMAN = "items_shuffle", "items_ins_v2", "items_human_ins"

_NAME = re.compile(rf"({PRODUCTS}|{ATTRIBUTES}|{HUMAN})([^.]*)\.jsonl?(?:\.(?:gz|xz|bz2|zip))?", re.IGNORECASE)


class File(NamedTuple):
    """A file on disk, plain or compressed, or a member of an archive."""

    path: Path
    member: str | None = None

    @property
    def name(self) -> str:
        """The file's name, without any folder."""
        return PurePosixPath(self.member).name if self.member else self.path.name

    @contextlib.contextmanager
    def open(self) -> Iterator[Member]:
        """Open the file's unpacked content, with a progress bar."""
        with progress(f"Reading {self.name}", total=self.path.stat().st_size, unit="B") as bar:
            members = read_members(self.path, on_read=bar.update)
            found = next((member for member in members if self.member in (None, member.name)), None)
            if found is None:
                raise DataError(f"{self.path}: the archive is empty")
            yield found
            # An archive's checksum is only met at its end.
            for _ in members:
                if self.member is None:
                    raise DataError(f"{self.path}: holds several files; unpack it first")


class Files(NamedTuple):
    """The files of one catalogue."""

    products: File
    attributes: File
    human: File | None = None


def locate(data: str | os.PathLike[str]) -> Files | Path:
    """Find the files of a known name, a folder or a products file. For an archive, return its path unread."""
    if isinstance(data, str) and data in sources.NAMES:
        # The small files come first, so that a mirror's failure shows at once.
        return Files(*reversed([File(fetch(sources.catalogue_file(file))) for file in reversed(sources.FILES[data])]))
    if not isinstance(data, str | os.PathLike) or re.search(r"[\n\0]|[^/\\]{256}", os.fspath(data)):
        raise UsageError(f"a catalogue is a path, or {' or '.join(map(repr, sources.NAMES))}, not {brief(data)}")
    if re.match("https?://", os.fspath(data)):
        raise UsageError("a catalogue cannot be a URL; download its files and pass their folder")
    path = Path(data).expanduser().absolute()
    if isinstance(data, str) and re.fullmatch(r"[\w-]*", data) and not (data and path.exists()):
        raise UsageError(f"{brief(data)} is neither a known catalogue nor a path; {suggest(data, sources.NAMES)}")
    files = list_files(path)
    if path.is_dir():
        return _choose([File(file) for file in files], path, "pass the path of the one to use")
    if not (named := _NAME.fullmatch(path.name)):
        return path
    if named[1].lower() != PRODUCTS:
        raise DataError(f"{path}: is not the products file; pass its folder, or the {PRODUCTS} file beside it")
    return _with_other_files(File(path), [File(file) for file in sorted(path.parent.iterdir()) if file.is_file()])


def in_archive(path: Path) -> Files:
    """Find the files of the one catalogue in an archive."""
    members = []
    for member in read_members(path):
        if member.label == str(path):
            raise DataError(f"{path}: is not an archive; if it holds the products, name it {PRODUCTS}.json")
        members.append(member.name)
    return _choose([File(path, member) for member in sorted(members)], path, "unpack it and pass one's path")


def content_key(found: Files | Path) -> object:
    """Return a cache key for the bytes that a catalogue is read from."""
    if isinstance(found, Path):
        return path_digest(found)
    return [file and (file.name, path_digest(file.path)) for file in found]


def name_ending(name: str) -> str:
    """Return the ending of a file's name that says which set it belongs to: "_1000", or "" for the full set."""
    named = _NAME.fullmatch(name)
    return named[2].lower() if named else ""


def _folder(file: File) -> str:
    return str(PurePosixPath(file.member).parent if file.member else file.path.parent)


def _role(file: File) -> tuple[str, str]:
    """Return which of the three files this is, and the ending of its name."""
    named = _NAME.fullmatch(file.name)
    return (named[1].lower() if named else "", name_ending(file.name))


def _choose(files: Sequence[File], where: Path, hint: str) -> Files:
    sets: dict[tuple[str, str], File] = {}
    for file in files:
        if _role(file)[0] == PRODUCTS:
            # In the order of names, a plain file comes before its compressed copies.
            sets.setdefault((_folder(file), _role(file)[1]), file)
    if not sets:
        raise DataError(f"{where}: has no {PRODUCTS}.json or {PRODUCTS}_1000.json; pass the folder of WebShop's files")
    first, *others = sets.values()
    if others:
        names = " and ".join(file.member or file.path.relative_to(where).as_posix() for file in (first, others[0]))
        raise DataError(f"{where}: holds several catalogues, such as {names}; {hint}")
    return _with_other_files(first, files)


def _with_other_files(products: File, files: Sequence[File]) -> Files:
    """Find the two files that go with a products file. The full set's files also serve any smaller set."""
    ending = _role(products)[1]
    beside = {_role(file): file for file in reversed(files) if _folder(file) == _folder(products)}
    attributes, human = (beside.get((role, ending)) or beside.get((role, "")) for role in (ATTRIBUTES, HUMAN))
    if attributes is None:
        raise DataError(f"{products.path}: {ATTRIBUTES}{ending}.json is missing; put it beside {products.name}")
    return Files(products, attributes, human)

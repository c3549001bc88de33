"""What the instance readers share: text files as numbered lines, and numbers, with errors that name file and line."""

import codecs
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import webencodings

from agentbench.core.errors import DataError, brief
from agentbench.data.archives import Member, read_members
from agentbench.data.text import read_text

MAX_CHARACTERS = 128 << 20
"""The longest file that is read. A full matrix of 4,000 nodes takes about 100 MB."""
MAX_SIZE = 100_000
"""The most nodes or items that an instance may have."""
MAX_TOTAL = 2**53
"""Every number and every total stays below this, so that float64 holds it as exactly as int64 does."""

NUMBER = re.compile(r"[+-]?(?:[0-9]{1,40}(?:\.[0-9]{0,40})?|\.[0-9]{1,40})(?:[eE][+-]?[0-9]{1,3})?")
_COMPRESSION = re.compile(r"\.(?:gz|xz|bz2)$", re.IGNORECASE)
NO_INSTANCE = "file(s) without an instance"
"""How the log line counts the other files of a folder. It names them, since a damaged instance may be among them."""


class Line(NamedTuple):
    """A line that is not blank, stripped, with its file's label and its number."""

    label: str
    number: int
    text: str

    def error(self, cause: str) -> DataError:
        """The error for a fault on this line."""
        return DataError(f"{self.label}, line {self.number}: {cause}")

    def fields(self, *names: str) -> list[str]:
        """The line's words. There must be one for each of `names`, which the error shows."""
        words = self.text.split(maxsplit=len(names))
        if len(words) != len(names):
            raise self.error(f"expected `{' '.join(names)}`, separated by blanks, but found {brief(self.text)}")
        return words

    def decimal(self, word: str, what: str, *, signed: bool = False) -> Decimal:
        """Parse a word as an exact number. `what` names it in errors."""
        if not NUMBER.fullmatch(word):
            raise self.error(f"{what} is {brief(word)}, which is not a number; write it like 1234 or 12.5")
        value = Decimal(word)
        if value < 0 and not signed:
            raise self.error(f"{what} is {word}; it must be 0 or more")
        if not -MAX_TOTAL < value < MAX_TOTAL:
            raise self.error(f"{what} is {word}; scale it to below 2**53")
        return value

    def whole(self, word: str, what: str, least: int = 0, most: int = MAX_TOTAL - 1) -> int:
        """Parse a word as an integer from `least` to `most`."""
        plain = len(word) < 16 and word.isascii() and word.isdigit()
        value = int(word) if plain else self.decimal(word, what, signed=least != 0)
        if value != int(value):
            raise self.error(f"{what} is {word}; it must be a whole number")
        if not least <= value <= most:
            raise self.error(f"{what} is {word}; it must be from {least} to {most}")
        return int(value)


@dataclass(frozen=True)
class Document:
    """The text of one file."""

    path: PurePosixPath
    """The file's path inside the folder or archive, without a suffix of compression."""
    label: str
    text: str

    def lines(self) -> Iterator[Line]:
        """The lines that are not blank. A file without any is an error."""
        if not self.text.removesuffix("\x1a").strip():
            raise Line(self.label, 1, "").error("the file is empty; copy it again, or remove it")
        for number, found in enumerate(re.finditer(r"[^\n]*\n?", self.text.removesuffix("\x1a")), 1):
            if text := found[0].strip():
                yield Line(self.label, number, text)


def inner_path(member: Member) -> PurePosixPath:
    """A member's name without a suffix of compression."""
    return PurePosixPath(_COMPRESSION.sub("", member.name))


def head_text(member: Member, encoding: str) -> str:
    """The start of a file as text, by which a folder's instances are told from its other files, binary ones too."""
    text: str = webencodings.decode(member.head, webencodings.Encoding(encoding, codecs.lookup(encoding)), "replace")[0]
    return text.lstrip("\ufeff").lstrip().replace("\r", "\n")


def read_document(member: Member, encoding: str) -> Document:
    """Read a file's whole text, up to `MAX_CHARACTERS`."""
    pieces: list[str] = []
    length = 0
    for piece in read_text(member, encoding):
        pieces.append(piece)
        if (length := length + len(piece)) > MAX_CHARACTERS:
            raise DataError(f"{member.label}: is over {MAX_CHARACTERS >> 20} MiB; give a smaller instance")
    return Document(inner_path(member), member.label, "".join(pieces))


def read_beside(path: Path, name: str, encoding: str) -> list[Document]:
    """Read the file called `name` beside `path`, if there is one. A name in another case serves too."""
    other = path.with_name(name)
    if not other.is_file():
        other = min((file for file in path.parent.glob("*") if file.name.lower() == name.lower()), default=other)
    members = read_members(other) if other != path and other.is_file() else ()
    return [read_document(member, encoding) for member in members]


def require_distinct(named: Iterable[tuple[str, str]]) -> None:
    """Refuse two instances of one name, given as (name, label)."""
    seen: dict[str, str] = {}
    for name, label in named:
        if name in seen:
            raise DataError(f"{label}: holds the instance {name!r}, as does {seen[name]}; remove or rename one")
        seen[name] = label

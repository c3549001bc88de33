"""Turning a file's bytes into text. A byte order mark or the user names the encoding; it is never guessed."""

import codecs
import contextlib
import io
from collections.abc import Iterable, Iterator

import webencodings

from agentbench.core.errors import DataError, UsageError, brief
from agentbench.data import limits
from agentbench.data.archives import Member

UTF8 = "utf-8"


class EncodingError(DataError):
    """A file's bytes are not text in the encoding that was tried."""

    option = ""
    """The argument by which the user can name another encoding, if there is one."""

    def __str__(self) -> str:
        problem, example = self.args
        other = f", or name its encoding, as in {self.option}={example}" if self.option else ""
        return f"{problem}; save it as UTF-8{other}"


@contextlib.contextmanager
def encoding_option(name: str) -> Iterator[None]:
    """Within this block, a file that cannot be decoded is refused with a pointer to the argument `name`."""
    try:
        yield
    except EncodingError as error:
        error.option = name
        raise


def check_encoding(name: object) -> str:
    """The standard spelling of one of Python's text encodings."""
    try:
        "".encode(str(name))
    except (LookupError, ValueError):
        raise UsageError(f"{brief(name)} is not an encoding; name one such as cp1252, mac_roman or gbk") from None
    return codecs.lookup(str(name)).name


def read_text(member: Member, encoding: str = UTF8) -> Iterator[str]:
    """A file's text in pieces, with every line end as a line feed. A byte order mark overrides `encoding`."""
    read = getattr(member.stream, "read1", member.stream.read)
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    declared, line = webencodings.Encoding(encoding, codecs.lookup(encoding)), 1
    try:
        pieces, _ = webencodings.iter_decode(iter(lambda: read(1 << 20), b""), declared, errors="strict")
        for number, piece in enumerate(pieces):
            if number == 0 and "\0" in piece[:512]:
                problem = f"{member.label}, line 1: holds NUL bytes, so it is not text, or is UTF-16 without a mark"
                raise EncodingError(problem, "utf-16-le")
            # A second mark is left by programs that add one without looking.
            text = newlines.decode(piece.lstrip("\ufeff") if number == 0 else piece)
            line += text.count("\n")
            yield text
    except UnicodeDecodeError as error:
        line += error.object.count(b"\n", 0, error.start)
        if error.reason in ("unexpected end of data", "truncated data"):
            cause = "is cut short within a character, or is not valid"
        else:
            cause = f"byte 0x{error.object[error.start]:02X} is not valid"
        tried = encoding if error.encoding == "charmap" else error.encoding
        raise EncodingError(f"{member.label}, line {line}: {cause} {tried.upper()}", "cp1252") from None
    except UnicodeError as error:
        raise EncodingError(f"{member.label}, line 1: {error}", "utf-16-le") from None
    yield newlines.decode("", final=True)


def split_lines(pieces: Iterable[str], label: str) -> Iterator[str]:
    """The lines of a text, each with its line feed if it has one."""
    begun: list[str] = []
    size, number = 0, 1
    for piece in pieces:
        *ended, rest = piece.split("\n")
        if size + len(ended[0] if ended else rest) > limits.MAX_ROW_CHARACTERS:
            cause = f"the row is over the limit of {limits.MAX_ROW_CHARACTERS:,} characters"
            raise DataError(f"{label}, line {number}: {cause}")
        if ended:
            ended[0] = "".join([*begun, ended[0]])
            begun, size, number = [], 0, number + len(ended)
            yield from (line + "\n" for line in ended)
        begun.append(rest)
        size += len(rest)
    # DOS ends a file with Ctrl-Z.
    if last := "".join(begun).rstrip("\x1a"):
        yield last


def decode(content: bytes) -> str:
    """Bytes that are already in memory as UTF-8 text, or as what their byte order mark says. Raises `UnicodeError`."""
    text: str = webencodings.decode(content, UTF8, errors="strict")[0]
    return text

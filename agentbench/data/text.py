"""Decoding a file's bytes, as editors and spreadsheets save them."""

import codecs
import io
import warnings
from collections.abc import Iterator

from agentbench.data.archives import DamageError, Member

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_text(member: Member) -> Iterator[str]:
    """A member's text in pieces, without a byte order mark and with every line end as a line feed."""
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    started = False
    for piece in _decode(member):
        if piece and not started:
            piece, started = piece.lstrip("\ufeff"), True
        if piece := newlines.decode(piece):
            yield piece
    if piece := newlines.decode("", final=True):
        yield piece


def _encoding(member: Member) -> str:
    head = member.head
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    if b"\0" not in head:
        return "utf-8"
    for encoding, high, low in (("utf-16-le", head[1:8:2], head[:8:2]), ("utf-16-be", head[:8:2], head[1:8:2])):
        if not any(high) and all(low):
            return encoding
    raise DamageError(
        f"{member.label}, row 1", "holds NUL bytes, so it is not text; use JSON, JSON Lines, CSV, TSV or parquet"
    )


def _decode(member: Member) -> Iterator[str]:
    encoding = _encoding(member)
    decoder = codecs.getincrementaldecoder(encoding)()
    only_ascii = True
    read = getattr(member.stream, "read1", member.stream.read)
    while True:
        block = read(1 << 20)
        try:
            piece = decoder.decode(block, final=not block)
        except UnicodeDecodeError as error:
            good = error.object[: error.start]
            legacy = encoding == "utf-8" and only_ascii and good.isascii() and block and _is_western(error.object)
            if not legacy:
                yield good.decode(encoding if encoding == "cp1252" else error.encoding, "ignore")
                cause = f"is not valid {encoding.upper()}; save it as UTF-8" if block else "ends within a character"
                raise DamageError(member.label, cause) from None
            # Excel's plain "CSV" on Western systems. Nothing read so far differs between the two encodings.
            warnings.warn(f"{member.label}: is not UTF-8, so it is read as Windows-1252", stacklevel=1)
            encoding = "cp1252"
            decoder = codecs.getincrementaldecoder(encoding)()
            piece = decoder.decode(error.object)
        only_ascii = only_ascii and piece.isascii()
        yield piece
        if not block:
            return


def _is_western(data: bytes) -> bool:
    """Whether bytes that are not UTF-8 look like Windows-1252: a few accents, and nothing that reads as UTF-8."""
    try:
        data.decode("cp1252")
    except UnicodeDecodeError:
        return False
    plain = data.decode("utf-8", "ignore")
    return plain.isascii() and len(plain) >= 0.85 * len(data)

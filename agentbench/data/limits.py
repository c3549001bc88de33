"""The limits on what is read, so that a wrong file is refused quickly instead of filling memory."""

MAX_ROW_CHARACTERS = 64 << 20
"""One row of a table or of JSON. A JSON document up to this size is parsed at once, and a larger one is streamed."""

MAX_ROW_LINES = 100_000
"""The lines that one row of a table may span through quoted cells."""

MAX_NESTING = 32
"""Lists and objects inside one another, within a row."""

MAX_LAYERS = 4
"""Archives and compression inside one another. A .tar.gz has two."""

MAX_EXPANSION = 1000
FREE_EXPANSION_BYTES = 64 << 20
"""A file may unpack to this many bytes, or to `MAX_EXPANSION` times its size if that is more."""

MAX_HEADER_LINE = 20
"""The header of a table stands within this many lines that are not blank."""

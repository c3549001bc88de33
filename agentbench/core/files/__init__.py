"""Reading users' files. The kind of a file is told by its content, never by its name.

`members` unpacks folders, archives and compression; `rows` reads JSON, JSON Lines, CSV, TSV and parquet from them.
"""

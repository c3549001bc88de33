"""A record of query vectors. The first vector stored for a query is the one that every process gets from then on."""

import contextlib
import hashlib
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from agentbench.core.errors import DataError

_WAIT_SECONDS = 120.0


class Recording:
    """One SQLite file, which can be copied to another machine. It holds hashes of the queries, not their text."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def replay(self, queries: Sequence[str], encode: Callable[[str], bytes]) -> list[bytes]:
        """Each query's recorded vector. `encode` is called, and anything written, only for those that have none."""
        keys = [hashlib.sha256(query.encode("utf-8", "surrogatepass")).digest() for query in queries]
        with self._connect() as database:
            found = _select(database, keys)
        missing = {key: query for key, query in zip(keys, queries, strict=True) if key not in found}
        if missing:
            rows = [(key, encode(query)) for key, query in missing.items()]
            with self._connect() as database:
                database.execute("BEGIN IMMEDIATE")
                database.execute("CREATE TABLE IF NOT EXISTS vectors (query BLOB PRIMARY KEY, vector BLOB NOT NULL)")
                database.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?)", rows)
                found |= _select(database, list(missing))
                database.execute("COMMIT")
        return [found[key] for key in keys]

    @contextlib.contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        """A connection for one use, so that none crosses a thread or a fork."""
        try:
            with contextlib.closing(
                sqlite3.connect(self._path, timeout=_WAIT_SECONDS, isolation_level=None)
            ) as database:
                yield database
        except sqlite3.Error as error:
            cure = "make it writable, or if it is damaged restore or delete it"
            raise DataError(f"{self._path}: the recorded queries cannot be used ({error}); {cure}") from error


def _select(database: sqlite3.Connection, keys: list[bytes]) -> dict[bytes, bytes]:
    if not database.execute("SELECT 1 FROM sqlite_master WHERE name = 'vectors'").fetchall():
        return {}
    return dict(row for key in keys for row in database.execute("SELECT * FROM vectors WHERE query = ?", (key,)))

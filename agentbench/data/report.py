"""Telling the user what was read from a file and what was left out, and where in it a fault lies."""

import functools
import logging
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from agentbench.core.errors import brief

_EXAMPLES = 3


def place(label: str, row: int, line: int) -> str:
    """How a message names a row: by its number, and by its line where that tells more."""
    return f"{label}, row {row}" if line in (row, 0, 1) else f"{label}, row {row} (line {line})"


class Summary(NamedTuple):
    """What reading one path gave, in words. It is cached with the data, so that every load can say it."""

    read: str
    skipped: str

    def announce(self, source: object) -> None:
        """Log one line, once in a process. It is a warning if anything was skipped, so that Python shows it unasked."""
        if self.skipped:
            _log_once(logging.WARNING, f"Read {self.read} from {brief(str(source), 400)}; skipped {self.skipped}.")
        else:
            _log_once(logging.INFO, f"Read {self.read} from {brief(str(source), 400)}.")


class Report:
    """Collects the columns that a reader used and the things that it skipped."""

    def __init__(self) -> None:
        self._columns: dict[str, dict[str, None]] = {}
        self._skipped: Counter[str] = Counter()
        self._examples: dict[str, list[str]] = {}

    def used(self, role: str, columns: Iterable[str]) -> None:
        """Note that these columns gave the `role`, such as the golds."""
        self._columns.setdefault(role, {}).update(dict.fromkeys(columns))

    def skip(self, what: str, example: str = "", count: int = 1) -> None:
        """Count skipped things. `what` has `(s)` where its plural differs, as in `hidden file(s)`."""
        self._skipped[what] += count
        examples = self._examples.setdefault(what, [])
        if example and len(examples) <= _EXAMPLES:
            examples.append(brief(example))

    def summary(self, count: int, what: str) -> Summary:
        """The report, for `count` rows of the kind `what`."""
        roles = "; ".join(f"{role}: {_listed(list(map(brief, names)), 6)}" for role, names in self._columns.items())
        skipped = [
            _counted(number, kind) + (f" ({_listed(self._examples[kind], _EXAMPLES)})" if self._examples[kind] else "")
            for kind, number in self._skipped.items()
            if number
        ]
        return Summary(_counted(count, what) + (f" ({roles})" if roles else ""), ", ".join(skipped))


def _counted(count: int, what: str) -> str:
    return f"{count:,} {what.replace('(s)', '' if count == 1 else 's')}"


def _listed(names: list[str], most: int) -> str:
    return ", ".join(names[:most] + ["..."] * (len(names) > most)) or "by position"


@functools.cache
def _log_once(level: int, line: str) -> None:
    logging.getLogger("agentbench").log(level, line)

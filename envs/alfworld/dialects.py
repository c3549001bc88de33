"""The two wordings of the game: `put` (alfworld 0.3) and `move` (alfworld 0.4)."""

from typing import Literal, NamedTuple

Dialect = Literal["put", "move"]

PLACING: dict[Dialect, tuple[str, str]] = {"put": ("put", "in/on"), "move": ("move", "to")}
"""The verb and the preposition that put an object down."""

HELP = """\
Available commands:
  look:                             look around your current location
  inventory:                        check your current inventory
  go to (receptacle):               move to a receptacle
  open (receptacle):                open a receptacle
  close (receptacle):               close a receptacle
  take (object) from (receptacle):  take an object from a receptacle
  move (object) to (receptacle):  place an object in or on a receptacle
  examine (something):              examine a receptacle or an object
  use (object):                     use an object
  heat (object) with (receptacle):  heat an object using a receptacle
  clean (object) with (receptacle): clean an object using a receptacle
  cool (object) with (receptacle):  cool an object using a receptacle
  slice (object) with (object):     slice an object using a sharp object
"""
"""Upstream's reply to `help`, for games whose own grammar has none."""


class Variant(NamedTuple):
    """All that differs among the releases of the domain and grammar."""

    dialect: Dialect = "move"
    help: str = HELP
    """The reply to `help`, or "" where there is no such command."""
    sinks_clean: bool = False
    """Whether a sink cleans things, and not only its basin."""

    def speaking(self, dialect: Dialect | None) -> "Variant":
        """The same rules in a dialect; `None` keeps its own."""
        if dialect is None or dialect == self.dialect:
            return self
        return self._replace(dialect=dialect, help=HELP if dialect == "move" else "")

"""A household game as plain values: what is true at the start, and what is asked."""

from __future__ import annotations

from typing import Literal, NamedTuple

SIMPLE = "pick_and_place_simple"
LIGHT = "look_at_obj_in_light"
CLEAN = "pick_clean_then_place_in_recep"
HEAT = "pick_heat_then_place_in_recep"
COOL = "pick_cool_then_place_in_recep"
TWO = "pick_two_obj_and_place"
KINDS = (SIMPLE, LIGHT, CLEAN, HEAT, COOL, TWO)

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


class Goal(NamedTuple):
    """What wins a game."""

    kind: str
    """The task type, as the folder names have it: ``"pick_and_place_simple"``."""
    object: str
    """The type of the thing to fetch, in lower case: ``"appletype"``."""
    target: str
    """The type of the receptacle to put it in, or of the lamp: ``"fridgetype"``."""


class Problem(NamedTuple):
    """One game, whether read from a file or generated."""

    facts: tuple[tuple[str, ...], ...]
    """The ``:init`` facts in lower case, each with its predicate first."""
    goal: Goal
    sentence: str
    """What follows "Your task is to: ", with its full stop."""


class Treatment(NamedTuple):
    """What an appliance does to a held object, in the domain's own terms."""

    kind: str
    """The task type that asks for it."""
    able: str
    """The predicate of objects that it works on."""
    done: str
    """The predicate that it makes true."""
    appliance: str


TREATMENTS = {
    "clean": Treatment(CLEAN, "cleanable", "isclean", "sinkbasintype"),
    "cool": Treatment(COOL, "coolable", "iscool", "fridgetype"),
    "heat": Treatment(HEAT, "heatable", "ishot", "microwavetype"),
}
"""By the verb of their command."""


class UnsupportedError(Exception):
    """A game may be sound, but it uses something that the native engine does not implement."""


class Variant(NamedTuple):
    """All that differs among the releases of the domain and grammar."""

    dialect: Dialect = "move"
    help: str = HELP
    """The reply to `help`, or "" where there is no such command."""
    sinks_clean: bool = False
    """Whether a sink cleans things, and not only its basin."""

    def speaking(self, dialect: Dialect | None) -> Variant:
        """The same rules in a dialect; `None` keeps its own."""
        if dialect is None or dialect == self.dialect:
            return self
        return self._replace(dialect=dialect, help=HELP if dialect == "move" else "")

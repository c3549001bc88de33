"""A game as plain values: its initial facts, its goal, and the variant of the rules that it is written for."""

from __future__ import annotations

from typing import Literal, NamedTuple

SIMPLE = "pick_and_place_simple"
LIGHT = "look_at_obj_in_light"
CLEAN = "pick_clean_then_place_in_recep"
HEAT = "pick_heat_then_place_in_recep"
COOL = "pick_cool_then_place_in_recep"
TWO = "pick_two_obj_and_place"
KINDS = (SIMPLE, LIGHT, CLEAN, HEAT, COOL, TWO)
"""The six task types."""

Dialect = Literal["put", "move"]
"""The wording of a game: `put` is that of alfworld 0.3, and `move` that of alfworld 0.4."""

PLACING: dict[Dialect, tuple[str, str]] = {"put": ("put", "in/on"), "move": ("move", "to")}
"""The verb and the preposition with which each dialect puts an object down."""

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
    """The condition that wins a game."""

    kind: str
    """The task type, as upstream's folder names spell it, such as `pick_and_place_simple`."""
    object: str
    """The PDDL type of the object to fetch, such as `appletype`."""
    target: str
    """The PDDL type of the receptacle to put the object in, or of the lamp, such as `fridgetype`."""


class Problem(NamedTuple):
    """One game, whether read from a file or generated."""

    facts: tuple[tuple[str, ...], ...]
    """The facts of PDDL's `:init` in lower case, each with its predicate first."""
    goal: Goal
    sentence: str
    """The text that follows "Your task is to: ", with its full stop."""


class Treatment(NamedTuple):
    """Cleaning, cooling or heating a held object at an appliance, in the terms of the PDDL domain."""

    kind: str
    """The task type that asks for this treatment."""
    able: str
    """The predicate of the objects that can be treated."""
    done: str
    """The predicate that holds after the treatment."""
    appliance: str


TREATMENTS = {
    "clean": Treatment(CLEAN, "cleanable", "isclean", "sinkbasintype"),
    "cool": Treatment(COOL, "coolable", "iscool", "fridgetype"),
    "heat": Treatment(HEAT, "heatable", "ishot", "microwavetype"),
}
"""The three treatments, by the verb of their command."""


class UnsupportedError(Exception):
    """A game uses something that the native engine does not implement. The game itself may be valid."""


class Variant(NamedTuple):
    """The ways in which upstream's releases of the domain and the grammar differ."""

    dialect: Dialect = "move"
    help: str = HELP
    """The reply to `help`, or "" where there is no such command."""
    sinks_clean: bool = False
    """Whether a sink cleans things, and not only its basin."""

    def speaking(self, dialect: Dialect | None) -> Variant:
        """This variant in another dialect, or unchanged if `dialect` is `None`."""
        if dialect is None or dialect == self.dialect:
            return self
        return self._replace(dialect=dialect, help=HELP if dialect == "move" else "")

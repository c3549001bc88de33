"""A household game as plain values: what is true at the start, and what is asked."""

from __future__ import annotations

from typing import NamedTuple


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


SIMPLE = "pick_and_place_simple"
LIGHT = "look_at_obj_in_light"
CLEAN = "pick_clean_then_place_in_recep"
HEAT = "pick_heat_then_place_in_recep"
COOL = "pick_cool_then_place_in_recep"
TWO = "pick_two_obj_and_place"
KINDS = (SIMPLE, LIGHT, CLEAN, HEAT, COOL, TWO)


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

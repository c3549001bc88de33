"""Commands that are not admissible: the reason for each refusal, and the lenient parsing of the strict rules.

Reasons enter episode digests, so their wording must not change. No reason reveals whether an object out of sight
exists.
"""

import re

from agentbench.envs.alfworld.house import NOTHING, House, State
from agentbench.envs.alfworld.problem import PLACING, Dialect
from agentbench.envs.alfworld.rules import closed

_NAME = r"([a-z0-9_-]{1,64} [0-9]{1,6})"
_PLACING = re.compile(rf"(?:put|move|place) {_NAME} (?:in/on|in|on|into|onto|to) {_NAME}")
_ONE = re.compile(rf"(go to|open|close|examine|use) {_NAME}")
_TWO = re.compile(rf"([a-z]+) {_NAME} ([a-z/]+) {_NAME}")
_LONGEST = 256
_FORMS = {
    "go": "go to RECEPTACLE",
    "open": "open RECEPTACLE",
    "close": "close RECEPTACLE",
    "take": "take OBJECT from RECEPTACLE",
    "put": "put OBJECT in/on RECEPTACLE",
    "move": "move OBJECT to RECEPTACLE",
    "clean": "clean OBJECT with RECEPTACLE",
    "heat": "heat OBJECT with RECEPTACLE",
    "cool": "cool OBJECT with RECEPTACLE",
    "slice": "slice OBJECT with KNIFE",
    "use": "use OBJECT",
    "examine": "examine THING",
}
_PARTICIPLES = {"clean": "cleaned", "heat": "heated", "cool": "cooled"}

WRONG_DIALECT: dict[Dialect, str] = {
    dialect: f"this game speaks the {dialect} dialect: write '{_FORMS[dialect]}'" for dialect in PLACING
}
NOT_ADMISSIBLE = "the command is not admissible here"
"""The reason that the textworld back end gives where the native engine has none."""


def normalise_command(action: str, dialect: Dialect) -> str:
    """A command in its exact spelling, ignoring case, spacing, articles, punctuation and the dialect."""
    text = " ".join(action.split())
    if len(text) > _LONGEST or not text.isascii():
        return text
    words = text.lower().strip(" >`'\".").split()
    text = " ".join(word for word in words if word not in ("the", "a", "an"))
    if found := _PLACING.fullmatch(text):
        verb, preposition = PLACING[dialect]
        return f"{verb} {found[1]} {preposition} {found[2]}"
    return text


def in_other_dialect(command: str, dialect: Dialect) -> bool:
    """Whether a command puts an object down with the verb of the other dialect."""
    start = command[:8].lower()
    return start.startswith("put " if dialect == "move" else "move ") and start != "move to "


def refusal_reason(house: House, state: State, command: str) -> str:
    """The reason why a command does nothing. The command must be stripped, and not admissible."""
    dialect = house.variant.dialect
    if found := _ONE.fullmatch(command):
        return _why_not_one(house, state, found[1], found[2])
    if in_other_dialect(command, dialect):
        return WRONG_DIALECT[dialect]
    if (found := _TWO.fullmatch(command)) and _FORMS.get(found[1], "").startswith(f"{found[1]} OBJECT {found[3]} "):
        return _why_not_two(house, state, found[1], found[2], found[4])
    if not command:
        return "the command is empty"
    verb = command.split(maxsplit=1)[0]
    if verb == "help" and not house.variant.help:
        return "this game has no help command"
    if verb in ("look", "inventory", "help"):
        return f"write '{verb}' by itself"
    if verb in _FORMS:
        return f"write '{_FORMS[house.verb if verb in PLACING else verb]}', with each name and number as shown"
    if verb.isascii() and verb.lower() in (*_FORMS, "look", "inventory", "help"):
        return "commands are in lower case"
    return (
        "a command starts with go to, open, close, take, "
        f"{house.verb}, clean, heat, cool, slice, use, examine, inventory or look"
    )


def _why_not_one(house: House, state: State, verb: str, name: str) -> str:
    if verb == "use":
        if name in house.receptacle_numbers:
            return f"the {name} has no switch"
        if _holds(house, state, name) and house.toggleable >> state.held & 1:
            return f"the {name} must be put down to be used"
        seen = _holds(house, state, name) or _sees(house, state, name)
        return f"the {name} has no switch" if seen else f"you see no {name} here"
    if verb == "examine" and name not in house.receptacle_numbers:
        return f"you are not carrying the {name}"
    if absent := _why_not_at(house, state, name):
        return absent
    if verb == "go to":
        return f"you are already at the {name}"
    if not house.openable >> house.receptacle_numbers[name] & 1:
        return f"the {name} does not open or close"
    return f"the {name} is already {'open' if verb == 'open' else 'closed'}"


def _why_not_two(house: House, state: State, verb: str, name: str, other: str) -> str:
    if verb == "slice":
        return _why_not_slice(house, state, name, other)
    if verb != "take" and not _holds(house, state, name):
        return f"you are not carrying the {name}"
    if absent := _why_not_at(house, state, other):
        return absent
    receptacle = house.receptacle_numbers[other]
    if verb in _PARTICIPLES:
        if house.treats[receptacle] != verb:
            return f"the {other} does not {verb} things"
        return f"the {name} cannot be {_PARTICIPLES[verb]}"
    if closed(house, state) >> receptacle & 1:
        return f"the {other} is closed"
    if verb != "take":
        return f"the {other} cannot hold the {name}"
    if house.object_numbers.get(name) not in state.inside[receptacle]:
        return f"you see no {name} at the {other}"
    if state.held != NOTHING:
        return f"you are already carrying the {house.objects[state.held]}"
    return f"the {name} cannot be picked up"


def _why_not_slice(house: House, state: State, name: str, knife: str) -> str:
    if not _holds(house, state, knife):
        return f"you are not carrying the {knife}"
    if not house.knives >> state.held & 1:
        return f"the {knife} is not a knife"
    if not _sees(house, state, name):
        return f"you see no {name} here"
    if house.sliceable >> house.object_numbers[name] & 1:
        return f"the {name} is out of the knife's reach"
    return f"the {name} cannot be sliced"


def _why_not_at(house: House, state: State, name: str) -> str:
    if name not in house.receptacle_numbers:
        return f"the room has no receptacle called {name}"
    return "" if house.place[house.receptacle_numbers[name]] == state.at else f"you are not at the {name}"


def _holds(house: House, state: State, name: str) -> bool:
    return state.held != NOTHING and house.objects[state.held] == name


def _sees(house: House, state: State, name: str) -> bool:
    thing, shut = house.object_numbers.get(name), closed(house, state)
    return any(thing in state.inside[near] and not shut >> near & 1 for near in house.around[state.at])

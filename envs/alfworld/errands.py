"""Which task each generated game sets, and in which room."""

from collections.abc import Mapping
from functools import cache, lru_cache
from typing import NamedTuple

from agentbench.core.rng import Rng
from agentbench.envs.alfworld.furnishings import ABILITIES, HAUNTS, HOLD_ONE
from agentbench.envs.alfworld.rooms import Room, world

LOOK, TWO = "look_at_obj_in_light", "pick_two_obj_and_place"
LAMP = "DeskLamp"


class Kind(NamedTuple):
    """One of the six task types."""

    games: Mapping[str, int]
    """How many each split has: as many as the official one."""
    styles: Mapping[str, int]
    """The odds of each style of room."""
    sentences: tuple[str, str]
    ability: str = ""
    """What the thing must be able to undergo."""
    appliance: str = ""
    """Where it undergoes that."""


def _games(train: int, dev: int, test: int) -> Mapping[str, int]:
    return {"train": train, "dev": dev, "test": test}


KINDS: Mapping[str, Kind] = {
    "pick_and_place_simple": Kind(
        _games(790, 35, 24),
        {"kitchen": 2, "living room": 3, "bedroom": 3, "bathroom": 3},
        ("put a {} in {}.", "put some {} on {}."),
    ),
    LOOK: Kind(
        _games(308, 13, 18),
        {"living room": 1, "bedroom": 5},
        ("look at {} under the {}.", "examine the {} with the {}."),
    ),
    "pick_clean_then_place_in_recep": Kind(
        _games(650, 27, 31),
        {"kitchen": 3, "bathroom": 1},
        ("put a clean {} in {}.", "clean some {} and put it in {}."),
        "cleanable",
        "SinkBasin",
    ),
    "pick_heat_then_place_in_recep": Kind(
        _games(459, 16, 23),
        {"kitchen": 1},
        ("put a hot {} in {}.", "heat some {} and put it in {}."),
        "heatable",
        "Microwave",
    ),
    "pick_cool_then_place_in_recep": Kind(
        _games(533, 25, 21),
        {"kitchen": 1},
        ("put a cool {} in {}.", "cool some {} and put it in {}."),
        "coolable",
        "Fridge",
    ),
    TWO: Kind(
        _games(813, 24, 17),
        {"kitchen": 1, "living room": 3, "bedroom": 3, "bathroom": 4},
        ("put two {} in {}.", "find two {} and put them in {}."),
    ),
}


class Errand(NamedTuple):
    """One game's task."""

    kind: str
    room: Room
    thing: str
    target: str


class _Venue(NamedTuple):
    """A room, and the things that one kind of task can ask for there, each with its possible targets."""

    room: Room
    choices: tuple[tuple[str, tuple[str, ...]], ...]


def errand(world_seed: int, split: str, number: int) -> Errand:
    """The task of a split's game."""
    kind = _schedule(split)[number]
    rng = Rng("alfworld", world_seed, "errand", split, number)
    room, choices = rng.choice(rng.choice(_venues(world_seed, split == "test", kind)))
    thing, targets = rng.choice(choices)
    return Errand(kind, room, thing, rng.choice(targets))


@cache
def _schedule(split: str) -> tuple[str, ...]:
    """The kind of each game. Every kind is spread evenly, so that any run of games has the split's mix."""
    slots = [((n + 0.5) / kind.games[split], name) for name, kind in KINDS.items() for n in range(kind.games[split])]
    return tuple(name for _, name in sorted(slots))


@lru_cache(maxsize=96)
def _venues(world_seed: int, unseen: bool, kind: str) -> tuple[tuple[_Venue, ...], ...]:
    """The venues of each style of room, with each style repeated according to its odds."""
    rooms = world(world_seed).test if unseen else world(world_seed).train
    groups: list[tuple[_Venue, ...]] = []
    for style, odds in KINDS[kind].styles.items():
        venues = (_Venue(room, _choices(room, kind)) for room in rooms if room.style == style)
        if usable := tuple(venue for venue in venues if venue.choices):
            groups += [usable] * odds
    return tuple(groups)


def _choices(room: Room, kind: str) -> tuple[tuple[str, tuple[str, ...]], ...]:
    if kind == LOOK:
        return tuple((thing, (LAMP,)) for thing in room.things) if LAMP in room.fixtures else ()
    ability, appliance = KINDS[kind].ability, KINDS[kind].appliance
    choices = []
    for thing in room.things:
        if ability and thing not in ABILITIES[ability]:
            continue
        places = [place for place in HAUNTS[thing] if place in room.receptacles]
        roomy = [place for place in places if place not in HOLD_ONE]
        # The things need somewhere to start other than the target, and two are not asked onto a peg for one.
        targets = tuple(
            place for place in (roomy if kind == TWO else places) if place != appliance and roomy not in ([], [place])
        )
        if targets:
            choices.append((thing, targets))
    return tuple(choices)

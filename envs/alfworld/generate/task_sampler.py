"""Sampling the built-in games. Each is a pure function of (world_seed, split, number).

`sample_task` chooses a game's task type, room, object and target, and `generate_problem` then places the objects. An
object starts only where it fits, so it can always be put down again, and no game has a dead end.
"""

from collections.abc import Iterator, Mapping
from functools import cache, lru_cache
from typing import NamedTuple

from agentbench.core.errors import UsageError, brief, suggest
from agentbench.core.rng import Rng
from agentbench.envs.alfworld.generate.objects import ABILITIES, HOLD_ONE, START_ODDS, pddl_id, pddl_type
from agentbench.envs.alfworld.generate.rooms import Receptacle, Room, world
from agentbench.envs.alfworld.problem import CLEAN, COOL, HEAT, LIGHT, SIMPLE, TWO, Goal, Problem

LAMP = "DeskLamp"

VERSION = "1"
"""The generator's version, which enters the fingerprint. Change it whenever any generated game changes."""

_MOST_COPIES = {"Box": 2, "HandTowel": 2, "Kettle": 2, "Laptop": 2, "Pan": 2, "Pillow": 2, "Pot": 2, "Towel": 1}


class TaskType(NamedTuple):
    """How the games of one task type are sampled."""

    games: Mapping[str, int]
    """The number of games in each split, which is that of the official split."""
    styles: Mapping[str, int]
    """The odds of each style of room."""
    sentences: tuple[str, str]
    ability: str = ""
    """The predicate that the object must have, such as `cleanable`, or ""."""
    appliance: str = ""
    """The receptacle type at which the object is treated, or ""."""


def _per_split(train: int, dev: int, test: int) -> Mapping[str, int]:
    return {"train": train, "dev": dev, "test": test}


TASK_TYPES: Mapping[str, TaskType] = {
    SIMPLE: TaskType(
        _per_split(790, 35, 24),
        {"kitchen": 2, "living room": 3, "bedroom": 3, "bathroom": 3},
        ("put a {} in {}.", "put some {} on {}."),
    ),
    LIGHT: TaskType(
        _per_split(308, 13, 18),
        {"living room": 1, "bedroom": 5},
        ("look at {} under the {}.", "examine the {} with the {}."),
    ),
    CLEAN: TaskType(
        _per_split(650, 27, 31),
        {"kitchen": 3, "bathroom": 1},
        ("put a clean {} in {}.", "clean some {} and put it in {}."),
        "cleanable",
        "SinkBasin",
    ),
    HEAT: TaskType(
        _per_split(459, 16, 23),
        {"kitchen": 1},
        ("put a hot {} in {}.", "heat some {} and put it in {}."),
        "heatable",
        "Microwave",
    ),
    COOL: TaskType(
        _per_split(533, 25, 21),
        {"kitchen": 1},
        ("put a cool {} in {}.", "cool some {} and put it in {}."),
        "coolable",
        "Fridge",
    ),
    TWO: TaskType(
        _per_split(813, 24, 17),
        {"kitchen": 1, "living room": 3, "bedroom": 3, "bathroom": 4},
        ("put two {} in {}.", "find two {} and put them in {}."),
    ),
}


class SampledTask(NamedTuple):
    """The task of one game: its type, its room, and the types of the object and the target."""

    kind: str
    room: Room
    thing: str
    target: str


class _RoomChoices(NamedTuple):
    """A room, with the object types that one task type can ask for there and the possible targets of each."""

    room: Room
    choices: tuple[tuple[str, tuple[str, ...]], ...]


def sample_task(world_seed: int, split: str, number: int) -> SampledTask:
    """The task of a split's game with this number."""
    kind = _task_type_order(split)[number]
    rng = Rng("alfworld", world_seed, "errand", split, number)
    room, choices = rng.choice(rng.choice(_usable_rooms(world_seed, split == "test", kind)))
    thing, targets = rng.choice(choices)
    return SampledTask(kind, room, thing, rng.choice(targets))


@cache
def _task_type_order(split: str) -> tuple[str, ...]:
    """The task type of each game of a split. The types are spread evenly, so that any slice has the split's mix."""
    slots = [
        ((n + 0.5) / kind.games[split], name) for name, kind in TASK_TYPES.items() for n in range(kind.games[split])
    ]
    return tuple(name for _, name in sorted(slots))


@lru_cache(maxsize=96)
def _usable_rooms(world_seed: int, unseen: bool, kind: str) -> tuple[tuple[_RoomChoices, ...], ...]:
    """The rooms that suit a task type, grouped by style. Each group is repeated according to its style's odds."""
    rooms = world(world_seed).test if unseen else world(world_seed).train
    groups: list[tuple[_RoomChoices, ...]] = []
    for style, odds in TASK_TYPES[kind].styles.items():
        options = (_RoomChoices(room, _choices(room, kind)) for room in rooms if room.style == style)
        if usable := tuple(option for option in options if option.choices):
            groups += [usable] * odds
    return tuple(groups)


def _choices(room: Room, kind: str) -> tuple[tuple[str, tuple[str, ...]], ...]:
    if kind == LIGHT:
        return tuple((thing, (LAMP,)) for thing in room.things) if LAMP in room.fixtures else ()
    ability, appliance = TASK_TYPES[kind].ability, TASK_TYPES[kind].appliance
    choices = []
    for thing in room.things:
        if ability and thing not in ABILITIES[ability]:
            continue
        places = [place for place in START_ODDS[thing] if place in room.receptacles]
        roomy = [place for place in places if place not in HOLD_ONE]
        # The objects need a place to start other than the target, and a pair needs a target that holds two.
        targets = tuple(
            place for place in (roomy if kind == TWO else places) if place != appliance and roomy not in ([], [place])
        )
        if targets:
            choices.append((thing, targets))
    return tuple(choices)


SIZES: dict[str, int] = {
    split: sum(kind.games[split] for kind in TASK_TYPES.values()) for split in ("train", "dev", "test")
}
"""The number of games in each split."""


class _Thing(NamedTuple):
    type: str
    id: str
    place: Receptacle


def task_id(world_seed: int, split: str, number: int) -> str:
    """A game's id, which has the shape of an official `<task folder>/<trial folder>`."""
    kind, room, thing, target = _checked_task(world_seed, split, number)
    return f"{kind}-{thing}-None-{target}-{room.scene}/trial_W{world_seed}_{split}_{number:04}"


def generate_problem(world_seed: int, split: str, number: int) -> Problem:
    """The facts, the goal and the task sentence of a game."""
    task = _checked_task(world_seed, split, number)
    rng = Rng("alfworld", world_seed, "game", split, number)
    sentence = rng.choice(TASK_TYPES[task.kind].sentences).format(task.thing.lower(), task.target.lower())
    things = [_Thing(name, pddl_id(name, 0), place) for name, place in task.room.fixtures.items()]
    # A thing that started cool would let a cooling task be won without cooling, which no official game allows.
    warm = task.thing if TASK_TYPES[task.kind].ability == "coolable" else None
    facts = (*_room_facts(task.room), *_thing_facts([*things, *_place_objects(rng, task)], warm))
    return Problem(facts, Goal(task.kind, pddl_type(task.thing), pddl_type(task.target)), sentence)


def _checked_task(world_seed: int, split: str, number: int) -> SampledTask:
    if split not in SIZES:
        raise UsageError(f"the built-in games have no split {brief(split)}; {suggest(split, SIZES)}")
    if not 0 <= number < SIZES[split]:
        raise UsageError(f"the built-in {split} games are numbered from 0 to {SIZES[split] - 1}, not {number}")
    return sample_task(world_seed, split, number)


def _place_objects(rng: Rng, task: SampledTask) -> Iterator[_Thing]:
    """Place the room's portable objects in receptacles. An object that finds no free receptacle is left out."""
    free = {name: list(pieces) for name, pieces in task.room.receptacles.items()}
    for name in task.room.things:
        wanted = name == task.thing
        copies = rng.between(2 if wanted and task.kind == TWO else 1, _MOST_COPIES.get(name, 3))
        # If the task is only to move objects, none may start in the target, or part of the task would be done.
        barred = task.target if wanted and task.kind != LIGHT and not TASK_TYPES[task.kind].ability else None
        for number in range(copies):
            odds = {place: weight for place, weight in START_ODDS[name].items() if free.get(place) and place != barred}
            if not odds:
                break
            pieces = free[_weighted(rng, odds)]
            piece = rng.choice(pieces)
            if piece.type in HOLD_ONE:
                pieces.remove(piece)
            yield _Thing(name, pddl_id(name, number), piece)


def _weighted(rng: Rng, odds: dict[str, int]) -> str:
    left = rng.below(sum(odds.values()))
    return next(name for name, weight in odds.items() if (left := left - weight) < 0)


def _room_facts(room: Room) -> Iterator[tuple[str, ...]]:
    yield "atlocation", "agent1", room.start
    for name, pieces in room.receptacles.items():
        for piece in pieces:
            yield "receptacletype", piece.id, pddl_type(name)
            yield "receptacleatlocation", piece.id, piece.location
            if piece.door:
                yield "openable", piece.id
    for thing in room.things:
        for place in START_ODDS[thing]:
            if place in room.receptacles:
                yield "cancontain", pddl_type(place), pddl_type(thing)


def _thing_facts(things: list[_Thing], warm: str | None) -> Iterator[tuple[str, ...]]:
    for name, thing, place in things:
        yield "objecttype", thing, pddl_type(name)
        yield "inreceptacle", thing, place.id
        yield "objectatlocation", thing, place.location
        if name in START_ODDS:
            yield "pickupable", thing
        yield from ((ability, thing) for ability, able in ABILITIES.items() if name in able)
        if place.type == "Fridge" and name != warm:
            yield "iscool", thing

"""The built-in games: each a pure function of (world_seed, split, number).

A thing starts only where it fits, so whatever is picked up can be put down again, and no game has a dead end.
"""

from collections.abc import Iterator
from typing import NamedTuple

from agentbench.core.errors import UsageError, brief, suggest
from agentbench.core.rng import Rng
from agentbench.envs.alfworld.errands import KINDS, LOOK, TWO, Errand, errand
from agentbench.envs.alfworld.furnishings import ABILITIES, HAUNTS, HOLD_ONE, pddl_id, pddl_type
from agentbench.envs.alfworld.problem import Goal, Problem
from agentbench.envs.alfworld.rooms import Receptacle, Room

VERSION = "1"
"""Enters the fingerprint. Whatever changes a game must change this too."""

SIZES: dict[str, int] = {split: sum(kind.games[split] for kind in KINDS.values()) for split in ("train", "dev", "test")}

_MOST_COPIES = {"Box": 2, "HandTowel": 2, "Kettle": 2, "Laptop": 2, "Pan": 2, "Pillow": 2, "Pot": 2, "Towel": 1}


class _Thing(NamedTuple):
    type: str
    id: str
    place: Receptacle


def task_id(world_seed: int, split: str, number: int) -> str:
    """A game's id, which has the shape of an official `<task folder>/<trial folder>`."""
    kind, room, thing, target = _errand(world_seed, split, number)
    return f"{kind}-{thing}-None-{target}-{room.scene}/trial_W{world_seed}_{split}_{number:04}"


def problem(world_seed: int, split: str, number: int) -> Problem:
    """The game itself."""
    task = _errand(world_seed, split, number)
    rng = Rng("alfworld", world_seed, "game", split, number)
    sentence = rng.choice(KINDS[task.kind].sentences).format(task.thing.lower(), task.target.lower())
    things = [_Thing(name, pddl_id(name, 0), place) for name, place in task.room.fixtures.items()]
    # A thing that started cool would let a cooling task be won without cooling, which no official game allows.
    warm = task.thing if KINDS[task.kind].ability == "coolable" else None
    facts = (*_room_facts(task.room), *_thing_facts([*things, *_scatter(rng, task)], warm))
    return Problem(facts, Goal(task.kind, pddl_type(task.thing), pddl_type(task.target)), sentence)


def _errand(world_seed: int, split: str, number: int) -> Errand:
    if split not in SIZES:
        raise UsageError(f"the built-in games have no split {brief(split)}; {suggest(split, SIZES)}")
    if not 0 <= number < SIZES[split]:
        raise UsageError(f"the built-in {split} games are numbered from 0 to {SIZES[split] - 1}, not {number}")
    return errand(world_seed, split, number)


def _scatter(rng: Rng, task: Errand) -> Iterator[_Thing]:
    """Every portable thing in its place. One that finds no free place is left out."""
    free = {name: list(pieces) for name, pieces in task.room.receptacles.items()}
    for name in task.room.things:
        wanted = name == task.thing
        copies = rng.between(2 if wanted and task.kind == TWO else 1, _MOST_COPIES.get(name, 3))
        # Where only moving it is asked, a thing that started in the target would have done part of the task.
        barred = task.target if wanted and task.kind != LOOK and not KINDS[task.kind].ability else None
        for number in range(copies):
            odds = {place: weight for place, weight in HAUNTS[name].items() if free.get(place) and place != barred}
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
        for place in HAUNTS[thing]:
            if place in room.receptacles:
                yield "cancontain", pddl_type(place), pddl_type(thing)


def _thing_facts(things: list[_Thing], warm: str | None) -> Iterator[tuple[str, ...]]:
    for name, thing, place in things:
        yield "objecttype", thing, pddl_type(name)
        yield "inreceptacle", thing, place.id
        yield "objectatlocation", thing, place.location
        if name in HAUNTS:
            yield "pickupable", thing
        yield from ((ability, thing) for ability, able in ABILITIES.items() if name in able)
        if place.type == "Fridge" and name != warm:
            yield "iscool", thing

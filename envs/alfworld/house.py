"""A problem compiled into numbered tables for fast play, and the state that play changes.

Sets of objects, receptacles and locations are bit masks, in which bit `n` stands for number `n`.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from agentbench.envs.alfworld.problem import COOL, HEAT, PLACING, TREATMENTS, Problem, Variant

NOTHING = -1
"""The value of `State.held` when the hand is empty."""

_FLAGS = {"isclean": "clean", "ishot": "hot", "iscool": "cool", "istoggled": "used", "issliced": "sliced"}
_CHANGING = {"atlocation", "opened", "inreceptacle", "objectatlocation", "ison", *_FLAGS}


class State(NamedTuple):
    """The part of a game that actions change."""

    at: int
    """The location where the agent stands."""
    held: int
    opened: int
    """The mask of open receptacles."""
    inside: tuple[tuple[int, ...], ...]
    """The objects in each receptacle, in order. One object may be in several."""
    lying: tuple[int, ...]
    """For each object, the mask of locations where it lies. As upstream, this need not agree with `inside`."""
    taken: tuple[tuple[int, int], ...]
    """The sorted (object, receptacle) pairs that were taken out and not put back. Only `look` reports them."""
    clean: int
    """The mask of clean objects. The fields below are masks of objects too."""
    hot: int
    cool: int
    used: int
    sliced: int


@dataclass(frozen=True, slots=True, eq=False)
class House:
    """The part of a game that never changes. Objects, receptacles and locations are numbered by their PDDL ids."""

    kind: str
    sentence: str
    variant: Variant
    verb: str
    """The verb with which this game's dialect puts an object down. `preposition` goes with it."""
    preposition: str
    objects: tuple[str, ...]
    receptacles: tuple[str, ...]
    locations: tuple[str, ...]
    object_numbers: Mapping[str, int]
    receptacle_numbers: Mapping[str, int]
    place: tuple[int, ...]
    """The location of each receptacle."""
    around: tuple[tuple[int, ...], ...]
    """The receptacles at each location."""
    ways: tuple[tuple[str, ...], ...]
    """The sorted `go to` commands from each location."""
    accepts: tuple[int, ...]
    """For each receptacle, the mask of objects that can be put there."""
    openable: int
    pickupable: int
    toggleable: int
    sliceable: int
    knives: int
    containers: Mapping[int, tuple[int, ...]]
    """The fixed contents of each object that is a container."""
    treats: tuple[str, ...]
    """For each receptacle, the verb of the treatment that it gives, or ""."""
    able: Mapping[str, int]
    """For each treatment's verb, the mask of objects that can be treated so."""
    treatment: str
    """The verb of the treatment that the goal asks for, or ""."""
    wanted: int
    """The mask of objects that the goal can be met with."""
    targets: tuple[int, ...]
    """The receptacles of the goal's type."""
    lamps: int
    """The mask of lamps that meet the goal."""
    start: State


def display_names(problem: Problem) -> dict[str, str]:
    """The name that the agent sees for each PDDL id, such as `apple 2`. As upstream, numbers descend as ids ascend."""
    ids = sorted(raw for raw in {raw for fact in problem.facts for raw in fact[1:]} if "_bar_" in raw)
    bases = [raw.partition("_bar_")[0] + ("basin" if "basin" in raw else "") for raw in ids]
    left = Counter(bases)
    names = {}
    for raw, base in zip(ids, bases, strict=True):
        names[raw] = f"{base} {left[base]}"
        left[base] -= 1
    return names


def build_house(problem: Problem, variant: Variant, *, strict: bool = False) -> House:
    """Compile a problem for play. With `strict`, no action can make the game unwinnable."""
    facts: defaultdict[str, list[tuple[str, ...]]] = defaultdict(list)
    for fact in problem.facts:
        facts[fact[0]].append(fact)
    names = display_names(problem)
    object_type = {raw: kind for _, raw, kind in facts["objecttype"]}
    receptacle_type = {raw: kind for _, raw, kind in facts["receptacletype"]}
    receptacle_place = {raw: location for _, raw, location in facts["receptacleatlocation"]}
    first_place = facts["atlocation"][0][2]
    receptacles = _numbered(receptacle_place)
    locations = _numbered({first_place, *receptacle_place.values(), *(fact[2] for fact in facts["objectatlocation"])})
    objects = _numbered(names.keys() - receptacles.keys() - locations.keys())
    # A receptacle without a location uses up a name, but is never seen or reached.
    for predicate in ("openable", "opened", "inreceptacle"):
        facts[predicate] = [fact for fact in facts[predicate] if fact[-1] in receptacles]

    def having(predicate: str, numbers: Mapping[str, int] = objects) -> int:
        return sum({1 << numbers[raw] for _, raw in facts[predicate]})

    def grouped(predicate: str, outer: Mapping[str, int]) -> list[tuple[int, ...]]:
        groups: list[set[int]] = [set() for _ in outer]
        for _, inner, raw in facts[predicate]:
            groups[outer[raw]].add(objects[inner])
        return [tuple(sorted(group)) for group in groups]

    of_type: defaultdict[str, int] = defaultdict(int)
    for raw, kind in object_type.items():
        of_type[kind] |= 1 << objects[raw]
    fits: defaultdict[str, int] = defaultdict(int)
    for _, outer_type, kind in facts["cancontain"]:
        fits[outer_type] |= of_type[kind]
    lying = [0] * len(objects)
    for _, raw, location in facts["objectatlocation"]:
        lying[objects[raw]] |= 1 << locations[location]

    types = [receptacle_type.get(raw, "") for raw in receptacles]
    place = tuple(locations[receptacle_place[raw]] for raw in receptacles)
    around: list[tuple[int, ...]] = [()] * len(locations)
    for number, location_number in enumerate(place):
        around[location_number] += (number,)
    ways = sorted((f"go to {names[raw]}", place[number]) for raw, number in receptacles.items())

    appliances = {treatment.appliance: verb for verb, treatment in TREATMENTS.items()}
    if variant.sinks_clean:
        appliances["sinktype"] = "clean"
    treats = tuple(appliances.get(kind, "") for kind in types)
    able = {verb: having(treatment.able) for verb, treatment in TREATMENTS.items()}
    goal = problem.goal
    asked = next((verb for verb, treatment in TREATMENTS.items() if treatment.kind == goal.kind), "")
    wanted = of_type[goal.object] & able[asked] if asked else of_type[goal.object]

    accepts = [fits[kind] for kind in types]
    if strict:
        # Whatever is taken can be put back, and a temperature that the room cannot restore cannot be lost.
        for _, raw, outer in facts["inreceptacle"]:
            accepts[receptacles[outer]] |= 1 << objects[raw]
        if goal.kind in (HEAT, COOL) and asked not in treats:
            able["cool" if goal.kind == HEAT else "heat"] &= ~wanted

    nested = grouped("inreceptacleobject", objects)
    at = locations[first_place]
    return House(
        goal.kind,
        problem.sentence,
        variant,
        *PLACING[variant.dialect],
        objects=tuple(names[raw] for raw in objects),
        receptacles=tuple(names[raw] for raw in receptacles),
        locations=tuple(names.get(raw, raw) for raw in locations),
        object_numbers={names[raw]: number for raw, number in objects.items()},
        receptacle_numbers={names[raw]: number for raw, number in receptacles.items()},
        place=place,
        around=tuple(around),
        ways=tuple(
            tuple([way for way, end in ways if end != here]) if near or here == at else ()
            for here, near in enumerate(around)
        ),
        accepts=tuple(accepts),
        openable=having("openable", receptacles),
        pickupable=having("pickupable"),
        toggleable=having("toggleable"),
        sliceable=having("sliceable"),
        knives=of_type["knifetype"] | of_type["butterknifetype"],
        containers={objects[raw]: nested[objects[raw]] for _, raw in facts["isreceptacleobject"]},
        treats=treats,
        able=able,
        treatment=asked,
        wanted=wanted,
        targets=tuple(number for number, kind in enumerate(types) if kind == goal.target),
        lamps=of_type[goal.target] & having("toggleable"),
        start=State(
            at=at,
            held=NOTHING,
            opened=having("opened", receptacles),
            inside=tuple(grouped("inreceptacle", receptacles)),
            lying=tuple(lying),
            taken=(),
            clean=having("isclean"),
            hot=having("ishot"),
            cool=having("iscool"),
            used=having("istoggled"),
            sliced=having("issliced"),
        ),
    )


def _numbered(ids: Iterable[str]) -> dict[str, int]:
    return {raw: number for number, raw in enumerate(sorted(ids))}


def true_facts(problem: Problem, house: House, state: State) -> tuple[tuple[str, ...], ...]:
    """A state as sorted PDDL facts, which the grader reads. Things are named as the agent sees them."""
    names = display_names(problem)
    agent = next(fact[1] for fact in problem.facts if fact[0] == "atlocation")
    facts = {tuple(names.get(word, word) for word in fact) for fact in problem.facts if fact[0] not in _CHANGING}
    facts.add(("atlocation", agent, house.locations[state.at]))
    if state.held != NOTHING:
        facts.add(("holds", agent, house.objects[state.held]))
    for number, name in enumerate(house.receptacles):
        facts.update(("inreceptacle", house.objects[thing], name) for thing in state.inside[number])
        if state.opened >> number & 1:
            facts.add(("opened", name))
    for thing, name in enumerate(house.objects):
        facts.update((predicate, name) for predicate, field in _FLAGS.items() if getattr(state, field) >> thing & 1)
        places = state.lying[thing]
        facts.update(("objectatlocation", name, place) for at, place in enumerate(house.locations) if places >> at & 1)
    return tuple(sorted(facts))

"""The rooms of a generated world: their furniture, and the object types that are kept in them."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from agentbench.core.rng import Rng
from agentbench.envs.alfworld.generate.objects import BUILT_IN, DOORS, FIXTURES, START_ODDS, pddl_id

TRAIN_ROOMS, TEST_ROOMS = 27, 5
"""How many rooms of each style a world has."""

_LEAST_DIFFERENCE = 3
"""The least number of receptacles by which a test room differs from every training room."""

_SHARING = 13
"""The percentage of built-in receptacles that share the location of an earlier one."""


class Style(NamedTuple):
    """The distribution of one style of room, such as kitchens."""

    first_scene: int
    """The number of the style's first room. It is above those of all official rooms."""
    size: tuple[int, int]
    """The least and the most receptacles that a room has."""
    furniture: Mapping[str, tuple[int, int, int]]
    """For each receptacle type: the percentage of rooms that have it, and the least and the most that they have."""
    things: Mapping[int, str]
    """The portable object types, keyed by the percentage of rooms that have them."""
    fixtures: Mapping[str, int]
    """The percentage of rooms that have each fixture."""


_ONE = (100, 1, 1)

STYLES: Mapping[str, Style] = {
    "kitchen": Style(
        501,
        (20, 52),
        {
            "Cabinet": (100, 4, 24),
            "CoffeeMachine": _ONE,
            "CounterTop": (100, 1, 3),
            "DiningTable": (55, 1, 1),
            "Drawer": (100, 2, 12),
            "Fridge": _ONE,
            "GarbageCan": _ONE,
            "Microwave": _ONE,
            "Shelf": (20, 2, 4),
            "SideTable": (10, 1, 1),
            "SinkBasin": _ONE,
            "StoveBurner": (100, 4, 4),
            "Toaster": _ONE,
        },
        {
            100: "Apple Bowl Bread ButterKnife Cup DishSponge Egg Fork Knife Lettuce Mug Pan PepperShaker Plate Pot "
            "Potato SaltShaker SoapBottle Spatula Spoon Tomato",
            40: "Glassbottle Kettle Ladle WineBottle",
            10: "Book CellPhone CreditCard Pen Pencil SprayBottle Statue Vase",
        },
        {"HousePlant": 35},
    ),
    "living room": Style(
        601,
        (7, 34),
        {
            "ArmChair": (90, 1, 2),
            "Cabinet": (25, 1, 6),
            "CoffeeTable": (80, 1, 2),
            "Desk": (10, 1, 1),
            "DiningTable": (45, 1, 1),
            "Drawer": (70, 1, 9),
            "Dresser": (40, 1, 1),
            "GarbageCan": _ONE,
            "Ottoman": (20, 1, 1),
            "Safe": (10, 1, 1),
            "Shelf": (40, 1, 10),
            "SideTable": (75, 1, 4),
            "Sofa": _ONE,
            "TVStand": (40, 1, 1),
        },
        {
            100: "Box CreditCard KeyChain Laptop Pillow RemoteControl Statue",
            60: "Newspaper Vase Watch",
            30: "Book CellPhone Plate TissueBox",
            15: "Bowl Candle Pen Pencil WateringCan",
        },
        {"DeskLamp": 40, "HousePlant": 70, "Television": 80},
    ),
    "bedroom": Style(
        701,
        (7, 28),
        {
            "ArmChair": (20, 1, 2),
            "Bed": _ONE,
            "Cabinet": (15, 1, 4),
            "Desk": (70, 1, 2),
            "DiningTable": (10, 1, 1),
            "Drawer": (100, 2, 10),
            "Dresser": (50, 1, 1),
            "GarbageCan": _ONE,
            "LaundryHamper": (25, 1, 1),
            "Safe": (15, 1, 1),
            "Shelf": (65, 1, 8),
            "SideTable": (70, 1, 2),
        },
        {
            100: "AlarmClock Book CD CellPhone CreditCard KeyChain Laptop Pen Pencil Pillow",
            45: "Bowl Mug",
            10: "BaseballBat BasketBall Box Cloth RemoteControl Statue TennisRacket TissueBox Vase Watch",
        },
        {"DeskLamp": 100, "HousePlant": 25},
    ),
    "bathroom": Style(
        801,
        (9, 22),
        {
            "BathtubBasin": (70, 1, 1),
            "Cabinet": (60, 3, 5),
            "Cart": (15, 1, 1),
            "CounterTop": (80, 1, 1),
            "Drawer": (55, 2, 8),
            "Dresser": (10, 1, 1),
            "GarbageCan": _ONE,
            "HandTowelHolder": (100, 1, 2),
            "Shelf": (25, 1, 4),
            "SideTable": (10, 1, 1),
            "SinkBasin": (100, 1, 2),
            "Toilet": _ONE,
            "ToiletPaperHanger": _ONE,
            "TowelHolder": (100, 1, 2),
        },
        {100: "Candle Cloth HandTowel SoapBar SoapBottle SprayBottle ToiletPaper Towel", 30: "DishSponge TissueBox"},
        {"HousePlant": 5},
    ),
}


class Receptacle(NamedTuple):
    """One piece of furniture."""

    type: str
    id: str
    location: str
    door: bool


class Room(NamedTuple):
    """The furniture and the object types that all games in one room share."""

    style: str
    scene: int
    receptacles: Mapping[str, tuple[Receptacle, ...]]
    """The receptacles, by type."""
    start: str
    """The agent's first location, which has no receptacle."""
    things: tuple[str, ...]
    """The portable object types. The room has a receptacle that accepts each."""
    fixtures: Mapping[str, Receptacle]
    """The receptacle that each fixture stands on."""


class World(NamedTuple):
    """The rooms of one `world_seed`."""

    train: tuple[Room, ...]
    test: tuple[Room, ...]


@lru_cache(maxsize=8)
def world(world_seed: int) -> World:
    """Generate a seed's rooms. No two have the same furniture, and no test room is a near copy of a training room."""
    train: list[Room] = []
    test: list[Room] = []
    for name, style in STYLES.items():
        layouts: list[dict[str, int]] = []
        for number in range(TEST_ROOMS + TRAIN_ROOMS):
            rng = Rng("alfworld", world_seed, "room", name, number)
            layouts.append(_new_layout(rng, style, layouts))
            room = _furnish(rng, name, style.first_scene + number, layouts[-1])
            (test if number < TEST_ROOMS else train).append(room)
    return World(tuple(train), tuple(test))


def _new_layout(rng: Rng, style: Style, earlier: Sequence[Mapping[str, int]]) -> dict[str, int]:
    """Draw the number of receptacles of each type for a new room. The test rooms come first in `earlier`."""
    needed = [FIXTURES[fixture] for fixture, odds in style.fixtures.items() if odds == 100]
    while True:
        layout = {
            name: rng.between(least, most) if rng.below(100) < odds else 0
            for name, (odds, least, most) in style.furniture.items()
        }
        if (
            style.size[0] <= sum(layout.values()) <= style.size[1]
            and all(any(layout.get(name) for name in stands) for stands in needed)
            and layout not in earlier
            and all(_difference(layout, other) >= _LEAST_DIFFERENCE for other in earlier[:TEST_ROOMS])
        ):
            return layout


def _difference(layout: Mapping[str, int], other: Mapping[str, int]) -> int:
    return sum(abs(count - other[name]) for name, count in layout.items())


def _furnish(rng: Rng, style: str, scene: int, layout: Mapping[str, int]) -> Room:
    spots = [pddl_id("loc", number) for number in rng.shuffled(range(sum(layout.values()) + 1))]
    start = spots.pop()
    built_in_spots: list[str] = []
    receptacles: dict[str, tuple[Receptacle, ...]] = {}
    for name, count in layout.items():
        for number in range(count):
            shares = name in BUILT_IN and built_in_spots and rng.below(100) < _SHARING
            spot = rng.choice(built_in_spots) if shares else spots.pop()
            if name in BUILT_IN and not shares:
                built_in_spots.append(spot)
            piece = Receptacle(name, pddl_id(name, number), spot, name in DOORS and rng.below(100) < DOORS[name])
            receptacles[name] = (*receptacles.get(name, ()), piece)

    drawn = [name for odds, names in STYLES[style].things.items() for name in names.split() if rng.below(100) < odds]
    things = tuple(sorted(name for name in drawn if any(place in receptacles for place in START_ODDS[name])))
    fixtures = {}
    for name, odds in STYLES[style].fixtures.items():
        stands = [piece for place in FIXTURES[name] for piece in receptacles.get(place, ())]
        if stands and rng.below(100) < odds:
            fixtures[name] = rng.choice(stands)
    return Room(style, scene, receptacles, start, things, fixtures)

"""The object types of generated games: where they fit, what can be done to them, and where they start.

Names, fits and abilities agree with the official games, so that what an agent learns on one set holds on the other.
Objects that the official games let one pick up but never put down are left out.
"""

from collections.abc import Mapping


def _names(*groups: str) -> tuple[str, ...]:
    return tuple(sorted({name for group in groups for name in group.split()}))


_PRODUCE = "Apple Egg Lettuce Potato Tomato"
_CUTLERY = "ButterKnife Fork Knife Spatula Spoon"
_DISHES = "Bowl Cup Mug Plate"
_COOKWARE = "Kettle Pan Pot"
_SHAKERS = "PepperShaker SaltShaker"
_BOTTLES = "Glassbottle WineBottle"
_WIPES = "Cloth DishSponge HandTowel SoapBar"
_TOILETRIES = f"{_WIPES} SoapBottle SprayBottle TissueBox ToiletPaper"
_POCKET = "CellPhone CreditCard KeyChain"
_PENS = "Pen Pencil"
_SPORTS = "BasketBall TennisRacket"
_CLUTTER = f"{_POCKET} {_PENS} Book Bowl RemoteControl Statue TissueBox Vase"
_BEDSIDE = "AlarmClock CD Candle Laptop Newspaper Watch"
_ON_SEATS = f"{_POCKET} BasketBall Book Box Cloth Laptop Newspaper Pillow RemoteControl"
_ON_DESKS = f"{_CLUTTER} {_SPORTS} {_DISHES} {_BOTTLES} {_BEDSIDE} Box Cloth SprayBottle ToiletPaper WateringCan"
_FOR_MEALS = f"{_PRODUCE} {_CUTLERY} {_DISHES} {_COOKWARE} {_SHAKERS} {_BOTTLES} Bread Ladle"
_ON_TABLES = f"{_ON_DESKS} {_FOR_MEALS} {_TOILETRIES} BaseballBat"

FITS: Mapping[str, tuple[str, ...]] = {
    "ArmChair": _names(_ON_SEATS),
    "BathtubBasin": _names(_WIPES),
    "Bed": _names(_SPORTS, "BaseballBat Book CellPhone Laptop Newspaper Pillow"),
    "Cabinet": _names(
        _DISHES, _COOKWARE, _SHAKERS, _BOTTLES, _TOILETRIES, "Book Box CD Candle Ladle Newspaper Vase WateringCan"
    ),
    "Cart": _names(_TOILETRIES, "Candle Mug Statue Vase"),
    "CoffeeMachine": ("Mug",),
    "CoffeeTable": _names(_ON_TABLES),
    "CounterTop": _names(_ON_TABLES),
    "Desk": _names(_ON_DESKS, "SoapBottle"),
    "DiningTable": _names(_ON_TABLES),
    "Drawer": _names(
        _CUTLERY,
        _SHAKERS,
        _TOILETRIES,
        _POCKET,
        _PENS,
        "Book CD Candle Ladle Newspaper RemoteControl Watch WateringCan",
    ),
    "Dresser": _names(_ON_DESKS),
    "Fridge": _names(_PRODUCE, _DISHES, _BOTTLES, "Bread Pan Pot"),
    "GarbageCan": _names(_PRODUCE, _TOILETRIES, _PENS, "Bread CD Newspaper WineBottle"),
    "HandTowelHolder": ("HandTowel",),
    "LaundryHamper": ("Cloth",),
    "Microwave": _names(_DISHES, "Apple Bread Egg Glassbottle Potato Tomato"),
    "Ottoman": _names(_ON_SEATS),
    "Safe": _names(_POCKET, "CD Statue Vase Watch"),
    "Shelf": _names(
        _CLUTTER,
        _DISHES,
        _SHAKERS,
        _BOTTLES,
        _TOILETRIES,
        "AlarmClock Box CD Candle Kettle Newspaper Pot Watch WateringCan",
    ),
    "SideTable": _names(_ON_TABLES),
    "SinkBasin": _names(_PRODUCE, _CUTLERY, _DISHES, _COOKWARE, _WIPES, "Glassbottle Ladle"),
    "Sofa": _names(_ON_SEATS),
    "StoveBurner": _names(_COOKWARE),
    "Toaster": (),
    "Toilet": _names(_TOILETRIES, "Candle Newspaper"),
    "ToiletPaperHanger": ("ToiletPaper",),
    "TowelHolder": ("Towel",),
    "TVStand": ("TissueBox",),
}
"""The object types that each receptacle type accepts."""

DOORS: Mapping[str, int] = {"Cabinet": 80, "Drawer": 85, "Fridge": 100, "Microwave": 100, "Safe": 100}
"""The percentage of each type's receptacles that open and close."""

HOLD_ONE = _names("CoffeeMachine HandTowelHolder StoveBurner ToiletPaperHanger TowelHolder")
"""The receptacle types that start with at most one object."""

BUILT_IN = _names("Cabinet CounterTop Drawer Shelf SinkBasin StoveBurner")
"""The receptacle types that may share a location with another of these types."""

ABILITIES: Mapping[str, tuple[str, ...]] = {
    "cleanable": _names(_PRODUCE, _CUTLERY, _DISHES, _COOKWARE, "Cloth DishSponge Ladle SoapBar"),
    "coolable": _names(_PRODUCE, _DISHES, "Bread Pan Pot WineBottle"),
    "heatable": _names("Apple Bread Cup Egg Mug Plate Potato Tomato"),
    "isreceptacleobject": _names(_DISHES, "Box Pan Pot"),
    "sliceable": _names(_PRODUCE, "Bread"),
    "toggleable": ("DeskLamp",),
}
"""The object types that each one-place predicate holds for."""

FIXTURES: Mapping[str, tuple[str, ...]] = {
    "DeskLamp": _names("Desk Dresser SideTable"),
    "HousePlant": _names("CoffeeTable CounterTop Desk DiningTable Shelf SideTable"),
    "Television": _names("CoffeeTable Dresser TVStand"),
}
"""The object types that cannot be picked up, and the receptacle types that they stand on."""

# Object types, the receptacles where they usually start, and those where they commonly do.
_USUAL_PLACES = (
    (_PRODUCE, "CounterTop Fridge", "DiningTable GarbageCan Microwave SinkBasin"),
    ("Bread", "CounterTop DiningTable", "Fridge"),
    (f"{_CUTLERY} Ladle", "CounterTop DiningTable", "Cabinet Drawer SinkBasin"),
    (_DISHES, "Cabinet CoffeeMachine CounterTop Desk", "DiningTable Fridge Shelf SinkBasin"),
    (_COOKWARE, "StoveBurner", "Cabinet CounterTop"),
    (f"{_SHAKERS} {_BOTTLES}", "Cabinet CounterTop", "DiningTable Drawer Shelf"),
    ("Cloth DishSponge SoapBar", "BathtubBasin CounterTop", "Cabinet Cart Drawer SinkBasin Toilet"),
    ("Candle SoapBottle SprayBottle", "Cabinet CounterTop Toilet", "Cart DiningTable GarbageCan Shelf"),
    ("ToiletPaper", "CounterTop Toilet ToiletPaperHanger", "Cabinet Cart Drawer Shelf"),
    ("HandTowel Towel", "HandTowelHolder TowelHolder", ""),
    (f"{_POCKET} {_PENS} CD Watch", "Desk Drawer Dresser", "ArmChair Bed CoffeeTable DiningTable Shelf SideTable Sofa"),
    ("AlarmClock", "Desk Dresser SideTable", "Shelf"),
    (f"{_SPORTS} BaseballBat Book Laptop Pillow", "Bed Sofa", "ArmChair CoffeeTable Desk DiningTable"),
    ("Box Newspaper RemoteControl", "CoffeeTable Sofa", "ArmChair DiningTable Dresser SideTable"),
    ("Statue TissueBox Vase WateringCan", "CoffeeTable Shelf SideTable", "CounterTop DiningTable Dresser TVStand"),
)
_USUAL, _COMMON, _RARE = 12, 5, 1

START_ODDS: Mapping[str, Mapping[str, int]] = {
    thing: {
        place: _USUAL if place in usual.split() else _COMMON if place in common.split() else _RARE
        for place, accepted in FITS.items()
        if thing in accepted
    }
    for things, usual, common in _USUAL_PLACES
    for thing in things.split()
}
"""For each portable object type, the receptacle types that accept it, with the odds of starting in each."""


def pddl_type(name: str) -> str:
    """The PDDL name of a type: `AlarmClock` is `alarmclocktype`."""
    return f"{name.lower()}type"


def pddl_id(name: str, number: int) -> str:
    """The PDDL id of a numbered thing. A basin is spelled as part of its sink or tub, as `display_names` expects."""
    name = name.lower()
    if name.endswith("basin"):
        return f"{name.removesuffix('basin')}_bar_{number:02}_bar_{name}"
    return f"{name}_bar_{number:02}"

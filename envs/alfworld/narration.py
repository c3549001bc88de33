"""Descriptions of what the agent sees, word for word as upstream's grammar gives them."""

from collections.abc import Sequence

from agentbench.envs.alfworld.house import NOTHING, House, State

_MIDDLE = "You are in the middle of a room. Looking quickly around you, you see {}."


def opening(house: House) -> str:
    """The first observation."""
    start = house.start
    room = surroundings(house, start) if house.around[start.at] else _MIDDLE.format(_listed(house.receptacles))
    return f"-= Welcome to TextWorld, ALFRED! =-\n\n{room}\n\nYour task is to: {house.sentence}"


def surroundings(house: House, state: State) -> str:
    """The reply to `look`."""
    at = state.at
    if not house.around[at]:
        return _MIDDLE.format("nothing")
    facing = _listed([house.receptacles[number] for number in house.around[at]], article="")
    strays = [
        house.objects[thing]
        for thing, source in state.taken
        if house.place[source] == at and state.lying[thing] >> at & 1
    ]
    return f"You are facing the {facing}. Next to it, you see {_listed(strays)}."


def contents(house: House, state: State, receptacle: int) -> str:
    """A receptacle, and what can be seen in it."""
    name = house.receptacles[receptacle]
    openable = house.openable >> receptacle & 1
    if openable and not state.opened >> receptacle & 1:
        return f"The {name} is closed."
    things = _listed([house.objects[thing] for thing in state.inside[receptacle]])
    return f"The {name} is open. In it, you see {things}." if openable else f"On the {name}, you see {things}."


def inventory(house: House, state: State) -> str:
    """The reply to `inventory`."""
    if state.held == NOTHING:
        return "You are not carrying anything."
    return f"You are carrying: a {house.objects[state.held]}."


def appearance(house: House, state: State, thing: int) -> str:
    """The reply to examining a held object."""
    name = house.objects[thing]
    if thing in house.containers:
        inner = _listed([house.objects[each] for each in house.containers[thing]])
        return f"This is a normal {name}. In it, you see {inner}."
    clean, hot, cool, sliced = (mask >> thing & 1 for mask in (state.clean, state.hot, state.cool, state.sliced))
    warmth = "hot" if hot else "cool" if cool else ""
    if quality := f"{warmth} and clean" if warmth and clean else "clean" if clean else warmth:
        if sliced:
            return f"This is a {quality} sliced {name}."
        return f"This is a {'cold' if quality == 'cool' else quality} {name}."
    if (house.toggleable & state.used) >> thing & 1:
        return f"This {name} is on."
    if sliced and house.sliceable >> thing & 1:
        return f"This is a sliced {name}."
    return f"There's nothing special about {name}."


def _listed(names: Sequence[str], article: str = "a ") -> str:
    if len(names) < 2:
        return article + names[0] if names else "nothing"
    return f"{article}{(', ' + article).join(names[:-1])}, and {article}{names[-1]}"

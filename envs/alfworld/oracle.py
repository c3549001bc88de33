"""The oracle: a planner that knows where everything is.

A route is a few visits to receptacles, with one command at each. The oracle plays the first command of the shortest
route. The rest of that route is a candidate on the next turn, so following the oracle always ends in a win.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from agentbench.core.errors import DeadEndError
from agentbench.envs.alfworld.house import NOTHING, House, State
from agentbench.envs.alfworld.problem import LIGHT, TWO
from agentbench.envs.alfworld.rules import apply, closed, is_won, ready


class _Visit(NamedTuple):
    """A stop at a receptacle, and the command to give there."""

    receptacle: int
    command: str
    """The command, or "" if standing at the receptacle is enough."""
    inside: bool = False
    """Whether the command needs the receptacle to be open."""


_Route = tuple[_Visit, ...]


def best_command(house: House, state: State) -> str:
    """The first command of the shortest winning route. Raises `DeadEndError` if the game cannot be won."""
    if is_won(house, state):
        return "look"
    if commands := _shortest(house, state, _routes(house, state)):
        return commands[0]
    if state.held != NOTHING:
        everywhere = range(len(house.receptacles))
        drops = ((_put(house, state.held, each),) for each in everywhere if house.accepts[each] >> state.held & 1)
        if not (commands := _shortest(house, state, drops)):
            raise DeadEndError(f"the game cannot be won: no receptacle accepts the {house.objects[state.held]}")
        for command in commands:
            state, _ = apply(house, state, command)
        if any(_routes(house, state)):
            return commands[0]
    raise DeadEndError("the game cannot be won: no object can be brought to meet the goal")


def _shortest(house: House, state: State, routes: Iterator[_Route]) -> list[str]:
    return min((_commands(house, state, route) for route in routes), key=len, default=[])


def _commands(house: House, state: State, route: _Route) -> list[str]:
    """A route's commands, with every `go to` and `open` that they need."""
    at, shut, commands = state.at, closed(house, state), []
    for receptacle, command, inside in route:
        if house.place[receptacle] != at:
            at = house.place[receptacle]
            commands.append(f"go to {house.receptacles[receptacle]}")
        if inside and shut >> receptacle & 1:
            shut ^= 1 << receptacle
            commands.append(f"open {house.receptacles[receptacle]}")
        if command:
            commands.append(command)
    return commands


def _routes(house: House, state: State) -> Iterator[_Route]:
    """Every direct route to a win. It uses the held object, or fetches one if the hand is empty."""
    sources = [
        (thing, _Visit(source, f"take {house.objects[thing]} from {house.receptacles[source]}", inside=True))
        for source, things in enumerate(state.inside)
        for thing in things
        if (house.wanted & house.pickupable) >> thing & 1
    ]
    beginnings: list[tuple[int, _Route]] = []
    if state.held == NOTHING:
        beginnings = [(thing, (take,)) for thing, take in sources]
    elif house.wanted >> state.held & 1:
        beginnings = [(state.held, ())]
    for thing, fetch in beginnings:
        source = fetch[0].receptacle if fetch else None
        if house.kind == LIGHT:
            endings = _to_lamp(house, state, thing, source)
        elif house.kind == TWO:
            endings = _to_pair(house, state, thing, source, sources)
        else:
            endings = _to_target(house, state, thing, source)
        for ending in endings:
            yield fetch + ending


def _to_lamp(house: House, state: State, thing: int, source: int | None) -> Iterator[_Route]:
    for receptacle, things in enumerate(state.inside):
        for lamp in things:
            if house.lamps >> lamp & 1 and (lamp, receptacle) != (thing, source):
                yield (_Visit(receptacle, "" if state.used >> lamp & 1 else f"use {house.objects[lamp]}"),)


def _to_target(house: House, state: State, thing: int, source: int | None) -> Iterator[_Route]:
    verb = house.treatment
    treatments: list[_Route] = [()]
    if not ready(house, state) >> thing & 1:
        treatments = [
            (_Visit(appliance, f"{verb} {house.objects[thing]} with {house.receptacles[appliance]}"),)
            for appliance, treats in enumerate(house.treats)
            if treats == verb
        ]
    for treatment, target in itertools.product(treatments, house.targets):
        if target != source and thing in state.inside[target]:
            yield treatment  # The object was in two receptacles, and is still in the target.
        elif house.accepts[target] >> thing & 1:
            yield (*treatment, _put(house, thing, target))


def _to_pair(
    house: House, state: State, thing: int, source: int | None, sources: list[tuple[int, _Visit]]
) -> Iterator[_Route]:
    for target in house.targets:
        if target == source or not house.accepts[target] >> thing & 1:
            continue
        first = _put(house, thing, target)
        if any(other != thing and house.wanted >> other & 1 for other in state.inside[target]):
            yield (first,)
        else:
            seconds = [each for each in sources if each[0] != thing and house.accepts[target] >> each[0] & 1]
            yield from ((first, take, _put(house, other, target)) for other, take in seconds)


def _put(house: House, thing: int, receptacle: int) -> _Visit:
    command = f"{house.verb} {house.objects[thing]} {house.preposition} {house.receptacles[receptacle]}"
    return _Visit(receptacle, command, inside=True)

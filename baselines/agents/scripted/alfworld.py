"""A scripted ALFWorld agent that searches the room as a person would, from observations and admissible actions alone.

The agent keeps no state. It reads the whole episode at each turn, so it can also take over from another agent.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from agentbench.rollout.agent import Turn

_NAME = r"[a-z]+ \d+"
_NAMES = re.compile(_NAME)
_SIGHT = re.compile(rf"(?:On the ({_NAME}),|The ({_NAME}) is open\. In it,) you see ([^.]*)\.")
_TAKEN = re.compile(rf"You pick up the ({_NAME}) from the ({_NAME})\.")
_PLACED = re.compile(rf"You (?:put|move) the ({_NAME}) (?:in/on|to) the ({_NAME})\.")
_TREATED = re.compile(rf"You (clean|heat|cool) the ({_NAME}) using ")
_TASK = re.compile(
    r"Your task is to: (?:(?P<look>look at|examine the)|(?P<verb>clean|heat|cool) some|(?:put|find) (?P<two>two)"
    r"|put (?:a|some)(?: (?P<state>clean|hot|cool))?) (?P<thing>[a-z]+) (?:[a-z]+ )*(?P<target>[a-z]+)\."
)
_APPLIANCES = {"clean": "sinkbasin", "heat": "microwave", "cool": "fridge"}
_UNDOES = {"heat": "cool", "cool": "heat"}

_TABLES = "coffeetable countertop desk diningtable dresser shelf sidetable"
_WITH_DOORS = ("cabinet", "drawer", "fridge", "microwave", "safe")
_LIKELY_PLACES = (
    # Each row has object types, the receptacles to search first, and those to search next. Any table comes third.
    ("apple egg potato tomato", "countertop diningtable fridge", "garbagecan microwave sinkbasin"),
    ("bread lettuce", "countertop diningtable", "fridge sinkbasin"),
    ("butterknife fork knife spatula spoon", "countertop diningtable", "drawer sinkbasin"),
    ("ladle peppershaker saltshaker", "countertop diningtable", "cabinet drawer shelf"),
    ("bowl cup mug plate", "cabinet countertop desk diningtable", "coffeemachine fridge microwave shelf sinkbasin"),
    ("kettle pan pot", "countertop stoveburner", "cabinet diningtable fridge sinkbasin"),
    ("glassbottle winebottle", "cabinet countertop diningtable", "fridge garbagecan shelf sinkbasin"),
    ("cloth dishsponge soapbar", "bathtubbasin countertop sinkbasin toilet", "cabinet cart drawer garbagecan shelf"),
    ("candle soapbottle spraybottle", "cabinet countertop toilet", "cart diningtable drawer garbagecan shelf"),
    ("tissuebox toiletpaper", "countertop toilet toiletpaperhanger", f"cabinet cart drawer garbagecan {_TABLES}"),
    ("handtowel towel", "handtowelholder towelholder", "countertop"),
    ("cd pen pencil", "desk drawer dresser sidetable", f"garbagecan safe {_TABLES}"),
    ("cellphone creditcard keychain watch", "drawer dresser sidetable", f"armchair bed safe sofa {_TABLES}"),
    (
        "baseballbat basketball book laptop pillow teddybear tennisracket",
        "bed sofa",
        "armchair desk diningtable drawer",
    ),
    ("box newspaper remotecontrol", "coffeetable diningtable sofa", "armchair drawer dresser ottoman sidetable"),
    ("statue vase wateringcan", _TABLES, "cabinet safe"),
    ("alarmclock desklamp floorlamp", "desk dresser sidetable", "shelf"),
)
_ODDS = {
    thing: dict.fromkeys(_TABLES.split(), 3) | dict.fromkeys(then.split(), 10) | dict.fromkeys(first.split(), 25)
    for things, first, then in _LIKELY_PLACES
    for thing in things.split()
}
_DEFAULT_ODDS = 0.1


class _Task(NamedTuple):
    """The goal, as parsed from the first observation."""

    thing: str
    target: str
    treatment: str | None
    copies: int
    lamp: bool


class _View(NamedTuple):
    """What the admissible actions show about the agent's surroundings."""

    here: tuple[str, ...]
    """The receptacles within reach. Several may share a location."""
    closed: tuple[str, ...]
    takeable: tuple[tuple[str, str], ...]
    """Each object that can be taken, with its receptacle."""
    lamps: tuple[str, ...]
    put_commands: Mapping[str, str]
    """For each receptacle that accepts the held object, the `put` or `move` command."""


class Heuristic:
    """An agent that searches where the object is likeliest per turn spent, and then carries out the task."""

    def act(self, turns: Sequence[Turn]) -> list[str]:
        return [_act(turn) for turn in turns]


def _act(turn: Turn) -> str:
    seen = [(step.observation, step.info) for step in turn.history] + [(turn.observation, turn.info)]
    room, _, _ = seen[0][0].partition("Your task is to: ")
    if not (found := _TASK.search(seen[0][0])):
        return str(turn.rng.choice(turn.info["admissible_actions"]))
    treatment = found["verb"] or {"hot": "heat"}.get(found["state"], found["state"])
    task = _Task(found["thing"], found["target"], treatment, 2 if found["two"] else 1, bool(found["look"]))
    planner = _Planner(task, _NAMES.findall(room))
    for observation, info in seen:
        planner.observe(observation, _view(tuple(info["admissible_actions"])))
    return planner.decide() or "look"


@lru_cache(maxsize=4096)
def _view(admissible: tuple[str, ...]) -> _View:
    names: dict[str, list[tuple[str, ...]]] = {verb: [] for verb in ("examine", "open", "take", "use")}
    put_commands = {}
    for command in admissible:
        verb = command.partition(" ")[0]
        if verb in names:
            names[verb].append(tuple(_NAMES.findall(command)))
        elif verb in ("put", "move"):
            put_commands[_NAMES.findall(command)[-1]] = command
    here, closed, lamps = (tuple(each[0] for each in names[verb]) for verb in ("examine", "open", "use"))
    return _View(here, closed, tuple((thing, place) for thing, place in names["take"]), lamps, put_commands)


def _type(name: str) -> str:
    return name.partition(" ")[0]


class _Planner:
    """What the episode has shown so far, and the choice of the next command."""

    def __init__(self, task: _Task, receptacles: Iterable[str]) -> None:
        self.task = task
        self.receptacles = sorted(receptacles, key=lambda name: (_type(name), len(name), name))
        self.view = _view(())
        self.held: str | None = None
        self.contents: dict[str, list[str]] = {}
        """The objects last seen in each receptacle that has been searched."""
        self.visited: set[str] = set()
        self.lamp_location: str | None = None
        self.treated: set[tuple[str, str]] = set()
        """Each verb, such as `heat`, with an object that it was applied to."""
        self.refusals: set[tuple[str, str]] = set()
        """Each type of receptacle, with a type of object that it does not accept."""

    def observe(self, observation: str, view: _View) -> None:
        """Update what is known with one observation."""
        if taken := _TAKEN.match(observation):
            self.held = taken[1]
            self.contents[taken[2]] = [thing for thing in self.contents.get(taken[2], ()) if thing != taken[1]]
        elif _PLACED.match(observation):
            self.held = None
        elif treated := _TREATED.match(observation):
            self.treated.add((treated[1], treated[2]))
            self.treated.discard((_UNDOES.get(treated[1], ""), treated[2]))
        elif sight := _SIGHT.search(observation):
            self.contents[sight[1] or sight[2]] = _NAMES.findall(sight[3])

        self.view = view = view._replace(here=tuple(name for name in view.here if name != self.held))
        self.visited.update(view.here)
        if view.here and any(_type(lamp) == self.task.target for lamp in view.lamps):
            self.lamp_location = view.here[0]
        for place in view.here:
            if place in view.closed:
                continue
            if self.held is None:
                # The text describes one receptacle, but the `take` commands list those beside it too.
                self.contents[place] = [thing for thing, source in view.takeable if source == place]
            elif place not in view.put_commands:
                self.refusals.add((_type(place), _type(self.held)))

    def decide(self) -> str | None:
        """The next command, or `None` if nothing is left to try."""
        task, held = self.task, self.held
        if held is None:
            return self._fetch()
        if _type(held) != task.thing:
            return self._put(self._by_odds(_type(held), self.receptacles))
        if task.lamp:
            return self._use_lamp()
        if task.treatment and (task.treatment, held) not in self.treated:
            for appliance in self._of_type(_APPLIANCES[task.treatment]):
                return (
                    f"{task.treatment} {held} with {appliance}" if appliance in self.view.here else f"go to {appliance}"
                )
        return self._put([target] if (target := self._started_target()) else self._of_type(task.target))

    def _fetch(self) -> str | None:
        target = self._started_target()
        delivered = self.contents[target] if target else []
        finds = [
            (thing, place)
            for place in self._nearest_first(self.contents)
            for thing in self.contents[place]
            if _type(thing) == self.task.thing and thing not in delivered
        ]
        for thing, place in finds:
            return self._reach(place) or f"take {thing} from {place}"
        for place in self._by_odds(self.task.thing, [name for name in self.receptacles if name not in self.contents]):
            return self._reach(place)
        return None

    def _use_lamp(self) -> str | None:
        for lamp in self.view.lamps:
            if _type(lamp) == self.task.target:
                return f"use {lamp}"
        unvisited = [name for name in self.receptacles if name not in self.visited]
        for place in [self.lamp_location] if self.lamp_location else self._by_odds(self.task.target, unvisited):
            return f"go to {place}"
        return None

    def _put(self, places: Iterable[str]) -> str | None:
        """Put the held object in the first of these receptacles that is not known to refuse its type."""
        for place in places:
            if (_type(place), _type(self.held or "")) not in self.refusals:
                return self._reach(place) or self.view.put_commands[place]
        return None

    def _reach(self, place: str) -> str | None:
        """The next step towards standing at an open receptacle, if one is needed."""
        if place not in self.view.here:
            return f"go to {place}"
        return f"open {place}" if place in self.view.closed else None

    def _started_target(self) -> str | None:
        """In a task with two objects, the target that already holds one of them."""
        if self.task.copies == 2:
            for place in self.receptacles:
                if _type(place) == self.task.target and self.task.thing in map(_type, self.contents.get(place, ())):
                    return place
        return None

    def _of_type(self, kind: str) -> list[str]:
        return self._nearest_first(name for name in self.receptacles if _type(name) == kind)

    def _nearest_first(self, places: Iterable[str]) -> list[str]:
        return sorted(places, key=self._cost)

    def _cost(self, place: str) -> float:
        """About how many turns it takes to see into a receptacle."""
        if place in self.view.here:
            return 1 if place in self.view.closed else 0.1
        return 2 if _type(place) in _WITH_DOORS and place not in self.contents else 1

    def _by_odds(self, thing: str, places: Iterable[str]) -> list[str]:
        """Sort receptacles by the chance of a find per turn spent. Those of one type share that type's odds."""
        odds, counts = _ODDS.get(thing, {}), Counter(map(_type, self.receptacles))
        return sorted(
            places, key=lambda place: self._cost(place) * counts[_type(place)] / odds.get(_type(place), _DEFAULT_ODDS)
        )

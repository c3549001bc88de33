"""TextCraft agents that see only what a model sees: the prompt, their own commands and the replies."""

import functools
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import NamedTuple

from agentbench.rollout.agent import Turn

_COUNTED = re.compile(r"([0-9]{1,100}) (.+)")
_GAINED = re.compile(r"(Got|Crafted) ([0-9]+) (?:minecraft:)?(.+)")


class _Line(NamedTuple):
    """A `craft` command."""

    output: str
    amount: int
    inputs: tuple[tuple[str, int], ...]

    @classmethod
    def parse(cls, text: str) -> "_Line":
        made, _, used = text.removeprefix("craft ").partition(" using ")
        return cls(*_counted(made), tuple(map(_counted, used.split(","))))

    def __str__(self) -> str:
        return f"craft {self.amount} {self.output} using {', '.join(f'{n} {name}' for name, n in self.inputs)}"


class _Prompt(NamedTuple):
    goal: str
    lines: tuple[_Line, ...]
    recipes: Mapping[str, Sequence[_Line]]


class _Draft(NamedTuple):
    """A plan in the making: what would be left, what must be fetched, and the crafts in order."""

    stock: Mapping[str, int]
    fetches: Mapping[str, int]
    crafts: tuple[tuple[_Line, int], ...]

    def turns(self) -> int:
        return len(self.fetches) + sum(batches for _, batches in self.crafts)


class Random:
    """Fetches a listed ingredient, copies a listed recipe, or now and then looks at the inventory."""

    def act(self, turns: Sequence[Turn]) -> list[str]:
        return [self._command(turn) for turn in turns]

    @staticmethod
    def _command(turn: Turn) -> str:
        line, kind = turn.rng.choice(_prompt(turn).lines), turn.rng.below(10)
        if kind == 0:
            return "inventory"
        name, count = turn.rng.choice(line.inputs)
        return f"get {count} {name}" if kind <= 5 else str(line)


class Heuristic:
    """Expands the goal through the listed recipes, greedily, and plans anew at every turn.

    It takes whatever no line makes for a raw material. Where fetching that is refused, it takes the name for a kind,
    and tries the listed items whose names end in it. It never repeats a refused command.
    """

    def act(self, turns: Sequence[Turn]) -> list[str]:
        return [_Planner(turn).command() for turn in turns]


class _Planner:
    def __init__(self, turn: Turn) -> None:
        self._prompt = _prompt(turn)
        self._held: Counter[str] = Counter()
        self._unfetchable: set[str] = set()
        self._refused: set[_Line] = set()
        replies = [*(step.observation for step in turn.history), turn.observation][1:]
        for step, reply in zip(turn.history, replies, strict=True):
            self._learn(step.reply.action, reply)

    def command(self) -> str:
        plan = self._obtain(self._prompt.goal, 1, _Draft(self._held, {}, ()), ())
        if plan is None or not plan.crafts:
            return "inventory"
        # Names that may be kinds come first: a refusal changes the plan, and so what else must be fetched.
        for name in sorted(plan.fetches, key=lambda name: not self._members(name)):
            return f"get {plan.fetches[name]} {name}"
        return str(plan.crafts[0][0])

    def _learn(self, action: str, reply: str) -> None:
        if gained := _GAINED.fullmatch(reply):
            self._held[gained[3].replace("_", " ")] += int(gained[2])
            if gained[1] == "Crafted":
                self._held.subtract(dict(_Line.parse(action).inputs))
        elif action.startswith("get "):
            self._unfetchable.add(_counted(action.removeprefix("get "))[0])
        elif action.startswith("craft "):
            self._refused.add(_Line.parse(action))

    def _members(self, kind: str) -> list[str]:
        return [item for item in self._prompt.recipes if item.endswith(f" {kind}")]

    def _commands(self, item: str) -> Iterator[_Line]:
        """The ways to craft an item, with members in place of the names that have turned out to be kinds."""
        for line in self._prompt.recipes[item]:
            choices = [
                [(member, count) for member in (self._members(name) if name in self._unfetchable else [name])]
                for name, count in line.inputs
            ]
            for inputs in product(*choices):
                if (command := line._replace(inputs=inputs)) not in self._refused:
                    yield command

    def _obtain(self, item: str, count: int, draft: _Draft, parents: tuple[str, ...]) -> _Draft | None:
        """The draft, extended so that `count` of the item is set aside; `None` if no way is known."""
        short = count - draft.stock.get(item, 0)
        if short <= 0:
            return draft._replace(stock={**draft.stock, item: -short})
        if item not in self._prompt.recipes:
            fetches = {**draft.fetches, item: draft.fetches.get(item, 0) + short}
            return _Draft({**draft.stock, item: 0}, fetches, draft.crafts)
        if item in parents:
            return None
        options = (self._craft(line, short, draft, (*parents, item)) for line in self._commands(item))
        return min(filter(None, options), key=_Draft.turns, default=None)

    def _craft(self, line: _Line, short: int, draft: _Draft, parents: tuple[str, ...]) -> _Draft | None:
        batches = -(-short // line.amount)
        for name, count in line.inputs:
            if (extended := self._obtain(name, count * batches, draft, parents)) is None:
                return None
            draft = extended
        stock = {**draft.stock, line.output: batches * line.amount - short}
        return _Draft(stock, draft.fetches, (*draft.crafts, (line, batches)))


def _counted(text: str) -> tuple[str, int]:
    """The name and count in `2 oak logs`. A branched episode may hold another agent's commands, so any text will do."""
    found = _COUNTED.match(text := text.strip().replace("_", " "))
    return (found[2], int(found[1])) if found else (text, 1)


def _prompt(turn: Turn) -> _Prompt:
    return _read(turn.history[0].observation if turn.history else turn.observation)


@functools.lru_cache(maxsize=1024)
def _read(observation: str) -> _Prompt:
    listed, _, goal = observation.rpartition("Goal: craft ")
    lines = tuple(_Line.parse(text) for text in listed.splitlines() if text.startswith("craft "))
    recipes: dict[str, list[_Line]] = {}
    for line in lines:
        recipes.setdefault(line.output, []).append(line)
    return _Prompt(goal.removesuffix("."), lines, recipes)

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


class _Recipe(NamedTuple):
    """A `craft` command."""

    output: str
    amount: int
    inputs: tuple[tuple[str, int], ...]

    @classmethod
    def parse(cls, text: str) -> "_Recipe":
        made, _, used = text.removeprefix("craft ").partition(" using ")
        return cls(*_name_and_count(made), tuple(map(_name_and_count, used.split(","))))

    def __str__(self) -> str:
        return f"craft {self.amount} {self.output} using {', '.join(f'{n} {name}' for name, n in self.inputs)}"


class _Prompt(NamedTuple):
    goal: str
    lines: tuple[_Recipe, ...]
    recipes: Mapping[str, Sequence[_Recipe]]


class _PartialPlan(NamedTuple):
    """A partial plan: the items that would be left over, those that must be fetched, and the crafts in order."""

    stock: Mapping[str, int]
    fetches: Mapping[str, int]
    crafts: tuple[tuple[_Recipe, int], ...]

    def turns(self) -> int:
        return len(self.fetches) + sum(batches for _, batches in self.crafts)


class Random:
    """An agent that fetches a listed ingredient, copies a listed recipe, or now and then looks at the inventory."""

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
    """An agent that greedily expands the goal through the listed recipes, and plans anew at every turn.

    An item that no listed recipe makes is taken for a raw material. If fetching it is refused, its name is taken for a
    kind such as `planks`, and the listed items whose names end in it are tried. No refused command is repeated.
    """

    def act(self, turns: Sequence[Turn]) -> list[str]:
        return [_Planner(turn).command() for turn in turns]


class _Planner:
    """The inventory and the refusals so far, rebuilt from the history, and the choice of the next command."""

    def __init__(self, turn: Turn) -> None:
        self._prompt = _prompt(turn)
        self._held: Counter[str] = Counter()
        self._unfetchable: set[str] = set()
        self._refused: set[_Recipe] = set()
        replies = [*(step.observation for step in turn.history), turn.observation][1:]
        for step, reply in zip(turn.history, replies, strict=True):
            self._learn(step.reply.action, reply)

    def command(self) -> str:
        plan = self._obtain(self._prompt.goal, 1, _PartialPlan(self._held, {}, ()), ())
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
                self._held.subtract(dict(_Recipe.parse(action).inputs))
        elif action.startswith("get "):
            self._unfetchable.add(_name_and_count(action.removeprefix("get "))[0])
        elif action.startswith("craft "):
            self._refused.add(_Recipe.parse(action))

    def _members(self, kind: str) -> list[str]:
        return [item for item in self._prompt.recipes if item.endswith(f" {kind}")]

    def _commands(self, item: str) -> Iterator[_Recipe]:
        """The ways to craft an item, with members in place of the names that have turned out to be kinds."""
        for line in self._prompt.recipes[item]:
            choices = [
                [(member, count) for member in (self._members(name) if name in self._unfetchable else [name])]
                for name, count in line.inputs
            ]
            for inputs in product(*choices):
                if (command := line._replace(inputs=inputs)) not in self._refused:
                    yield command

    def _obtain(self, item: str, count: int, partial: _PartialPlan, parents: tuple[str, ...]) -> _PartialPlan | None:
        """Extend a plan so that `count` of the item is set aside, or return `None` if no way is known."""
        short = count - partial.stock.get(item, 0)
        if short <= 0:
            return partial._replace(stock={**partial.stock, item: -short})
        if item not in self._prompt.recipes:
            fetches = {**partial.fetches, item: partial.fetches.get(item, 0) + short}
            return _PartialPlan({**partial.stock, item: 0}, fetches, partial.crafts)
        if item in parents:
            return None
        options = (self._craft(line, short, partial, (*parents, item)) for line in self._commands(item))
        return min(filter(None, options), key=_PartialPlan.turns, default=None)

    def _craft(self, line: _Recipe, short: int, partial: _PartialPlan, parents: tuple[str, ...]) -> _PartialPlan | None:
        batches = -(-short // line.amount)
        for name, count in line.inputs:
            if (extended := self._obtain(name, count * batches, partial, parents)) is None:
                return None
            partial = extended
        stock = {**partial.stock, line.output: batches * line.amount - short}
        return _PartialPlan(stock, partial.fetches, (*partial.crafts, (line, batches)))


def _name_and_count(text: str) -> tuple[str, int]:
    """The name and count in `2 oak logs`. A branched episode may hold another agent's commands, so any text will do."""
    found = _COUNTED.match(text := text.strip().replace("_", " "))
    return (found[2], int(found[1])) if found else (text, 1)


def _prompt(turn: Turn) -> _Prompt:
    return _parse_prompt(turn.history[0].observation if turn.history else turn.observation)


@functools.lru_cache(maxsize=1024)
def _parse_prompt(observation: str) -> _Prompt:
    listed, _, goal = observation.rpartition("Goal: craft ")
    lines = tuple(_Recipe.parse(text) for text in listed.splitlines() if text.startswith("craft "))
    recipes: dict[str, list[_Recipe]] = {}
    for line in lines:
        recipes.setdefault(line.output, []).append(line)
    return _Prompt(goal.removesuffix("."), lines, recipes)

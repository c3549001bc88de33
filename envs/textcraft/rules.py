"""AgentGym's rules, with its replies to the letter."""

import re

from agentbench.core.env import Outcome
from agentbench.core.unicode import drop_newer
from agentbench.envs.textcraft import state
from agentbench.envs.textcraft.book import Book
from agentbench.envs.textcraft.recipes import Amounts
from agentbench.envs.textcraft.state import MAX_DIGITS, State, refused

_COUNTED = re.compile(r"([0-9]+) (.*)")


def apply(book: Book, goal: str, inventory: Amounts, action: str) -> Outcome[State]:
    """Play one command. Only its first line is read, with its case and spaces as they are."""
    verb, _, rest = action.partition(" ")
    if verb == "get":
        if found := _COUNTED.match(rest):
            digits, text = found.groups()
            if len(digits) > MAX_DIGITS:
                return _not_executed(inventory, action, state.COUNT_TOO_LONG)
            item, count = text.replace("_", " "), int(digits)
            if item in book.base:
                return state.fetched(inventory, item, count, f"Got {count} {text}")
            return refused(inventory, f"Could not find {text}", state.kind_of(book, item))
    elif verb == "craft":
        output, using, inputs = rest.partition("\n")[0].rpartition(" using ")
        if using:
            return _craft(book, goal, inventory, action, output, inputs)
    elif verb.startswith("inventory"):
        return Outcome(State(state.listing(inventory), inventory))
    return _not_executed(inventory, action, state.NOT_A_COMMAND)


def _craft(book: Book, goal: str, inventory: Amounts, action: str, output: str, listed: str) -> Outcome[State]:
    digits, output = found.groups() if (found := _COUNTED.match(output)) else ("1", output)
    if len(digits) > MAX_DIGITS:
        return _not_executed(inventory, action, state.COUNT_TOO_LONG)
    item = output.replace("_", " ")
    inputs = []
    for part in listed.split(","):
        if not (found := _COUNTED.match(part.strip())):
            return refused(inventory, f"Wrong item format: {part.strip()}", state.NO_COUNT)
        count, text = found.groups()
        if len(count) > MAX_DIGITS:
            return _not_executed(inventory, action, state.COUNT_TOO_LONG)
        inputs.append((text.replace("_", " "), int(count)))

    held = dict(inventory)
    for name, needed in inputs:
        if held.get(name, -1) < needed:
            shown = f"Could not find enough items to craft {None if item in book.members else _item_id(item)}"
            return refused(inventory, shown, _why_not_held(book, name))
    inputs.sort()
    if recipe := book.batches.get((item, tuple(inputs))):
        return state.crafted(held, inputs, item, recipe.amount, f"Crafted {recipe.amount} {_item_id(item)}", goal)
    quoted = _quote(_item_id(item))
    fields = f"tag={quoted}, item_id=None" if item in book.members else f"tag=None, item_id={quoted}"
    shown = f"Could not find a valid recipe for ItemTagWithCount(item_tag=ItemTag({fields}), count={int(digits)})"
    return refused(inventory, shown, _why_no_recipe(book, item, [name for name, _ in inputs]))


def _not_executed(inventory: Amounts, action: str, reason: str) -> Outcome[State]:
    return refused(inventory, f"Could not execute {action}", reason)


def _why_not_held(book: Book, name: str) -> str:
    if name in book.base or name in book.recipes:
        return state.NOT_HELD
    return state.GENERIC_INGREDIENT if name in book.members else state.UNKNOWN_INGREDIENT


def _why_no_recipe(book: Book, item: str, names: list[str]) -> str:
    if item not in book.recipes:
        return state.kind_of(book, item)
    given = set(names)
    miscounted = any(given == {name for name, _ in recipe.inputs} for recipe in book.variants[item])
    return state.WRONG_COUNTS if miscounted else state.WRONG_INGREDIENTS


def _item_id(name: str) -> str:
    return "minecraft:" + name.replace(" ", "_")


def _quote(text: str) -> str:
    """`repr` as in Python 3.11. Later versions stop escaping the characters that Unicode has assigned since."""
    quoted = repr(text)
    if quoted.isascii():
        return quoted
    return quoted.translate({ord(one): ascii(one)[1:-1] for one in set(quoted) if not drop_newer(one, "")})

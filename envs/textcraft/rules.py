"""AgentGym's rules, with its replies word for word. The strict rules share the state and the reasons defined here."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from agentbench.core.env import Outcome
from agentbench.core.unicode import drop_newer
from agentbench.envs.textcraft.recipes import Amounts, RecipeBook
from agentbench.graders.crafting import crafting_success

MAX_DIGITS = 100
"""The most digits that a count may have. Python parses integers in quadratic time, up to a per-process limit."""

# The values of `info["reason"]`. They enter episode digests, so they never change.
NOT_A_COMMAND = "the action is not a get, craft or inventory command"
SEVERAL_LINES = "the action has more than one line"
COUNT_TOO_LONG = f"a count has more than {MAX_DIGITS} digits"
COUNT_ZERO = "a count is zero"
NO_COUNT = "an ingredient is not a count followed by a name"
NO_INGREDIENTS = "the command lists no ingredients"
UNKNOWN_ITEM = "there is no such item"
GENERIC_ITEM = "the name is a kind of item, not an item"
MUST_BE_CRAFTED = "the item must be crafted, not fetched"
MUST_BE_FETCHED = "the item must be fetched, not crafted"
UNKNOWN_INGREDIENT = "an ingredient is not an item"
GENERIC_INGREDIENT = "an ingredient is a kind of item, not an item"
NOT_HELD = "too little of an ingredient is held"
WRONG_INGREDIENTS = "no recipe makes the item from these ingredients"
WRONG_COUNTS = "the counts do not match the recipe"

_COUNTED = re.compile(r"([0-9]+) (.*)")


class State(NamedTuple):
    """The last observation, and the inventory in the order in which its items were gained."""

    observation: str
    inventory: Amounts = ()


def refused(inventory: Amounts, reply: str, reason: str) -> Outcome[State]:
    """The outcome of a refused command, which leaves the inventory as it is."""
    return Outcome(State(reply, inventory), reason)


def fetched(inventory: Amounts, item: str, count: int, reply: str) -> Outcome[State]:
    """The outcome of fetching a base item."""
    held = dict(inventory)
    held[item] = held.get(item, 0) + count
    return Outcome(State(reply, tuple(held.items())))


def crafted(
    held: dict[str, int], spent: Iterable[tuple[str, int]], item: str, count: int, reply: str, goal: str
) -> Outcome[State]:
    """The outcome of exchanging ingredients for an item. `held` is a copy of the inventory, and is modified."""
    for name, used in spent:
        held[name] -= used
        if not held[name]:
            del held[name]
    held[item] = held.get(item, 0) + count
    state = State(reply, tuple(held.items()))
    if item != goal:
        return Outcome(state)
    score = crafting_success({item: held[item]}, goal)
    return Outcome(state, "", score, score, bool(score), True)


def describe_inventory(inventory: Amounts) -> str:
    """The reply to `inventory`."""
    entries = "".join([f"[{item}] ({count}) " for item, count in inventory])
    return f"Inventory: {entries or 'You are not carrying anything.'}"


def wrong_kind_reason(book: RecipeBook, name: str) -> str:
    """The reason for refusing to get or craft an item that cannot be gained in that way."""
    if name in book.recipes:
        return MUST_BE_CRAFTED
    if name in book.base:
        return MUST_BE_FETCHED
    return GENERIC_ITEM if name in book.members else UNKNOWN_ITEM


def apply(book: RecipeBook, goal: str, inventory: Amounts, action: str) -> Outcome[State]:
    """Play one command. Only its first line is read, with its case and spaces as they are."""
    verb, _, rest = action.partition(" ")
    if verb == "get":
        if found := _COUNTED.match(rest):
            digits, text = found.groups()
            if len(digits) > MAX_DIGITS:
                return _not_executed(inventory, action, COUNT_TOO_LONG)
            item, count = text.replace("_", " "), int(digits)
            if item in book.base:
                return fetched(inventory, item, count, f"Got {count} {text}")
            return refused(inventory, f"Could not find {text}", wrong_kind_reason(book, item))
    elif verb == "craft":
        output, using, inputs = rest.partition("\n")[0].rpartition(" using ")
        if using:
            return _craft(book, goal, inventory, action, output, inputs)
    elif verb.startswith("inventory"):
        return Outcome(State(describe_inventory(inventory), inventory))
    return _not_executed(inventory, action, NOT_A_COMMAND)


def _craft(book: RecipeBook, goal: str, inventory: Amounts, action: str, output: str, listed: str) -> Outcome[State]:
    digits, output = found.groups() if (found := _COUNTED.match(output)) else ("1", output)
    if len(digits) > MAX_DIGITS:
        return _not_executed(inventory, action, COUNT_TOO_LONG)
    item = output.replace("_", " ")
    inputs = []
    for part in listed.split(","):
        if not (found := _COUNTED.match(part.strip())):
            return refused(inventory, f"Wrong item format: {part.strip()}", NO_COUNT)
        count, text = found.groups()
        if len(count) > MAX_DIGITS:
            return _not_executed(inventory, action, COUNT_TOO_LONG)
        inputs.append((text.replace("_", " "), int(count)))

    held = dict(inventory)
    for name, needed in inputs:
        if held.get(name, -1) < needed:
            reply = f"Could not find enough items to craft {None if item in book.members else _item_id(item)}"
            return refused(inventory, reply, _why_not_held(book, name))
    inputs.sort()
    if recipe := book.batches.get((item, tuple(inputs))):
        return crafted(held, inputs, item, recipe.amount, f"Crafted {recipe.amount} {_item_id(item)}", goal)
    quoted = _quote(_item_id(item))
    fields = f"tag={quoted}, item_id=None" if item in book.members else f"tag=None, item_id={quoted}"
    reply = f"Could not find a valid recipe for ItemTagWithCount(item_tag=ItemTag({fields}), count={int(digits)})"
    return refused(inventory, reply, _why_no_recipe(book, item, [name for name, _ in inputs]))


def _not_executed(inventory: Amounts, action: str, reason: str) -> Outcome[State]:
    return refused(inventory, f"Could not execute {action}", reason)


def _why_not_held(book: RecipeBook, name: str) -> str:
    if name in book.base or name in book.recipes:
        return NOT_HELD
    return GENERIC_INGREDIENT if name in book.members else UNKNOWN_INGREDIENT


def _why_no_recipe(book: RecipeBook, item: str, names: list[str]) -> str:
    if item not in book.recipes:
        return wrong_kind_reason(book, item)
    given = set(names)
    miscounted = any(given == {name for name, _ in recipe.inputs} for recipe in book.variants[item])
    return WRONG_COUNTS if miscounted else WRONG_INGREDIENTS


def _item_id(name: str) -> str:
    return "minecraft:" + name.replace(" ", "_")


def _quote(text: str) -> str:
    """A text's `repr` as in Python 3.11. Later versions no longer escape characters that Unicode has assigned since."""
    quoted = repr(text)
    if quoted.isascii():
        return quoted
    return quoted.translate({ord(one): ascii(one)[1:-1] for one in set(quoted) if not drop_newer(one, "")})

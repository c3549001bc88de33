"""The state of an episode, and what both kinds of rules do with it."""

from collections.abc import Iterable
from typing import NamedTuple

from agentbench.core.env import Outcome
from agentbench.envs.textcraft.book import Book
from agentbench.envs.textcraft.recipes import Amounts
from agentbench.graders.crafting import crafting_success

MAX_DIGITS = 100
"""Longer counts are refused: Python converts them in quadratic time, up to a limit that each process sets."""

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


class State(NamedTuple):
    """The last observation, and what is held in the order in which it was gained."""

    shown: str
    inventory: Amounts = ()


def refused(inventory: Amounts, shown: str, reason: str) -> Outcome[State]:
    """A turn that changes nothing."""
    return Outcome(State(shown, inventory), reason)


def fetched(inventory: Amounts, item: str, count: int, shown: str) -> Outcome[State]:
    """A turn that adds a base item."""
    held = dict(inventory)
    held[item] = held.get(item, 0) + count
    return Outcome(State(shown, tuple(held.items())))


def crafted(
    held: dict[str, int], spent: Iterable[tuple[str, int]], item: str, count: int, shown: str, goal: str
) -> Outcome[State]:
    """A turn that exchanges ingredients for an item. `held` is the caller's own copy of the inventory."""
    for name, used in spent:
        held[name] -= used
        if not held[name]:
            del held[name]
    held[item] = held.get(item, 0) + count
    state = State(shown, tuple(held.items()))
    if item != goal:
        return Outcome(state)
    score = crafting_success({item: held[item]}, goal)
    return Outcome(state, "", score, score, bool(score), True)


def listing(inventory: Amounts) -> str:
    """The reply to `inventory`."""
    entries = "".join([f"[{item}] ({count}) " for item, count in inventory])
    return f"Inventory: {entries or 'You are not carrying anything.'}"


def kind_of(book: Book, name: str) -> str:
    """The reason to give where a command's item is of the wrong kind for it."""
    if name in book.recipes:
        return MUST_BE_CRAFTED
    if name in book.base:
        return MUST_BE_FETCHED
    return GENERIC_ITEM if name in book.members else UNKNOWN_ITEM

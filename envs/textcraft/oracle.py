"""The oracle: the shortest plan from any inventory to a goal, found by branch and bound.

A plan takes one turn for each batch, and one for each base item that it must fetch. The search chooses recipes from the
highest item down. All demand for an item is therefore known when its recipes are chosen, and leftovers are shared.
"""

from collections.abc import Iterator, Mapping
from operator import attrgetter
from typing import NamedTuple

from agentbench.envs.textcraft.recipes import Amounts, Recipe, RecipeBook

MAX_EXPANSIONS = 20_000
"""The number of partial plans after which the search returns its best so far. Minecraft's recipes need fewer."""


class CraftingPlan(NamedTuple):
    """The batches to craft, and the items that they still need. A plan is complete when it needs only base items."""

    turns: int
    """The number of turns at one batch a turn. For a partial plan it is a lower bound."""
    lacking: Mapping[str, int]
    """Demand minus supply, for each item that the plan involves."""
    crafts: tuple[tuple[Recipe, int], ...] = ()
    """The recipes with their numbers of batches, in reverse order of crafting."""
    batches: int = 0


def shortest_plan(book: RecipeBook, goal: str, inventory: Amounts = (), *, enough: int = 0) -> CraftingPlan:
    """A plan with the fewest turns, or the first one found that takes at most `enough`."""
    held = dict(inventory)
    best: CraftingPlan | None = None
    stack = [CraftingPlan(1, {goal: 1})]
    expanded = 0
    while best is None or (stack and best.turns > enough and expanded < MAX_EXPANSIONS):
        partial = stack.pop()
        if best is not None and partial.turns >= best.turns:
            continue
        expanded += 1
        wanted = [(book.height[item], item) for item, count in partial.lacking.items() if count > 0]
        height, item = max(wanted, default=(0, ""))
        if height:
            options = _expand(book, partial, item, held, mix=expanded < MAX_EXPANSIONS)
            stack += sorted(options, key=attrgetter("turns"))[::-1]
        else:
            best = partial
    return best


def best_command(book: RecipeBook, goal: str, inventory: Amounts, *, in_bulk: bool) -> str:
    """The first command of a shortest plan, which fetches all base items and then crafts from the bottom up."""
    plan = shortest_plan(book, goal, inventory)
    for item, count in plan.lacking.items():
        if count > 0:
            return f"get {count} {item}"
    recipe = plan.crafts[-1][0]
    return recipe.command(sum(batches for same, batches in plan.crafts if same == recipe) if in_bulk else 1)


def _expand(
    book: RecipeBook, partial: CraftingPlan, item: str, held: Mapping[str, int], *, mix: bool
) -> Iterator[CraftingPlan]:
    """The plan extended by one batch of `item` for each recipe, or by all batches once no other recipe remains."""
    ways = book.variants[item]
    if partial.crafts and partial.crafts[-1][0].output == item:
        # Taking an item's recipes in a fixed order visits each mixture of them only once.
        ways = ways[ways.index(partial.crafts[-1][0]) :]
    for recipe in ways:
        batches = 1 if mix and recipe is not ways[-1] else -(-partial.lacking[item] // recipe.amount)
        lacking = dict(partial.lacking)
        lacking[item] -= batches * recipe.amount
        for name, count in recipe.inputs:
            lacking[name] = lacking.get(name, -held.get(name, 0)) + batches * count
        total = partial.batches + batches
        yield CraftingPlan(total + _fewest_turns(book, lacking), lacking, (*partial.crafts, (recipe, batches)), total)


def _fewest_turns(book: RecipeBook, lacking: Mapping[str, int]) -> int:
    """A lower bound on the turns for the lacking items: each is fetched, or made in its largest batches for free."""
    return sum(
        1 if item in book.base else -(-count // book.most_made[item]) for item, count in lacking.items() if count > 0
    )

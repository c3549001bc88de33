"""Recipes, and the recipe book: which recipes count, which items can be fetched, and each item's depth."""

import graphlib
import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from agentbench.core.digest import digest
from agentbench.core.errors import DataError

Amounts = tuple[tuple[str, int], ...]
"""Item names with their counts. Names are spelled as in prompts, such as `oak planks`."""

CYCLE_BASES = ("iron ingot", "gold nugget", "honey block")
"""The items that AgentGym treats as base items where two items are made from each other."""

_MAX_VARIANTS = 4096


class Recipe(NamedTuple):
    """One batch of crafting, which makes `amount` of `output` from `inputs`."""

    output: str
    amount: int
    inputs: Amounts

    def command(self, batches: int = 1) -> str:
        """The recipe as a prompt lists it, and as a player types it."""
        inputs = ", ".join(f"{count * batches} {name}" for name, count in self.inputs)
        return f"craft {self.amount * batches} {self.output} using {inputs}"


class RecipeEntry(NamedTuple):
    """A recipe with the other facts that its file states."""

    recipe: Recipe
    group: str
    """The generic name that the output counts as, such as `planks`, or ""."""
    tags: tuple[str, ...]
    """The inputs that are written as tags, not as items."""


class RecipeBook:
    """Read-only lookup tables over a set of recipes. Their order depends only on the recipes' content."""

    def __init__(self, entries: Sequence[RecipeEntry]) -> None:
        self.digest = digest(entries)
        items = {entry.recipe.output for entry in entries}
        items.update(name for entry in entries for name, _ in entry.recipe.inputs if name not in entry.tags)
        kept = _without_cycles([entry for entry in entries if not _unpacks_block(entry.recipe)], items)

        self.recipes: dict[str, list[Recipe]] = {}
        """The recipes of each craftable item, as prompts list them."""
        self.members: dict[str, list[str]] = {}
        """The items that count as each generic name."""
        for recipe in dict.fromkeys(entry.recipe for entry in kept):
            self.recipes.setdefault(recipe.output, []).append(recipe)
        for group, item in dict.fromkeys((entry.group, entry.recipe.output) for entry in kept):
            if group and group not in items:
                self.members.setdefault(group, []).append(item)
        self.bare_tags = sorted({tag for entry in kept for tag in entry.tags}.difference(self.members, items))
        """The tags without a craftable member, such as `oak logs`. They are fetched like items."""
        self.base = frozenset(items.union(self.bare_tags).difference(self.recipes))
        """The base items, which `get` accepts."""

        self.lines = {recipe: recipe.command() for recipes in self.recipes.values() for recipe in recipes}
        """Each recipe's line in a prompt."""
        self.uses: dict[str, list[str]] = {}
        """For each ingredient, the lines of the recipes that use it."""
        self.batches: dict[tuple[str, Amounts], Recipe] = {}
        """Every variant of a recipe, with members in place of generic names, by output and sorted inputs."""
        for recipe, line in self.lines.items():
            for name, _ in recipe.inputs:
                self.uses.setdefault(name, []).append(line)
            for variant in self._spell_out(recipe):
                self.batches.setdefault((variant.output, tuple(sorted(variant.inputs))), variant)
        self.variants: dict[str, list[Recipe]] = {}
        """The variants that make each item."""
        for variant in self.batches.values():
            self.variants.setdefault(variant.output, []).append(variant)
        self.most_made = {item: max(way.amount for way in ways) for item, ways in self.variants.items()}
        """The largest amount of each item that one batch makes."""

        needs = {item: [name for way in ways for name, _ in way.inputs] for item, ways in self.variants.items()}
        self.depth: dict[str, int] = {}
        """Each item's depth: 0 for a base item, and else 1 more than the deepest input of its shallowest recipe."""
        self.height: dict[str, int] = {}
        """Each item's depth by its deepest recipe, so that an item is higher than everything that can go into it."""
        for item in graphlib.TopologicalSorter(needs).static_order():
            ways = self.variants.get(item, ())
            self.depth[item] = min((1 + max(self.depth[name] for name, _ in way.inputs) for way in ways), default=0)
            self.height[item] = max((1 + self.height[name] for name in needs.get(item, ())), default=0)

    def reachable(self, goal: str) -> list[Recipe]:
        """Every recipe that can contribute to the goal, alternatives included."""
        found: list[Recipe] = []
        queue, seen = [goal], {goal}
        for item in queue:
            for recipe in self.recipes.get(item, ()):
                found.append(recipe)
                for name, _ in recipe.inputs:
                    for member in self.members.get(name, (name,)):
                        if member not in seen:
                            seen.add(member)
                            queue.append(member)
        return found

    def _spell_out(self, recipe: Recipe) -> Iterator[Recipe]:
        if not any(name in self.members for name, _ in recipe.inputs):
            yield recipe
            return
        choices = [self.members.get(name, [name]) for name, _ in recipe.inputs]
        if math.prod(map(len, choices)) > _MAX_VARIANTS:
            raise DataError(f"the recipe for {recipe.output} has over {_MAX_VARIANTS:,} variants; use fewer tags in it")
        for names in itertools.product(*choices):
            inputs: Counter[str] = Counter()
            for name, (_, count) in zip(names, recipe.inputs, strict=True):
                inputs[name] += count
            yield recipe._replace(inputs=tuple(inputs.items()))


def _unpacks_block(recipe: Recipe) -> bool:
    return len(recipe.inputs) == 1 and recipe.inputs[0][0].endswith(" block")


def _without_cycles(entries: Sequence[RecipeEntry], items: set[str]) -> list[RecipeEntry]:
    """Take the recipes in order, those of `CYCLE_BASES` last, and leave out each that would close a cycle."""
    needs: dict[str, set[str]] = {}
    for entry in entries:
        if entry.group and entry.group not in items:
            needs.setdefault(entry.group, set()).add(entry.recipe.output)
    kept = []
    for entry in sorted(entries, key=lambda entry: entry.recipe.output in CYCLE_BASES):
        inputs = {name for name, _ in entry.recipe.inputs}
        if entry.recipe.output not in _with_ingredients(inputs, needs):
            needs.setdefault(entry.recipe.output, set()).update(inputs)
            kept.append(entry)
    return kept


def _with_ingredients(names: set[str], needs: Mapping[str, set[str]]) -> set[str]:
    """These names, and everything that can go into them directly or indirectly."""
    found, level = set(names), names
    while level := {inner for name in level for inner in needs.get(name, ())} - found:
        found |= level
    return found

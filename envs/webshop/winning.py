"""Which selections of a product's options earn the full reward. The grader is the only judge."""

from functools import lru_cache

from agentbench.envs.webshop.product import Goal
from agentbench.envs.webshop.rules import Rules
from agentbench.envs.webshop.shop import Shop
from agentbench.envs.webshop.state import Selection

_Choice = tuple[str, str]


def suits(shop: Shop, goal: Goal, product: int) -> bool:
    """Whether a product has the goal's type, attributes and price, whatever its options."""
    return shop.price(product) <= goal.price_upper and _wins(shop, goal._replace(text="", options=()), product, ())


def clicks_to_win(rules: Rules, goal: Goal, product: int, held: Selection, spare: int) -> list[str] | None:
    """The labels to click before buying, when `held` is selected already; `None` if no selection wins.

    They are the values that the goal names, if those win and take at most `spare` clicks; otherwise the fewest.
    """
    shop = rules.shop
    if not suits(shop, goal, product):
        return None
    labels = _selectable(rules, product)
    named = _named(goal, labels)
    missing = [choice for choice in named if choice not in held]
    if len(missing) <= spare and _wins(shop, goal, product, tuple(dict((*held, *named)).items())):
        return [labels[choice] for choice in missing]
    for selection in _covers(_matches(rules, goal, product), held, len(goal.options)):
        if _wins(shop, goal, product, selection):
            return [labels[choice] for choice in selection if choice not in held]
    return None


@lru_cache(4096)
def _wins(shop: Shop, goal: Goal, product: int, selected: Selection) -> bool:
    return bool(shop.grade(goal, product, selected)["reward"] == 1)


def _selectable(rules: Rules, product: int) -> dict[_Choice, str]:
    """The label of each option that an action can select."""
    return {
        choice: label
        for label, choice in rules.choices(rules.shop.product(product)).items()
        if label not in rules.reserved and rules.parse(f"click[{label}]") == ("click", label, "")
    }


def _named(goal: Goal, choices: dict[_Choice, str]) -> list[_Choice]:
    """The choices that are spelt as the goal spells them, at most one in a group."""
    found: dict[str, str] = {}
    for wanted_group, wanted in goal.options:
        for group, value in choices:
            if value == wanted and wanted_group in ("", group) and group not in found:
                found[group] = value
                break
    return list(found.items())


@lru_cache(256)
def _matches(rules: Rules, goal: Goal, product: int) -> dict[str, list[tuple[str, int]]]:
    """By group, each value that meets some of the goal's options, with a bit set for each that it meets."""
    singles = [goal._replace(attributes=(), options=(option,)) for option in goal.options]
    groups: dict[str, list[tuple[str, int]]] = {}
    for group, value in _selectable(rules, product):
        met = [rules.shop.grade(single, product, ((group, value),))["r_option"] == 1 for single in singles]
        if any(met):
            groups.setdefault(group, []).append((value, sum(hit << place for place, hit in enumerate(met))))
    return groups


def _covers(groups: dict[str, list[tuple[str, int]]], held: Selection, wanted: int) -> list[Selection]:
    """For each number of clicks, from the fewest, a selection whose values meet all `wanted` options between them.

    Longer ones are kept for rules under which one value cannot stand for two options.
    """
    reached: dict[tuple[int, int], Selection] = {(0, 0): ()}
    for group, values in groups.items():
        for (clicks, met), selection in list(reached.items()):
            for value, meets in values:
                key = (clicks + ((group, value) not in held), met | meets)
                if len(reached.get(key, ())) <= len(selection):
                    reached[key] = (*selection, (group, value))
    return [reached[key] for key in sorted(reached) if key[1] == (1 << wanted) - 1]

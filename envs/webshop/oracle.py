"""WebShop's oracle. It knows the target and the true prices, but takes only actions that any agent could take.

It finds a path to a product's page, and then a selection of options that wins. Whether a selection wins is always
decided by the grader itself.
"""

import itertools
from collections.abc import Iterator, Sequence
from functools import lru_cache

from agentbench.core.errors import DeadEndError
from agentbench.envs.webshop.product import Goal, lower
from agentbench.envs.webshop.rules import BUY, NEXT, PREVIOUS, Rules, State
from agentbench.envs.webshop.shop import PAGE_SIZE, Selection, Shop

Actions = list[str]

_Choice = tuple[str, str]


_UNSEARCHABLE = str.maketrans("[]<\n", "    ")


def best_action(rules: Rules, goal: Goal, state: State, turns: int) -> str:
    """Return the first action of a plan that wins within `turns`, or else of the shortest plan found."""
    shortest: Actions | None = None
    for whole_catalogue in (False, True):
        for product in _substitutes(rules, goal) if whole_catalogue else _likely_products(rules, goal, state):
            if plan := _plan(rules, goal, state, product, turns):
                if len(plan) <= turns:
                    return plan[0]
                shortest = min(shortest or plan, plan, key=len)
        if shortest:
            return shortest[0]
    raise DeadEndError("no product that can be found earns the full reward for this goal, whatever is selected")


def _likely_products(rules: Rules, goal: Goal, state: State) -> Iterator[int]:
    """Yield the open product, the target, and then the products on this page and in the obvious searches."""
    if state.product >= 0:
        yield state.product
    yield goal.product
    shop = rules.shop
    searches = (shop.search(lower(_words(text))) for text in (_request_text(goal), shop.product(goal.product).title))
    yield from dict.fromkeys(itertools.chain(shop.shown(state.results, state.number), *searches))


def _substitutes(rules: Rules, goal: Goal) -> Sequence[int]:
    """List every product that could win with the right options. Goals that differ only in options share the list."""
    return _suitable(rules, goal._replace(text="", options=()))


@lru_cache(64)
def _suitable(rules: Rules, goal: Goal) -> Sequence[int]:
    return [product for product in range(len(rules.shop.catalogue)) if meets_all_but_options(rules.shop, goal, product)]


def _plan(rules: Rules, goal: Goal, state: State, product: int, turns: int) -> Actions | None:
    """Plan the actions that win by buying a given product, or return `None` if it cannot win."""
    here = state.product == product and (state.page == "item" or not state.results.misrouted)
    held = state.selected if here else ()
    if clicks_to_win(rules, goal, product, held, turns) is None:
        return None
    way = (
        ([] if state.page == "item" else [_click(PREVIOUS)]) if here else _path_to_product(rules, goal, state, product)
    )
    if way is None:
        return None
    labels = clicks_to_win(rules, goal, product, held, turns - len(way) - 1) or ()
    return [*way, *map(_click, labels), _click(BUY)]


def _path_to_product(rules: Rules, goal: Goal, state: State, product: int) -> Actions | None:
    """Find a short path to a product's page, through the current results or by a new search."""
    best = _browse(rules, state, product)
    for query in _queries(rules, goal, product):
        if best is not None and len(best) <= 1:
            break
        action = f"search[{query}]"
        _, argument, reason = rules.parse(action)
        if reason:
            continue
        results, _ = rules.look_up(argument, None)
        onward = _browse(rules, State("results", results), product)
        if onward is not None and (best is None or 1 + len(onward) < len(best)):
            best = [action, *onward]
    return None if best is None else [*best, _click(rules.shop.listing(product)[0])]


def _browse(rules: Rules, state: State, product: int) -> Actions | None:
    """Return the clicks that lead to the page of the current results that lists a product, or `None`."""
    results = state.results
    if state.page == "results" and product in rules.shop.shown(results, state.number):
        return []
    if state.page not in ("results", "item") or results.random or (results.misrouted and state.page == "item"):
        return None
    if product not in (hits := rules.shop.hits(results)):
        return None
    ahead = hits.index(product) // PAGE_SIZE + 1 - state.number
    return [_click(PREVIOUS)] * (state.page == "item") + [_click(NEXT if ahead > 0 else PREVIOUS)] * abs(ahead)


def _queries(rules: Rules, goal: Goal, number: int) -> Iterator[str]:
    """Yield queries that may find a product, from the obvious ones to those that need privileged knowledge."""
    product = rules.shop.product(number)
    options = " ".join(value for _, values in product.options for value in values)
    rest = " ".join((product.description, *product.bullets[:1], options))
    yield from map(
        _words, (_request_text(goal), product.title, f"{product.title} {options}", f"{product.title} {rest}", rest)
    )
    yield from dict.fromkeys(_words(f"{product.title} {rest}").split())
    yield from (f"<q> {product.query}", f"<c> {product.category}", product.asin)


def _request_text(goal: Goal) -> str:
    return goal.text.partition(", and price lower than ")[0]


def _words(text: str) -> str:
    return " ".join(text.translate(_UNSEARCHABLE).split())


def _click(label: str) -> str:
    return f"click[{lower(label)}]"


def meets_all_but_options(shop: Shop, goal: Goal, product: int) -> bool:
    """Whether a product has the goal's type, attributes and price, whatever its options."""
    return shop.price(product) <= goal.price_upper and _wins(shop, goal._replace(text="", options=()), product, ())


def clicks_to_win(rules: Rules, goal: Goal, product: int, held: Selection, max_clicks: int) -> list[str] | None:
    """Return the labels to click before buying, when `held` is already selected, or `None` if no selection wins.

    The values that the goal names are preferred, if they win and take at most `max_clicks` clicks. Otherwise the result
    is the shortest list that wins.
    """
    shop = rules.shop
    if not meets_all_but_options(shop, goal, product):
        return None
    labels = _selectable(rules, product)
    named = _named(goal, labels)
    missing = [choice for choice in named if choice not in held]
    if len(missing) <= max_clicks and _wins(shop, goal, product, tuple(dict((*held, *named)).items())):
        return [labels[choice] for choice in missing]
    for selection in _covering_selections(_matches(rules, goal, product), held, len(goal.options)):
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
    """List by group each value that meets some of the goal's options, with a bit mask of the options that it meets."""
    singles = [goal._replace(attributes=(), options=(option,)) for option in goal.options]
    groups: dict[str, list[tuple[str, int]]] = {}
    for group, value in _selectable(rules, product):
        met = [rules.shop.grade(single, product, ((group, value),))["r_option"] == 1 for single in singles]
        if any(met):
            groups.setdefault(group, []).append((value, sum(hit << place for place, hit in enumerate(met))))
    return groups


def _covering_selections(groups: dict[str, list[tuple[str, int]]], held: Selection, wanted: int) -> list[Selection]:
    """Find a selection that meets all `wanted` options for each possible number of clicks, fewest first.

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

"""A privileged shopper. It knows the target and the true prices, but takes only actions that any player could."""

import itertools
from collections.abc import Iterator, Sequence
from functools import lru_cache

from agentbench.core.errors import DeadEndError
from agentbench.envs.webshop.product import Goal
from agentbench.envs.webshop.rules import BUY, NEXT, PREVIOUS, Rules, lower
from agentbench.envs.webshop.state import PAGE_SIZE, State
from agentbench.envs.webshop.winning import clicks_to_win, suits

Plan = list[str]

_UNSEARCHABLE = str.maketrans("[]<\n", "    ")


def best_action(rules: Rules, goal: Goal, state: State, turns: int) -> str:
    """The first action of a plan that wins within `turns`, or else of the shortest one found."""
    shortest: Plan | None = None
    for far in (False, True):
        for product in _substitutes(rules, goal) if far else _nearby(rules, goal, state):
            if plan := _plan(rules, goal, state, product, turns):
                if len(plan) <= turns:
                    return plan[0]
                shortest = min(shortest or plan, plan, key=len)
        if shortest:
            return shortest[0]
    raise DeadEndError("no product that can be found earns the full reward for this goal, whatever is selected")


def _nearby(rules: Rules, goal: Goal, state: State) -> Iterator[int]:
    """The open product, the target, and then what the page and the obvious searches offer."""
    if state.product >= 0:
        yield state.product
    yield goal.product
    shop = rules.shop
    searches = (shop.search(lower(_words(text))) for text in (_wish(goal), shop.product(goal.product).title))
    yield from dict.fromkeys(itertools.chain(shop.shown(state.results, state.number), *searches))


def _substitutes(rules: Rules, goal: Goal) -> Sequence[int]:
    """Every product that the right options could make a winner. Goals that differ only in options share the list."""
    return _suitable(rules, goal._replace(text="", options=()))


@lru_cache(64)
def _suitable(rules: Rules, goal: Goal) -> Sequence[int]:
    return [product for product in range(len(rules.shop.catalogue)) if suits(rules.shop, goal, product)]


def _plan(rules: Rules, goal: Goal, state: State, product: int, turns: int) -> Plan | None:
    """A way to win by buying one product."""
    here = state.product == product and (state.page == "item" or not state.results.misrouted)
    held = state.selected if here else ()
    if clicks_to_win(rules, goal, product, held, turns) is None:
        return None
    way = ([] if state.page == "item" else [_click(PREVIOUS)]) if here else _way(rules, goal, state, product)
    if way is None:
        return None
    labels = clicks_to_win(rules, goal, product, held, turns - len(way) - 1) or ()
    return [*way, *map(_click, labels), _click(BUY)]


def _way(rules: Rules, goal: Goal, state: State, product: int) -> Plan | None:
    """The shortest way found to a product's page: through the results at hand, or by a new search."""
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


def _browse(rules: Rules, state: State, product: int) -> Plan | None:
    """The clicks that lead to the page of the present results on which a product is."""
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
    """Searches that may find a product, from those that a player would think of to those that need privilege."""
    product = rules.shop.product(number)
    options = " ".join(value for _, values in product.options for value in values)
    rest = " ".join((product.description, *product.bullets[:1], options))
    yield from map(_words, (_wish(goal), product.title, f"{product.title} {options}", f"{product.title} {rest}", rest))
    yield from dict.fromkeys(_words(f"{product.title} {rest}").split())
    yield from (f"<q> {product.query}", f"<c> {product.category}", product.asin)


def _wish(goal: Goal) -> str:
    return goal.text.partition(", and price lower than ")[0]


def _words(text: str) -> str:
    return " ".join(text.translate(_UNSEARCHABLE).split())


def _click(label: str) -> str:
    return f"click[{lower(label)}]"

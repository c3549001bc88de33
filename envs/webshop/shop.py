"""What the episodes of one configuration read: products, prices, searches and the reward, with recent ones at hand."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from agentbench.envs.webshop.catalogue import Catalogue
from agentbench.envs.webshop.goals import Goals
from agentbench.envs.webshop.loading.nouns import Nouns
from agentbench.envs.webshop.product import Goal
from agentbench.graders.shopping import shopping_reward

_KEPT = 4096
_LONGEST_KEPT_QUERY = 1024

PAGE_SIZE = 10

Selection = tuple[tuple[str, str], ...]
"""(group, value) pairs, in the order of the groups' names."""


class Results(NamedTuple):
    """What a search found. The query is not kept, since it can be a megabyte long."""

    hits: tuple[int, ...] = ()
    """The products' numbers, unless they are a whole shelf."""
    shelf: tuple[str, str] | None = None
    """`<c>` and a category, or `<q>` and a query: a list of any length, which the catalogue holds."""
    random: bool = False
    misrouted: bool = False
    """Whether upstream would take every later page for a results page, because of a word in the query."""


class Shop:
    """A catalogue with its true prices. Every method is a pure function, so environments and threads share one."""

    def __init__(self, catalogue: Catalogue, goals: Goals, nouns: Nouns | None, *, strict: bool) -> None:
        self.catalogue, self.goals, self.strict = catalogue, goals, strict
        self._nouns = nouns
        self.product = catalogue.__getitem__
        self.goal = lru_cache(_KEPT)(goals.__getitem__)
        self.listing = lru_cache(_KEPT)(self._listing)
        self.shelf = lru_cache(16)(self._shelf)
        self._recent_search = lru_cache(_KEPT)(self._search)

    def search(self, query: str) -> tuple[int, ...]:
        """The best 50 products for some words."""
        return self._recent_search(query) if len(query) <= _LONGEST_KEPT_QUERY else self._search(query)

    def hits(self, results: Results) -> Sequence[int]:
        """All products of a search, in order."""
        return self.shelf(*results.shelf) if results.shelf else results.hits

    def shown(self, results: Results, page: int) -> list[int]:
        """The products on a page of results."""
        return [int(hit) for hit in self.hits(results)[(page - 1) * PAGE_SIZE : page * PAGE_SIZE]] if page > 0 else []

    def price(self, product: int) -> float:
        """What a product costs. The strict rules show a price drawn from a range, so they cut it to whole cents."""
        price = float(self.goals.prices[product])
        drawn = not math.isnan(self.catalogue.pricing[product, 1])
        return math.floor(round(price * 100, 6)) / 100 if self.strict and drawn else price

    def grade(self, goal: Goal, product: int, selected: Selection) -> dict[str, Any]:
        """The reward for a purchase, and its parts."""
        target, bought = self.product(goal.product), self.product(product)
        named = any(group for group, _ in goal.options)
        wanted = {
            "asin": target.asin,
            "name": target.title,
            "category": target.category,
            "query": target.query,
            "product_category": target.product_category,
            "attributes": goal.attributes,
            "price_upper": goal.price_upper,
            "goal_options": dict(goal.options) if named else [value for _, value in goal.options],
        }
        table = self._nouns
        nouns = None if table is None else {target.asin: table[goal.product], bought.asin: table[product]}
        rules = "strict" if self.strict else "upstream"
        return shopping_reward(
            wanted, bought._asdict(), dict(selected), price=self.price(product), nouns=nouns, rules=rules
        )

    def _listing(self, number: int) -> tuple[str, str, str]:
        """A product's asin, title and price label."""
        product = self.product(number)
        prices = (self.price(number),) if self.strict else product.pricing
        return product.asin, product.title, " to ".join(f"${price}" for price in prices)

    def _shelf(self, command: str, name: str) -> Sequence[int]:
        return self.catalogue.in_category(name) if command == "<c>" else self.catalogue.with_query(name)

    def _search(self, query: str) -> tuple[int, ...]:
        return tuple(map(int, self.catalogue.search(query)))

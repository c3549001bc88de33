"""The read-only data behind a configuration's episodes: products, true prices, searches and the reward."""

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
"""The selected options as (group, value) pairs, sorted by group."""


class Results(NamedTuple):
    """The results of a search. The query is not kept, since it can be a megabyte long."""

    hits: tuple[int, ...] = ()
    """The numbers of the products found. It is empty if `shelf` is set."""
    shelf: tuple[str, str] | None = None
    """For a search by field, `<c>` and a category or `<q>` and a query. The catalogue holds the list of products."""
    random: bool = False
    misrouted: bool = False
    """Whether the query holds `search_results`, which makes upstream treat every later page as a results page."""


class Shop:
    """A catalogue with its goals and true prices. Its methods are pure and cached, so environments share one."""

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
        """Return a product's true price. The strict rules show a drawn price, so they cut it to whole cents."""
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

"""Where a shopper stands."""

from typing import Literal, NamedTuple

PAGE_SIZE = 10

Page = Literal["search", "results", "item", "description", "features", "reviews", "attributes", "done"]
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


class State(NamedTuple):
    """A page, and what the way there has left behind."""

    page: Page = "search"
    results: Results = Results()
    number: int = 1
    """The number of the results page that is shown, or that the product was opened from."""
    product: int = -1
    """The open product's number."""
    selected: Selection = ()
    opened: tuple[int, ...] = ()
    """The products opened since the last visit to the search page, in ascending order."""

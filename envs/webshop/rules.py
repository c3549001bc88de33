"""WebShop's page state machine: `Rules` reproduces upstream's, and `StrictRules` mends its faults."""

from collections import Counter
from collections.abc import Hashable
from typing import Literal, NamedTuple

from agentbench.core.env import Outcome
from agentbench.core.rng import Rng
from agentbench.envs.webshop.product import LONGEST_ASIN, Goal, Product, lower
from agentbench.envs.webshop.shop import PAGE_SIZE, Results, Selection, Shop

Page = Literal["search", "results", "item", "description", "features", "reviews", "attributes", "done"]


SEARCH, BACK, PREVIOUS, NEXT, BUY = "Search", "Back to Search", "< Prev", "Next >", "Buy Now"
SECTIONS: dict[str, Page] = {
    "Description": "description",
    "Features": "features",
    "Reviews": "reviews",
    "Attributes": "attributes",
}

MALFORMED = "an action is search[words] or click[label]"
UNKNOWN_VERB = "the only verbs are search and click"
MISSPELT_VERB = "the verb must be in lower case, with no space before or after it"
BRACKET_INSIDE = "there can be no [ between the brackets"
NOTHING_INSIDE = "there is nothing between the brackets"
NOT_ON_PAGE = "nothing on this page has that label"
SEARCH_BUTTON = "clicking search does nothing; use search[words]"
FIRST_PAGE = "this is the first page of results"
LAST_PAGE = "this is the last page of results"
NOTHING_TO_BUY = "buy now is only on a product's main page"
SPACED_LABEL = "there can be no space around the label"
NO_ATTRIBUTE_SEARCH = "there is no search by attribute with <a>"
NO_CATEGORY = "<c> must be followed by a category"

_BUTTONS = tuple(map(str.lower, (SEARCH, BACK, PREVIOUS, BUY, *SECTIONS)))


_RANDOM_HITS = 50


class State(NamedTuple):
    """The state of an episode: the current page, and the results and choices that led to it."""

    page: Page = "search"
    results: Results = Results()
    number: int = 1
    """The number of the results page that is shown, or that the product was opened from."""
    product: int = -1
    """The open product's number."""
    selected: Selection = ()
    opened: tuple[int, ...] = ()
    """The products opened since the last visit to the search page, in ascending order."""


class Rules:
    """Upstream's rules for what can be clicked and what an action does."""

    def __init__(self, shop: Shop, *, show_attrs: bool) -> None:
        self.shop = shop
        self.item_buttons = (*(name for name in SECTIONS if show_attrs or name != "Attributes"), BUY)
        """The buttons below a product."""
        self.reserved = frozenset(map(str.lower, (SEARCH, BACK, PREVIOUS, *self.item_buttons)))
        """The labels that never select an option."""

    def apply(self, goal: Goal, state: State, action: str, rng_key: Hashable) -> Outcome[State]:
        """Apply an action. `rng_key` seeds the draw of `search[<r>]`."""
        verb, argument, reason = self.parse(action)
        if reason:
            return Outcome(state, reason)
        if verb == "search":
            results, reason = self.look_up(argument, rng_key)
            return Outcome(state if reason else State("results", results, opened=state.opened), reason)
        if argument == SEARCH.lower():
            return Outcome(state, SEARCH_BUTTON)
        for button in self.buttons(state):
            if button.lower() == argument:
                return self._press(goal, state, button, rng_key)
        if state.page == "results" and (product := self.links(state).get(argument)) is not None:
            opened = state.opened if product in state.opened else tuple(sorted((*state.opened, product)))
            return Outcome(state._replace(page="item", product=product, opened=opened))
        if state.page == "item" and (choice := self.choices(self.shop.product(state.product)).get(argument)):
            return Outcome(state._replace(selected=tuple(sorted(dict((*state.selected, choice)).items()))))
        return Outcome(state, self.refusal(state, argument))

    @staticmethod
    def parse(action: str) -> tuple[str, str, str]:
        """Parse an action into (verb, argument, reason). The reason is "" unless the action is malformed.

        This reads what upstream's greedy `(.+)\\[(.+)\\]` matches, in linear time.
        """
        line = action.partition("\n")[0]
        close = line.rfind("]")
        start = line.rfind("[", 1, max(close - 1, 0))
        if start < 0:
            return "", "", NOTHING_INSIDE if line.startswith(("search[]", "click[]")) else MALFORMED
        verb = line[:start]
        if verb in ("search", "click"):
            return verb, lower(line[start + 1 : close]), ""
        if verb.startswith(("search[", "click[")):
            return "", "", BRACKET_INSIDE
        return "", "", MISSPELT_VERB if lower(verb.strip()) in ("search", "click") else UNKNOWN_VERB

    def look_up(self, query: str, rng_key: Hashable) -> tuple[Results, str]:
        """Run a search, and return its results and the reason why it is refused, which is "" if it is not."""
        first, space, rest = query.partition(" ")
        if first == "<a>":
            return Results(), NO_ATTRIBUTE_SEARCH
        if first == "<c>" and not space:
            return Results(), NO_CATEGORY
        if first == "<r>":
            results = Results(self._draw(rng_key), random=True)
        elif first in ("<c>", "<q>"):
            shelf = (first, (rest.partition(" ")[0] if first == "<c>" else rest).strip())
            results = Results(shelf=shelf if len(self.shop.shelf(*shelf)) else None)
        else:
            results = Results(self.shop.search(query))
        return results._replace(misrouted="search_results" in query), ""

    def buttons(self, state: State) -> tuple[str, ...]:
        """A page's buttons, in order."""
        if state.page == "results":
            return (BACK, *[PREVIOUS] * (state.number > 1), *[NEXT] * self.has_next(state))
        if state.page == "item":
            return (BACK, PREVIOUS, *self.item_buttons)
        return (SEARCH,) if state.page == "search" else () if state.page == "done" else (BACK, PREVIOUS)

    def links(self, state: State) -> dict[str, int]:
        """Map the label of each product on a results page to the product's number."""
        return {lower(self.shop.listing(hit)[0]): hit for hit in self.shop.shown(state.results, state.number)}

    def choices(self, product: Product) -> dict[str, tuple[str, str]]:
        """Map the label of each option to its (group, value). A value that two groups share goes to the later one."""
        return {value: (group, value) for group, values in product.options for value in values}

    def labels(self, product: Product) -> list[list[str]]:
        """Return the label of each value of each group of options."""
        return [list(values) for _, values in product.options]

    def clickables(self, state: State) -> tuple[str, ...]:
        """Everything that upstream lists as clickable, in its order."""
        labels = [button.lower() for button in self.buttons(state)]
        if state.page == "results":
            labels += self.links(state)
        elif state.page == "item":
            labels += self.choices(self.shop.product(state.product))
        return tuple(dict.fromkeys(labels))

    def has_next(self, state: State) -> bool:
        """Whether a results page leads on to another. Upstream's always does."""
        return True

    def refusal(self, state: State, label: str) -> str:
        """Why a label that is not on the page cannot be clicked."""
        if state.page == "results" and label in (PREVIOUS.lower(), NEXT.lower()):
            return FIRST_PAGE if label == PREVIOUS.lower() else LAST_PAGE
        if label == BUY.lower():
            return NOTHING_TO_BUY
        return SPACED_LABEL if label.strip() in self.clickables(state) else NOT_ON_PAGE

    def revisit(self, results: Results, rng_key: Hashable) -> Results:
        """Return the results to show when one of their pages is visited again. Upstream redraws random ones."""
        return results._replace(hits=self._draw(rng_key)) if results.random else results

    def _press(self, goal: Goal, state: State, button: str, rng_key: Hashable) -> Outcome[State]:
        if button == BACK:
            return Outcome(State())
        if button == BUY:
            reward = self.shop.grade(goal, state.product, state.selected)["reward"]
            return Outcome(state._replace(page="done"), "", reward, reward, reward == 1, terminated=True)
        if button in SECTIONS:
            return Outcome(state._replace(page=SECTIONS[button]))
        if state.page == "results" or state.results.misrouted:
            number = state.number + (1 if button == NEXT else -1)
        elif state.page == "item":
            number = state.number
        else:
            return Outcome(state._replace(page="item"))
        return Outcome(State("results", self.revisit(state.results, rng_key), number, opened=state.opened))

    def _draw(self, rng_key: Hashable) -> tuple[int, ...]:
        products = range(len(self.shop.catalogue))
        return tuple(Rng("webshop random page", rng_key).sample(products, min(_RANDOM_HITS, len(products))))


class StrictRules(Rules):
    """The rules under which every product can be found, every option selected, and every listed click has an effect."""

    @staticmethod
    def parse(action: str) -> tuple[str, str, str]:
        """Parse an action leniently: case and spacing do not matter, and the argument may hold brackets."""
        before, opened, rest = action.strip().partition("\n")[0].partition("[")
        inside, closed, _ = rest.rpartition("]")
        verb, argument = lower(before.strip()), _tidy(inside)
        if not (verb and opened and closed):
            return "", "", MALFORMED
        if verb not in ("search", "click"):
            return "", "", UNKNOWN_VERB
        return (verb, argument, "") if argument else ("", "", NOTHING_INSIDE)

    def look_up(self, query: str, rng_key: Hashable) -> tuple[Results, str]:
        """Run a search in which an asin finds its product, so that even one with fifty look-alikes is reachable."""
        if len(query) <= LONGEST_ASIN and query.isascii():
            for asin in (query.upper(), query):
                if (product := self.shop.catalogue.number(asin)) is not None:
                    return Results((product,)), ""
        results, reason = super().look_up(query, rng_key)
        return results._replace(misrouted=False), reason

    def buttons(self, state: State) -> tuple[str, ...]:
        return () if state.page == "search" else super().buttons(state)

    def choices(self, product: Product) -> dict[str, tuple[str, str]]:
        return {
            label: (group, value)
            for (group, values), labels in zip(product.options, self.labels(product), strict=True)
            for value, label in zip(values, labels, strict=True)
        }

    def labels(self, product: Product) -> list[list[str]]:
        """Label the options distinctly. A value that is blank, a button's name or in two groups is `group: value`.

        Values that would still read the same, as those that differ only in spacing do, are numbered.
        """
        tidied = [[_tidy(value) for value in values] for _, values in product.options]
        uses = Counter(["", *_BUTTONS, *(label for labels in tidied for label in dict.fromkeys(labels))])
        owners: dict[str, tuple[str, str]] = {}

        def distinct(group: str, value: str, plain: str) -> str:
            label = stem = plain if uses[plain] == 1 else _tidy(f"{group}: {plain}")
            count = 1
            while owners.setdefault(label, (group, value)) != (group, value):
                count += 1
                label = f"{stem} ({count})"
            return label

        return [
            [distinct(group, value, plain) for value, plain in zip(values, labels, strict=True)]
            for (group, values), labels in zip(product.options, tidied, strict=True)
        ]

    def has_next(self, state: State) -> bool:
        return state.number * PAGE_SIZE < len(self.shop.hits(state.results))

    def revisit(self, results: Results, rng_key: Hashable) -> Results:
        return results


def _tidy(text: str) -> str:
    return " ".join(lower(text).split())

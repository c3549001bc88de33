"""Upstream's page state machine."""

from collections.abc import Hashable

from agentbench.core.env import Outcome
from agentbench.core.rng import Rng
from agentbench.core.unicode import apply_pinned
from agentbench.envs.webshop.product import Goal, Product
from agentbench.envs.webshop.shop import Shop
from agentbench.envs.webshop.state import Page, Results, State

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

_RANDOM_HITS = 50


def lower(text: str) -> str:
    """The text in lower case, on every Python alike."""
    return apply_pinned(str.lower, text)


class Rules:
    """What can be clicked, and what an action does. `strict.StrictRules` overrides the steps that have faults."""

    def __init__(self, shop: Shop, *, show_attrs: bool) -> None:
        self.shop = shop
        self.item_buttons = (*(name for name in SECTIONS if show_attrs or name != "Attributes"), BUY)
        """The buttons below a product."""
        self.reserved = frozenset(map(str.lower, (SEARCH, BACK, PREVIOUS, *self.item_buttons)))
        """The labels that never select an option."""

    def apply(self, goal: Goal, state: State, action: str, chance: Hashable) -> Outcome[State]:
        """Take an action. `chance` keys what it draws."""
        verb, argument, reason = self.parse(action)
        if reason:
            return Outcome(state, reason)
        if verb == "search":
            results, reason = self.look_up(argument, chance)
            return Outcome(state if reason else State("results", results, opened=state.opened), reason)
        if argument == SEARCH.lower():
            return Outcome(state, SEARCH_BUTTON)
        for button in self.buttons(state):
            if button.lower() == argument:
                return self._press(goal, state, button, chance)
        if state.page == "results" and (product := self.links(state).get(argument)) is not None:
            opened = state.opened if product in state.opened else tuple(sorted((*state.opened, product)))
            return Outcome(state._replace(page="item", product=product, opened=opened))
        if state.page == "item" and (choice := self.choices(self.shop.product(state.product)).get(argument)):
            return Outcome(state._replace(selected=tuple(sorted(dict((*state.selected, choice)).items()))))
        return Outcome(state, self.refusal(state, argument))

    @staticmethod
    def parse(action: str) -> tuple[str, str, str]:
        """An action's verb and argument, or else why it has none.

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

    def look_up(self, query: str, chance: Hashable) -> tuple[Results, str]:
        """What a query finds, or else why it is refused."""
        first, space, rest = query.partition(" ")
        if first == "<a>":
            return Results(), NO_ATTRIBUTE_SEARCH
        if first == "<c>" and not space:
            return Results(), NO_CATEGORY
        if first == "<r>":
            results = Results(self._draw(chance), random=True)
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
        """The products on a results page, by what opens them."""
        return {lower(self.shop.listing(hit)[0]): hit for hit in self.shop.shown(state.results, state.number)}

    def choices(self, product: Product) -> dict[str, tuple[str, str]]:
        """A product's options, by what selects them. A value that two groups share goes to the later one."""
        return {value: (group, value) for group, values in product.options for value in values}

    def labels(self, product: Product) -> list[list[str]]:
        """How each value of each group is shown."""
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

    def revisit(self, results: Results, chance: Hashable) -> Results:
        """The results as they are when one of their pages is shown again."""
        return results._replace(hits=self._draw(chance)) if results.random else results

    def _press(self, goal: Goal, state: State, button: str, chance: Hashable) -> Outcome[State]:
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
        return Outcome(State("results", self.revisit(state.results, chance), number, opened=state.opened))

    def _draw(self, chance: Hashable) -> tuple[int, ...]:
        products = range(len(self.shop.catalogue))
        return tuple(Rng("webshop random page", chance).sample(products, min(_RANDOM_HITS, len(products))))

"""The state machine with upstream's faults mended."""

from collections import Counter
from collections.abc import Hashable

from agentbench.envs.webshop import rules
from agentbench.envs.webshop.product import Product
from agentbench.envs.webshop.rules import Rules, lower
from agentbench.envs.webshop.state import PAGE_SIZE, Results, State

_BUTTONS = tuple(map(str.lower, (rules.SEARCH, rules.BACK, rules.PREVIOUS, rules.BUY, *rules.SECTIONS)))
_LONGEST_ASIN = 10


class StrictRules(Rules):
    """Every product can be found, every option can be selected, and every listed click does something."""

    @staticmethod
    def parse(action: str) -> tuple[str, str, str]:
        """Case and spacing do not matter, and the argument may hold brackets."""
        before, opened, rest = action.strip().partition("\n")[0].partition("[")
        inside, closed, _ = rest.rpartition("]")
        verb, argument = lower(before.strip()), _tidy(inside)
        if not (verb and opened and closed):
            return "", "", rules.MALFORMED
        if verb not in ("search", "click"):
            return "", "", rules.UNKNOWN_VERB
        return (verb, argument, "") if argument else ("", "", rules.NOTHING_INSIDE)

    def look_up(self, query: str, chance: Hashable) -> tuple[Results, str]:
        """An asin finds its product, even one whose words do not set it apart from fifty others."""
        if len(query) <= _LONGEST_ASIN and query.isascii():
            for asin in (query.upper(), query):
                if (product := self.shop.catalogue.number(asin)) is not None:
                    return Results((product,)), ""
        results, reason = super().look_up(query, chance)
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
        """A value that is blank, or is also a button or in another group, is shown as `group: value`.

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

    def revisit(self, results: Results, chance: Hashable) -> Results:
        return results


def _tidy(text: str) -> str:
    return " ".join(lower(text).split())

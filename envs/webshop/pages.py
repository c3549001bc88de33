"""The text of each page, in both observation modes."""

import json
from collections.abc import Iterator

from agentbench.envs.webshop.rules import BACK, PREVIOUS, SEARCH, Rules, State

Piece = tuple[str, str]
"""A piece of a page: the format string that `text_rich` puts it in, and its text."""

_PLAIN = "{}"
_BUTTON, _CLICKED = "[button] {} [button_]", "[clicked button] {} [clicked button_]"
_LINK, _OPENED_LINK = "\n" + _BUTTON, "\n" + _CLICKED
_OPTION, _SELECTED_OPTION = "  " + _BUTTON, "  " + _CLICKED

_HTML_SAFE = {ord(character): f"\\u{ord(character):04x}" for character in "<>&'"}
_HTML_SPACES = " \t\n\f\r"
# Upstream's receipt has a label for every detail of the product and the goal, but leaves them all blank.
_THANKS = ("Thank you for shopping with us!", "Your code: ", "None", " (Paste it in your MTurk interface.)")
_BLANK_PRODUCT = ("attrs", "None", "category", "None", "query", "None", "product category", "None")
_BLANK_TARGET = ("asin", "options", "attrs", "price upper", "instuction text", "category", "product category", "query")


def show(rules: Rules, instruction: str, state: State, *, score: float, reason: str, rich: bool) -> str:
    """Render a page as an observation. Only the strict rules show the `reason` why an action was refused."""
    pieces = _receipt(rules, state, score) if state.page == "done" else _page(rules, instruction, state)
    shown = [(frame, text) for frame, raw in pieces if (text := _as_parsed(raw))]
    notice = [f"Invalid action: {reason}."] if reason and rules.shop.strict else []
    if not rich:
        return " [SEP] ".join(notice + [text.strip() for _, text in shown])
    clicked = [f"You have clicked {text}." for frame, text in reversed(shown) if frame == _SELECTED_OPTION]
    return "\n".join([*notice, *clicked, *(frame.format(text) for frame, text in shown), ""])


def _as_parsed(text: str) -> str:
    """Mimic upstream's parsing of its own HTML: blank text becomes one space, or nothing if it has a line feed."""
    return text if text.strip(_HTML_SPACES) else " " if text and "\n" not in text else ""


def _plain(*texts: str) -> list[Piece]:
    return [(_PLAIN, text) for text in texts]


def _page(rules: Rules, instruction: str, state: State) -> Iterator[Piece]:
    if state.page == "search":
        yield from _plain("WebShop", "Instruction: ", instruction)
        yield _BUTTON, SEARCH
        return
    yield from _plain("Instruction:", instruction)
    yield _BUTTON, BACK
    if state.page == "results":
        yield from _results(rules, state)
        return
    yield _BUTTON, PREVIOUS
    product = rules.shop.product(state.product)
    if state.page == "item":
        yield from _item(rules, state)
    elif state.page == "description":
        yield _PLAIN, product.description
    elif state.page == "features":
        yield from _plain(*(" " + bullet for bullet in product.bullets))
    elif state.page == "attributes":
        yield from _plain(*(" " + attribute for attribute in product.attributes))
        yield from _plain(product.category, product.query, product.product_category)


def _results(rules: Rules, state: State) -> Iterator[Piece]:
    shop = rules.shop
    yield _PLAIN, f"Page {state.number} (Total results: {len(shop.hits(state.results))})"
    yield from ((_BUTTON, button) for button in rules.buttons(state)[1:])
    for hit in shop.shown(state.results, state.number):
        asin, title, price = shop.listing(hit)
        yield _OPENED_LINK if hit in state.opened else _LINK, asin
        yield _PLAIN, title
        yield _PLAIN, price


def _item(rules: Rules, state: State) -> Iterator[Piece]:
    shop, selected = rules.shop, dict(state.selected)
    product = shop.product(state.product)
    # Upstream looks for each value in the page's address, which holds the selection as JSON.
    address = json.dumps(selected)
    for (group, values), labels in zip(product.options, rules.labels(product), strict=True):
        yield _PLAIN, group
        for value, label in zip(values, labels, strict=True):
            marked = selected.get(group) == value if shop.strict else f'"{value}"' in address
            yield _SELECTED_OPTION if marked else _OPTION, label
    yield from _plain(product.title, f"Price: {shop.listing(state.product)[2]}", "Rating: N.A.")
    if shop.strict and product.options:
        yield _PLAIN, "Selected: " + ("; ".join(f"{group}: {value}" for group, value in state.selected) or "nothing")
    yield from ((_BUTTON, button) for button in rules.item_buttons)


def _receipt(rules: Rules, state: State, score: float) -> Iterator[Piece]:
    options = json.dumps(dict(state.selected)).translate(_HTML_SAFE)
    yield from _plain(*_THANKS, "Purchased", "asin", rules.shop.product(state.product).asin, "options", options)
    yield from _plain(*_BLANK_PRODUCT, "Target", *_BLANK_TARGET, "Goal ", "None")
    yield from _plain("Reward", "Your score (min 0.0, max 1.0)", repr(score), "Reward Details ", "None")

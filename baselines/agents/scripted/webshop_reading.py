"""Reading WebShop as a player does: its pages in either observation mode, and its instructions."""

import functools
import math
import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from agentbench.envs.retrieval.analysis.english import ENGLISH, analyse

Groups = tuple[tuple[str, tuple[str, ...]], ...]

NEAR_MISS = 0.75
"""How much of an option is lacking if the item only has something like it."""

_BUTTON = re.compile(r"\[(?:clicked )?button_?\]")
_AMOUNT = re.compile(r"\$([0-9]+(?:\.[0-9]+)?)")
_CAP = re.compile(r", and price lower than ([0-9]+(?:\.[0-9]+)?) dollars$")
_NEXT_OPTION = re.compile(r", and (?=[^:,]{1,40}: )")
_KIND = re.compile(r"(?: \S+'s .*?| \S+ \S+?)(?= with | for |$)")
_VALUE_WORD = re.compile(r"[0-9]+(?:\.[0-9]+)?|[a-z]+(?:['-][a-z]+)*")
_CHATTER = """
    i i'd i'm i'll i've me my you your we our them ones one some any please hello hi also just only really very so
    am has have had do does can can't could should would must need want like prefer look looking find search show get
    buy order purchase shop shopping help pick choose go take use make sure come comes kind type good which what who
    without from about down along being ask color colour size flavor scent pair
"""


class Listing(NamedTuple):
    """A row of a results page."""

    asin: str
    title: str
    price: float
    """The lower end, if the page shows a range."""


class Page(NamedTuple):
    """What an observation shows."""

    kind: Literal["search", "results", "item", "details"]
    instruction: str
    listings: tuple[Listing, ...] = ()
    groups: Groups = ()
    text: str = ""


class Request(NamedTuple):
    """What an instruction asks for."""

    query: str
    words: frozenset[str]
    """The stems that describe the product."""
    features: frozenset[str]
    """Those of them that its pages should confirm. A shop's name for a kind of product is often not on them."""
    options: tuple[tuple[str, str], ...] | None
    """The named groups and values, or None if the instruction is free text."""
    text: str
    cap: float


@functools.lru_cache(maxsize=4096)
def read_page(observation: str, actions: tuple[str, ...]) -> Page:
    """Understand an observation, given the clicks that it admits."""
    parts = _BUTTON.sub("", observation).split("\n") if observation.endswith("\n") else observation.split(" [SEP] ")
    pieces = [piece for part in parts if (piece := part.strip())]
    start = pieces.index("Instruction:") + 1
    instruction, body = pieces[start], pieces[start + 1 :]
    clicks = {action[len("click[") : -1] for action in actions}
    if "back to search" not in clicks:
        return Page("search", instruction)
    if "buy now" in clicks:
        title = max(place for place, piece in enumerate(body) if piece.startswith("Price: ")) - 1
        return Page("item", instruction, groups=_groups(body[body.index("< Prev") + 1 : title], clicks))
    if any(piece.startswith("Page ") and "(Total results: " in piece for piece in body[:2]):
        rows = zip(body, body[1:], body[2:], strict=False)
        listings = tuple(
            Listing(asin.lower(), title, min(map(float, amounts)))
            for asin, title, price in rows
            if asin.lower() in clicks and price.startswith("$") and (amounts := _AMOUNT.findall(price))
        )
        return Page("results", instruction, listings)
    return Page("details", instruction, text=" ".join(body[2:]))


def _groups(pieces: Sequence[str], clicks: set[str]) -> Groups:
    groups: list[tuple[str, list[str]]] = []
    for piece in pieces:
        if piece in clicks and groups:
            groups[-1][1].append(piece)
        else:
            groups.append((piece, []))
    return tuple((name, tuple(values)) for name, values in groups if values)


@functools.lru_cache(maxsize=4096)
def stems(text: str) -> frozenset[str]:
    """The text's words, without stopwords or endings."""
    return frozenset(analyse(ENGLISH, text))


def searchable(text: str) -> str:
    """The text on one line, without the characters that mean something in a search action."""
    return " ".join(re.sub(r"[\[\]<>]", " ", text).split())


@functools.lru_cache(maxsize=1024)
def read_request(instruction: str) -> Request:
    """Take an instruction apart into words, options and a price cap."""
    priced = _CAP.search(instruction)
    text = instruction[: priced.start()] if priced else instruction
    wish, features, options = text, text, None
    if text.startswith("Find me "):
        head, colon, _ = text.partition(": ")
        cut = head.rfind(" with ") if colon else -1
        wish, named = (text[:cut], text[cut + len(" with ") :]) if cut > 0 else (text, "")
        options = tuple(part.partition(": ")[::2] for part in _NEXT_OPTION.split(named) if part)
        features = _KIND.sub("", wish, count=1)
    chatter = stems(_CHATTER)
    kept = [word for word in wish.split() if stems(word) - chatter]
    query = searchable(" ".join([*kept, *(f"{group} {value}" for group, value in options or ())]))
    cap = float(priced[1]) if priced else math.inf
    return Request(query or "product", stems(wish) - chatter, stems(features) - chatter, options, text, cap)


@functools.lru_cache(maxsize=1024)
def choose_options(request: Request, groups: Groups) -> tuple[tuple[str, ...], float]:
    """The values to click on an item page, and about how many of the named groups' values the item lacks."""
    if request.options is None:
        found = [_mentioned(request.text, values) for _, values in groups]
        return tuple(value for value in found if value), 0.0
    chosen: list[str] = []
    lacking = 0.0
    for group, wanted in request.options:
        values = dict(groups).get(group) or [value for _, values in groups for value in values]
        value = wanted if wanted in values else _mentioned(wanted, values)
        lacking += 0 if value == wanted else NEAR_MISS if value else 1
        chosen += [value] if value else []
    return tuple(chosen), lacking


def _mentioned(text: str, values: Sequence[str]) -> str | None:
    """The value that the text names most fully. It must name at least half of the value's words, and its number."""
    said = _VALUE_WORD.findall(text.lower())
    sentence = f" {' '.join(said)} "

    def fit(value: str) -> tuple[bool, float, int]:
        words = _VALUE_WORD.findall(value)
        if not words or (words[0][0].isdigit() and words[0] not in said):
            return False, 0.0, 0
        heard = [word for word in words if word in said]
        if any(word[0].isdigit() for word in words) and len(heard) > 1 and not any(word[0].isdigit() for word in heard):
            return False, 0.0, 0
        return f" {' '.join(words)} " in sentence, len(heard) / len(words), len(heard)

    best = max(values, key=fit, default=None)
    return best if best is not None and fit(best)[1] >= 0.5 else None

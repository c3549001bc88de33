"""WebShop's scripted agents. They see observations, admissible actions and their own earlier actions, and no more."""

import functools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from agentbench.envs.retrieval.analysis.english import ENGLISH, analyse
from agentbench.rollout.agent import Turn

_BACK, _BUY = "click[< prev]", "click[buy now]"
_PAGES = ("features", "description")

# These penalties count against a product, in units of one wanted word that its pages do not confirm.
_FLAW_PENALTY = 3.0
"""The penalty for a missing option, or for a price over the cap."""
_MAX_UNCONFIRMED_PENALTY = 1.5
"""The most that all unconfirmed words cost together, since a seller may just have put things differently."""
_UNOPENED_PENALTY = 0.5
_TITLE_PENALTY = 0.3
"""The penalty for each wanted word by which a title falls short of the best title on the page."""
_FREE_TITLE_PENALTY = 1.0
"""The further penalty for each such word if the instruction is free text."""
_RANK_PENALTY = 0.05

OptionGroups = tuple[tuple[str, tuple[str, ...]], ...]
"""An item's option groups, each as its name and its values."""

_NEAR_MISS = 0.75
"""The share of an option that counts as lacking if the item only has a similar value."""

_BUTTON = re.compile(r"\[(?:clicked )?button_?\]")
_AMOUNT = re.compile(r"\$([0-9]+(?:\.[0-9]+)?)")
_CAP = re.compile(r", and price lower than ([0-9]+(?:\.[0-9]+)?) dollars$")
_NEXT_OPTION = re.compile(r", and (?=[^:,]{1,40}: )")
_KIND = re.compile(r"(?: \S+'s .*?| \S+ \S+?)(?= with | for |$)")
_VALUE_WORD = re.compile(r"[0-9]+(?:\.[0-9]+)?|[a-z]+(?:['-][a-z]+)*")
_FILLER_WORDS = """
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
    groups: OptionGroups = ()
    text: str = ""


class Request(NamedTuple):
    """What an instruction asks for."""

    query: str
    words: frozenset[str]
    """The stems that describe the product."""
    features: frozenset[str]
    """The stems that a product's pages should confirm. They often lack the shop's name for the kind of product."""
    options: tuple[tuple[str, str], ...] | None
    """The named groups and values, or None if the instruction is free text."""
    text: str
    cap: float


class Random:
    """An agent that searches for a few of the instruction's words, and clicks at random."""

    def act(self, turns: Sequence[Turn]) -> list[str]:
        return [self._action(turn) for turn in turns]

    @staticmethod
    def _action(turn: Turn) -> str:
        page = read_page(turn.observation, tuple(turn.info["admissible_actions"]))
        if page.kind != "search":
            return str(turn.rng.choice(turn.info["admissible_actions"]))
        words = read_request(page.instruction).query.split()
        return f"search[{' '.join(turn.rng.sample(words, turn.rng.between(1, min(4, len(words)))))}]"


class Heuristic:
    """An agent that searches, reads the likeliest affordable hits, and buys the first that fits, or else the best."""

    def act(self, turns: Sequence[Turn]) -> list[str]:
        return [_Planner(turn).action() for turn in turns]


@dataclass(eq=False)
class _Product:
    """What is known of one product."""

    listing: Listing
    groups: OptionGroups | None = None
    """The product's options, or `None` until its page has been opened."""
    read: dict[str, frozenset[str]] = field(default_factory=dict)
    """The stems on each sub-page that has been read."""


class _Planner:
    """One episode so far, rebuilt from its history, so that the agent keeps no state and can resume anywhere."""

    def __init__(self, turn: Turn) -> None:
        self.turns_left = turn.turns_left
        self.products: dict[str, _Product] = {}
        self.current: _Product | None = None
        self.clicked: list[str] = []
        self.searched = False
        self.shown: list[_Product] = []
        views = [*((step.observation, step.info) for step in turn.history), (turn.observation, turn.info)]
        actions = ["", *(str(step.reply.action) for step in turn.history)]
        for action, (observation, info) in zip(actions, views, strict=True):
            self.page = read_page(observation, tuple(info["admissible_actions"]))
            if info["valid"]:
                self._record(action.partition("[")[2].rpartition("]")[0].lower())
        self.request = read_request(self.page.instruction)

    def _record(self, argument: str) -> None:
        """Record what the current page shows. `argument` is that of the action which led to the page."""
        if self.page.kind == "results":
            self.current, self.clicked = None, []
            self.searched = True
            for listing in self.page.listings:
                self.products.setdefault(listing.asin, _Product(listing))
            self.shown = [self.products[listing.asin] for listing in self.page.listings]
        elif self.page.kind == "item":
            self.current = self.current or self.products.get(argument)
            self.clicked.append(argument)
            if self.current:
                self.current.groups = self.page.groups
        elif self.page.kind == "details" and self.current:
            self.current.read[argument] = stems(self.page.text)

    def action(self) -> str:
        """Choose the next action."""
        if self.page.kind == "search":
            # A second search only follows one that found nothing, so it casts the widest net.
            return f"search[{searchable(self.page.instruction) if self.searched else self.request.query}]"
        if self.page.kind == "details":
            return _BACK
        if self.page.kind == "results":
            best = self._best(self.turns_left)
            return f"click[{best.listing.asin}]" if best else "click[back to search]"
        return self._on_item()

    def _on_item(self) -> str:
        """On an item page, choose between reading on, going back for a better product, and buying this one."""
        chosen, _ = choose_options(self.request, self.page.groups)
        to_click = [value for value in chosen if value not in self.clicked]
        if self.current and len(to_click) == len(chosen):
            here, alternative = self.current, self._best(self.turns_left - 1, excluding=self.current)
            # Search has ranked the hits by their descriptions, so one of those is enough to read.
            described = any("description" in product.read for product in self.shown)
            unread = [page for page in _PAGES[: 1 if described else 2] if page not in here.read]
            # Reading is worth its two turns only if there will still be time to act on what it shows.
            has_time = (
                len(chosen) + 3 <= self.turns_left and self._best(self.turns_left - 3, excluding=here) is not None
            )
            if unread and has_time and self._lacking(here) < _NEAR_MISS and self._unconfirmed(here):
                return f"click[{unread[0]}]"
            if alternative and self._penalty(alternative) < self._penalty(here):
                return _BACK
        return f"click[{to_click[0]}]" if to_click and self.turns_left > 1 else _BUY

    def _best(self, turns: int, excluding: _Product | None = None) -> _Product | None:
        """The likeliest of the listed products that can be bought, with options, in `turns` from the results page."""
        others = [product for product in self.shown if product is not excluding]
        in_time = [product for product in others if 2 + self._clicks(product) <= turns]
        return min(in_time or ([] if excluding else others), key=self._penalty, default=None)

    def _clicks(self, product: _Product) -> int:
        """How many options the product needs selected. An unopened one is taken to be like those seen."""
        if product.groups is not None:
            return len(choose_options(self.request, product.groups)[0])
        if self.request.options is not None:
            return len(self.request.options)
        return max((self._clicks(other) for other in self.shown if other.groups is not None), default=0)

    def _unconfirmed(self, product: _Product) -> frozenset[str]:
        """The wanted words that a product has not shown. Until its description is read, another hit's stands in."""
        words = self.request.features - stems(product.listing.title)
        for other in self.shown:
            if other.groups is not None and self.request.options is None:
                words -= stems(" ".join(name + " " + " ".join(values) for name, values in other.groups))
            if "description" not in product.read:
                words -= other.read.get("description", frozenset())
        return words.difference(*product.read.values())

    def _penalty(self, product: _Product) -> float:
        """Estimate how far a product is from what was asked for, in units of one unconfirmed word."""
        penalty = _FLAW_PENALTY * (product.listing.price > self.request.cap)
        # In free text the title is the best sign of the right product. Elsewhere it only guides where to look.
        shortfall = max(map(self._title_fit, self.shown)) - self._title_fit(product)
        if self.request.options is None:
            penalty += _FREE_TITLE_PENALTY * shortfall
        if product.groups is None:
            # The more of the opened products lacked an option, the likelier it is that this one does.
            misses = [self._lacking(each) for each in self.shown if each.groups is not None]
            penalty += _UNOPENED_PENALTY + math.fsum(misses) / (len(misses) + 1)
        else:
            penalty += _FLAW_PENALTY * self._lacking(product)
        if product.read:
            gaps = [self._unconfirmed(other) for other in self.shown if other.read]
            # Where products differ, the words that all of them lack are likely no feature at all.
            noise = frozenset.intersection(*gaps) if len(set(gaps)) > 1 else frozenset()
            return penalty + min(len(self._unconfirmed(product) - noise), _MAX_UNCONFIRMED_PENALTY)
        return penalty + _TITLE_PENALTY * shortfall + _RANK_PENALTY * self.shown.index(product)

    def _lacking(self, product: _Product) -> float:
        """About how many of the wanted options an opened product lacks."""
        chosen, lacking = choose_options(self.request, product.groups or ())
        if self.request.options is not None:
            return lacking
        # Free text shows that it names an option only when some product offers that.
        return max(self._clicks(each) for each in self.shown if each.groups is not None) - len(chosen)

    def _title_fit(self, product: _Product) -> int:
        return len(self.request.words & stems(product.listing.title))


@functools.lru_cache(maxsize=4096)
def read_page(observation: str, actions: tuple[str, ...]) -> Page:
    """Parse an observation of either mode, given its admissible actions."""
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


def _groups(pieces: Sequence[str], clicks: set[str]) -> OptionGroups:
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
    """Parse an instruction into words, options and a price cap."""
    priced = _CAP.search(instruction)
    text = instruction[: priced.start()] if priced else instruction
    wish, features, options = text, text, None
    if text.startswith("Find me "):
        head, colon, _ = text.partition(": ")
        cut = head.rfind(" with ") if colon else -1
        wish, named = (text[:cut], text[cut + len(" with ") :]) if cut > 0 else (text, "")
        options = tuple(part.partition(": ")[::2] for part in _NEXT_OPTION.split(named) if part)
        features = _KIND.sub("", wish, count=1)
    filler = stems(_FILLER_WORDS)
    kept = [word for word in wish.split() if stems(word) - filler]
    query = searchable(" ".join([*kept, *(f"{group} {value}" for group, value in options or ())]))
    cap = float(priced[1]) if priced else math.inf
    return Request(query or "product", stems(wish) - filler, stems(features) - filler, options, text, cap)


@functools.lru_cache(maxsize=1024)
def choose_options(request: Request, groups: OptionGroups) -> tuple[tuple[str, ...], float]:
    """The values to click on an item page, and about how many of the named groups' values the item lacks."""
    if request.options is None:
        found = [_mentioned(request.text, values) for _, values in groups]
        return tuple(value for value in found if value), 0.0
    chosen: list[str] = []
    lacking = 0.0
    for group, wanted in request.options:
        values = dict(groups).get(group) or [value for _, values in groups for value in values]
        value = wanted if wanted in values else _mentioned(wanted, values)
        lacking += 0 if value == wanted else _NEAR_MISS if value else 1
        chosen += [value] if value else []
    return tuple(chosen), lacking


def _mentioned(text: str, values: Sequence[str]) -> str | None:
    """The value that the text names most fully. It must name at least half of the value's words, and its number."""
    text_words = _VALUE_WORD.findall(text.lower())
    sentence = f" {' '.join(text_words)} "

    def fit(value: str) -> tuple[bool, float, int]:
        words = _VALUE_WORD.findall(value)
        if not words or (words[0][0].isdigit() and words[0] not in text_words):
            return False, 0.0, 0
        matched = [word for word in words if word in text_words]
        if (
            any(word[0].isdigit() for word in words)
            and len(matched) > 1
            and not any(word[0].isdigit() for word in matched)
        ):
            return False, 0.0, 0
        return f" {' '.join(words)} " in sentence, len(matched) / len(words), len(matched)

    best = max(values, key=fit, default=None)
    return best if best is not None and fit(best)[1] >= 0.5 else None

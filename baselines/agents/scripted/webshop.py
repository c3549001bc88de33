"""WebShop's scripted agents. They see observations, admissible actions and their own earlier actions, and no more."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from agentbench.baselines.agents.scripted.webshop_reading import (
    NEAR_MISS,
    Groups,
    Listing,
    Page,
    choose_options,
    read_page,
    read_request,
    searchable,
    stems,
)
from agentbench.rollout.agent import Turn

_BACK, _BUY = "click[< prev]", "click[buy now]"
_PAGES = ("features", "description")

# What speaks against a product, in units of one wanted word that its pages do not confirm.
_FLAW = 3.0
"""A missing option, or a price over the cap."""
_MOST_UNCONFIRMED = 1.5
"""All unconfirmed words together: a seller may just have put things differently."""
_UNOPENED = 0.5
_TITLE_WORD = 0.3
"""Each wanted word by which its title falls short of the best title on the page."""
_FREE_TITLE_WORD = 1.0
"""What each such word adds if the instruction is free text."""
_RANK = 0.05


class Random:
    """Searches for a few of the instruction's words, and clicks at random."""

    def act(self, turns: Sequence[Turn]) -> list[str]:
        return [self._action(turn) for turn in turns]

    @staticmethod
    def _action(turn: Turn) -> str:
        page = _page(turn.observation, turn.info)
        if page.kind != "search":
            return str(turn.rng.choice(turn.info["admissible_actions"]))
        words = read_request(page.instruction).query.split()
        return f"search[{' '.join(turn.rng.sample(words, turn.rng.between(1, min(4, len(words)))))}]"


class Heuristic:
    """Searches, opens the likeliest affordable hits in turn, reads them, and buys the first that fits, or the best."""

    def act(self, turns: Sequence[Turn]) -> list[str]:
        return [_Visit(turn).action() for turn in turns]


@dataclass(eq=False)
class _Notes:
    """What is known of one product."""

    listing: Listing
    groups: Groups | None = None
    """None until its page has been opened."""
    read: dict[str, frozenset[str]] = field(default_factory=dict)
    """The stems on each sub-page that has been read."""


def _page(observation: str, info: Mapping[str, Any]) -> Page:
    return read_page(observation, tuple(info["admissible_actions"]))


class _Visit:
    """One episode so far, rebuilt from its history, so that the agent keeps no state and can resume anywhere."""

    def __init__(self, turn: Turn) -> None:
        self.left = turn.turns_left
        self.notes: dict[str, _Notes] = {}
        self.current: _Notes | None = None
        self.clicked: list[str] = []
        self.searched = False
        self.shown: list[_Notes] = []
        views = [*((step.observation, step.info) for step in turn.history), (turn.observation, turn.info)]
        actions = ["", *(str(step.reply.action) for step in turn.history)]
        for action, (observation, info) in zip(actions, views, strict=True):
            self.page = _page(observation, info)
            if info["valid"]:
                self._note(action.partition("[")[2].rpartition("]")[0].lower())
        self.request = read_request(self.page.instruction)

    def _note(self, argument: str) -> None:
        if self.page.kind == "results":
            self.current, self.clicked = None, []
            self.searched = True
            for listing in self.page.listings:
                self.notes.setdefault(listing.asin, _Notes(listing))
            self.shown = [self.notes[listing.asin] for listing in self.page.listings]
        elif self.page.kind == "item":
            self.current = self.current or self.notes.get(argument)
            self.clicked.append(argument)
            if self.current:
                self.current.groups = self.page.groups
        elif self.page.kind == "details" and self.current:
            self.current.read[argument] = stems(self.page.text)

    def action(self) -> str:
        """The next move."""
        if self.page.kind == "search":
            # A second search only follows one that found nothing, so it casts the widest net.
            return f"search[{searchable(self.page.instruction) if self.searched else self.request.query}]"
        if self.page.kind == "details":
            return _BACK
        if self.page.kind == "results":
            best = self._best(self.left)
            return f"click[{best.listing.asin}]" if best else "click[back to search]"
        return self._on_item()

    def _on_item(self) -> str:
        chosen, _ = choose_options(self.request, self.page.groups)
        to_click = [value for value in chosen if value not in self.clicked]
        if self.current and len(to_click) == len(chosen):
            here, rival = self.current, self._best(self.left - 1, but=self.current)
            # Search has ranked the hits by their descriptions, so one of those is enough to read.
            described = any("description" in notes.read for notes in self.shown)
            unread = [page for page in _PAGES[: 1 if described else 2] if page not in here.read]
            # Reading is worth its two turns only if there will still be time to act on what it shows.
            has_time = len(chosen) + 3 <= self.left and self._best(self.left - 3, but=here) is not None
            if unread and has_time and self._lacking(here) < NEAR_MISS and self._unconfirmed(here):
                return f"click[{unread[0]}]"
            if rival and self._doubt(rival) < self._doubt(here):
                return _BACK
        return f"click[{to_click[0]}]" if to_click and self.left > 1 else _BUY

    def _best(self, turns: int, but: _Notes | None = None) -> _Notes | None:
        """The likeliest of the listed products that can be bought, with options, in `turns` from the results page."""
        others = [notes for notes in self.shown if notes is not but]
        in_time = [notes for notes in others if 2 + self._clicks(notes) <= turns]
        return min(in_time or ([] if but else others), key=self._doubt, default=None)

    def _clicks(self, notes: _Notes) -> int:
        """How many options the product needs selected. An unopened one is taken to be like those seen."""
        if notes.groups is not None:
            return len(choose_options(self.request, notes.groups)[0])
        if self.request.options is not None:
            return len(self.request.options)
        return max((self._clicks(other) for other in self.shown if other.groups is not None), default=0)

    def _unconfirmed(self, notes: _Notes) -> frozenset[str]:
        """The wanted words that the product has not shown. What a like product's description says is taken on trust."""
        words = self.request.features - stems(notes.listing.title)
        for other in self.shown:
            if other.groups is not None and self.request.options is None:
                words -= stems(" ".join(name + " " + " ".join(values) for name, values in other.groups))
            if "description" not in notes.read:
                words -= other.read.get("description", frozenset())
        return words.difference(*notes.read.values())

    def _doubt(self, notes: _Notes) -> float:
        """About how far the product is from what was asked for, in unconfirmed words."""
        doubt = _FLAW * (notes.listing.price > self.request.cap)
        # In free text the title is the best sign of the right product. Elsewhere it only guides where to look.
        shortfall = max(map(self._title_fit, self.shown)) - self._title_fit(notes)
        if self.request.options is None:
            doubt += _FREE_TITLE_WORD * shortfall
        if notes.groups is None:
            # The more of the opened products lacked an option, the likelier it is that this one does.
            misses = [self._lacking(each) for each in self.shown if each.groups is not None]
            doubt += _UNOPENED + math.fsum(misses) / (len(misses) + 1)
        else:
            doubt += _FLAW * self._lacking(notes)
        if notes.read:
            gaps = [self._unconfirmed(other) for other in self.shown if other.read]
            # Where products differ, the words that all of them lack are likely no feature at all.
            noise = frozenset.intersection(*gaps) if len(set(gaps)) > 1 else frozenset()
            return doubt + min(len(self._unconfirmed(notes) - noise), _MOST_UNCONFIRMED)
        return doubt + _TITLE_WORD * shortfall + _RANK * self.shown.index(notes)

    def _lacking(self, notes: _Notes) -> float:
        chosen, lacking = choose_options(self.request, notes.groups or ())
        if self.request.options is not None:
            return lacking
        # Free text shows that it names an option only when some product offers that.
        return max(self._clicks(each) for each in self.shown if each.groups is not None) - len(chosen)

    def _title_fit(self, notes: _Notes) -> int:
        return len(self.request.words & stems(notes.listing.title))

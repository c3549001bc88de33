"""Search-R1's protocol as pure functions. The caller runs the searches, so that it can batch them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from agentbench.core.env import Outcome
from agentbench.envs.retrieval import Hit
from agentbench.envs.searchqa.reward import RewardFunction
from agentbench.envs.searchqa.splits import Task
from agentbench.graders.qa import ParsedReply

_OPEN, _CLOSE = "\n\n<information>", "</information>\n\n"
_MARKUP = re.compile(r"<(?=/?(?:think|search|information|answer)>|\|)", re.IGNORECASE | re.ASCII)
_ELLIPSIS = "..."


class State(NamedTuple):
    """The state of an episode."""

    shown: str = ""
    """The observation that followed the last reply."""
    passages: tuple[str, ...] = ()
    """The ids of the passages that the last reply retrieved."""
    shortened: bool = False
    well_formed: bool = True
    """Whether every reply so far was well formed."""
    hops_done: int = 0
    """A bit for each of the task's hops whose query was made, or whose passage was shown whole."""


@dataclass(frozen=True, kw_only=True)
class Rules:
    """The protocol under one configuration. `last` says that a move is made on the final turn."""

    reward_function: RewardFunction
    strict: bool
    reminder: str
    max_observation_chars: int | None

    def refusal(self, move: ParsedReply, *, last: bool) -> str:
        """Say why a move is invalid, or return "" if it is valid."""
        if move.kind is None:
            return "the reply has no complete <search> or <answer> pair"
        if move.kind == "search" and last:
            return "the last turn is for the answer, so no search is run"
        return f"the {move.kind} is empty" if self.strict and not move.content else ""

    def searches(self, move: ParsedReply, *, last: bool) -> bool:
        """Whether `apply` needs the hits for a move's query."""
        return move.kind == "search" and not self.refusal(move, last=last)

    def apply(self, task: Task, state: State, move: ParsedReply, hits: Sequence[Hit], *, last: bool) -> Outcome[State]:
        """Apply a move, given the hits for its query, and return the outcome."""
        if reason := self.refusal(move, last=last):
            return Outcome(State("" if last else self.reminder, well_formed=False, hops_done=state.hops_done), reason)
        well_formed = state.well_formed and move.well_formed
        if move.kind == "answer":
            reward, right = self.reward_function.score(move.content, task.golds, well_formed=well_formed)
            after = State(well_formed=well_formed, hops_done=state.hops_done)
            return Outcome(after, reward=reward, score=reward, success=right, terminated=True)
        shown, shortened = render(hits, escape=self.strict, limit=self.max_observation_chars)
        passages = tuple(hit.id for hit in hits)
        done = state.hops_done
        for place, hop in enumerate(task.hops):
            if hop.query == move.content or (hop.passage in passages and not shortened):
                done |= 1 << place
        return Outcome(State(shown, passages, shortened, well_formed, done))


def render(hits: Sequence[Hit], *, escape: bool = False, limit: int | None = None) -> tuple[str, bool]:
    """Format hits as Search-R1 shows them. Also return whether they had to be shortened to `limit` characters.

    `escape` keeps passages from posing as protocol tags or a chat template's tokens.
    """
    heads = [f"Doc {number}(Title: {hit.title}) " for number, hit in enumerate(hits, 1)]
    texts = [hit.text for hit in hits]
    if escape:
        heads, texts = ([_MARKUP.sub("&lt;", part) for part in parts] for parts in (heads, texts))
    whole = _wrap(heads, texts)
    if limit is None or len(whole) <= limit:
        return whole, False
    room = limit - len(_OPEN) - len(_CLOSE)
    kept = 0
    while kept < len(heads) and len(heads[kept]) + len(_ELLIPSIS) + 1 <= room:
        room -= len(heads[kept]) + len(_ELLIPSIS) + 1
        kept += 1
    # Short passages are served first, so that what they leave of their share goes to the long ones.
    for served, place in enumerate(sorted(range(kept), key=lambda place: len(texts[place]))):
        texts[place] = _cut(texts[place], room // (kept - served) + len(_ELLIPSIS))
        room -= len(texts[place]) - len(_ELLIPSIS)
    return _wrap(heads[:kept], texts[:kept]), True


def _wrap(heads: Sequence[str], texts: Sequence[str]) -> str:
    return _OPEN + "\n".join(head + text for head, text in zip(heads, texts, strict=True)).strip() + _CLOSE


def _cut(text: str, size: int) -> str:
    """Shorten a text to at most `size` characters, ending after a whole word where there is one."""
    if len(text) <= size:
        return text
    size -= len(_ELLIPSIS)
    return (text[: size + 1].rpartition(" ")[0] or text[:size]) + _ELLIPSIS

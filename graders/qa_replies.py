"""Search-R1's tags: the action in a reply, and the reward for an episode's replies. Everything takes linear time."""

import re
from collections.abc import Iterable
from typing import Literal, NamedTuple

from agentbench.graders.qa import Golds, checked_golds, checked_text, qa_em

STOP = ("</search>", "</answer>")
_ACTIONS: tuple[Literal["search", "answer"], ...] = ("search", "answer")
_TAG = re.compile("(</?(?:think|search|information|answer)>)")
_SHAPES = [["<think>", "</think>", f"<{kind}>", f"</{kind}>"] for kind in _ACTIONS]


class Move(NamedTuple):
    """What a reply does."""

    kind: Literal["search", "answer"] | None
    content: str
    well_formed: bool
    """It is one thought and then one action, with only white space around them."""


def parse_reply(reply: str) -> Move:
    """Cut a reply after its first `</search>`, or failing that `</answer>`, and take the leftmost complete pair."""
    for stop in STOP:
        if (end := reply.find(stop)) >= 0:
            reply = reply[: end + len(stop)]
            break
    pairs = []
    for kind in _ACTIONS:
        before, _, rest = reply.partition(f"<{kind}>")
        content, closed, _ = rest.partition(f"</{kind}>")
        if closed:
            pairs.append((len(before), kind, content))
    if not pairs:
        return Move(None, "", False)
    _, kind, content = min(pairs)
    parts = _TAG.split(reply, maxsplit=4)
    return Move(kind, content.strip(), parts[1::2] in _SHAPES and not "".join(parts[::4]).strip())


def format_reward(*, right: bool, well_formed: bool) -> float:
    """Search-R1's v0.3 reward for an episode that ended in an answer."""
    if right:
        return 1.0 if well_formed else 0.8
    return 0.2 if well_formed else 0.1


def qa_format_reward(replies: str | Iterable[str], golds: Golds) -> float:
    """Search-R1's format reward: 1.0 right and well formed, 0.8 right only, 0.2 well formed only, 0.1 neither.

    `replies` is what the agent wrote at each turn, without prompt or passages, so that nothing else can be taken for
    its answer. The first answer ends the episode. Without one the reward is 0.
    """
    wanted = checked_golds(golds)
    well_formed = True
    for reply in [replies] if isinstance(replies, str) else replies:
        move = parse_reply(checked_text(reply))
        well_formed &= move.well_formed
        if move.kind == "answer":
            return format_reward(right=bool(qa_em(move.content, wanted)), well_formed=well_formed)
    return 0.0

"""Passages as Search-R1 shows them."""

import re
from collections.abc import Sequence

from agentbench.envs.retrieval import Hit

_OPEN, _CLOSE = "\n\n<information>", "</information>\n\n"
_MARKUP = re.compile(r"<(?=/?(?:think|search|information|answer)>|\|)", re.IGNORECASE | re.ASCII)
_ELLIPSIS = "..."


def render(hits: Sequence[Hit], *, escape: bool = False, limit: int | None = None) -> tuple[str, bool]:
    """The observation for a search, and whether it had to be shortened to `limit` characters.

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
    """At most `size` characters, ending after a whole word where there is one."""
    if len(text) <= size:
        return text
    size -= len(_ELLIPSIS)
    return (text[: size + 1].rpartition(" ")[0] or text[:size]) + _ELLIPSIS

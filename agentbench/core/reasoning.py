"""Finding a model's reasoning in its reply, so that tags which it quotes there are not taken for its action."""

import functools
import re
from collections.abc import Callable

Span = tuple[int, int]

_TAG_START = re.compile(r"<(?=/?\w+>)")


@functools.cache
def _marks(tag: str) -> re.Pattern[str]:
    name, between = re.escape(tag), r"[ `'\",./…]{0,9}"
    return re.compile(
        # A block opens at the start of a line or after another tag. Elsewhere the tag may only be talked about.
        rf"(?:^|(?<=>))[ \t]{{0,9}}(?P<open><{name}>)"
        rf"|<{name}>{between}(?:and|or|to)?{between}</{name}>"
        rf"|(?P<in_text><{name}>)|(?P<close></{name}>)",
        re.MULTILINE,
    )


def reasoning_spans(text: str, tag: str | None) -> list[Span]:
    """The (start, end) of each block of reasoning, with its tags. A block that is never closed runs to the end.

    A closing tag that no opening tag matches makes all before it reasoning. Either the chat template opened the block
    at the end of the prompt, or an earlier closing tag was a quotation. A spare one at the very end is ignored.

    An opening tag in the middle of a line counts only if it is closed, and follows another block or touches its text.
    """
    if tag is None or f"{tag}>" not in text:
        return []
    spans: list[Span] = []
    start = in_text = None
    length = len(text.rstrip())
    for mark in _marks(tag).finditer(text):
        if mark["open"] and start is None:
            start = mark.start("open")
        elif mark["in_text"] and in_text is None and (spans or text[mark.end() : mark.end() + 1] not in " `'\",.)"):
            in_text = mark.start()
        elif mark["close"]:
            start = in_text if start is None else start
            if start is None and spans and mark.end() == length:
                break
            spans = [(0, mark.end())] if start is None else [*spans, (start, mark.end())]
            start = in_text = None
    return spans if start is None else [*spans, (start, len(text))]


def split_reasoning(text: str, tag: str | None = "think") -> tuple[str, str]:
    """A reply's reasoning without its tags, and the rest of the reply."""
    spans = reasoning_spans(text, tag)
    reasoning = "\n\n".join(_inside(text[start:stop], str(tag)).strip() for start, stop in spans)
    return reasoning, _replace_spans(text, spans, lambda block: "")


def blank_reasoning(text: str, tag: str | None) -> str:
    """The text with a NUL in place of each character of reasoning, so that positions in it are those of the text."""
    return _replace_spans(text, reasoning_spans(text, tag), lambda block: "\0" * len(block))


def defuse_reasoning(text: str, tag: str | None) -> str:
    """The text with `&lt;` for the `<` of each tag inside its reasoning, and with any missing opening tag put in."""

    def defuse(block: str) -> str:
        return as_reasoning(_inside(block, str(tag)), str(tag), closed=block.endswith(f"</{tag}>"))

    return _replace_spans(text, reasoning_spans(text, tag), defuse)


def as_reasoning(thought: str, tag: str, *, closed: bool = True) -> str:
    """A thought as a block of reasoning in which no tag can be read."""
    return f"<{tag}>{_TAG_START.sub('&lt;', thought)}" + (f"</{tag}>" if closed else "")


def _replace_spans(text: str, spans: list[Span], replace: Callable[[str], str]) -> str:
    pieces, end = [], 0
    for start, stop in spans:
        pieces += [text[end:start], replace(text[start:stop])]
        end = stop
    return "".join([*pieces, text[end:]])


def _inside(block: str, tag: str) -> str:
    opened = block.lstrip().startswith(f"<{tag}>")
    return (block.lstrip().removeprefix(f"<{tag}>") if opened else block).removesuffix(f"</{tag}>")

"""Noticing a server that drops the start of a long prompt and answers as if it had read it all, as Ollama does.

Token counts can only raise the suspicion, since templates leave out old reasoning and text varies in density. It is
settled by sending the prompt again with a longer first message. If the count stays the same, that message is not read.
"""

from collections.abc import Sequence

from agentbench.baselines.agents.chat_api.response import SMALLEST_CONTEXT
from agentbench.core.chat import Message
from agentbench.rollout.llm_agent import PromptSize

_CHARACTERS_PER_TOKEN = 6
"""Text is seldom less dense than this. It stands in for the rate of the last turn where there is none."""
_CONTEXT_STEP = 256
"""Contexts are multiples of this, and a prompt that was cut to fit has about as many tokens as its context."""


class ClippingWatch:
    """Tells which prompts are worth the second request."""

    def __init__(self) -> None:
        self._most_read = 0

    def suspects(self, messages: Sequence[Message], size: PromptSize, last: PromptSize | None) -> bool:
        """Whether the server counted fewer tokens than expected, for a prompt that is not known to fit."""
        most_read, self._most_read = self._most_read, max(self._most_read, size.tokens)
        if size.tokens < SMALLEST_CONTEXT:
            return False
        if size.tokens >= most_read and (size.tokens + 2) % _CONTEXT_STEP <= 2:
            return True
        rate, slack = 1 / _CHARACTERS_PER_TOKEN, 0.0
        if last is not None and last.tokens:
            rate = last.tokens / last.characters
            slack = min(len(messages[_oldest(messages)]["content"]), abs(size.characters - last.characters)) / 2
        return size.tokens < rate * (size.characters - slack) and 1.1 * rate * size.characters > most_read


def lengthened(messages: Sequence[Message]) -> list[Message]:
    """The messages with some words before the one that a server would drop first."""
    changed, at = list(messages), _oldest(messages)
    changed[at] = {**changed[at], "content": f"Please read all that follows.\n\n{changed[at]['content']}"}
    return changed


def _oldest(messages: Sequence[Message]) -> int:
    return next(at for at, message in enumerate(messages) if message["role"] != "system")

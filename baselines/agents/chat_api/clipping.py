"""Noticing a server that drops the start of a long prompt and answers as if it had read it all, as Ollama does.

Token counts alone do not show that, since templates leave out old reasoning and text varies in density. So a prompt
that is not known to fit is sent again with a longer first message. If the count stays the same, that message is not
read. Otherwise the new count shows that much longer prompts fit, so a server with room to spare is seldom asked.
"""

import asyncio
import math
from collections.abc import Awaitable, Callable, Sequence

from agentbench.baselines.agents.chat_api.response import SMALLEST_CONTEXT
from agentbench.core.chat import Message
from agentbench.rollout.llm_agent import ContextOverflowError, PromptSize

_PADDING, _PADDING_TOKENS = "Please read all that follows. ", 6
_MOST_PADDING_TOKENS = 16_000


class ClippingCheck:
    """Checks the prompts of one server, and keeps how many tokens it is known to read."""

    def __init__(self) -> None:
        self._known_to_fit: float = 0
        self._lock = asyncio.Lock()

    async def was_clipped(
        self,
        messages: Sequence[Message],
        size: PromptSize,
        last: PromptSize | None,
        count_tokens: Callable[[list[Message]], Awaitable[int | None]],
    ) -> bool:
        """Whether the server left out part of a prompt. `count_tokens` sends messages, and gives the server's count."""
        self._known_to_fit = max(self._known_to_fit, size.tokens)
        most_tokens = _most_tokens(size, last)
        if max(size.tokens, last.tokens if last else 0) < SMALLEST_CONTEXT or most_tokens < self._known_to_fit:
            return False
        async with self._lock:
            # Another episode's check may have settled it meanwhile.
            if most_tokens < self._known_to_fit:
                return False
            try:
                tokens = await count_tokens(_padded(messages, min(2 * size.tokens, _MOST_PADDING_TOKENS)))
            except ContextOverflowError:
                # A server that refuses long prompts does not clip them.
                self._known_to_fit = math.inf
                return False
            self._known_to_fit = max(self._known_to_fit, tokens or 0)
            return tokens == size.tokens


def _most_tokens(size: PromptSize, last: PromptSize | None) -> float:
    """A generous estimate of a whole prompt's tokens. Text has about four characters to a token, and seldom two."""
    estimate = size.characters / 2
    if last is not None and last.tokens:
        # The margin is for a window that has moved on to denser text.
        estimate = min(estimate, 1.25 * last.tokens + max(0, size.characters - last.characters) / 2)
    return max(estimate, size.tokens)


def _padded(messages: Sequence[Message], tokens: int) -> list[Message]:
    """The messages with about this many tokens before the one that a server would drop first."""
    at = next(at for at, message in enumerate(messages) if message["role"] != "system")
    content = _PADDING * (1 + tokens // _PADDING_TOKENS) + messages[at]["content"]
    return [*messages[:at], {**messages[at], "content": content}, *messages[at + 1 :]]

"""What the language-model agents share: decoding options, and shorter prompts for a full context."""

from collections.abc import Iterator

from agentbench.core.chat import Chat
from agentbench.core.env import AnyEnv
from agentbench.core.errors import AgentBenchError, UsageError
from agentbench.core.options import Options, option


class ContextOverflowError(AgentBenchError):
    """Even the task and the latest turn alone do not fit the model's context."""


class Decoding(Options):
    """The options of every language-model agent."""

    temperature: float = option(0.0, ge=0)
    """0 decodes greedily."""
    top_p: float = option(1.0, gt=0, le=1)
    """Sample among the likeliest tokens that add up to this probability."""
    max_tokens: int = option(500, ge=1)
    """The most tokens of one reply."""


def require_text(game: AnyEnv, agent: str) -> None:
    """Refuse an environment that a language model cannot read."""
    if game.chat is None:
        raise UsageError(f"{agent} agents need a text environment, which {game.id} is not")


def shrinking_chats(chat: Chat, turns: int) -> Iterator[Chat]:
    """The chat, then ones with ever shorter windows: each drops the oldest quarter of the turns that are left."""
    yield chat
    shown = min(turns, chat.window or turns)
    while shown := shown * 3 // 4:
        yield chat.replace(window=shown)

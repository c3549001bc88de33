"""The history of an episode as an agent and the chat layer see it, which holds no hidden state."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

# These unions are built once, because every turn checks a reply against them.
_TEXT, _ERROR = str | None, Exception | None


@dataclass(frozen=True, slots=True)
class Reply:
    """An agent's answer to one observation: the action, and how a language model came to it."""

    action: Any = None
    _: KW_ONLY
    text: str | None = None
    """What the model wrote, where that is more than the action."""
    reasoning: str | None = None
    """The model's reasoning, where a server gave it apart from the text. Later prompts do not show it."""
    prompt_tokens: int = 0
    completion_tokens: int = 0
    overflow: bool = False
    """Whether the history was too long for the model's context."""
    cut_off: bool = False
    """Whether the model reached its token limit before it finished."""
    error: Exception | None = None
    """The error that kept the agent from acting. It ends this episode only, not the rest of its batch."""

    def __post_init__(self) -> None:
        if not (isinstance(self.text, _TEXT) and isinstance(self.reasoning, _TEXT) and isinstance(self.error, _ERROR)):
            raise TypeError("a Reply's text and reasoning must be str, and its error an exception")
        if not (hasattr(self.prompt_tokens, "__index__") and hasattr(self.completion_tokens, "__index__")):
            raise TypeError("a Reply's token counts must be integers")


class Step(NamedTuple):
    """A finished turn: what the agent saw, its reply, and the reward for it."""

    observation: Any
    info: Mapping[str, Any]
    reply: Reply
    reward: float

"""A history as token ids. While each prompt extends the last, the ids that the model sampled stay as they are."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from agentbench.baselines.models.prompts import ContextOverflowError, shrinking_chats
from agentbench.baselines.samplers.prefix_cache import Ids
from agentbench.core.chat import Chat, Message
from agentbench.core.history import Reply, Step


class Prompt(NamedTuple):
    """What a model reads before one reply."""

    ids: Ids
    text: str
    known: int = 0
    """How many of the tokens were the prompt of the turn before."""
    overflow: bool = False
    """Old turns were dropped to make it fit."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Sampled(Reply):
    """A reply with the tokens that it was sampled as."""

    prompt: Prompt
    ids: Ids
    ended: bool
    """Its last token is an end token, which its text does not show."""
    logprobs: Sequence[float] = ()
    entropy: float = 0.0
    """The mean over its tokens."""


class Encoder:
    """Makes prompts that leave `room` tokens of the `context` for the reply."""

    def __init__(self, tokenizer: Any, *, context: int, room: int, plain: bool = False) -> None:
        self.tokenizer = tokenizer
        self._context, self._room, self._plain = context, room, plain

    def prompt(
        self,
        chat: Chat,
        history: Sequence[Step],
        observation: str,
        info: Mapping[str, Any],
        before: Prompt | None,
        *,
        skill: bool = False,
    ) -> Prompt:
        """The longest prompt that fits. `before` is that of the last turn. The task and the skill text always stay."""
        size = 0
        for shortened, shown in enumerate(shrinking_chats(chat, len(history))):
            text = self._render(shown.messages(history, observation, info, skill=skill))
            prompt = self._extended(before, chat, history[-1].reply, text) if before and not shortened else None
            prompt = prompt or Prompt(self.encode(text, opening=True), text, overflow=shortened > 0)
            if (size := len(prompt.ids)) + self._room <= self._context:
                return prompt
        raise ContextOverflowError(
            f"{'the skill text, ' if skill else ''}the task {info['task']!r} and its latest turn take "
            f"{size} tokens, which with max_tokens={self._room} do not fit the context of {self._context}; "
            "lower max_tokens, or take a larger context"
        )

    def encode(self, text: str, *, opening: bool = False) -> Ids:
        """The ids of a text. A chat template writes its own special tokens."""
        # A lone surrogate, which JSON can hold, would make the tokenizer raise.
        text = text.encode("utf-8", "replace").decode()
        return tuple(self.tokenizer(text, add_special_tokens=opening and self._plain, verbose=False)["input_ids"])

    def _extended(self, before: Prompt, chat: Chat, reply: Reply, text: str) -> Prompt | None:
        """The last prompt, its reply's ids and what is new; `None` if the layout or the template rewrote the past."""
        if isinstance(reply, Sampled) and text.startswith(before.text):
            said = chat.text(reply)
            for shown in (said, said.strip()):
                if text.startswith(shown, len(before.text)):
                    new = self.encode(text[len(before.text) + len(shown) :])
                    kept = reply.ids[:-1] if reply.ended else reply.ids
                    return Prompt(before.ids + kept + new, text, known=len(before.ids))
        return None

    def _render(self, messages: list[Message]) -> str:
        # Templates trim and close messages, so the one to be continued is appended after the template.
        begun = messages.pop()["content"] if messages[-1]["role"] == "assistant" else ""
        return rendered(self.tokenizer, messages, plain=self._plain) + begun


def rendered(tokenizer: Any, messages: Sequence[Message], *, plain: bool, **template_options: Any) -> str:
    """The prompt for a reply to these messages: by the chat template, or as `plain` lines."""
    if plain:
        return "".join(message["content"].rstrip("\n") + "\n" for message in messages)
    return str(tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True, **template_options))


def last_prompt(history: Sequence[Step]) -> Prompt | None:
    """The prompt of the latest reply, if a model sampled it."""
    return history[-1].reply.prompt if history and isinstance(history[-1].reply, Sampled) else None

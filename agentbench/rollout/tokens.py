"""An episode as token ids: the prompt of each turn, and the sequences that a trainer takes its loss on.

Decoding a reply and encoding it again can give other ids than those that were sampled. So while each prompt extends
the last one, the sampled ids stay as they are, and only the new text is encoded.
"""

import datetime
import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from agentbench.core.chat import Chat, Message, Tool
from agentbench.core.episode import Episode
from agentbench.core.errors import UsageError
from agentbench.core.history import Reply
from agentbench.rollout.sampler import Completion, Ids

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_PLACEHOLDER = "REPLYGOESHERE"
_TODAY = datetime.datetime(2024, 7, 26)
"""The date that chat templates are told, so that a prompt is the same every day. It is Llama 3's own default."""


class Prompt(NamedTuple):
    """What a model reads before one reply."""

    ids: Ids
    text: str
    cached: int = 0
    """How many tokens at the start were the prompt of the turn before."""
    overflow: bool = False
    """Whether old turns were dropped to make it fit."""
    window: int | None = None
    """The window of the chat that wrote it."""
    cut_messages: Sequence[Message] | None = None
    """Its messages, if the chat cut them by tokens, so that they cannot be written again without the tokenizer."""


@dataclass(frozen=True, slots=True, kw_only=True)
class SampledReply(Reply):
    """A reply, with the token ids of its prompt and those that were sampled."""

    prompt: Prompt
    completion: Completion


def sampled_replies(episode: Episode) -> list[SampledReply]:
    """The replies of an episode that were sampled as tokens."""
    return [step.reply for step in episode.steps if isinstance(step.reply, SampledReply)]


class ChatTokenizer:
    """Turns chat messages into prompts with a Hugging Face tokenizer.

    Args:
        tokenizer: The model's tokenizer.
        plain: Join the messages as lines of text, for a model without a chat template.
        template_options: Further arguments of the chat template.
        append_only: Never rewrite earlier turns, even if the template would, as Qwen3's drops their reasoning. A
            trainer that takes one sequence for an episode needs this.
    """

    def __init__(
        self,
        tokenizer: "PreTrainedTokenizerBase",
        *,
        plain: bool = False,
        template_options: Mapping[str, Any] | None = None,
        append_only: bool = False,
    ) -> None:
        self.tokenizer = tokenizer
        self._plain, self._template_options, self._append_only = plain, template_options or {}, append_only

    def encode(self, text: str, *, is_start: bool = False) -> Ids:
        """The ids of a text. A chat template writes its own special tokens; plain text gets them at its start."""
        # A lone surrogate, which JSON can hold, would make the tokenizer raise.
        text = text.encode("utf-8", "replace").decode()
        return tuple(self.tokenizer(text, add_special_tokens=is_start and self._plain, verbose=False)["input_ids"])

    def decode(self, completion: Completion) -> str:
        """A completion's text, without its end token."""
        # Not `skip_special_tokens`: some models register the protocol's own tags as special.
        return str(self.tokenizer.decode(list(_without_end_token(completion))))

    def first_tokens(self, text: str, count: int) -> str:
        """The start of a text that takes at most `count` tokens."""
        ids = self.encode(text)
        return text if len(ids) <= count else str(self.tokenizer.decode(list(ids[:count])))

    def prompt(self, chat: Chat, messages: Sequence[Message], last: SampledReply | None = None) -> Prompt:
        """The prompt for these messages. Where it goes on from the `last` reply, that reply's ids are kept."""
        text = self._render(messages, chat.tool_schemas())
        if last is not None and (added := self._text_after(chat, last, messages, text)) is not None:
            ids = last.prompt.ids + _without_end_token(last.completion) + self.encode(added)
            return Prompt(ids, text, cached=len(last.prompt.ids))
        return Prompt(self.encode(text, is_start=True), text)

    def _text_after(self, chat: Chat, last: SampledReply, messages: Sequence[Message], text: str) -> str | None:
        """What `text` adds after the last reply; `None` if the layout or the template has rewritten the past."""
        if text.startswith(last.prompt.text):
            start, said, opener = len(last.prompt.text), chat.text(last), f"<{chat.think_tag}>"
            if last.prompt.text.rstrip().endswith(opener):
                said = said.removeprefix(opener)  # The template wrote it, as a part of the prompt.
            # Many templates trim a message.
            for shown in (said, said.strip(), said.rstrip("\n")):
                if text.startswith(shown, start):
                    return text[start + len(shown) :]
        if not self._append_only:
            return None
        exchange = [{"role": "user", "content": "?"}, {"role": "assistant", "content": _PLACEHOLDER}, messages[-1]]
        _, found, after = self._render(exchange).partition(_PLACEHOLDER)
        if not found:
            raise UsageError("the model's chat template drops earlier replies; use the continue layout, or another")
        return after

    def _render(self, messages: Sequence[Message], tools: Sequence[Mapping[str, Any]] = ()) -> str:
        # Templates trim and close messages, so a message that is to be continued is appended after the template.
        *closed, begun = messages if messages[-1]["role"] == "assistant" else (*messages, {"content": ""})
        if tools and (self._plain or not self._takes_tools):
            raise UsageError("the model's chat template has no tools; take chat=react, or another model")
        if self._plain:
            return "".join(message["content"].rstrip("\n") + "\n" for message in closed) + begun["content"]
        options: dict[str, Any] = {"tokenize": False, "add_generation_prompt": True, "strftime_now": _TODAY.strftime}
        options |= {**self._template_options, **({"tools": list(tools)} if tools else {})}
        return str(self.tokenizer.apply_chat_template(closed, **options)) + begun["content"]

    @functools.cached_property
    def _takes_tools(self) -> bool:
        """Whether the template shows the model the tools that it is given."""
        tool = Tool(_PLACEHOLDER, "A tool.", {"text": "A text."}, "{text}").schema()
        shown = self.tokenizer.apply_chat_template([{"role": "user", "content": "?"}], tools=[tool], tokenize=False)
        return _PLACEHOLDER in str(shown)


def _without_end_token(completion: Completion) -> Ids:
    return completion.ids[:-1] if completion.finish_reason == "end" else completion.ids


class TokenSequence(NamedTuple):
    """Consecutive turns that one forward pass covers."""

    ids: Ids
    spans: tuple[range, ...]
    """Where each turn's reply stands."""

    @property
    def loss_mask(self) -> list[int]:
        """1 for each token that the model sampled, and 0 for prompts and observations."""
        mask = [0] * len(self.ids)
        for span in self.spans:
            mask[span.start : span.stop] = [1] * len(span)
        return mask


def pack(turns: Iterable[tuple[Ids, Ids]]) -> list[TokenSequence]:
    """Pairs of prompt and reply as few sequences: one, if each prompt extends the last prompt and reply."""
    sequences: list[TokenSequence] = []
    for prompt, reply in turns:
        extends = sequences and prompt[: len(sequences[-1].ids)] == sequences[-1].ids
        earlier = sequences.pop().spans if extends else ()
        sequences.append(TokenSequence(prompt + reply, (*earlier, range(len(prompt), len(prompt) + len(reply)))))
    return sequences


class Trajectory(NamedTuple):
    """The tokens of an episode, as every trainer takes them."""

    sequences: list[TokenSequence]
    """One sequence, unless the chat layout, the template or an overflow rewrote earlier turns."""
    logprobs: list[Sequence[float]]
    """For each turn, the log-probabilities with which the tokens of its span were sampled."""


def trajectory(episode: Episode) -> Trajectory:
    """The token trajectory of an episode that a sampler played.

    If the conversation goes on without a reply's end token, as in the `continue` layout, that token is left out of the
    loss too. Search-R1 does the same.
    """
    replies = sampled_replies(episode)
    turns, logprobs = [], []
    for number, reply in enumerate(replies, 1):
        ids = reply.completion.ids
        if number < len(replies) and (following := replies[number].prompt).cached:
            ids = ids if following.ids[following.cached :][: len(ids)] == ids else _without_end_token(reply.completion)
        turns.append((reply.prompt.ids, ids))
        logprobs.append(reply.completion.logprobs[: len(ids)])
    return Trajectory(pack(turns), logprobs)

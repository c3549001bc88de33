"""The `search-r1` preset: Search-R1's instruction, reminder, parser and one growing assistant message, on SearchQA."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from agentbench.core.chat import Chat
from agentbench.core.env import AnyEnv
from agentbench.core.errors import UsageError
from agentbench.graders.qa import STOP
from agentbench.rollout.chats.prompt_files import SEARCH_R1_FILE, SEARCH_R1_PROMPT, SEARCH_R1_REMINDER, Prompts
from agentbench.rollout.chats.published import PublishedChat

_MAX_OBSERVATION_TOKENS = 500
"""Search-R1's `max_obs_length`. The cut may take the closing tag with it."""


@dataclass(frozen=True, kw_only=True)
class SearchR1Chat(PublishedChat):
    """A reply ends at its first `</search>`, or failing that `</answer>`, even one that its reasoning quotes.

    SearchQA itself reads the action from that text as Search-R1 does.
    """

    preset: ClassVar[str | None] = "search-r1"
    FIELDS: ClassVar[Mapping[str, Collection[str]]] = {SEARCH_R1_PROMPT: ("question",), SEARCH_R1_REMINDER: ()}

    first_tokens: Callable[[str, int], str] | None = None
    """Cuts a text by the model's tokenizer. A chat server has none to give, so its observations stay whole."""

    @classmethod
    def adapt(cls, env: AnyEnv, chat: Chat, prompts: Prompts | None) -> Self:
        """This preset for an environment whose own chat layer is `chat`."""
        changes: dict[str, Any] = {
            "layout": "continue",
            "stop": STOP,
            "tag": None,
            "prompts": cls.select_prompts(env.id, prompts),
        }
        return cls(**vars(chat) | changes)

    @classmethod
    def select_prompts(cls, env_id: str, prompts: Prompts | None) -> dict[str, str]:
        if env_id != "agentbench/SearchQA-v0":
            raise UsageError(f"the search-r1 preset is for searchqa, not {env_id}; take another chat, such as react")
        optional = [SEARCH_R1_REMINDER] if SEARCH_R1_REMINDER in (prompts or {}) else []
        return cls._require(prompts, [SEARCH_R1_PROMPT, *optional], SEARCH_R1_FILE)

    def record(self) -> dict[str, Any]:
        return {name: value for name, value in super().record().items() if name != "first_tokens"}

    def for_tokenizer(self, first_tokens: Callable[[str, int], str]) -> Self:
        return self.replace(first_tokens=first_tokens)

    def show(self, observation: str, info: Mapping[str, Any]) -> str:
        if info["turn"] == 0:
            observation = self._task(observation, info)
        elif observation and not info["valid"] and SEARCH_R1_REMINDER in self.prompts:
            observation = self.prompts[SEARCH_R1_REMINDER].format()
        elif self.first_tokens is not None:
            observation = self.first_tokens(observation, _MAX_OBSERVATION_TOKENS)
        return super().show(observation, info)

    def _task(self, observation: str, info: Mapping[str, Any]) -> str:
        # Search-R1's data scripts end every question with a question mark.
        return self.prompts[SEARCH_R1_PROMPT].format(question=info["question"].strip().removesuffix("?") + "?")

    def stop_at(self, reply: str) -> int | None:
        return next((at + len(stop) for stop in self.stop if (at := reply.find(stop)) >= 0), None)

    def _parse(self, reply: str) -> str:
        return reply if self.tag is None else super()._parse(reply)

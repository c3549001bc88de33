"""One agent on several environments: built once where it can be, and held to what a protocol fixes."""

import contextlib
import inspect
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from agentbench.core.digest import digest
from agentbench.core.errors import UsageError, brief
from agentbench.core.imports import load_object
from agentbench.core.jsonable import to_jsonable
from agentbench.evaluation.job import Part
from agentbench.rollout.resolve import AgentLike, ResolvedAgent, parse_agent, resolve_agent

_CURE = "leave it out, or evaluate the environment by itself"


class Players:
    """Makes each part's player. A user's agent and a language model serve all parts with equal decoding."""

    def __init__(self, agent: AgentLike, options: Mapping[str, Any], with_chat: bool) -> None:
        self._agent, self._options, self._with_chat = agent, options, with_chat
        self._kind = parse_agent(agent).kind
        self._shared: dict[str, ResolvedAgent | UsageError] = {}

    def make(self, part: Part) -> ResolvedAgent:
        """Raises `UsageError` if the agent cannot play the part, or not as its protocol says."""
        extra = self._options.get("extra_body")
        _refuse_contradiction(self._options, part.chat | part.decoding)
        _refuse_contradiction(extra if isinstance(extra, Mapping) else {}, part.decoding)
        player = self._build(part)
        _refuse_contradiction(player.settings, part.decoding)
        for name, value in player.chat_fields.items():
            if value != (fixed := part.chat.get(name, value)) and name not in player.chat_options:
                cause = f"the suite fixes the chat {name} at {brief(fixed)}, and this agent's is {brief(value)}"
                raise UsageError(f"{cause}; if it can do both, give it the option {name}={fixed}")
        return player

    def _build(self, part: Part) -> ResolvedAgent:
        language = self._kind in ("hf", "openai", "trained") and part.game.chat is not None
        if not language and self._kind != "own":
            own_rows = {"panel": part.name} if self._kind == "actions" and part.name != part.game.id else {}
            return self._make(part, own_rows)
        decoding = part.decoding if language else self._taken(part.decoding)
        key = digest(to_jsonable(decoding))
        if key not in self._shared:
            try:
                self._shared[key] = self._make(part, decoding)
            except UsageError as error:
                self._shared[key] = error
        elif self._kind == "trained" and isinstance(first := self._shared[key], ResolvedAgent):
            # Its chat depends on the environment. Weights load at an agent's first turn, which this one never takes.
            return replace(first, chat_fields=self._make(part, decoding).chat_fields)
        if isinstance(found := self._shared[key], UsageError):
            raise found
        return found

    def _make(self, part: Part, more: Mapping[str, Any]) -> ResolvedAgent:
        return resolve_agent(self._agent, part.game, {**more, **self._options}, with_chat=self._with_chat)

    def _taken(self, decoding: Mapping[str, Any]) -> dict[str, Any]:
        """Those decoding options for which a user's class or function has a parameter."""
        agent = load_object(self._agent) if isinstance(self._agent, str) and decoding else self._agent
        if inspect.isclass(agent) or inspect.isfunction(agent):
            with contextlib.suppress(ValueError):
                return {name: value for name, value in decoding.items() if name in inspect.signature(agent).parameters}
        return {}


def _refuse_contradiction(given: Mapping[str, Any], fixed: Mapping[str, Any]) -> None:
    for name, value in fixed.items():
        if given.get(name, value) not in (value, str(value)):
            raise UsageError(f"the suite fixes {name} at {brief(value)}, not {brief(given[name])}; {_CURE}")

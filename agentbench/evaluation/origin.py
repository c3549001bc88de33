"""The user's code in a plan, and the `Origin` that tells one version of an agent from another."""

import functools
import inspect
from collections.abc import Mapping
from typing import Any

from agentbench.core.chat import Chat
from agentbench.core.digest import digest
from agentbench.core.imports import load_object
from agentbench.core.redaction import slow_hash
from agentbench.evaluation.schema import Origin
from agentbench.rollout.resolve import AgentLike, ResolvedAgent
from agentbench.rollout.user_code import Contents, ModuleWatch

_SHORTEST_KEY = 8

_before_play: dict[str, str] = {}
"""For the values that an agent held after a run in this process, the hash of those that it held before.

What an agent changes while it plays, such as a counter or a memory, is its working state, and makes no other agent.
"""


class UserCode:
    """The user's agent and chat parsers, if there are any. `chats` are keyed by the job's name."""

    def __init__(self, given: AgentLike, agent: ResolvedAgent, chats: Mapping[str, Chat | None]) -> None:
        self._model = agent.origin
        self._parts: dict[str, Any] = {"agent": agent.agent} if agent.is_own else {}
        for name, chat in chats.items():
            if chat and chat.parser:
                self._parts[f"{name} parser" if len(chats) > 1 else "parser"] = _loaded(chat.parser)
        self._from_class = {"agent"} if agent.is_own and inspect.isclass(_loaded(given)) else set()
        self._hashes: dict[str, str] = {}
        self._watch = ModuleWatch(set(map(_package_of, self._parts.values())))

    def new_modules(self) -> dict[str, str]:
        """The digests of the user's modules that were loaded since the last call."""
        return self._watch.new_modules() if self._parts else {}

    def origin(self) -> Origin:
        """What tells this agent from another of the same name and options. Call it before any episode is played."""
        memory = {}
        for name, contents in self._contents.items():
            memory[f"{name}'s code"] = digest(sorted(contents.code))[:16]
            if not self._has_settings(name):
                memory[f"{name}'s values"] = self._hashes[name] = self._hash_values(name, contents)
        return Origin(model=dict(self._model), modules=self.new_modules(), memory=memory)

    def note_end_of_play(self) -> None:
        """Remember that the values which it now holds came from playing."""
        for name, before in self._hashes.items():
            _before_play[digest(self._held(name, Contents(self._parts[name])))] = before

    def is_opaque(self) -> bool:
        """Whether it holds something that neither its settings nor its origin show."""
        unread = (name for name, contents in self._contents.items() if not contents.is_whole)
        return not all(self._has_settings(name) or name in self._from_class for name in unread)

    def possible_keys(self) -> set[str]:
        """The texts in its attributes and variables that could be a key, as they are long and have no space."""
        held = (value for contents in self._contents.values() for value in contents.values if isinstance(value, str))
        return {text for text in held if len(text) >= _SHORTEST_KEY and " " not in text}

    @functools.cached_property
    def _contents(self) -> dict[str, Contents]:
        return {name: Contents(part) for name, part in self._parts.items()}

    def _held(self, name: str, contents: Contents) -> list[object]:
        # An agent that was built here is known by its options. Its attributes may hold its start time, say.
        values = Contents(type(self._parts[name])).values if name in self._from_class else contents.values
        return [*values, *contents.models]

    def _hash_values(self, name: str, contents: Contents) -> str:
        held = self._held(name, contents)
        if (plain := digest(held)) in _before_play:
            return _before_play[plain]
        return slow_hash("values", held) if any(isinstance(value, str | bytes) for value in held) else plain[:16]

    def _has_settings(self, name: str) -> bool:
        return isinstance(getattr(self._parts[name], "settings", None), Mapping)


def _loaded(code: object) -> Any:
    return load_object(code) if isinstance(code, str) else code


def _package_of(code: Any) -> str:
    inner = code.func if isinstance(code, functools.partial) else code
    return str(getattr(inner, "__module__", "")).partition(".")[0]

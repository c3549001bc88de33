"""What the `react` and `tools` presets share: they ask for an environment's commands in another form than its own."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from agentbench.core.chat import Chat, Tool, fill
from agentbench.core.env import AnyEnv
from agentbench.core.errors import UsageError
from agentbench.core.reasoning import as_reasoning

_ANY_COMMAND = Tool("act", "Give one command.", {"command": "The command."}, "{command}")


@dataclass(frozen=True, kw_only=True)
class CommandChat(Chat):
    """A chat layer that replaces all that the environment says about the form of a reply."""

    reminder: str = ""
    """Shown after an invalid turn, where the environment's own words would speak of its tags."""

    @classmethod
    def adapt(cls, env: AnyEnv, chat: Chat, prompts: Mapping[str, str] | None) -> Self:
        """This preset for an environment whose own chat layer is `chat`."""
        if prompts is not None:
            raise UsageError(f"the {cls.preset} preset has its own wording; leave out prompts")
        tools = chat.tools or (_ANY_COMMAND,)
        lines = [line for line in chat.instruction.split("\n") if chat.tag is None or f"<{chat.tag}>" not in line]
        how = cls._how_to_reply(chat, tools)
        changes: dict[str, Any] = {
            "layout": "turns" if chat.layout == "continue" else chat.layout,
            "instruction": "\n".join(filter(None, (*lines, how))),
            "tools": tools,
            "reminder": f"That reply did nothing. {how}" if chat.bare_task else "",
        }
        return cls(**vars(chat) | changes | cls._own_fields())

    @classmethod
    def _how_to_reply(cls, chat: Chat, tools: tuple[Tool, ...]) -> str:
        """The part of the instruction that explains this preset's form of a reply."""
        raise NotImplementedError

    @classmethod
    def _own_fields(cls) -> dict[str, Any]:
        raise NotImplementedError

    def show(self, observation: str, info: Mapping[str, Any]) -> str:
        if self.bare_task and info["turn"] == 0:
            observation = fill(self.bare_task, **info)
        elif self.reminder and observation and not info["valid"]:
            observation = self.reminder
        return super().show(observation, info)

    def _task(self, observation: str, info: Mapping[str, Any]) -> str:
        return fill(self.bare_task, **info) if self.bare_task else observation

    def _after_thought(self, thought: str, command: str) -> str:
        """A command, after the thought that led to it if the environment grades the form of whole replies."""
        keep = self.keep_reasoning and self.think_tag and thought.strip() and command
        return as_reasoning(thought, str(self.think_tag)) + command if keep else command

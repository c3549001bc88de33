"""The chat layer: a history becomes messages, and a model's reply becomes an action."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self, get_args

from agentbench.core.errors import UsageError, brief, require_count, suggest
from agentbench.core.history import Reply, Step

Layout = Literal["turns", "rebuild", "continue"]
Message = dict[str, str]

CHAT_OPTIONS = ("layout", "window", "system", "instruction", "template", "rebuild_template")
"""The fields of a `Chat` that users can set among an agent's options."""


def fill(template: str, **values: object) -> str:
    """Replace each `{name}` that is given. Other braces, and braces inside the values, stay as they are."""
    return re.sub(r"\{(\w+)\}", lambda found: str(values.get(found[1], found[0])), template)


@dataclass(frozen=True, kw_only=True)
class Chat:
    """How a language model sees an environment. `replace` gives a changed copy."""

    layout: Layout = "turns"
    """`turns`: a message per turn. `rebuild`: one fresh prompt per step. `continue`: one growing assistant message."""
    window: int | None = None
    """How many past turns are shown; `None` shows all. The first observation, which states the task, always is."""
    system: str = ""
    """A system message, if not empty."""
    instruction: str = ""
    """Text before the first observation."""
    template: str = "{observation}"
    """How an observation is shown. It may also use `{actions}` (the admissible ones) and `{turn}` (from 1)."""
    rebuild_template: str = "{instruction}\n\n{task}\n\nYour last turns:\n{history}\n\nNow:\n{observation}"
    """The whole prompt of the `rebuild` layout, from the second turn on."""
    stop: tuple[str, ...] = ()
    """Strings that end a reply. Where several occur, the one listed first counts."""
    tag: str | None = None
    """The action is what stands between `<tag>` and `</tag>`; with `None` it is the whole reply."""
    skills: Mapping[str, str] = field(default_factory=dict, hash=False)
    """Advice by task type, with general advice under "". It holds no answers."""

    def __post_init__(self) -> None:
        if self.layout not in get_args(Layout):
            raise UsageError(f"no chat layout {brief(self.layout)}; {suggest(str(self.layout), get_args(Layout))}")
        if self.window is not None:
            require_count("the chat window", self.window)
        for name in ("system", "instruction", "template", "rebuild_template"):
            if not isinstance(text := getattr(self, name), str):
                raise UsageError(f"the chat {name} must be text, not {brief(text)}")
            if name.endswith("template") and "{observation}" not in text:
                raise UsageError(f"the chat {name} must contain {{observation}}")
        object.__setattr__(self, "stop", (self.stop,) if isinstance(self.stop, str) else tuple(self.stop))

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        return dataclasses.replace(self, **changes)

    def skill(self, task_type: str = "") -> str:
        """The general advice, followed by that for a task type."""
        return _paragraphs(*(self.skills.get(key, "") for key in dict.fromkeys(("", task_type))))

    def messages(
        self, history: Sequence[Step], observation: str, info: Mapping[str, Any], *, skill: bool = False
    ) -> list[Message]:
        """The prompt for the next reply. In the `continue` layout its last message is the one to be continued."""
        seen = [*((step.observation, step.info) for step in history), (observation, info)]
        first = 0 if self.window is None else max(0, len(history) - self.window)
        advice = self.skill(info["task_type"]) if skill else ""
        if self.layout == "rebuild" and history:
            body = [_message("user", _paragraphs(advice, self._rebuilt(history, first, observation, info)))]
        else:
            body = [_message("user", _paragraphs(advice, self.instruction, self.show(*seen[0])))]
            pairs = [
                (self.text(history[turn].reply), self.show(*seen[turn + 1])) for turn in range(first, len(history))
            ]
            if self.layout == "turns":
                for said, shown in pairs:
                    body += [_message("assistant", said), _message("user", shown.strip())]
            elif pairs:
                body.append(_message("assistant", "".join(said + shown for said, shown in pairs)))
        return [_message("system", self.system), *body] if self.system else body

    def has_stop(self, reply: str) -> bool:
        """Whether a reply has reached a stop string."""
        return any(stop in reply for stop in self.stop)

    def cut(self, reply: str) -> str:
        """A reply without whatever the model wrote beyond its stop string."""
        for stop in self.stop:
            if (at := reply.find(stop)) >= 0:
                return reply[: at + len(stop)]
        return reply

    def action(self, reply: str) -> str:
        """The action in a reply. If the tag is missing, the whole reply is tried."""
        reply = self.cut(reply)
        if self.tag is None:
            return reply
        before, closed, _ = reply.partition(f"</{self.tag}>")
        return (before.rpartition(f"<{self.tag}>")[2] if closed else reply).strip()

    def text(self, reply: Reply) -> str:
        """A reply as later prompts show it. A bare action is written as a model would have to write it."""
        if reply.text is not None:
            return self.cut(reply.text)
        return self.cut(reply.action) if self.tag is None else f"<{self.tag}>{reply.action}</{self.tag}>"

    def show(self, observation: str, info: Mapping[str, Any]) -> str:
        """An observation as prompts show it."""
        return fill(self.template, observation=observation, **_fields(info))

    def _rebuilt(self, history: Sequence[Step], first: int, observation: str, info: Mapping[str, Any]) -> str:
        lines = []
        for turn, step in enumerate(history[first:], first + 1):
            if turn > 1:
                lines.append(f"Observation {turn}: {step.observation.strip()}")
            lines.append(f"Action {turn}: {self.cut(step.reply.action).strip()}")
        return fill(
            self.rebuild_template,
            instruction=self.instruction,
            task=history[0].observation.strip(),
            history="\n".join(lines),
            observation=self.show(observation, info).strip(),
            **_fields(info),
        ).strip()


def _fields(info: Mapping[str, Any]) -> dict[str, object]:
    return {"actions": "\n".join(info.get("admissible_actions", ())), "turn": info["turn"] + 1}


def _message(role: str, content: str) -> Message:
    return {"role": role, "content": content}


def _paragraphs(*parts: str) -> str:
    return "\n\n".join(part for part in parts if part)

"""The base of environments whose observations and actions are text."""

from collections.abc import Sequence

from agentbench.core.chat import Chat
from agentbench.core.env import Env, Snapshot, State
from agentbench.core.options import EnvOptions
from agentbench.core.spaces import TextSpace

MAX_ACTION_BYTES = 1 << 20
_SURELY_SHORT = MAX_ACTION_BYTES // 4


class TextEnv(Env[State, str, str]):
    """Any string is a safe action. The rules must treat the empty one as invalid: it stands in for one too long."""

    metadata = {"render_modes": ["ansi"], "render_fps": 1}
    chat: Chat

    def __init__(self, options: EnvOptions, *, task_ids: Sequence[str], content: object, chat: Chat) -> None:
        super().__init__(options, task_ids=task_ids, content=content)
        self.observation_space = TextSpace()
        self.action_space = TextSpace()
        self.chat = chat

    def _admit(self, action: object) -> tuple[str, str]:
        if type(action) is str and len(action) <= _SURELY_SHORT:
            return action, ""
        if not isinstance(action, str):
            raise TypeError(f"an action of {self.id} is a str, not {type(action).__name__}")
        if len(action.encode("utf-8", "surrogatepass")) > MAX_ACTION_BYTES:
            return "", "the action is longer than 1 MiB"
        return str(action), ""

    def _render(self, now: Snapshot[State]) -> str:
        return self._observe(now)

"""The base class and the space for environments whose observations and actions are text."""

from collections.abc import Sequence
from typing import Any

import gymnasium

from agentbench.core.chat import Chat
from agentbench.core.env import Env, Snapshot, State
from agentbench.core.options import EnvOptions

MAX_ACTION_BYTES = 1 << 20
_SURELY_SHORT = MAX_ACTION_BYTES // 4
_SAMPLE_CHARACTERS = "abcdefghijklmnopqrstuvwxyz0123456789    \n<>/[]éß北"


class TextSpace(gymnasium.Space[str]):
    """The space of all strings. Its samples are short.

    Gymnasium's `Text` refuses characters outside a fixed set, and its shared memory silently corrupts observations
    in async vector environments. This space makes them ask for `shared_memory=False` instead.
    """

    def __init__(self, *, seed: int | None = None) -> None:
        super().__init__(seed=seed)

    @property
    def is_np_flattenable(self) -> bool:
        return False

    def sample(self, mask: Any = None, probability: Any = None) -> str:
        if mask is not None or probability is not None:
            raise ValueError("TextSpace.sample takes no mask or probability")
        picks = self.np_random.integers(len(_SAMPLE_CHARACTERS), size=self.np_random.integers(1, 17))
        return "".join(_SAMPLE_CHARACTERS[pick] for pick in picks)

    def contains(self, x: Any) -> bool:
        return isinstance(x, str)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TextSpace)

    def __hash__(self) -> int:
        return hash(TextSpace)

    def __repr__(self) -> str:
        return "TextSpace()"


class TextEnv(Env[State, str, str]):
    """An environment that takes any string as an action.

    The rules must treat the empty string as invalid, since it stands in for an action that is too long.
    """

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

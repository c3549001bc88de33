"""What the built-in credit methods have in common."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Generic, TypeVar

from numpy.typing import NDArray

from agentbench.baselines.credit.arrays import Floats
from agentbench.baselines.credit.context import Context
from agentbench.baselines.credit.group import Group
from agentbench.core import options
from agentbench.core.digest import encode
from agentbench.core.env import AnyEnv
from agentbench.core.history import Reply

Chosen = TypeVar("Chosen", bound=options.Options)
State = Mapping[str, NDArray[Any]]


class Method(ABC, Generic[Chosen]):
    """A credit method with validated options. A subclass sets `Options` and writes `estimate`."""

    Options: type[Chosen]
    needs_skill: ClassVar[bool] = False
    """Whether the policy must be able to use the environment's skill text."""

    def __init__(self, **arguments: Any) -> None:
        self.options = self.Options.parse(type(self).__name__, arguments)

    @property
    def settings(self) -> dict[str, Any]:
        """Every option with its value."""
        return dict(vars(self.options))

    def prepare(self, game: AnyEnv, env_name: Any, env_arguments: Mapping[str, Any]) -> None:
        """Look at the environment once, before any work, and refuse it if the method cannot serve."""

    @abstractmethod
    def estimate(self, groups: Sequence[Group], context: Context) -> list[list[Floats]]:
        """An advantage for each group, episode and turn."""

    def state_dict(self) -> dict[str, NDArray[Any]]:
        """All that is carried from batch to batch, as numeric arrays."""
        return {}

    def load_state_dict(self, state: State) -> None:
        """Go on from a `state_dict`."""


def reply_key(reply: Reply) -> bytes:
    """Equal for two replies that leave the environment and the policy with the same history."""
    return encode((reply.action, reply.text, reply.completion_tokens))

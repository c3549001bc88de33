"""The arguments of ALFWorld."""

from collections.abc import Collection, Mapping
from typing import ClassVar, Literal

from agentbench.core.options import EnvOptions
from agentbench.envs.alfworld.dialects import Dialect


class ALFWorldOptions(EnvOptions):
    """The defaults are ALFWorld's."""

    locations: ClassVar[Mapping[str, Collection[str]]] = {"data": ("builtin", "official")}
    by_content: ClassVar[Collection[str]] = ("dialect",)

    dialect: Dialect | None = None
    """`put` (`put X in/on Y`) or `move` (`move X to Y`). Left out, the game file's; `move` for built-in games."""
    backend: Literal["native", "textworld"] = "native"
    """`native`, or `textworld` to play on upstream's own packages, which need the `textworld` extra."""

    def __post_init__(self) -> None:
        if self.backend == "textworld" and self.rules == "strict":
            raise ValueError('backend="textworld" has only upstream\'s rules; leave out rules or backend')

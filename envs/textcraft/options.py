"""The arguments of TextCraft."""

import operator
import re
from collections.abc import Collection, Iterable
from typing import Any, ClassVar

from agentbench.core.options import EnvOptions, option
from agentbench.envs.textcraft.tasks import MAX_TURNS

_SPAN = re.compile(r"\s*([0-9]{1,3})\s*(?:-\s*([0-9]{1,3})\s*)?")
_EXPECTED = "it must be a depth from 1, or several, as in 2, [1, 2], '1,2' or '1-3'"


class TextCraftOptions(EnvOptions):
    """The defaults are AgentGym's."""

    by_content: ClassVar[Collection[str]] = ("depth",)

    data: str = "builtin"
    """`builtin` (the recipes of the installed textcraft package), or a folder or archive of recipe files."""
    split: str | None = None
    """`train`, `dev`, `test` or `all`; or `agentgym_train` and `agentgym_heldout`, by AgentGym's demonstrations."""
    world_seed: int = option(0, ge=0)
    """Keys each prompt's distractors and the order of its lines. The goals and splits stay as they are."""
    max_turns: int = option(MAX_TURNS, ge=1)
    depth: tuple[int, ...] | None = None
    """Keeps the goals of one depth or of several, as in `2`, `1,2` or `1-3`. Left out, all."""

    @classmethod
    def prepare(cls, name: str, value: Any) -> Any:
        if name != "depth" or value is None:
            return super().prepare(name, value)
        if isinstance(value, str):
            value = [depth for part in value.split(",") for depth in _span(part)]
        given = list(value) if isinstance(value, Iterable) else [value]
        if not given or any(isinstance(one, bool) or not hasattr(one, "__index__") or one < 1 for one in given):
            raise ValueError(_EXPECTED)
        return tuple(sorted(set(map(operator.index, given))))


def _span(text: str) -> range:
    found = _SPAN.fullmatch(text)
    if not found or not (depths := range(int(found[1]), int(found[2] or found[1]) + 1)):
        raise ValueError(_EXPECTED)
    return depths

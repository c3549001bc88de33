"""The arguments of WebShop."""

import os
from collections.abc import Collection, Mapping
from typing import Any, ClassVar, Literal

from agentbench.core.options import EnvOptions, option
from agentbench.envs.webshop import sources


class WebShopOptions(EnvOptions):
    """WebShop's arguments, with verl-agent's defaults."""

    locations: ClassVar[Mapping[str, Collection[str]]] = {"data": ("builtin", *sources.NAMES), "nouns": ()}

    data: str = "builtin"
    """`builtin` (generated, offline), `small`, `full`, or a folder of upstream's files, plain or compressed."""
    world_seed: int = option(0, ge=0)
    """Fixes the built-in shop. In a real catalogue it draws the true prices and the price caps."""
    max_turns: int = option(15, ge=1)
    goals: Literal["synthetic", "human"] = "synthetic"
    """`synthetic` goals name each option with its group; `human` ones are free text."""
    observation: Literal["text", "text_rich"] = "text"
    """`text` joins a page's pieces with `[SEP]`; `text_rich` gives each a line, and marks the buttons."""
    nouns: str | Mapping[Any, Any] | None = None
    """The nouns of each title by asin, as a mapping or a JSON file. Left out, a rule stands in for the tagger."""
    show_attrs: bool = False
    """Whether a product has a page that lists its attributes."""

    @classmethod
    def prepare(cls, name: str, value: Any) -> Any:
        if name == "nouns" and not isinstance(value, str | os.PathLike | Mapping | None):
            raise ValueError("it must be the path of a JSON file, or a mapping from asins to lists of words")
        return super().prepare(name, value)

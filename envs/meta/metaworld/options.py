"""The arguments of the Meta-World environments, and the two protocols."""

from typing import Literal, NamedTuple

from agentbench.core.options import option
from agentbench.envs.meta.trials import TrialOptions


class Protocol(NamedTuple):
    """How a trial is played and scored."""

    episodes: int
    scored: int | None
    """How many of the last attempts count; `None` for all."""
    shows_goal: bool
    moves_goal: bool


PROTOCOLS = {
    "official": Protocol(episodes=13, scored=3, shows_goal=False, moves_goal=False),
    "metta": Protocol(episodes=25, scored=None, shows_goal=True, moves_goal=True),
}


class MetaWorldOptions(TrialOptions):
    """The arguments of `MetaWorldML10` and `MetaWorldML45`."""

    split: str | None = None
    """`train`, `dev` (other goals of the train families), `test` (the held-out families) or `all`."""
    world_seed: int = option(0, ge=0, le=2**32 - 1)
    """Fixes the goals. Those of `train` and `test` are the package's own for this benchmark seed."""
    episodes: int | None = option(None, ge=1, le=1000)
    """How many attempts a trial has; if left out, 13 under `official` and 25 under `metta`."""
    horizon: int | None = option(None, ge=1, le=1_000_000)
    """How many steps an attempt takes; 500 if left out."""
    protocol: Literal["official", "metta"] = "official"
    """`official` hides one goal and scores the last 3 attempts; `metta` shows a new one in each and scores all."""

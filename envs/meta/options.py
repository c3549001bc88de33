"""The arguments of MetaPointMaze."""

from typing import Literal

from agentbench.core.options import option
from agentbench.envs.meta.trials import TrialOptions


class MazeOptions(TrialOptions):
    """The arguments of MetaPointMaze."""

    by_content = (*TrialOptions.by_content, "maze")

    episodes: int | None = option(None, ge=1, le=1000)
    """How many attempts a trial has: 5 in the easy maze and 10 in the paper's, if left out."""
    horizon: int | None = option(None, ge=1, le=1_000_000)
    """How many steps an attempt may take: 12 in the easy maze and 500 in the paper's, if left out."""
    maze: Literal["easy", "paper"] = "easy"
    """`easy` is learnt in minutes; `paper` has the size and protocol of METTA's."""

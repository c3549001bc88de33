"""The result of the credit benchmark, which is also the stored form of `credit.json`."""

import json
import os
from pathlib import Path
from typing import Any

from agentbench.data.folders import atomic_write
from agentbench.data.stored import Stored
from agentbench.evaluation.schema import Estimate

FORMAT = 1


class Figures(Stored):
    """One method on some tasks. A figure is `None` where nothing defines it."""

    correlation: Estimate | None
    """Spearman's correlation with the reference over the turns of a group, averaged over tasks."""
    wrong_sign: Estimate | None
    """Of the turns whose reference has a clear sign, the share that get the opposite one."""
    no_sign: Estimate | None
    """The share of those turns that get no credit at all."""
    variance: Estimate | None
    """The variance of a turn's credit under fresh group mates and coins, over its mean square."""
    auxiliary: Estimate | None
    """Tokens generated for the method, per token of the groups."""
    scored: Estimate | None
    """Tokens scored for the method, per token of the groups."""
    twin_variance: Estimate | None
    """The variance of its unscaled twin credit, allocation included, in squared units of return."""


class MethodReport(Figures):
    """One method on all tasks."""

    settings: dict[str, Any]
    by_horizon: list[Figures]
    """Its figures in each of the report's `horizons`."""


class Horizon(Stored):
    """The tasks whose mean episode length, rounded, lies from `shortest` to `longest`."""

    shortest: int
    longest: int
    turns: float
    """The mean length of their episodes."""
    tasks: int


class ReferenceReport(Stored):
    """How the reference advantages were found."""

    exact_tasks: int
    sampled_tasks: int
    turns: int
    clear_turns: int
    size: float
    """The root mean square of the advantages."""
    standard_error: float
    """The root mean square of their standard errors, in the tasks that were sampled."""
    tokens: int


class TwinReport(Stored):
    """The variance of R - R' with one twin for every turn, in squared units of return."""

    shared: Estimate | None
    independent: Estimate | None
    shortcut: Estimate | None
    """With independent noise, but 0 for a redraw that repeats the reply."""
    ratio: Estimate | None
    """Shared over independent."""


class CreditReport(Stored):
    """How close each method's credit comes to the true advantages."""

    format: int = FORMAT
    version: str
    env: str
    env_arguments: dict[str, Any]
    fingerprint: str
    agent: str
    agent_settings: dict[str, Any]
    options: dict[str, Any]
    seed: int
    tasks: list[str]
    success: Estimate
    tokens: int
    """What the groups themselves took."""
    reference: ReferenceReport
    horizons: list[Horizon]
    methods: dict[str, MethodReport]
    skipped: dict[str, str]
    """The default methods that this agent or environment cannot support, each with the reason."""
    twins: TwinReport | None
    """Measured when TWICE is among the methods."""
    against_vineppo: dict[str, Estimate]
    """The auxiliary tokens of each form of TWICE, per auxiliary token of the first VinePPO that is listed."""

    def to_dict(self) -> dict[str, Any]:
        """The report as plain data."""
        return self.model_dump(mode="json")

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write `credit.json` and `credit.png`."""
        from agentbench.baselines.credit_benchmark.plot import draw

        path = Path(folder).expanduser()
        with atomic_write(path / "credit.json") as file:
            file.write(json.dumps(self.to_dict(), indent=2).encode() + b"\n")
        with atomic_write(path / "credit.png") as file:
            draw(self).savefig(file, format="png", dpi=90)

"""The result of the credit benchmark, and the two files in which it is saved: `credit.json` and `credit.png`."""

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agentbench.core.errors import UsageError
from agentbench.data.folders import atomic_write, check_output
from agentbench.data.stored import Stored
from agentbench.evaluation.schema import Estimate

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

FORMAT = 1

_PANELS = {
    "correlation": "Rank correlation (higher is better)",
    "wrong_sign": "Wrong-sign rate",
    "variance": "Variance / mean square",
    "auxiliary": "Auxiliary tokens per group token",
}
_MARKERS = "os^vDPX<>*h"


class Figures(Stored):
    """One method's figures on a set of tasks. A figure is `None` if those tasks do not define it."""

    correlation: Estimate | None
    """Spearman's correlation with the reference over the turns of a group, averaged over tasks."""
    wrong_sign: Estimate | None
    """Of the turns whose reference has a clear sign, the share that get the opposite one."""
    no_sign: Estimate | None
    """Of the turns whose reference has a clear sign, the share that get no credit at all."""
    variance: Estimate | None
    """The variance of a turn's credit under fresh group mates and random draws, over its mean square."""
    auxiliary: Estimate | None
    """Tokens generated for the method, per token of the groups."""
    scored: Estimate | None
    """Tokens scored for the method, per token of the groups."""
    twin_variance: Estimate | None
    """The variance of the unscaled twin credit, allocation included, in squared units of return."""


class MethodReport(Figures):
    """One method's figures on all tasks."""

    settings: dict[str, Any]
    by_horizon: list[Figures]
    """The figures in each of the report's `horizons`."""


class Horizon(Stored):
    """The tasks whose mean episode length, rounded, lies from `shortest` to `longest`."""

    shortest: int
    longest: int
    turns: float
    """The mean length of these tasks' episodes."""
    tasks: int


class ReferenceReport(Stored):
    """How the reference, which is the true advantage of every turn, was found."""

    exact_tasks: int
    sampled_tasks: int
    turns: int
    clear_turns: int
    size: float
    """The root mean square of the advantages."""
    standard_error: float
    """The root mean square of the advantages' standard errors, in the tasks that were sampled."""
    tokens: int


class TwinReport(Stored):
    """The variance of the return less the twin's, with one twin for every turn, in squared units of return."""

    shared: Estimate | None
    independent: Estimate | None
    shortcut: Estimate | None
    """The variance with independent noise, but 0 for a redraw that repeats the reply."""
    ratio: Estimate | None
    """The variance with shared noise over that with independent noise."""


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
    """The number of tokens that the scored groups generated."""
    reference: ReferenceReport
    horizons: list[Horizon]
    methods: dict[str, MethodReport]
    skipped: dict[str, str]
    """The default methods that this agent or environment cannot support, each with the reason."""
    twins: TwinReport | None
    """The variance of twins, which is measured if TWICE is among the methods."""
    against_vineppo: dict[str, Estimate]
    """The auxiliary tokens of each form of TWICE, per auxiliary token of the first VinePPO that is listed."""

    def to_dict(self) -> dict[str, Any]:
        """The report as plain data."""
        return self.model_dump(mode="json")

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write `credit.json` and `credit.png`. They replace only those of an earlier report."""
        path = prepare_folder(folder)
        with atomic_write(path / "credit.json") as file:
            file.write(json.dumps(self.to_dict(), indent=2).encode() + b"\n")
        with atomic_write(path / "credit.png") as file:
            _plot(self).savefig(file, format="png", dpi=90)


def prepare_folder(folder: str | os.PathLike[str]) -> Path:
    """Create the folder for a report, and refuse it if the report would replace a file of the user's."""
    path = Path(folder).expanduser()
    if path.exists() and not path.is_dir():
        raise UsageError(f"{path}: is a file; the report needs a folder")
    for name in ("credit.json", "credit.png"):
        check_output(path / name, "part of a credit report", lambda _: _is_report(path / "credit.json"))
    path.mkdir(parents=True, exist_ok=True)
    return path


def _is_report(path: Path) -> bool:
    try:
        CreditReport.model_validate(json.loads(path.read_bytes()))
    except (FileNotFoundError, ValueError, RecursionError):
        return False
    return True


def _plot(report: CreditReport) -> "Figure":
    """Draw a column for each figure, with 95% intervals: overall above, and by horizon below."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(13, 4.4 + 0.25 * len(report.methods)), layout="constrained")
    rows = figure.subplots(2, len(_PANELS), height_ratios=(0.6 + 0.25 * len(report.methods), 3))
    kind = "Monte Carlo" if report.reference.sampled_tasks else "exact"
    title = f"{report.agent} on {report.env}: {len(report.tasks)} tasks, {kind} reference, 95% intervals"
    figure.suptitle(title, parse_math=False)
    for above, below, (name, heading) in zip(rows[0], rows[1], _PANELS.items(), strict=True):
        above.set_title(heading, fontsize=10)
        _plot_overall(above, report, name)
        _plot_by_horizon(below, report, name)
        for axes in (above, below):
            axes.spines[["top", "right"]].set_visible(False)
            axes.grid(alpha=0.2)
    rows[0][-1].set_xscale("symlog", linthresh=1)
    rows[1][-1].set_yscale("symlog", linthresh=1)
    for axis in (rows[0][-1].xaxis, rows[1][-1].yaxis):
        axis.set_major_formatter("{x:g}")
    rows[0][-1].set_xlim(-0.2, 1.5 * max(1, rows[0][-1].dataLim.x1))
    rows[1][-1].set_ylim(-0.1, 1.5 * max(1, rows[1][-1].dataLim.y1))
    rows[0][0].set_yticks(range(len(report.methods)), list(report.methods), parse_math=False)
    return figure


def _plot_overall(axes: "Axes", report: CreditReport, name: str) -> None:
    for index, method in enumerate(report.methods.values()):
        if estimate := getattr(method, name):
            axes.plot(_interval(estimate), (index, index), color=f"C{index}")
            axes.plot(estimate.mean, index, color=f"C{index}", marker=_MARKERS[index % len(_MARKERS)])
    axes.set_ylim(len(report.methods) - 0.5, -0.5)
    axes.set_yticks(range(len(report.methods)), [""] * len(report.methods))


def _plot_by_horizon(axes: "Axes", report: CreditReport, name: str) -> None:
    for index, method in enumerate(report.methods.values()):
        shift = 0.4 * ((index + 0.5) / len(report.methods) - 0.5)
        points = [(at + shift, found) for at, part in enumerate(method.by_horizon) if (found := getattr(part, name))]
        for x, estimate in points:
            axes.plot((x, x), _interval(estimate), color=f"C{index}", alpha=0.4, linewidth=1)
        xs, means = [x for x, _ in points], [estimate.mean for _, estimate in points]
        axes.plot(xs, means, color=f"C{index}", marker=_MARKERS[index % len(_MARKERS)], markersize=4, linewidth=1.2)
    axes.set_xticks(range(len(report.horizons)), [f"{horizon.turns:.1f}" for horizon in report.horizons])
    axes.set_xlabel("mean turns per episode")


def _interval(estimate: Estimate) -> list[float]:
    return [estimate.mean if end is None else end for end in (estimate.low, estimate.high)]

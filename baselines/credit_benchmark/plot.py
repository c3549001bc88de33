"""The credit benchmark as a picture: each figure overall, and under it by horizon."""

from typing import TYPE_CHECKING

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from agentbench.evaluation.schema import Estimate

if TYPE_CHECKING:
    from agentbench.baselines.credit_benchmark.report import CreditReport

_PANELS = {
    "correlation": "Rank correlation (higher is better)",
    "wrong_sign": "Wrong-sign rate",
    "variance": "Variance / mean square",
    "auxiliary": "Auxiliary tokens per group token",
}
_MARKERS = "os^vDPX<>*h"


def draw(report: "CreditReport") -> Figure:
    """A column for each figure, with 95% intervals."""
    figure = Figure(figsize=(13, 4.4 + 0.25 * len(report.methods)), layout="constrained")
    rows = figure.subplots(2, len(_PANELS), height_ratios=(0.6 + 0.25 * len(report.methods), 3))
    kind = "Monte Carlo" if report.reference.sampled_tasks else "exact"
    title = f"{report.agent} on {report.env}: {len(report.tasks)} tasks, {kind} reference, 95% intervals"
    figure.suptitle(title, parse_math=False)
    for above, below, (name, heading) in zip(rows[0], rows[1], _PANELS.items(), strict=True):
        above.set_title(heading, fontsize=10)
        _overall(above, report, name)
        _by_horizon(below, report, name)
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


def _overall(axes: Axes, report: "CreditReport", name: str) -> None:
    for place, method in enumerate(report.methods.values()):
        if estimate := getattr(method, name):
            axes.plot(_ends(estimate), (place, place), color=f"C{place}")
            axes.plot(estimate.mean, place, color=f"C{place}", marker=_MARKERS[place % len(_MARKERS)])
    axes.set_ylim(len(report.methods) - 0.5, -0.5)
    axes.set_yticks(range(len(report.methods)), [""] * len(report.methods))


def _by_horizon(axes: Axes, report: "CreditReport", name: str) -> None:
    for place, method in enumerate(report.methods.values()):
        shift = 0.4 * ((place + 0.5) / len(report.methods) - 0.5)
        points = [(at + shift, found) for at, part in enumerate(method.by_horizon) if (found := getattr(part, name))]
        for x, estimate in points:
            axes.plot((x, x), _ends(estimate), color=f"C{place}", alpha=0.4, linewidth=1)
        xs, means = [x for x, _ in points], [estimate.mean for _, estimate in points]
        axes.plot(xs, means, color=f"C{place}", marker=_MARKERS[place % len(_MARKERS)], markersize=4, linewidth=1.2)
    axes.set_xticks(range(len(report.horizons)), [f"{horizon.turns:.1f}" for horizon in report.horizons])
    axes.set_xlabel("mean turns per episode")


def _ends(estimate: Estimate) -> list[float]:
    return [estimate.mean if end is None else end for end in (estimate.low, estimate.high)]

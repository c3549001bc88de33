"""The learning curves of one environment, as means over seeds with 95% bands."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from agentbench.baselines.study.results import AgentResults, PanelResults, RowResults
from agentbench.data.escaping import one_line
from agentbench.evaluation.stats.intervals import average
from agentbench.evaluation.stats.paired import Floats

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7a4fa3", "#8c6d31")
_MARKERS = ("", "o", "s", "^", "D")
_AGENT_DASHES = (":", "-.", "--")
_MOST_BANDS = 6
"""With more rows than this the bands would hide each other, so each row gets a small plot of its own."""
_COLUMNS = 5
_LONG_LABEL = 28
"""Four labels of this length fit side by side below the plots."""


_Row = RowResults | AgentResults


class _Band(NamedTuple):
    x: Floats
    mean: Floats
    low: Floats
    high: Floats


class _Style(NamedTuple):
    colour: str
    dashes: str
    marker: str


def draw_curves(results: PanelResults) -> Figure:
    """All curves together, and if they are many each beside the baseline. Meta-RL also gets its success by attempt."""
    rows, styles = [row for row in results.rows if row.runs], _styles(results)
    bands: dict[_Row, _Band] = {
        row: _band(results.marks, [run.curve.at(results.marks) for run in row.runs.values()]) for row in rows
    }
    attempts: dict[_Row, _Band] = {
        row: _band(np.arange(1.0, len(curves[0]) + 1), curves)
        for row in rows
        if row.values("gain") and (curves := [np.array(run.by_attempt) for run in row.runs.values()])
    }
    agents = [agent for agent in results.agents.values() if agent.values("gain")]
    attempts |= {each: _band(np.arange(1.0, len(each.by_attempt) + 1), [np.array(each.by_attempt)]) for each in agents}
    named: list[_Row] = [*rows, *agents]
    is_crowded = len(rows) > _MOST_BANDS
    lines, top_height = (
        math.ceil(len(rows) / _COLUMNS) * is_crowded,
        max(4.8 if attempts else 4.2, 0.8 + 0.22 * len(named)),
    )
    figure = Figure(figsize=(11 if is_crowded or attempts else 8, top_height + 1.9 * lines), layout="constrained")
    heights = [top_height, 1.9 * lines] if is_crowded else [top_height]
    parts = figure.add_gridspec(len(heights), height_ratios=heights)
    top, *below = (figure.add_subfigure(parts[place]) for place in range(len(heights)))
    together, *beside = top.subplots(1, 1 + bool(attempts), squeeze=False).flat
    _draw_bands(together, bands, styles, shaded=not is_crowded)
    _label_curves(together, results)
    together.set_title(_wrapped(results.label, 60), loc="left", parse_math=False)
    unit = results.panel.budget.kind
    together.set(
        xlabel=unit if is_crowded else f"{unit}; bands are 95% intervals over seeds", ylabel=_metric_name(results)
    )
    for axes in beside:
        _draw_bands(axes, attempts, styles, shaded=not is_crowded)
        axes.set_title("Within a test trial", loc="left")
        axes.set(xlabel="attempt", ylabel="test success")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        for each in (together, axes):  # Both show rates of success, so they share a scale that starts at 0.
            each.set_ylim(-0.02, 1.02)
    handles = [Line2D([], [], **_line_options(styles[row])) for row in named]
    blanks = ["-"] * len(named)
    if beside and not is_crowded:
        columns = 4 if max(len(row.label) for row in named) <= _LONG_LABEL else 3
        legend = figure.legend(handles, blanks, loc="outside lower center", ncols=columns, frameon=False, fontsize=10)
    else:
        last = (beside or [together])[0]
        legend = last.legend(handles, blanks, loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False, fontsize=9)
    # The labels are set afterwards, since a legend would read a leading underscore or a dollar sign as markup.
    for text, row in zip(legend.get_texts(), named, strict=True):
        text.set(text=_wrapped(row.label, 40), parse_math=False)
    for part in below:
        grid = part.subplots(lines, _COLUMNS, sharex=True, sharey=True, squeeze=False)
        _draw_apart(list(grid.flat), results, bands, styles)
        thin = ", and the thin line is the baseline" * (results.baseline in bands)
        part.supxlabel(f"{unit}; bands are 95% intervals over seeds{thin}", fontsize=10)
        part.supylabel(_metric_name(results), fontsize=10)
    return figure


def _band(x: Floats, curves: Sequence[Floats]) -> _Band:
    estimates = [average(column.tolist()) for column in np.array(curves).T]
    return _Band(x, *(np.array([getattr(each, end) for each in estimates], float) for end in ("mean", "low", "high")))


def _styles(results: PanelResults) -> dict[_Row, _Style]:
    """A row's style follows its place in the file, so that it is the same on every environment."""
    styles: dict[_Row, _Style] = {}
    for row in results.rows:
        turn, colour = divmod(results.methods.index(row.label), len(_COLOURS))
        dashes = "--" if row.reference else "-"
        is_baseline = row is results.baseline
        styles[row] = _Style("black" if is_baseline else _COLOURS[colour], dashes, _MARKERS[turn % len(_MARKERS)])
    for place, agent in enumerate(results.agents.values()):
        turn, kind = divmod(place, len(_AGENT_DASHES))
        styles[agent] = _Style("#555555", _AGENT_DASHES[kind], _MARKERS[turn % len(_MARKERS)])
    return styles


def _line_options(style: _Style) -> dict[str, Any]:
    return {"color": style.colour, "linestyle": style.dashes, "marker": style.marker, "markersize": 4, "linewidth": 1.6}


def _draw_bands(axes: Axes, bands: Mapping[_Row, _Band], styles: Mapping[_Row, _Style], *, shaded: bool) -> None:
    for row, band in bands.items():
        if shaded:
            axes.fill_between(band.x, band.low, band.high, color=styles[row].colour, alpha=0.16, linewidth=0)
        axes.add_line(Line2D(band.x, band.mean, markevery=max(1, len(band.x) // 7), **_line_options(styles[row])))
    axes.autoscale()
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)


def _label_curves(axes: Axes, results: PanelResults) -> None:
    axes.set_xlim(0, results.panel.budget.amount)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    if results.panel.threshold is not None and results.shows_threshold:
        axes.axhline(results.panel.threshold, color="#777777", linestyle=":", linewidth=1)


def _draw_apart(
    grid: Sequence[Axes], results: PanelResults, bands: Mapping[_Row, _Band], styles: Mapping[_Row, _Style]
) -> None:
    for axes, row in zip(grid, bands, strict=False):
        if results.baseline and results.baseline in bands and results.baseline is not row:
            axes.plot(*bands[results.baseline][:2], color="black", linewidth=0.8)
        _draw_bands(axes, {row: bands[row]}, styles, shaded=True)
        _label_curves(axes, results)
        axes.xaxis.set_major_locator(MaxNLocator(3))
        axes.set_title(_wrapped(row.label, 26), fontsize=9, parse_math=False)
        axes.tick_params(labelsize=8)
    for place in range(len(bands), len(grid)):
        grid[place].set_visible(False)
        grid[place - _COLUMNS].tick_params(labelbottom=True)


def _metric_name(results: PanelResults) -> str:
    return f"dev {results.panel.metric}" + ("" if results.higher_is_better else " (lower is better)")


def _wrapped(label: str, width: int) -> str:
    return textwrap.fill(one_line(label), width, max_lines=2, placeholder="…")

"""The learning curve."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from agentbench.baselines.training.schema import Row, TrainFile
from agentbench.data.folders import atomic_write

_TRAIN, _DEV = "#0072b2", "#d55e00"


def draw_curve(path: Path, file: TrainFile, rows: Sequence[Row]) -> None:
    """Draw the train and dev scores against what was spent. It needs no display, and leaves pyplot alone."""
    figure = Figure(figsize=(7, 4.2), dpi=120, layout="constrained")
    axes = figure.subplots()
    spent, scores = _points(rows, "train")
    if (window := len(scores) // 20) > 1:
        axes.plot(spent, scores, color=_TRAIN, alpha=0.2, linewidth=0.8)
        spent, scores = (list(np.convolve(each, np.full(window, 1 / window), "valid")) for each in (spent, scores))
    if scores:
        axes.plot(spent, scores, color=_TRAIN, label=f"train (mean of {window} updates)" if window > 1 else "train")
    axes.plot(*_points(rows, "dev"), color=_DEV, marker="o", markersize=4, label="dev")
    if file.best and file.best.score is not None:
        label = f"best on dev: {file.best.score:.3f} at update {file.best.update:,}"
        axes.plot(file.best.spent, file.best.score, "*", color="black", markersize=11, label=label)
    axes.set_title(f"{file.method} on {file.env}, seed {file.seed}", parse_math=False)
    axes.set(xlabel=f"{file.unit} spent", ylabel="score" if file.higher_is_better else "score (lower is better)")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    with atomic_write(path) as target:
        figure.savefig(target, format="png")


def _points(rows: Sequence[Row], phase: str) -> tuple[list[float], list[float]]:
    scored = [row for row in rows if row["phase"] == phase and row.get("score") is not None]
    return [row["spent"] for row in scored], [row["score"] for row in scored]

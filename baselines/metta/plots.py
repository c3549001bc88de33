"""The pictures of a training: success by attempt, and the paths through a maze."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Circle
from matplotlib.ticker import MaxNLocator, PercentFormatter

from agentbench.baselines.metta.results import Results
from agentbench.data.folders import atomic_write
from agentbench.envs.meta.env import MetaPointMaze
from agentbench.envs.meta.rules import GOAL_RADIUS
from agentbench.envs.meta.trials import TrialEnv
from agentbench.evaluation.stats.intervals import rate

_TRIALS, _ATTEMPTS = 4, 5
_HIT, _MISS, _GOAL = "#0072b2", "#d55e00", "#96d7be"


def draw(folder: Path, game: TrialEnv[Any], results: Results, method: str) -> None:
    """Write `attempts.png`, and for a maze `paths.png`."""
    figures = {"attempts.png": _attempts(results, f"{method} on {len(results.tasks)} dev trials of {game.id}")}
    if isinstance(game, MetaPointMaze):
        figures["paths.png"] = _paths(game, results)
    for name, figure in figures.items():
        with atomic_write(folder / name) as target:
            figure.savefig(target, format="png")


def _attempts(results: Results, title: str) -> Figure:
    figure = Figure(figsize=(6.4, 3.8), dpi=110)
    axes = figure.add_axes((0.12, 0.14, 0.85, 0.76))
    rates = [rate(wins, len(wins)) for wins in results.successes.T.astype(float).tolist()]
    means, lows, highs = np.array([(each.mean, each.low, each.high) for each in rates]).T
    axes.errorbar(np.arange(len(rates)) + 1, means, (means - lows, highs - means), color=_HIT, marker="o", capsize=3)
    axes.set(title=title, xlabel="attempt", ylabel="success, with 95% interval", ylim=(-0.02, 1.02))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    return figure


def _paths(game: MetaPointMaze, results: Results) -> Figure:
    """The first trials, one a row. All panels share one pair of axes, which is far quicker than one for each."""
    attempts = np.unique(np.linspace(0, game.episodes - 1, _ATTEMPTS).round().astype(int))
    trials, (height, width) = np.argsort(results.tasks)[:_TRIALS], game.maze.walls.shape
    across, down = len(attempts) * (width + 0.3), len(trials) * (height + 0.3) + 0.12 * width
    figure = Figure(figsize=(1.8 * len(attempts), 1.8 * len(attempts) * down / across), dpi=110)
    axes = figure.add_axes((0, 0, 1, 1), frameon=False, xticks=(), yticks=())
    for column, attempt in enumerate(attempts):
        left = column * (width + 0.3)
        axes.text(left + width / 2, -0.03 * width, f"attempt {attempt + 1}", ha="center")
        for row, trial in enumerate(trials):
            corner = np.array((left, row * (height + 0.3)))
            extent = (left, left + width, corner[1] + height, corner[1])
            axes.imshow(game.maze.walls, cmap=ListedColormap(("white", "#555555")), extent=extent)
            axes.add_patch(Circle(tuple(corner + game.layouts[results.tasks[trial]].goal), GOAL_RADIUS, color=_GOAL))
            path, colour = corner + results.paths[trial][attempt], _HIT if results.successes[trial, attempt] else _MISS
            axes.plot(*path.T, color=colour, marker="o", markevery=[-1], markersize=4)
    axes.set(xlim=(-0.15, across - 0.15), ylim=(down - 0.12 * width - 0.15, -0.12 * width - 0.15))
    return figure

"""What a batch of trials achieved, as metrics and as pictures: success by attempt, and the paths through a maze."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Circle
from matplotlib.ticker import MaxNLocator, PercentFormatter
from scipy.stats import binomtest

from agentbench.baselines.metta.config import AnyTrialEnv
from agentbench.baselines.metta.rollouts import Rollouts
from agentbench.data.folders import atomic_write
from agentbench.envs.meta.env import MetaPointMaze
from agentbench.envs.meta.rules import GOAL_RADIUS, Maze, cell_of
from agentbench.envs.meta.trials import Array

_TRIALS, _ATTEMPTS = 4, 5
"""How many trials, and how many attempts of each, `paths.png` shows."""
_HIT, _MISS, _GOAL = "#0072b2", "#d55e00", "#96d7be"


class Results(NamedTuple):
    """The outcomes of some trials, with a row for each."""

    tasks: Array
    successes: Array
    """bool [trials, attempts]"""
    steps: Array
    returns: Array
    paths: list[list[Array]]
    """In a maze, each attempt's points [steps + 1, 2]. Elsewhere it is empty."""

    @classmethod
    def concatenate(cls, parts: Sequence["Results"]) -> "Results":
        """Join the results of several processes."""
        tasks, successes, steps, returns = (np.concatenate([part[n] for part in parts]) for n in range(4))
        return cls(tasks, successes, steps, returns, [trial for part in parts for trial in part.paths])

    def metrics(self, env: AnyTrialEnv) -> dict[str, float]:
        """The metrics of every update. `score` and `success` are defined as in the environment."""
        return {
            "score": float(self.successes[:, -env.scored :].mean()),
            "success": float(self.successes[:, -1].mean()),
            "first_success": float(self.successes[:, 0].mean()),
            "return": float(self.returns.mean()),
            "steps_per_attempt": float(self.steps.mean() / env.episodes),
        }

    def dev_metrics(self, env: AnyTrialEnv) -> dict[str, float]:
        """The further metrics of a validation: each attempt's success, and in a maze the mean of `exploration`."""
        metrics = {f"attempt_{number}": rate for number, rate in enumerate(self.successes.mean(0).tolist(), 1)}
        if isinstance(env, MetaPointMaze):
            means = np.mean([exploration(env.maze, paths) for paths in self.paths], 0)
            metrics |= {"coverage": float(means[0]), "overlap": float(means[1])}
        return metrics


def trial_results(env: AnyTrialEnv, tasks: Array, rollouts: Rollouts, *, paths: bool = True) -> Results:
    """The results of one process's rollouts."""
    layout, points = rollouts.layout, []
    if paths and isinstance(env, MetaPointMaze):
        for raw, last in zip(rollouts.raw, layout.last, strict=True):
            points.append(np.split(raw[:, :2], last.nonzero()[0] + 1)[:-1])
    return Results(tasks, rollouts.successes, layout.acting.sum(1), rollouts.rewards.sum(1), points)


def exploration(maze: Maze, paths: Sequence[Array]) -> tuple[float, float]:
    """A trial's coverage of the free cells, and the Jaccard overlap of consecutive attempts without the start cell.

    Two attempts that both stay in the start cell overlap wholly. The overlap of a trial of one attempt is NaN.
    """
    visited = [set(map(cell_of, path.tolist())) for path in paths]
    away = [cells - {cell_of(paths[0][0])} for cells in visited]
    overlaps = [len(a & b) / len(a | b) if a | b else 1.0 for a, b in itertools.pairwise(away)]
    return len(set().union(*visited)) / int((~maze.walls).sum()), sum(overlaps) / len(overlaps) if overlaps else np.nan


def draw_results(folder: Path, env: AnyTrialEnv, results: Results, method: str) -> None:
    """Write `attempts.png`, and for a maze `paths.png`."""
    figures = {"attempts.png": _success_figure(results, f"{method} on {len(results.tasks)} dev trials of {env.id}")}
    if isinstance(env, MetaPointMaze):
        figures["paths.png"] = _paths_figure(env, results)
    for name, figure in figures.items():
        with atomic_write(folder / name) as target:
            figure.savefig(target, format="png")


def _success_figure(results: Results, title: str) -> Figure:
    figure = Figure(figsize=(6.4, 3.8), dpi=110)
    axes = figure.add_axes((0.12, 0.14, 0.85, 0.76))
    tests = [binomtest(int(wins.sum()), len(wins)) for wins in results.successes.T]
    means, intervals = results.successes.mean(0), np.array([test.proportion_ci(method="wilson") for test in tests])
    axes.errorbar(np.arange(len(means)) + 1, means, abs(intervals.T - means), color=_HIT, marker="o", capsize=3)
    axes.set(title=title, xlabel="attempt", ylabel="success, with 95% interval", ylim=(-0.02, 1.02))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    return figure


def _paths_figure(env: MetaPointMaze, results: Results) -> Figure:
    """Draw the paths of the first trials, one a row. All panels share one pair of axes, which is far quicker."""
    attempts = np.unique(np.linspace(0, env.episodes - 1, _ATTEMPTS).round().astype(int))
    trials, (height, width) = np.argsort(results.tasks)[:_TRIALS], env.maze.walls.shape
    across, down = len(attempts) * (width + 0.3), len(trials) * (height + 0.3) + 0.12 * width
    figure = Figure(figsize=(1.8 * len(attempts), 1.8 * len(attempts) * down / across), dpi=110)
    axes = figure.add_axes((0, 0, 1, 1), frameon=False, xticks=(), yticks=())
    for column, attempt in enumerate(attempts):
        left = column * (width + 0.3)
        axes.text(left + width / 2, -0.03 * width, f"attempt {attempt + 1}", ha="center")
        for row, trial in enumerate(trials):
            corner = np.array((left, row * (height + 0.3)))
            extent = (left, left + width, corner[1] + height, corner[1])
            axes.imshow(env.maze.walls, cmap=ListedColormap(("white", "#555555")), extent=extent)
            axes.add_patch(Circle(tuple(corner + env.layouts[results.tasks[trial]].goal), GOAL_RADIUS, color=_GOAL))
            path, colour = corner + results.paths[trial][attempt], _HIT if results.successes[trial, attempt] else _MISS
            axes.plot(*path.T, color=colour, marker="o", markevery=[-1], markersize=4)
    axes.set(xlim=(-0.15, across - 0.15), ylim=(down - 0.12 * width - 0.15, -0.12 * width - 0.15))
    return figure

"""What some trials achieved: success by attempt, and in a maze the paths and how they explore."""

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from agentbench.envs.meta.env import MetaPointMaze
from agentbench.envs.meta.rules import Maze, cell_of
from agentbench.envs.meta.trials import Array, TrialEnv

if TYPE_CHECKING:
    from agentbench.baselines.metta.rollouts import Rollouts


class Results(NamedTuple):
    """A row for each trial."""

    tasks: Array
    successes: Array
    """bool [trials, attempts]."""
    steps: Array
    returns: Array
    paths: list[list[Array]]
    """In a maze, each attempt's points [steps + 1, 2]; otherwise empty."""

    @classmethod
    def joined(cls, parts: Sequence["Results"]) -> "Results":
        """The trials of several processes."""
        tasks, successes, steps, returns = (np.concatenate([part[n] for part in parts]) for n in range(4))
        return cls(tasks, successes, steps, returns, [trial for part in parts for trial in part.paths])

    def headline(self, game: TrialEnv[Any]) -> dict[str, float]:
        """`score` and `success` are the environment's."""
        return {
            "score": float(self.successes[:, -game.scored :].mean()),
            "success": float(self.successes[:, -1].mean()),
            "first_success": float(self.successes[:, 0].mean()),
            "return": float(self.returns.mean()),
            "steps_per_attempt": float(self.steps.mean() / game.episodes),
        }

    def details(self, game: TrialEnv[Any]) -> dict[str, float]:
        """The success of each attempt, and in a maze the mean of `exploration`."""
        figures = {f"attempt_{number}": rate for number, rate in enumerate(self.successes.mean(0).tolist(), 1)}
        if isinstance(game, MetaPointMaze):
            means = np.mean([exploration(game.maze, paths) for paths in self.paths], 0)
            figures |= {"coverage": float(means[0]), "overlap": float(means[1])}
        return figures


def results_of(game: TrialEnv[Any], tasks: Array, played: "Rollouts", *, paths: bool = True) -> Results:
    """The results of one process's trials."""
    places, drawn = played.places, []
    if paths and isinstance(game, MetaPointMaze):
        drawn = [np.split(raw[:, :2], last.nonzero()[0] + 1)[:-1] for raw, last in zip(played.raw, places.last)]  # noqa: B905
    return Results(tasks, played.successes, places.acting.sum(1), played.rewards.sum(1), drawn)


def exploration(maze: Maze, paths: Sequence[Array]) -> tuple[float, float]:
    """The share of free cells that a trial visits, and the Jaccard overlap of consecutive attempts without the start.

    Two attempts that both stay in the start cell overlap wholly. A trial of one attempt has no overlap: NaN.
    """
    visited = [set(map(cell_of, path.tolist())) for path in paths]
    away = [cells - {cell_of(paths[0][0])} for cells in visited]
    overlaps = [len(a & b) / len(a | b) if a | b else 1.0 for a, b in itertools.pairwise(away)]
    return len(set().union(*visited)) / int((~maze.walls).sum()), sum(overlaps) / len(overlaps) if overlaps else np.nan

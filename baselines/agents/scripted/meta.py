"""A search of the maze that knows its walls, but not the goal."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

from agentbench.core.env import AnyEnv
from agentbench.core.errors import UsageError
from agentbench.core.options import Options
from agentbench.envs.meta.env import MetaPointMaze
from agentbench.envs.meta.oracle import steer
from agentbench.envs.meta.rules import GOAL_RADIUS, Ball, Cell, Maze, Point, cell_of, centre, distances
from agentbench.envs.meta.trials import Array, Observation
from agentbench.rollout.agent import Turn
from agentbench.rollout.state_cache import EpisodeStateCache


@dataclasses.dataclass
class _Search:
    open: list[Cell]
    """The cells that may still hold the goal."""
    actions: list[Array] = dataclasses.field(default_factory=list)
    """Those of the running attempt."""
    winning: list[Array] = dataclasses.field(default_factory=list)


class Heuristic:
    """Goes to the nearest cell that may hold the goal. Once rewarded, it repeats that attempt."""

    def __init__(self, maze: Maze) -> None:
        self._maze, self._goals = maze, sorted({goal for _, goal in maze.pairs()})
        self._searches = EpisodeStateCache(lambda: _Search([]), self._note)

    @classmethod
    def build(cls, game: AnyEnv, options: Mapping[str, Any]) -> Self:
        if not isinstance(game, MetaPointMaze):
            raise UsageError(f"{game.id} has no heuristic agent; choose another")
        Options.parse("the heuristic agent", options)
        return cls(game.maze)

    def act(self, turns: Sequence[Turn]) -> list[Array]:
        return [self._action(search, turn) for search, turn in zip(self._searches.at(turns), turns, strict=True)]

    def _action(self, search: _Search, turn: Turn) -> Array:
        if len(search.actions) < len(search.winning):
            return search.winning[len(search.actions)]
        ball = Ball(*turn.observation["state"].tolist())
        target = min(search.open, key=distances(self._maze, cell_of(ball[:2])).__getitem__)
        return steer(self._maze, ball, centre(target))

    def _note(self, search: _Search, action: Any, observation: Observation) -> None:
        x, y = observation["final_state" if observation["done"] else "state"][:2].tolist()
        if action is not None:
            search.actions.append(action)
        if observation["reward"][0]:
            search.winning = search.actions
        if observation["done"]:
            search.actions = []
        near = GOAL_RADIUS - self._maze.scatter
        search.open = [cell for cell in search.open if _gap(cell, (x, y)) > near * near] or list(self._goals)


def _gap(cell: Cell, point: Point) -> float:
    """The squared distance."""
    return math.fsum((a - b) * (a - b) for a, b in zip(centre(cell), point, strict=True))

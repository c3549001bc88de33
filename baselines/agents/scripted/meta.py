"""MetaPointMaze's scripted agent, which knows the walls of the maze but must search for the goal."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Self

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
    """What the agent has learned in one episode."""

    candidates: list[Cell]
    """The cells that may still hold the goal."""
    actions: list[Array] = dataclasses.field(default_factory=list)
    """The actions of the current attempt."""
    winning: list[Array] = dataclasses.field(default_factory=list)
    """The actions of the attempt that was rewarded."""


class Heuristic:
    """An agent that goes to the nearest cell that may hold the goal. Once rewarded, it repeats that attempt."""

    def __init__(self, maze: Maze) -> None:
        self._maze, self._goals = maze, sorted({goal for _, goal in maze.pairs()})
        self._searches = EpisodeStateCache(lambda: _Search([]), self._update)

    @classmethod
    def build(cls, env: AnyEnv, options: Mapping[str, object]) -> Self:
        if not isinstance(env, MetaPointMaze):
            raise UsageError(f"{env.id} has no heuristic agent; choose another")
        Options.parse("the heuristic agent", options)
        return cls(env.maze)

    def act(self, turns: Sequence[Turn]) -> list[Array]:
        return [self._action(search, turn) for search, turn in zip(self._searches.at(turns), turns, strict=True)]

    def _action(self, search: _Search, turn: Turn) -> Array:
        if len(search.actions) < len(search.winning):
            return search.winning[len(search.actions)]
        ball = Ball(*turn.observation["state"].tolist())
        target = min(search.candidates, key=distances(self._maze, cell_of(ball[:2])).__getitem__)
        return steer(self._maze, ball, centre(target))

    def _update(self, search: _Search, action: Array | None, observation: Observation) -> None:
        """Record a step, and rule out the cells whose goal the ball would have reached."""
        x, y = observation["final_state" if observation["done"] else "state"][:2].tolist()
        if action is not None:
            search.actions.append(action)
        if observation["reward"][0]:
            search.winning = search.actions
        if observation["done"]:
            search.actions = []
        near = GOAL_RADIUS - self._maze.scatter
        search.candidates = [
            cell for cell in search.candidates if _squared_distance(cell, (x, y)) > near * near
        ] or list(self._goals)


def _squared_distance(cell: Cell, point: Point) -> float:
    return math.fsum((a - b) * (a - b) for a, b in zip(centre(cell), point, strict=True))

"""The scripted agents of meta-RL. Neither reads what a learner may not."""

import dataclasses
import math
from collections.abc import Mapping, Sequence

import numpy as np

from agentbench.core.env import AnyEnv
from agentbench.core.errors import UsageError
from agentbench.core.options import Options
from agentbench.envs.meta.env import MetaPointMaze
from agentbench.envs.meta.metaworld.env import GOAL, HAND, OBJECT, MetaWorld
from agentbench.envs.meta.oracle import steer
from agentbench.envs.meta.rules import GOAL_RADIUS, Ball, Cell, Maze, Point, cell_of, centre, distances
from agentbench.envs.meta.trials import Array, Observation
from agentbench.rollout.agent import Agent, Turn
from agentbench.rollout.state_cache import EpisodeStateCache

_GRASPING_DISTANCE = 0.06
_GAIN = 10.0


class Heuristic:
    """The `heuristic` agent, which is another in the maze than in Meta-World."""

    @staticmethod
    def build(env: AnyEnv, options: Mapping[str, object]) -> Agent:
        Options.parse("the heuristic agent", options)
        if isinstance(env, MetaPointMaze):
            return MazeSearch(env.maze)
        if isinstance(env, MetaWorld):
            return ObjectThenGoal(sees_goal=env.protocol.shows_goal)
        raise UsageError(f"{env.id} has no heuristic agent; choose another")


class ObjectThenGoal:
    """An agent that moves the open hand to the object, and once it is near, the closed hand to the goal.

    It is the same for all families and remembers nothing. If the goal is hidden, it stays with the object.
    """

    def __init__(self, *, sees_goal: bool) -> None:
        self._destination = GOAL if sees_goal else OBJECT

    def act(self, turns: Sequence[Turn]) -> list[Array]:
        return [self._action(turn.observation["state"]) for turn in turns]

    def _action(self, state: Array) -> Array:
        near = math.dist(state[HAND], state[OBJECT]) < _GRASPING_DISTANCE
        move = _GAIN * (state[self._destination if near else OBJECT] - state[HAND])
        return np.array([*move.clip(-1, 1), 1 if near else -1], np.float32)


@dataclasses.dataclass
class _Search:
    """What the agent has learned in one episode."""

    candidates: list[Cell]
    """The cells that may still hold the goal."""
    actions: list[Array] = dataclasses.field(default_factory=list)
    """The actions of the current attempt."""
    winning: list[Array] = dataclasses.field(default_factory=list)
    """The actions of the attempt that was rewarded."""


class MazeSearch:
    """An agent that goes to the nearest cell that may hold the goal. Once rewarded, it repeats that attempt."""

    def __init__(self, maze: Maze) -> None:
        self._maze, self._goals = maze, sorted({goal for _, goal in maze.pairs()})
        self._searches = EpisodeStateCache(lambda: _Search([]), self._update)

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

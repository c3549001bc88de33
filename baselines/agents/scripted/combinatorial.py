"""The classical references for orienteering, PCTSP and knapsack, as agents that see only observations."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from agentbench.core.env import AnyEnv
from agentbench.core.errors import UsageError, brief, suggest
from agentbench.core.options import Options, option
from agentbench.envs.combinatorial import solvers
from agentbench.envs.combinatorial.instances import OrienteeringInstances
from agentbench.envs.combinatorial.observations import Observation, instance_of
from agentbench.envs.combinatorial.solvers import densities, prize_per_distance
from agentbench.rollout.agent import Turn

METHODS = {
    "orienteering": ("search", "tsiligirides", "greedy", "exact"),
    "pctsp": ("search", "greedy", "exact"),
    "stochasticpctsp": ("search", "greedy"),
    "knapsack": ("greedy", "exact"),
}
"""Each problem's methods, the default first. In orienteering, `greedy` is Tsiligirides' rule."""

_REMEMBERED = 4096


class Random:
    """Draws among the legal actions."""

    def act(self, turns: Sequence[Turn]) -> list[int]:
        legal = (np.flatnonzero(turn.observation["action_mask"]) for turn in turns)
        return [int(actions[turn.rng.below(len(actions))]) for turn, actions in zip(turns, legal, strict=True)]


class HeuristicOptions(Options):
    """The options of the `heuristic` agent."""

    method: str | None = None
    """`search`, `tsiligirides`, `greedy` or `exact`."""
    rounds: int | None = option(None, ge=0, le=100_000)
    """How long `search` goes on. Left out, it is half the number of nodes, up to 30."""


class _Plan(NamedTuple):
    """The actions still to take, and the state in which they hold."""

    actions: list[int]
    unvisited: bytes
    turn: int
    remaining: float
    """In PCTSP, the prize that should be left to collect. A stochastic prize upsets it."""


class Heuristic:
    """Plans a whole solution and follows it. It plans again where the state is not the one that it expected."""

    def __init__(self, method: str, rounds: int | None = None) -> None:
        self._method, self._rounds = method, rounds
        self.settings = {"method": method} if rounds is None else {"method": method, "rounds": rounds}
        self._plans: dict[object, _Plan] = {}

    @classmethod
    def build(cls, game: AnyEnv, options: Mapping[str, Any]) -> Self:
        """The agent for an environment, with a user's options."""
        chosen = HeuristicOptions.parse("the heuristic agent", options)
        methods = METHODS[getattr(game, "problem")]  # noqa: B009
        method = methods[0] if chosen.method is None else chosen.method
        if method not in methods:
            raise UsageError(f"{game.id} has no heuristic method {brief(method)}; {suggest(method, methods)}")
        if chosen.rounds is not None and method != "search":
            raise UsageError(f"the method {method} has no rounds; leave that option out")
        return cls(method, chosen.rounds)

    def act(self, turns: Sequence[Turn]) -> list[int]:
        if self._method in ("greedy", "tsiligirides"):
            return [_greedy(turn.observation) for turn in turns]
        return [self._follow(turn) for turn in turns]

    def _follow(self, turn: Turn) -> int:
        seen, plan = turn.observation, self._plans.pop(turn.key, None)
        remaining = float(seen["remaining"][0])
        if plan is None or (plan.unvisited, plan.turn) != (seen["unvisited"].tobytes(), len(turn.history)):
            actions = self._plan(seen)
        elif "penalty" in seen and abs(plan.remaining - remaining) > 1e-9:
            actions = self._plan(seen, plan.actions)
        else:
            actions = plan.actions
        if not actions and "weight" not in seen and seen["action_mask"][0]:
            return 0
        # What a plan leaves over: items without value, and the last bit of a budget or prize.
        action = actions[0] if actions and seen["action_mask"][actions[0]] else _greedy(seen)
        unvisited = seen["unvisited"].copy()
        unvisited[action] = 0
        left = max(0.0, remaining - seen["prize"][action]) if "penalty" in seen else 0.0
        rest = [other for other in actions if other != action]
        self._plans[turn.key] = _Plan(rest, unvisited.tobytes(), len(turn.history) + 1, left)
        if len(self._plans) > _REMEMBERED:
            del self._plans[next(iter(self._plans))]
        return action

    def _plan(self, seen: Observation, earlier: list[int] | None = None) -> list[int]:
        remaining = seen["remaining"][0].item()
        if "weight" in seen:
            return solvers.exact_knapsack(seen["value"], seen["weight"], remaining, unpacked=seen["unvisited"])
        distance, prizes = _distance(seen), seen["prize"]
        state: dict[str, Any] = {"current": int(seen["current"]), "unvisited": seen["unvisited"]}
        if self._method == "search":
            rounds = min(int(seen["unvisited"].sum()) // 2, 30) if self._rounds is None else self._rounds
            state.update(initial=earlier, rounds=rounds if earlier is None else 0)
        if "penalty" in seen:
            collect = solvers.search_pctsp if self._method == "search" else solvers.exact_pctsp
            return collect(distance, prizes, seen["penalty"], remaining, **state)
        roam = solvers.search_orienteering if self._method == "search" else solvers.exact_orienteering
        return roam(distance, prizes, remaining, **state)


def _distance(seen: Observation) -> solvers.Distance:
    if "metric" in seen and isinstance(instance := instance_of(seen), OrienteeringInstances) and instance.metrics:
        return instance.metrics[0].between
    return solvers.euclidean(seen["coords"])


def _greedy(seen: Observation) -> int:
    """The best legal item by density, or node by prize for distance. PCTSP goes home as soon as it may."""
    legal = seen["action_mask"].nonzero()[0]
    if "weight" in seen:
        return int(legal[densities(seen["value"][legal], seen["weight"][legal]).argmax()])
    if legal[0] == 0 and (len(legal) == 1 or "penalty" in seen):
        return 0
    legal = legal[legal > 0]
    return int(legal[prize_per_distance(seen["prize"][legal], _distance(seen)(seen["current"], legal)).argmax()])

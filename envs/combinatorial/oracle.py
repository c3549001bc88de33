"""The oracle: exact with up to 20 nodes left or on any knapsack that yields quickly, and otherwise a heuristic.

It is a function of the position alone. Plans are kept, and followed for as long as the episode has kept to them. In
StochasticPCTSP it knows the real prizes.
"""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from agentbench.envs.combinatorial import position, solvers
from agentbench.envs.combinatorial.formats import KnapsackRecord, OrienteeringRecord
from agentbench.envs.combinatorial.instances import KnapsackInstances, OrienteeringInstances, PCTSPInstances
from agentbench.envs.combinatorial.position import Position
from agentbench.envs.combinatorial.tasks import Files, Tasks

EXACT_NODES = 20

_Routing = OrienteeringInstances | PCTSPInstances
_NEW_PLANS = 4
_FIRST_PACKINGS, _LATER_PACKINGS = 4_000_000, 200_000


def best_action(tasks: Tasks, task: int, now: Position) -> int:
    """A legal action that leads to the best solution that the oracle can find from here."""
    packing, legal = "weight" in tasks.shown(task), np.frombuffer(now.mask, bool)
    plan = _items(tasks, task, now) if packing else [*_nodes(tasks, task, now), 0]
    # A plan leaves out items without value, and its sums may differ from the rules' in the last bit.
    return plan[0] if plan and legal[plan[0]] else int(legal.argmax())


def _items(tasks: Tasks, task: int, now: Position) -> Sequence[int]:
    first = _plan(tasks, task, ())
    if set(first).issuperset(now.solution):
        return [item for item in first if now.unvisited[item]]
    return _packing(cast(KnapsackInstances, tasks.load([task])), now, _LATER_PACKINGS)


def _nodes(tasks: Tasks, task: int, now: Position) -> Sequence[int]:
    """The first few departures from the plan each get a new one. After those, the last is mended at every step."""
    taken, plan = tuple(now.solution), _plan(tasks, task, ())
    for _ in range(0 if now.unvisited.count(1) <= EXACT_NODES else _NEW_PLANS):
        if plan[: len(taken)] != taken:
            kept = next(place for place, node in enumerate(taken) if plan[place : place + 1] != (node,))
            plan = _plan(tasks, task, taken[: kept + 1])
    if plan[: len(taken)] == taken:
        return plan[len(taken) :]
    return _route(cast(_Routing, tasks.load([task])), now, {"initial": plan, "rounds": 0})


@functools.lru_cache(4096)
def _plan(tasks: Tasks, task: int, opening: tuple[int, ...]) -> tuple[int, ...]:
    """A whole solution that starts with these moves. One that came with a file is taken up."""
    instance, rules = tasks.load([task]), tasks.rules((task,))
    state = functools.reduce(rules.step, (np.array([[move]]) for move in opening), rules.start())
    now = position.unstack(state, [b""])[0]
    record = tasks.records[task] if isinstance(tasks, Files) and not opening else None
    if isinstance(instance, KnapsackInstances):
        stated = record.solution if isinstance(record, KnapsackRecord) else None
        return stated or tuple(_packing(instance, now, _FIRST_PACKINGS))
    tour = record.tour if isinstance(record, OrienteeringRecord) else None
    return (*opening, *_route(instance, now, {"initial": tour}))


def _packing(instance: KnapsackInstances, now: Position, limit: int) -> list[int]:
    problem, unpacked = (
        (instance.value[0], instance.weight[0], max(now.remaining, 0)),
        np.frombuffer(now.unvisited, bool),
    )
    with contextlib.suppress(solvers.WorkLimitError):
        return solvers.exact_knapsack(*problem, unpacked=unpacked, limit=limit)
    return solvers.greedy_knapsack(*problem, unpacked=unpacked)


def _route(instance: _Routing, now: Position, effort: dict[str, Any]) -> list[int]:
    where: dict[str, Any] = {"current": now.current, "unvisited": np.frombuffer(now.unvisited, bool)}
    exact = now.unvisited.count(1) <= EXACT_NODES
    if isinstance(instance, PCTSPInstances):
        prize = instance.prize if instance.real_prize is None else instance.real_prize
        problem = (solvers.euclidean(instance.coords[0]), prize[0], instance.penalty[0], now.remaining)
        return solvers.exact_pctsp(*problem, **where) if exact else solvers.search_pctsp(*problem, **(where | effort))
    distance = instance.metrics[0].between if instance.metrics else solvers.euclidean(instance.coords[0])
    if exact:
        return solvers.exact_orienteering(distance, instance.prize[0], now.remaining, **where)
    return solvers.search_orienteering(distance, instance.prize[0], now.remaining, **where, **effort)

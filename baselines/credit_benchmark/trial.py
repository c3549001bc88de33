"""Putting one method through the batches that all methods get."""

import functools
import warnings
from collections.abc import Sequence
from itertools import cycle, islice
from typing import NamedTuple

import numpy as np

from agentbench.baselines.credit.arrays import Floats
from agentbench.baselines.credit.estimators import Estimator
from agentbench.baselines.credit.group import Group
from agentbench.baselines.credit.method import Method
from agentbench.baselines.credit_benchmark.arena import Arena


class Attempt(NamedTuple):
    """What a method made of one task."""

    credit: Floats
    """For each turn of the group, its episodes laid end to end."""
    focal: Floats
    """For each turn of the first episode: a row from the group, and one from each redraw."""
    auxiliary: int
    scored: int
    twin: Floats | None
    """Its unscaled twin credit for each turn, if it notes one."""


class Batches:
    """The scored groups, the same first episodes among fresh group mates, and groups to warm up on."""

    def __init__(self, arena: Arena, tasks: Sequence[str]) -> None:
        self.arena, self.tasks = arena, tasks
        self.groups = arena.sample(tasks, arena.options.group_size, "groups")

    @functools.cached_property
    def redrawn(self) -> list[list[Group]]:
        """A batch for each redraw."""
        return [self._redraw(number) for number in range(self.arena.options.redraws)]

    @functools.cached_property
    def warmup(self) -> list[list[Group]]:
        """Batches of the split's other tasks, or of the scored ones where it has no others."""
        options, ids, taken = self.arena.options, self.arena.game.task_ids, set(self.tasks)
        nearby = (ids[number] for number in range(min(len(ids), len(taken) * (options.warmup + 1))))
        pool = [task for task in nearby if task not in taken] or self.tasks
        if options.warmup and pool is self.tasks:
            effect = "methods warm up on the scored tasks, and what they store from those is not metered"
            warnings.warn(f"the split has no other tasks, so {effect}; score fewer, or set warmup=0", stacklevel=1)
        tasks, size = cycle(pool), min(len(taken), len(pool))
        return [
            self.arena.sample(
                list(islice(tasks, size)), options.group_size, "warmup", skip=n * size * options.group_size
            )
            for n in range(options.warmup)
        ]

    def _redraw(self, number: int) -> list[Group]:
        mates = self.arena.sample(self.tasks, self.arena.options.group_size - 1, "mates", number)
        return [
            self.arena.rules.group([old.episodes[0], *new.episodes])
            for old, new in zip(self.groups, mates, strict=True)
        ]


def attempts_of(estimator: Estimator, batches: Batches) -> list[Attempt]:
    """A method's attempt at each task. Every estimate that counts starts from the state that the warm-up left."""
    arena, update = batches.arena, 0
    if _carries_state(estimator):
        for groups in batches.warmup:
            estimator.estimate(groups, arena.context("warming", update, update=update))
            update += 1
    state = estimator.state_dict()
    estimates, contexts = [], []
    for number, groups in enumerate((batches.groups, *batches.redrawn)):
        estimator.load_state_dict(state)
        contexts.append(arena.context("estimate", number, update=update))
        estimates.append(estimator.estimate(groups, contexts[-1]))
    meters, twins = contexts[0], contexts[0].notes.get("twin")
    return [
        Attempt(
            credit=np.concatenate(estimates[0][place]),
            focal=np.array([batch[place][0] for batch in estimates]),
            auxiliary=meters.auxiliary[group.task],
            scored=meters.scored[group.task],
            twin=np.concatenate([twins[episode] for episode in group.episodes]) if twins else None,
        )
        for place, group in enumerate(batches.groups)
    ]


def _carries_state(estimator: Estimator) -> bool:
    """Told by the class, since the state itself may be empty until the first batch."""
    return getattr(type(estimator.method), "state_dict", Method.state_dict) is not Method.state_dict

"""A twin's difference under shared and under independent noise, apart from any allocation."""

import math
from typing import NamedTuple

import numpy as np

from agentbench.baselines.credit.arrays import Floats
from agentbench.baselines.credit.group import Group
from agentbench.baselines.credit.method import reply_key
from agentbench.baselines.credit_benchmark.arena import Arena


class Differences(NamedTuple):
    """R - R' for one twin of every turn of a group. All three kinds start from the same redraw of that turn."""

    shared: Floats
    """The twin plays on with the episode's own noise."""
    independent: Floats
    """It plays on with fresh noise."""
    shortcut: Floats
    """As `independent`, but 0 where the redraw repeats the reply: the part of the gain that needs no shared noise."""


def twin_differences(arena: Arena, group: Group) -> Differences:
    """Redraw each turn once, and play on from there in both ways."""
    context = arena.context("twins", group.task)
    turns = [(episode, turn) for episode in group.episodes for turn in range(len(episode.steps))]
    independent = [episode.branch(turn) for episode, turn in turns]
    for twin in independent:
        twin.repeat = context.fresh()
    context.play(independent)
    shared, repeated = [], []
    for (episode, turn), twin in zip(turns, independent, strict=True):
        repeated.append(reply_key(episode.steps[turn].reply) == reply_key(twin.steps[turn].reply))
        shared.append(episode if repeated[-1] else twin.branch(turn + 1))
        shared[-1].repeat = episode.repeat
    context.play(shared)
    factual = np.repeat(group.returns, group.lengths)
    coupled, free = (factual - [math.fsum(context.rewards(each)) for each in kind] for kind in (shared, independent))
    return Differences(coupled, free, np.where(repeated, 0.0, free))

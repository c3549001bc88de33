"""The variance of a twin's difference under shared and under independent noise, apart from any allocation."""

import math

import numpy as np

from agentbench.baselines.credit.group import Floats, Group
from agentbench.baselines.diagnosis.arena import Arena


def twin_differences(arena: Arena, group: Group) -> tuple[Floats, Floats]:
    """R - R' for one twin of every turn: with the episode's own noise after the redrawn turn, and with fresh noise.

    Both kinds start from the same redraw. One that repeats the reply gives 0 under both, as it does in TWICE.
    """
    context = arena.context("twins", group.task)
    turns = [(episode, turn) for episode in group.episodes for turn in range(len(episode.steps))]
    redrawn = [episode.branch(turn) for episode, turn in turns]
    for twin in redrawn:
        twin.repeat = context.fresh()
    context.play(redrawn, turns=1)
    differing = []
    for place, ((episode, turn), twin) in enumerate(zip(turns, redrawn, strict=True)):
        first, second = episode.steps[turn].reply, twin.steps[turn].reply
        if first.text != second.text or not np.array_equal(first.action, second.action):
            shared = twin.branch(turn + 1)
            shared.repeat = episode.repeat
            differing.append((place, episode, (shared, twin)))
    context.play([twin for _, _, pair in differing for twin in pair])
    differences = np.zeros((2, len(turns)))
    for place, episode, pair in differing:
        differences[:, place] = [
            math.fsum(context.rewards(episode)) - math.fsum(context.rewards(twin)) for twin in pair
        ]
    return differences[0], differences[1]

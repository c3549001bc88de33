"""VinePPO: a state's value is the mean return of fresh rollouts from it, so no critic is learned."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from agentbench.baselines.credit.arrays import EPSILON, Floats, joined
from agentbench.baselines.credit.context import Context
from agentbench.baselines.credit.group import Group
from agentbench.baselines.credit.method import Method, reply_key
from agentbench.baselines.credit.ppo import ppo_advantages
from agentbench.core.episode import Episode
from agentbench.core.options import Options, option


def vineppo_advantages(rewards: ArrayLike, values: ArrayLike) -> Floats:
    """r_k + V(s_k+1) - V(s_k) at each turn of one episode. `values` are those of the states before its turns."""
    return ppo_advantages(rewards, values, gamma=1.0, lam=0.0)


def vine_rewards(context: Context, states: Sequence[tuple[Episode, int]], rollouts: int) -> list[list[Floats]]:
    """For the state before each (episode, turn): the rewards from there on of so many fresh rollouts."""
    vines = [[episode.branch(turn) for _ in range(rollouts)] for episode, turn in states]
    branches = [vine for bunch in vines for vine in bunch]
    for vine in branches:
        vine.repeat = context.fresh()
    context.play(branches)
    return [[context.rewards(vine)[turn:] for vine in bunch] for (_, turn), bunch in zip(states, vines, strict=True)]


class VinePPOOptions(Options):
    rollouts: int = option(9, ge=1)
    """How many rollouts value a state."""
    rescale: bool = True
    """Whether advantages are divided by their root mean square over the batch, to be of the size of GRPO's."""


class VinePPO(Method[VinePPOOptions]):
    """Episodes of a group that have given the same replies so far are in one state, which is valued once."""

    Options = VinePPOOptions

    def estimate(self, groups: Sequence[Group], context: Context) -> list[list[Floats]]:
        states: list[tuple[Episode, int]] = []
        visits = {episode: path for group in groups for episode, path in _paths(group, states).items()}
        totals = [math.fsum(joined(bunch)) for bunch in vine_rewards(context, states, self.options.rollouts)]
        values = np.array(totals) / self.options.rollouts
        context.metrics["vine_states"] = len(states)
        context.notes.setdefault("value", {}).update({each: values[path].tolist() for each, path in visits.items()})
        batch = [
            [vineppo_advantages(r, values[visits[each]]) for each, r in zip(group.episodes, group.rewards, strict=True)]
            for group in groups
        ]
        if not self.options.rescale:
            return batch
        # Not centred: these advantages have mean 0 already, and a turn that changed nothing should keep its 0.
        size = math.sqrt(np.square(joined([row for rows in batch for row in rows])).mean()) + EPSILON
        return [[row / size for row in rows] for rows in batch]


def _paths(group: Group, states: list[tuple[Episode, int]]) -> dict[Episode, list[int]]:
    """For each episode, the place in `states` of the state before each turn. New states are appended there."""
    known: dict[tuple[int, bytes], int] = {}
    paths: dict[Episode, list[int]] = {}
    for episode in group.episodes:
        way, path = (-1, b""), paths.setdefault(episode, [])
        for turn, step in enumerate(episode.steps):
            if way not in known:
                known[way] = len(states)
                states.append((episode, turn))
            path.append(known[way])
            way = (known[way], reply_key(step.reply))
    return paths

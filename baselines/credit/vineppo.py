"""VinePPO: a state's value is the mean return of fresh rollouts from it, so no critic is learned."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from agentbench.baselines.credit.arrays import EPSILON, Floats, joined
from agentbench.baselines.credit.context import Context
from agentbench.baselines.credit.group import Group, reply_key
from agentbench.baselines.credit.method import Advantages, Method
from agentbench.baselines.credit.ppo import ppo_advantages
from agentbench.core.episode import Episode
from agentbench.core.options import Options, option


def vineppo_advantages(rewards: ArrayLike, values: ArrayLike) -> Floats:
    """The advantage r_k + V(s_k+1) - V(s_k) of each turn of one episode.

    Both arrays have the shape (turns,). `values` are those of the states before the turns, and the final state's is 0.
    """
    return ppo_advantages(rewards, values, gamma=1.0, lam=0.0)


def vine_rewards(context: Context, states: Sequence[tuple[Episode, int]], rollouts: int) -> list[list[Floats]]:
    """Play fresh rollouts from the state before each (episode, turn).

    The result holds, for each state and each of its rollouts, the rewards from that turn on.
    """
    vines = [[episode.branch(turn) for _ in range(rollouts)] for episode, turn in states]
    branches = [vine for of_state in vines for vine in of_state]
    for vine in branches:
        vine.repeat = context.fresh()
    context.play(branches)
    return [[context.rewards(vine)[turn:] for vine in each] for (_, turn), each in zip(states, vines, strict=True)]


class VinePPOOptions(Options):
    rollouts: int = option(9, ge=1)
    """How many rollouts value a state."""
    rescale: bool = True
    """Whether advantages are divided by their root mean square over the batch, to be of the size of GRPO's."""


class VinePPO(Method[VinePPOOptions]):
    """The VinePPO estimator. Episodes of a group with the same replies so far share a state, which is valued once."""

    Options = VinePPOOptions

    def estimate(self, groups: Sequence[Group], context: Context) -> Advantages:
        states: list[tuple[Episode, int]] = []
        visits = {episode: path for group in groups for episode, path in _state_indices(group, states).items()}
        totals = [math.fsum(joined(rewards)) for rewards in vine_rewards(context, states, self.options.rollouts)]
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
        scale = math.sqrt(np.square(joined([row for rows in batch for row in rows])).mean()) + EPSILON
        return [[row / scale for row in rows] for rows in batch]


def _state_indices(group: Group, states: list[tuple[Episode, int]]) -> dict[Episode, list[int]]:
    """For each episode, the index in `states` of the state before each turn. New states are appended to `states`."""
    # A state is identified by its parent's index and the reply that led from there.
    known: dict[tuple[int, bytes], int] = {}
    paths: dict[Episode, list[int]] = {}
    for episode in group.episodes:
        edge, path = (-1, b""), paths.setdefault(episode, [])
        for turn, step in enumerate(episode.steps):
            if edge not in known:
                known[edge] = len(states)
                states.append((episode, turn))
            path.append(known[edge])
            edge = (known[edge], reply_key(step.reply))
    return paths

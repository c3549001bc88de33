"""Reference advantages: Q(s, a) - V(s) for every turn of a group, which here is r + V(s') - V(s)."""

import math
from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from agentbench.baselines.credit.arrays import Floats
from agentbench.baselines.credit.context import Context
from agentbench.baselines.credit.group import Group
from agentbench.baselines.credit.vineppo import vine_rewards
from agentbench.baselines.credit_benchmark.arena import Arena
from agentbench.baselines.credit_benchmark.exact import exact_values
from agentbench.baselines.credit_benchmark.states import state_key
from agentbench.core.episode import Episode
from agentbench.core.errors import UsageError

ROUNDING = 1e-9
"""A number that is smaller than this is taken for zero."""
_ROLLOUTS_AT_ONCE = 1024


class Reference(NamedTuple):
    """One number for each turn of a group, its episodes laid end to end."""

    advantages: Floats
    errors: Floats
    """Their standard errors."""
    exact: bool
    tokens: int
    """What its rollouts generated."""

    @property
    def clear(self) -> NDArray[np.bool_]:
        """Where the sign can be trusted: the advantage is more than two standard errors from zero."""
        return np.abs(self.advantages) > np.maximum(2 * self.errors, ROUNDING)


def reference_of(arena: Arena, group: Group) -> Reference:
    """Exact if the agent has a `distribution` and the task few enough states, and otherwise by Monte Carlo."""
    context, options = arena.context("reference", group.task), arena.options
    paths = [[state_key(context, episode, turn) for turn in range(len(episode.steps))] for episode in group.episodes]
    moments = {
        key: (episode, turn)
        for episode, path in zip(group.episodes, paths, strict=True)
        for turn, key in enumerate(path)
    }
    listed = hasattr(arena.player.agent, "distribution")
    exact = exact_values(context, group.task, options.max_nodes) if listed else None
    if exact is None:
        values = _sampled_values(context, moments, options.rollouts)
    elif exact.keys() >= {*moments, *(state_key(context, each, len(each.steps)) for each in group.episodes)}:
        values = {key: (exact[key], 0.0) for key in moments}
    else:
        cure = "make act draw plain actions from it, or set max_nodes=0"
        raise UsageError(f"{arena.player.name} gave a reply that its distribution does not list; {cure}")
    advantages, errors = [], []
    for rewards, path in zip(group.rewards, paths, strict=True):
        value, variance = np.array([*(values[key] for key in path), (0.0, 0.0)]).T
        advantages.append(rewards + np.diff(value))
        errors.append(np.sqrt(variance[1:] + variance[:-1]))
    return Reference(np.concatenate(advantages), np.concatenate(errors), exact is not None, context.tokens["auxiliary"])


def _sampled_values(
    context: Context, moments: Mapping[Hashable, tuple[Episode, int]], rollouts: int
) -> dict[Hashable, tuple[float, float]]:
    """The mean return of fresh rollouts from each moment, with the variance of that mean."""
    keys, values = list(moments), {}
    step = max(1, _ROLLOUTS_AT_ONCE // rollouts)
    for start in range(0, len(keys), step):
        chunk = keys[start : start + step]
        for key, bunch in zip(chunk, vine_rewards(context, [moments[key] for key in chunk], rollouts), strict=True):
            row = np.array([math.fsum(rewards) for rewards in bunch])
            values[key] = (float(row.mean()), float(row.var(ddof=1)) / rollouts)
    return values

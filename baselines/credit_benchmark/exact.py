"""Exact values, by enumerating all that an agent with a `distribution` can do."""

import math
from collections.abc import Hashable, Mapping
from numbers import Real
from typing import Any

from agentbench.baselines.credit.context import Context
from agentbench.baselines.credit_benchmark.states import is_markov, markov_key, state_key
from agentbench.core.episode import Episode
from agentbench.core.errors import UsageError, brief
from agentbench.rollout.agent import Turn


def exact_values(context: Context, task: str, max_nodes: int) -> dict[Hashable, float] | None:
    """The expected return from each state of a task, by `state_key`; `None` if it has more than `max_nodes` states."""
    root, markov = Episode(context.env, task, chat=context.agent.chat_for(context.env)), is_markov(context)
    level = {state_key(context, root, 0): root}
    moves: dict[Hashable, list[tuple[float, float, Hashable]]] = {}
    while level:
        following: dict[Hashable, Episode] = {}
        for key, episode in level.items():
            moves[key] = []
            if len(moves) + len(following) > max_nodes:
                return None
            if context.is_over(episode):
                continue
            chances = _chances(context, episode)
            results = context.env.advance([episode.snapshots[-1]] * len(chances), list(chances))
            for (action, chance), (after, reward) in zip(chances.items(), results, strict=True):
                # Most moves of a Markov agent lead to a known state, and need no episode of their own.
                reached = markov_key(context, [*episode.snapshots, after]) if markov else None
                if reached not in following:
                    child = episode.branch(len(episode.steps))
                    child.step(action)
                    reached = state_key(context, child, len(child.steps))
                    following[reached] = child
                moves[key].append((chance, reward - context.rules.invalid_penalty * bool(after.reason), reached))
        level = following
    values: dict[Hashable, float] = {}
    for key in reversed(moves):
        values[key] = math.fsum(chance * (reward + values[reached]) for chance, reward, reached in moves[key])
    return values


def _chances(context: Context, episode: Episode) -> dict[Any, float]:
    player = context.agent
    chances = player.agent.distribution(Turn(episode, context.seed, privileged=player.privileged))
    numbers = isinstance(chances, Mapping) and all(isinstance(each, Real) for each in chances.values())
    if not (numbers and abs(math.fsum(chances.values()) - 1) < 1e-6 and min(chances.values()) >= 0):
        wanted = "map actions to probabilities that sum to 1"
        raise UsageError(f"{player.name}.distribution must {wanted}, not give {brief(chances)}")
    total = math.fsum(chances.values())
    return {action: float(chance) / total for action, chance in chances.items() if chance}

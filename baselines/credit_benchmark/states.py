"""When two moments of a task have the same value, so that it is worked out once."""

from collections.abc import Hashable, Sequence
from itertools import takewhile
from typing import Any

from agentbench.baselines.credit.context import Context
from agentbench.core.digest import digest
from agentbench.core.env import Snapshot
from agentbench.core.episode import Episode


def is_markov(context: Context) -> bool:
    """Whether the agent declares that it acts on the snapshot alone."""
    return bool(getattr(context.agent.agent, "markov", False))


def state_key(context: Context, episode: Episode, turn: int) -> Hashable:
    """Names the moment before a turn: by its snapshot for a Markov agent, and by all that was said for any other."""
    if is_markov(context):
        return markov_key(context, episode.snapshots[: turn + 1])
    return digest([(step.reply.action, step.reply.text) for step in episode.steps[:turn]])


def markov_key(context: Context, snapshots: Sequence[Snapshot[Any]]) -> Hashable:
    """The last snapshot, with the run of invalid turns where patience makes that part of the state."""
    streak = 0 if context.rules.patience is None else len(list(takewhile(lambda now: now.reason, reversed(snapshots))))
    return snapshots[-1], streak

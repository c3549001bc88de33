"""Playing episodes to their end."""

import copy
import dataclasses
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from agentbench.core.episode import Episode, step_episodes
from agentbench.core.errors import ServerError, UsageError, describe
from agentbench.core.history import Reply
from agentbench.evaluation.agent import Turn
from agentbench.evaluation.agents import Player


def rollout(
    player: Player, episodes: Sequence[Episode], *, seed: int = 0, until: Callable[[Episode], bool] = lambda _: False
) -> None:
    """Play new or branched episodes of one environment, `player.batch_size` at a time, to their end or `until`.

    A failure of the agent or the environment ends the episode that caused it, as its `failure`. A `UsageError` would
    end every episode alike, so it is raised.
    """

    def ask(part: Sequence[Episode]) -> None:
        moves = player.act([Turn(episode, seed, privileged=player.privileged) for episode in part])
        if isinstance(moves, str) or not hasattr(moves, "__len__") or len(moves) != len(part):
            raise UsageError(f"{player.name}.act must return a list with one action for each turn")
        replies.update(zip(part, map(_as_reply, moves), strict=True))

    def step(part: Sequence[Episode]) -> None:
        step_episodes(part[0].game, part, [replies[episode] for episode in part])

    replies: dict[Episode, Reply] = {}
    for start in range(0, len(episodes), player.batch_size):
        active = episodes[start : start + player.batch_size]
        while active := [episode for episode in active if not (episode.done or until(episode))]:
            replies.clear()
            for episode, error in _failures(ask, active):
                replies[episode] = Reply(error=error)
            for episode, error in _failures(step, active):
                reply = replies[episode]
                episode.failure = reply if reply.error is not None else dataclasses.replace(reply, error=error)


def _as_reply(move: Any) -> Reply:
    reply = move if isinstance(move, Reply) else Reply(move)
    if isinstance(reply.action, str | int):
        return reply
    # An agent may reuse one array for all its actions.
    return dataclasses.replace(reply, action=copy.copy(reply.action))


def _failures(work: Callable[[Sequence[Episode]], None], part: Sequence[Episode]) -> list[tuple[Episode, Exception]]:
    """Do the work on all episodes at once. If that raises, go one by one, and return those at fault."""
    try:
        work(part)
    except UsageError:
        raise
    except Exception as error:
        # A server has had its retries, and would only be asked the same again.
        if len(part) == 1 or isinstance(error, ServerError):
            return [(episode, error) for episode in part]
        failures = [failure for episode in part for failure in _failures(work, [episode])]
        if not failures:
            warnings.warn(f"a batch failed with {describe(error)}, so its turns were taken one by one", stacklevel=1)
        return failures
    return []

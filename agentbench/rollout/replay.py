"""Replaying stored episodes, which gives their observations back and proves their scores."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from agentbench.core.env import AnyEnv
from agentbench.core.episode import Episode, step_episodes
from agentbench.core.errors import AgentBenchError, UsageError, describe
from agentbench.core.history import Reply


class Claim(NamedTuple):
    """What is said to have happened in an episode."""

    task: str
    repeat: int
    replies: Sequence[Reply]
    valid: Sequence[bool]
    rewards: Sequence[float] | None
    """`None` where they were not kept. The digest covers them too."""
    result: tuple[float | None, bool | None] | None
    """The score and success; `None` for an episode that an error cut short."""
    digest: str


def replay_claims(
    env: AnyEnv, claims: Sequence[Claim], *, each_turn: Callable[[], None] = lambda: None
) -> list[Episode | str]:
    """For each claim its episode, or else why it is false. All take each turn together, which is quicker.

    `each_turn` is called before every turn, and may raise to stop the work.
    """
    episodes: dict[int, Episode] = {}
    faults: dict[int, str] = {}
    for row, claim in enumerate(claims):
        try:
            episodes[row] = Episode(env, claim.task, claim.repeat)
        except UsageError:
            faults[row] = "the environment has no such task"
    rows, turn = list(episodes), 0
    while rows := [row for row in rows if row not in faults and turn < len(claims[row].replies)]:
        each_turn()
        faults |= {row: f"it was over before turn {turn + 1}" for row in rows if episodes[row].done}
        moves = {row: (episodes[row], claims[row].replies[turn]) for row in rows if row not in faults}
        faults |= {row: f"at turn {turn + 1}, {cause}" for row, cause in _step(env, moves).items()}
        for row in moves.keys() - faults.keys():
            claim, episode = claims[row], episodes[row]
            same_reward = claim.rewards is None or episode.steps[-1].reward == claim.rewards[turn]
            if not same_reward or episode.info["valid"] != claim.valid[turn]:
                faults[row] = f"turn {turn + 1} gives another reward or valid flag"
        turn += 1
    return [faults.get(row) or _ending(episodes[row], claim) or episodes[row] for row, claim in enumerate(claims)]


def _step(env: AnyEnv, moves: dict[int, tuple[Episode, Reply]]) -> dict[int, str]:
    """Make the moves, and return why the environment would not take some."""
    try:
        step_episodes(env, [episode for episode, _ in moves.values()], [reply for _, reply in moves.values()])
    except (AgentBenchError, OSError, MemoryError):
        raise  # These are the machine's or the data's fault, and not the claim's.
    except Exception as error:
        if len(moves) > 1:
            return {row: cause for row, move in moves.items() for cause in _step(env, {row: move}).values()}
        return dict.fromkeys(moves, str(error) if isinstance(error, TypeError) else describe(error))
    return {}


def _ending(episode: Episode, claim: Claim) -> str | None:
    turns, score, success = len(episode.steps), episode.info["score"], episode.info["success"]
    if claim.result is not None and not episode.done:
        return f"it is not over after turn {turns}"
    if claim.result not in (None, (score, success)):
        claimed = "not {} and {}".format(*claim.result or ())
        return f"after turn {turns} its score is {score} and its success {success}, {claimed}"
    return None if episode.digest == claim.digest else f"its observations up to turn {turns} have another digest"

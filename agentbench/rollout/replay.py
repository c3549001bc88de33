"""Replaying stored episodes, which gives their observations back and proves their scores."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, Protocol

from agentbench.core.env import AnyEnv
from agentbench.core.episode import Episode, step_episodes
from agentbench.core.errors import AgentBenchError, DataError, UsageError, describe
from agentbench.core.history import Reply
from agentbench.core.jsonable import action_from_json
from agentbench.rollout.deltas import from_deltas


class StoredEpisode(Protocol):
    """The fields of a run's `Record` that replay reads and checks."""

    task: str
    repeat: int
    actions: list[Any]
    """The actions as JSON holds them."""
    replies: list[str | None] | None
    reasoning: list[str | None]
    prompts: list[Literal["chat"] | int | None]
    messages: list[Any]
    metadata: list[Any]
    valid: list[bool]
    rewards: list[float]
    """This is empty in a submission, which relies on the digest to cover the rewards."""
    score: float | None
    success: bool | None
    error: str | None
    """An episode that ended in an error is unfinished, and has no score to check."""
    digest: str


def replay(env: AnyEnv, record: StoredEpisode) -> Episode:
    """Replay a run's record into an episode. Raises `DataError` if the environment does not give what was stored."""
    result: Episode | str = "its actions, rewards, valid flags and replies differ in number"
    optional = (record.replies, record.reasoning, record.prompts, record.messages, record.metadata)
    lengths = {len(record.rewards), len(record.valid), *(len(each) for each in optional if each)}
    if lengths == {len(record.actions)}:
        (result,) = replay_all(env, [record])
    if isinstance(result, str):
        raise DataError(f"task {record.task!r}, repeat {record.repeat}, does not replay: {result}")
    return result


def replay_all(
    env: AnyEnv, records: Sequence[StoredEpisode], *, each_turn: Callable[[], None] = lambda: None
) -> list[Episode | str]:
    """Replay records in lockstep, and return for each one its episode, or else how it differs from the replay.

    `each_turn` is called before every turn, and may raise to stop the work.
    """
    episodes: dict[int, Episode] = {}
    errors: dict[int, str] = {}
    for row, record in enumerate(records):
        try:
            episodes[row] = Episode(env, record.task, record.repeat)
        except UsageError:
            errors[row] = "the environment has no such task"
    replies = {row: _replies(records[row]) for row in episodes}
    rows, turn = list(episodes), 0
    while rows := [row for row in rows if row not in errors and turn < len(records[row].actions)]:
        each_turn()
        errors |= {row: f"it was over before turn {turn + 1}" for row in rows if episodes[row].done}
        moves = {row: (episodes[row], next(replies[row])) for row in rows if row not in errors}
        errors |= {row: f"at turn {turn + 1}, {cause}" for row, cause in _step(env, moves).items()}
        for row in moves.keys() - errors.keys():
            record, episode = records[row], episodes[row]
            same_reward = not record.rewards or episode.steps[-1].reward == record.rewards[turn]
            if not same_reward or episode.info["valid"] != record.valid[turn]:
                errors[row] = f"turn {turn + 1} gives another reward or valid flag"
        turn += 1
    return [
        errors.get(row) or _final_error(episodes[row], record) or episodes[row] for row, record in enumerate(records)
    ]


def _replies(record: StoredEpisode) -> Iterator[Reply]:
    """The reply of each turn. Its action is the stored one, so no parser is run."""
    columns = (
        record.replies,
        record.reasoning,
        record.prompts,
        from_deltas(record.messages),
        from_deltas(record.metadata),
    )
    padded = (itertools.chain(column or (), itertools.repeat(None)) for column in columns)
    try:
        for action, text, reasoning, prompt, messages, metadata in zip(record.actions, *padded, strict=False):
            yield Reply(
                action_from_json(action),
                text=text,
                reasoning=reasoning,
                messages=messages,
                metadata=metadata,
                chat_prompt=prompt is not None,
                window=prompt if isinstance(prompt, int) else None,
                overflow=isinstance(prompt, int),
            )
    except (TypeError, ValueError, RecursionError) as error:
        raise DataError(f"task {record.task!r}, repeat {record.repeat}, is damaged: {error}") from None


def _step(env: AnyEnv, moves: dict[int, tuple[Episode, Reply]]) -> dict[int, str]:
    """Step the episodes, and return the cause for each row whose action the environment refused."""
    try:
        step_episodes(env, [episode for episode, _ in moves.values()], [reply for _, reply in moves.values()])
    except (AgentBenchError, OSError, MemoryError):
        raise  # The machine or the data is at fault, and not the record.
    except Exception as error:
        if len(moves) > 1:
            return {row: cause for row, move in moves.items() for cause in _step(env, {row: move}).values()}
        return dict.fromkeys(moves, str(error) if isinstance(error, TypeError) else describe(error))
    return {}


def _final_error(episode: Episode, record: StoredEpisode) -> str | None:
    """How the end of a replayed episode differs from its record, if it does."""
    turns, score, success = len(episode.steps), episode.info["score"], episode.info["success"]
    if record.error is None:
        if not episode.done:
            return f"it is not over after turn {turns}"
        if (record.score, record.success) != (score, success):
            stored = f"not {record.score} and {record.success}"
            return f"after turn {turns} its score is {score} and its success {success}, {stored}"
    return None if episode.digest == record.digest else f"its observations up to turn {turns} have another digest"

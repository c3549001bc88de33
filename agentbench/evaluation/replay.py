"""Replaying the record of a run."""

from agentbench.core.env import AnyEnv
from agentbench.core.episode import Episode
from agentbench.core.errors import DataError
from agentbench.core.history import Reply
from agentbench.core.jsonable import action_from_json
from agentbench.evaluation.stored import Record
from agentbench.rollout.replay import Claim, replay_claims


def replay(game: AnyEnv, record: Record) -> Episode:
    """The episode of a record. Raises `DataError` if the environment does not give what was stored."""
    texts = record.replies or [None] * len(record.actions)
    found: Episode | str = "its actions, rewards, valid flags and replies differ in number"
    if len(record.actions) == len(record.rewards) == len(record.valid) == len(texts):
        replies = [Reply(action_from_json(each), text=text) for each, text in zip(record.actions, texts, strict=True)]
        result = (record.score, record.success) if record.error is None else None
        claim = Claim(record.task, record.repeat, replies, record.valid, record.rewards, result, record.digest)
        (found,) = replay_claims(game, [claim])
    if isinstance(found, str):
        raise DataError(f"task {record.task!r}, repeat {record.repeat}, does not replay: {found}")
    return found

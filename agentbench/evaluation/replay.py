"""Replaying a stored episode, which gives its observations back and proves its score."""

from agentbench.core.env import AnyEnv
from agentbench.core.episode import Episode
from agentbench.core.errors import DataError, UsageError
from agentbench.core.history import Reply
from agentbench.evaluation.stored import Record, restored_action


def replay(game: AnyEnv, record: Record) -> Episode:
    """The episode of a record. Raises `DataError` if the environment does not give what was stored."""

    def differs(cause: str) -> DataError:
        return DataError(f"task {record.task!r}, repeat {record.repeat}, does not replay: {cause}")

    texts = record.replies or [None] * len(record.actions)
    if not len(record.actions) == len(record.rewards) == len(record.valid) == len(texts):
        raise differs("its actions, rewards, valid flags and replies differ in number")
    try:
        episode = Episode(game, record.task, record.repeat)
    except UsageError:
        raise differs("the environment has no such task") from None
    turns = zip(record.actions, texts, record.rewards, record.valid, strict=True)
    for turn, (action, text, reward, valid) in enumerate(turns, 1):
        if episode.done:
            raise differs(f"it was over before turn {turn}")
        try:
            found = episode.step(Reply(restored_action(action), text=text))
        except TypeError as error:
            raise differs(f"at turn {turn}, {error}") from None
        if (found, episode.info["valid"]) != (reward, valid):
            raise differs(f"turn {turn} gives another reward or valid flag")
    if record.error is None and not episode.done:
        raise differs(f"it is not over after turn {len(record.actions)}")
    if record.error is None and (episode.info["score"], episode.info["success"]) != (record.score, record.success):
        raise differs(f"its score is {episode.info['score']} and its success {episode.info['success']}")
    if episode.digest != record.digest:
        raise differs("its observations have another digest")
    return episode

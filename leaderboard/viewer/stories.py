"""All that is known of a stored episode: its record, what replay gives back, and any credit."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from agentbench.core.env import AnyEnv
from agentbench.core.episode import Episode
from agentbench.core.errors import AgentBenchError, DataError
from agentbench.core.history import Reply
from agentbench.evaluation.credited import Credited
from agentbench.evaluation.replay import replay
from agentbench.evaluation.stored import Record, Tokens


class Story(NamedTuple):
    record: Record
    episode: Episode | None
    """`None` unless replay gave what was stored, so that no observation is shown which the agent never saw."""
    note: str = ""
    update: int | None = None
    credit: Mapping[str, Sequence[float | None]] = {}
    """Figures for each turn, by name."""


def story_of(game: AnyEnv | None, record: Record | Credited) -> Story:
    """The story of an episode of a run, or of a training."""
    episode, note = None, "Not replayed, so there are no observations."
    try:
        if game is not None:
            episode, note = replay(game, record) if isinstance(record, Record) else _played(game, record), ""
    except AgentBenchError as error:
        note = f"Not replayed, so there are no observations: {error}."
    return Story(record, episode, note) if isinstance(record, Record) else _credited(record, episode, note)


def _played(game: AnyEnv, row: Credited) -> Episode:
    """A training stores no digest, and may give an episode up before its end."""
    episode = Episode(game, row.task, row.repeat)
    for action, text in zip(row.actions, row.replies, strict=True):
        if episode.done:
            raise DataError(f"it was over before turn {len(episode.steps) + 1}")
        episode.step(Reply(action, text=text))
    turns = zip(episode.steps, episode.snapshots[1:], row.rewards, strict=True)
    if episode.info["success"] != row.success or any(s.reward != paid and not now.reason for s, now, paid in turns):
        raise DataError("its actions now give other rewards")
    return episode


def _credited(row: Credited, episode: Episode | None, note: str) -> Story:
    record = Record.of("", episode) if episode else _bare(row)
    if episode and not episode.done:
        note = "Training gave this episode up after too many invalid turns in a row."
    credit = {"advantage": row.advantages, **row.notes}
    return Story(record.model_copy(update={"rewards": row.rewards}), episode, note, row.update, credit)


def _bare(row: Credited) -> Record:
    unknown = {"env": "", "task_type": "", "valid": [], "score": None, "error": None, "digest": ""}
    return Record.model_validate({**row.model_dump(), **unknown, "tokens": Tokens(), "overflows": 0, "cutoffs": 0})

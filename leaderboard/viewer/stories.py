"""All that is known of a stored episode: its record, what replay gives back, and any credit."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from agentbench.core.env import AnyEnv
from agentbench.core.episode import Episode
from agentbench.core.errors import DataError, ServerError, UsageError, brief
from agentbench.core.history import Reply
from agentbench.data.credit_log import Credited
from agentbench.evaluation.runs.run import replay
from agentbench.evaluation.schema import Record, Tokens


class Story(NamedTuple):
    record: Record
    episode: Episode | None
    """`None` unless replay gave what was stored, so that no observation is shown which the agent never saw."""
    note: str = ""
    update: int | None = None
    credit: Mapping[str, Sequence[float | None]] = {}
    """Figures for each turn, by name."""


def stories(game: AnyEnv | None, records: Iterable[Record | Credited]) -> Iterator[Story]:
    """The stories of a run's episodes, or a training's. A retriever's server that fails is asked no more."""
    for record in records:
        try:
            yield _story(game, record)
        except ServerError as error:
            warnings.warn(f"replay stops at task {brief(record.task)}: {error}", stacklevel=1)
            game = None
            yield _story(game, record)


def _story(game: AnyEnv | None, record: Record | Credited) -> Story:
    episode, note = None, "Not replayed, so there are no observations."
    try:
        if game is not None:
            episode, note = replay(game, record) if isinstance(record, Record) else _played(game, record), ""
    except (DataError, UsageError) as error:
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
    credit: dict[str, Sequence[float | None]] = {"advantage": row.advantages}
    credit |= {name: notes[: len(row.actions)] for name, notes in row.notes.items()}
    return Story(record.model_copy(update={"rewards": row.rewards}), episode, note, row.update, credit)


def _bare(row: Credited) -> Record:
    unknown = {"env": "", "task_type": "", "score": None, "error": None, "digest": ""}
    uncounted = {"valid": (), "tokens": Tokens(), "overflows": 0, "cutoffs": 0}
    return Record.model_validate({**row.model_dump(), **unknown, **uncounted})

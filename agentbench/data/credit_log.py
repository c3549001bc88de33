"""The stored form of a training's `credit.jsonl`: episodes with the credit that each of their turns got."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Self

from pydantic import ValidationError, model_validator

from agentbench.core.errors import DataError
from agentbench.core.validation import explain_invalid
from agentbench.data.folders import atomic_write
from agentbench.data.records import read_rows
from agentbench.data.stored import Stored, check_format

FORMAT = 1
CREDIT_FILE = "credit.jsonl"
KEPT_UPDATES = 8


class Credited(Stored):
    """One episode of an update. Every list has an entry for each turn."""

    format: int = FORMAT
    update: int
    task: str
    repeat: int
    success: bool
    replies: list[str | None]
    actions: list[str]
    rewards: list[float]
    """As training saw them, so with any penalty for invalid turns."""
    advantages: list[float]
    notes: dict[str, list[float | None]]
    """The method's own figures, by name. One that was not finite is `None`."""

    @model_validator(mode="after")
    def _one_for_each_turn(self) -> Self:
        if not len(self.replies) == len(self.actions) == len(self.rewards) == len(self.advantages):
            raise ValueError("its replies, actions, rewards and advantages differ in number")
        return self


def read_credit(path: Path) -> Iterator[Credited]:
    """The episodes of a `credit.jsonl`."""
    for row in read_rows(path, Credited.model_fields):
        check_format(row.fields, FORMAT, path)
        try:
            yield Credited.model_validate(row.fields)
        except ValidationError as error:
            raise row.error(f"is damaged ({explain_invalid(error)}); delete that line") from None


def add_credit(path: Path, latest: Sequence[Credited]) -> None:
    """Add one update's episodes. The first update stays, and the latest ones; any that a resume undid goes."""
    rows: list[Credited] = []
    # A file that is missing or damaged must not stop a training.
    with contextlib.suppress(DataError):
        rows.extend(row for row in read_credit(path) if row.update < latest[0].update)
    dropped = sorted({row.update for row in rows})[1 : 2 - KEPT_UPDATES]
    with atomic_write(path) as file:
        kept = (row for row in (*rows, *latest) if row.update not in dropped)
        file.writelines(json.dumps(row.model_dump()).encode() + b"\n" for row in kept)

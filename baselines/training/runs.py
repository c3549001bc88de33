"""Reading a training folder."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from agentbench.baselines.policies import TRAIN_FILE
from agentbench.baselines.training.stored import FORMAT, LOG_FILE, TrainFile
from agentbench.core.errors import DataError
from agentbench.data.stored import read_stored

Row = dict[str, Any]


def read_rows(path: Path) -> Iterator[Row]:
    """The rows of a log, without a last line that its writer did not finish."""
    if not path.exists():
        return
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            if not line.endswith(b"\n"):
                return
            try:
                row = json.loads(line)
            except (ValueError, RecursionError):
                row = None
            if not isinstance(row, dict) or not {"phase", "update", "spent", "seconds"} <= row.keys():
                raise DataError(f"{path}, row {number}: is damaged; delete that line, or the whole log")
            yield row


class Training:
    """The result of `train`. `Training.open(folder)` reads a stored one, finished or not, and needs no torch."""

    def __init__(self, path: Path, summary: TrainFile) -> None:
        self.path = path
        """Its folder, which `evaluate` takes as an agent."""
        self.summary = summary
        """What `train.json` holds, such as `settings`, `spent`, and the dev results `start`, `best` and `last`."""

    @classmethod
    def open(cls, folder: str | os.PathLike[str]) -> Self:
        """The training in a folder."""
        folder = Path(folder).expanduser()
        return cls(folder, read_stored(folder / TRAIN_FILE, TrainFile, FORMAT, "training"))

    @property
    def complete(self) -> bool:
        """Whether it has used its budget."""
        return self.summary.status == "complete"

    def rows(self, phase: str | None = None) -> list[Row]:
        """The rows of the log: all, or those of the phase `start`, `train` or `dev`."""
        return [row for row in read_rows(self.path / LOG_FILE) if phase in (None, row["phase"])]

    def to_dict(self) -> dict[str, Any]:
        """What `train.json` holds, as plain values."""
        return self.summary.model_dump()

    def __repr__(self) -> str:
        file = self.summary
        best = f", best dev score {file.best.score} at update {file.best.update}" if file.best else ""
        return f"Training({file.method} on {file.env}, {file.status}{best})"

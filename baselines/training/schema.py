"""The stored form of a training: `train.json`, and the loop's part of a checkpoint."""

import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, Self

from agentbench.baselines.policies import TRAIN_FILE
from agentbench.core.errors import DataError
from agentbench.data.folders import first_difference
from agentbench.data.stored import Stored, read_stored

FORMAT = 1
LOG_FILE = "log.jsonl"

_FREE = ("updates", "save_every")
"""The settings that may change between two sittings of one training."""


class Budget(Stored):
    """When a training ends."""

    kind: Literal["updates", "minutes", "tokens"]
    amount: int | float


class Dev(Stored):
    """The policy after some update, on the dev split. A metric that was not finite is `None`."""

    update: int
    spent: int | float
    metrics: dict[str, int | float | None]

    @property
    def score(self) -> float | None:
        """The metric that chooses the best policy."""
        return self.metrics.get("score")


class Standing(Stored):
    """How far a training has come."""

    update: int = 0
    spent: int | float = 0
    seconds: float = 0.0
    start: Dev | None = None
    best: Dev | None = None
    last: Dev | None = None


class LoopState(Standing):
    """What the loop needs to go on."""

    format: int = FORMAT
    rows: int = 0
    """How many rows of the log belong to this checkpoint."""
    began: float = 0.0
    """The seconds that had passed when the starting policy was made and scored."""
    durations: dict[str, list[float]] = {}
    """The latest seconds that each kind of work took."""


class Machine(Stored):
    name: str
    device: str
    threads: int
    processes: int


class _Header(Stored):
    format: int = FORMAT
    status: Literal["running", "interrupted", "failed", "complete"]
    method: str
    env: str
    env_options: dict[str, Any]
    model: str | None
    preset: str | None
    seed: int
    settings: dict[str, Any]
    fingerprints: dict[str, str]
    versions: dict[str, str]
    hardware: Machine
    budget: Budget
    unit: str
    higher_is_better: bool


class TrainFile(Standing, _Header):
    """`train.json`."""

    def text(self) -> str:
        """The file's content."""
        return json.dumps(self.model_dump(), indent=2) + "\n"

    def at(self, standing: Standing) -> "TrainFile":
        """This training, as far as `standing` has come."""
        return self.model_copy(update={name: getattr(standing, name) for name in Standing.model_fields})

    def identity(self) -> dict[str, Any]:
        """What must stay the same for it to be resumed. Data may move, since its fingerprint speaks for it."""
        asked = {"method": self.method, "environment": self.env, "model": self.model, "preset": self.preset}
        settings = {name: value for name, value in _flat(self.settings) if name.rpartition(".")[2] not in _FREE}
        return {**asked, "seed": self.seed, "process count": self.hardware.processes, **settings}

    def difference(self, fresh: "TrainFile") -> str | None:
        """What keeps `fresh` from resuming this training."""
        if difference := first_difference(self.identity(), fresh.identity()):
            return difference
        if self.fingerprints == fresh.fingerprints:
            return None
        return first_difference(self.env_options, fresh.env_options) or "other data under the same path"


def _flat(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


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

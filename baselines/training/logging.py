"""Writing `log.jsonl`, and the TensorBoard events that mirror it."""

import itertools
import json
import math
import os
import time
from pathlib import Path

from torch.utils.tensorboard import SummaryWriter

from agentbench.baselines.training.learner import Metrics
from agentbench.baselines.training.schema import LOG_FILE, Row, read_rows
from agentbench.data.folders import atomic_write


def plain(metrics: Metrics) -> dict[str, int | float | None]:
    """Metrics as strict JSON holds them: a number that is not finite becomes `None`."""
    return {name: _number(value) for name, value in metrics.items()}


def _number(value: float | None) -> int | float | None:
    if value is None or type(value) is int:
        return value
    return float(value) if math.isfinite(value) else None


class Log:
    """A folder's log, cut back to its first `keep` rows. The events are written anew from those, so both agree."""

    def __init__(self, folder: Path, keep: int) -> None:
        path, events = folder / LOG_FILE, folder / "tensorboard"
        self.rows = list(itertools.islice(read_rows(path), keep))
        with atomic_write(path) as file:
            file.writelines(map(_line, self.rows))
        for stale in events.glob("events.out.tfevents.*"):
            stale.unlink()
        self._file = path.open("ab")
        self._events = SummaryWriter(str(events), purge_step=0, max_queue=1000, flush_secs=10)
        self._origin = time.time() - (self.rows[-1]["seconds"] if self.rows else 0)
        for number, row in enumerate(self.rows):
            self._mirror(number, row)

    def append(self, row: Row) -> None:
        """Add a row, which readers see at once."""
        self._file.write(_line(row))
        self._file.flush()
        self._mirror(len(self.rows), row)
        self.rows.append(row)

    def sync(self) -> None:
        """Put the rows on the disk, before a checkpoint counts on them."""
        os.fsync(self._file.fileno())

    def close(self) -> None:
        """Write what is left."""
        self._events.close()
        self._file.close()

    def _mirror(self, number: int, row: Row) -> None:
        step = number if row["phase"] == "start" else row["update"]
        for name, value in row.items():
            if name not in ("phase", "update") and value is not None:
                self._events.add_scalar(f"{row['phase']}/{name}", value, step, walltime=self._origin + row["seconds"])


def _line(row: Row) -> bytes:
    return json.dumps(row, separators=(",", ":"), allow_nan=False).encode() + b"\n"

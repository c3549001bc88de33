"""The training loop: update, validate and save, until the budget is used.

The checkpoint is the truth, and all else is made from it. A new best policy is always checkpointed before it is
exported, so whatever a kill leaves undone concerns the checkpoint's own weights, and resuming does it again.
"""

import contextlib
import logging
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from agentbench.baselines.policies import RESUME_FILE, TRAIN_FILE
from agentbench.baselines.training import budgets, checkpoint
from agentbench.baselines.training.curve import draw_curve
from agentbench.baselines.training.distributed import Distributed
from agentbench.baselines.training.failures import TrainingError
from agentbench.baselines.training.learner import Learner, Metrics
from agentbench.baselines.training.logging import Log, plain
from agentbench.baselines.training.schema import Dev, LoopState, TrainFile
from agentbench.core.progress import progress
from agentbench.data.folders import atomic_write

_log = logging.getLogger("agentbench")

_REMEMBERED = 8
"""How many durations of each kind of work predict the next."""
_REDRAW_SECONDS = 60


class Loop:
    """One sitting of a training, in a folder that the main process holds. All run it; only that one writes."""

    def __init__(
        self, learner: Learner, distributed: Distributed, folder: Path, file: TrainFile, started: float
    ) -> None:
        self._learner, self._distributed, self._folder, self._file = learner, distributed, folder, file
        self._origin = started - file.seconds
        self._state = LoopState()
        self._records: Log | None = None
        self._saved = False
        self._drawn = -float("inf")

    def run(self) -> None:
        """Begin or resume, and go on to the end of the budget."""
        self._distributed.on_main(lambda: self._write("running"))
        try:
            if self._distributed.on_main((self._folder / RESUME_FILE).exists):
                self._resume()
            else:
                self._begin()
            if self._state.start is None:
                self._validate()
                self._save()
            self._train()
            if self._state.last is None or self._state.last.update != self._state.update:
                self._validate()
            if not self._saved:
                self._save(draw=False)
            self._distributed.on_main(self._finish)
        except BaseException as error:
            if self._distributed.is_main:
                with contextlib.suppress(OSError):
                    self._write("interrupted" if isinstance(error, KeyboardInterrupt) else "failed")
            raise
        finally:
            if self._records:
                self._records.close()

    def _begin(self) -> None:
        self._distributed.on_main(self._open)
        with self._bar("starting policy", unit="step") as bar:
            for metrics in self._learner.begin():
                self._record("start", metrics)
                bar.update()
        start = self._folder / "start"
        self._distributed.on_main(lambda: checkpoint.withdraw(self._folder, start))
        self._distributed.on_main(lambda: checkpoint.publish(self._folder, self._learner.export, [start]))
        self._save(draw=False)

    def _resume(self) -> None:
        tensors, self._state = checkpoint.read_checkpoint(self._folder, self._distributed.rank)
        self._origin -= max(self._state.seconds - self._file.seconds, 0.0)
        if self._distributed.is_main:
            _log.info(f"Resuming {self._folder} after update {self._state.update:,}.")
        self._learner.resume(self._folder / "start", tensors)
        self._distributed.on_main(self._open)
        self._distributed.on_main(self._publish)
        self._saved = True

    def _train(self) -> None:
        schedule, budget = self._learner.schedule, self._file.budget
        share = budgets.share_used(budget, self._state)
        with self._bar(self._file.method, total=100, initial=int(100 * share), unit="%") as bar:
            while (used := self._distributed.on_main(self._share_if_room)) is not None:
                best = self._state.best.score if self._state.best else None
                bar.set_postfix({"update": str(self._state.update), "best dev": best}, refresh=False)
                bar.update(int(100 * used) - bar.n)
                number = self._state.update + 1
                self._update(number, used)
                if number % schedule.validate_every == 0:
                    self._validate()
                if self._is_best() or number % schedule.save_every == 0:
                    self._save()
            bar.update(100 - bar.n)

    def _share_if_room(self) -> float | None:
        self._change()
        budget = self._file.budget
        return budgets.share_used(budget, self._state) if budgets.has_room(budget, self._state) else None

    def _update(self, number: int, used: float) -> None:
        with self._timed("update"):
            metrics = self._distributed.broadcast(plain(self._learner.update(number, used)))
        cost = metrics.get("spent") or 0
        if cost <= 0 and self._file.budget.kind == "tokens":
            raise TrainingError(f"update {number} spent no tokens, so the budget would never end; give minutes instead")
        self._saved = False
        self._change(update=number, spent=self._state.spent + (int(cost) if cost == int(cost) else cost))
        self._record("train", metrics)

    def _validate(self) -> None:
        with self._timed("validate"):
            metrics = self._distributed.broadcast(plain(self._learner.validate()))
        dev, best = Dev(update=self._state.update, spent=self._state.spent, metrics=metrics), self._state.best
        self._saved = False
        self._change(last=dev, best=dev if best is None or self._merit(dev) >= self._merit(best) else best)
        if self._state.start is None:
            self._change(start=dev, began=self._state.seconds)
        self._record("dev", metrics)

    def _merit(self, dev: Dev) -> float:
        if dev.score is None:
            return -float("inf")
        return dev.score if self._learner.higher_is_better else -dev.score

    def _is_best(self) -> bool:
        return self._state.best is None or self._state.best.update == self._state.update

    def _save(self, *, draw: bool = True) -> None:
        def write() -> None:
            assert self._records
            self._learner.report(self._folder)
            self._records.sync()
            self._change(rows=len(self._records.rows))
            checkpoint.write_checkpoint(self._folder, tensors, self._state)
            self._publish()

        with self._timed("save"):
            tensors = checkpoint.collect(self._learner.state_dict(), self._distributed)
            self._distributed.on_main(write)
        self._saved = True
        if draw:
            self._distributed.on_main(
                lambda: self._draw() if time.monotonic() - self._drawn > _REDRAW_SECONDS else None
            )

    def _publish(self) -> None:
        targets = [self._folder / "last", *([self._folder] if self._is_best() else [])]
        checkpoint.publish(self._folder, self._learner.export, targets)
        self._announce("running")

    def _finish(self) -> None:
        self._draw()
        self._announce("complete")

    def _announce(self, status: str) -> None:
        """Bring `train.json` up to the checkpoint, once the policies are in place."""
        self._change()
        self._file = self._file.at(self._state)
        self._write(status)

    def _draw(self) -> None:
        assert self._records
        with self._timed("draw"):
            draw_curve(self._folder / "curve.png", self._file, self._records.rows)
        self._drawn = time.monotonic()

    def _open(self) -> None:
        checkpoint.sweep(self._folder)
        self._records = Log(self._folder, self._state.rows)

    def _record(self, phase: str, metrics: Metrics | dict[str, Any]) -> None:
        if self._records:
            self._change()
            state = self._state
            where = {"phase": phase, "update": state.update, "spent": state.spent, "seconds": state.seconds}
            self._records.append(where | plain({name: metrics[name] for name in metrics if name not in where}))

    def _write(self, status: str) -> None:
        with atomic_write(self._folder / TRAIN_FILE) as target:
            target.write(self._file.model_copy(update={"status": status}).text().encode())

    def _change(self, **changes: Any) -> None:
        """Change the loop's state, and bring its clock up to date."""
        self._state = self._state.model_copy(update={"seconds": round(time.monotonic() - self._origin, 3), **changes})

    @contextlib.contextmanager
    def _timed(self, work: str) -> Iterator[None]:
        started = time.monotonic()
        yield
        latest = [*self._state.durations.get(work, ()), time.monotonic() - started][-_REMEMBERED:]
        self._change(durations={**self._state.durations, work: latest})

    def _bar(self, label: str, **options: Any) -> Any:
        bar = progress(label, **options)
        if not self._distributed.is_main:
            bar.close()
        elif "total" in options:
            bar.bar_format, bar.miniters = "{l_bar}{bar}| [{elapsed}<{remaining}{postfix}]", 0
        return bar

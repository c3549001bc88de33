"""The training loop: update, validate and save until the budget is used.

The checkpoint is the source of truth, and the other files are made from it. A new best policy is always checkpointed
before it is exported. So any export that a kill cuts short is of the checkpoint's own weights, and resuming repeats it.
"""

import contextlib
import json
import logging
import math
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from agentbench.baselines.policies import RESUME_FILE, TRAIN_FILE
from agentbench.baselines.training import checkpoint, usage
from agentbench.baselines.training.distributed import Distributed
from agentbench.baselines.training.learner import Learner, LoopMode, TrainingError
from agentbench.baselines.training.logging import Log, draw_curve, json_metrics
from agentbench.baselines.training.schema import UNITS, DevResult, LoopState, Row, Status, TrainFile
from agentbench.core.progress import progress
from agentbench.data.folders import atomic_write
from agentbench.envs.meta.pool import TrialPool

if TYPE_CHECKING:
    from tqdm import tqdm

_logger = logging.getLogger("agentbench")

_DURATIONS_KEPT = 8
"""How many durations of each kind of work, or costs of updates, predict the next one."""
_TIME_MARGIN = 1.25
"""Work may take this much longer than it lately did, and still end within a budget of minutes."""
_REDRAW_SECONDS = 60
_LEAN_SAVE_SECONDS = 30
"""The time between two checkpoints of a loop that does not keep all."""


class Loop:
    """The training loop over one folder. Every process runs it, and only the main process writes.

    `started` is the `time.monotonic()` at which `train` was called, so that loading counts towards the minutes.
    `mirror` is given each row of the log. The CPU time and memory of `pool`'s workers count as the training's.
    """

    def __init__(
        self,
        learner: Learner,
        distributed: Distributed,
        folder: Path,
        file: TrainFile,
        started: float,
        mode: LoopMode,
        pool: TrialPool,
        mirror: Callable[[Row], None] | None = None,
    ) -> None:
        self._learner, self._distributed, self._folder, self._file = learner, distributed, folder, file
        self._clock_origin = started - file.seconds
        self._state, self._mirror = LoopState(), mirror
        self._log: Log | None = None
        self._is_saved = False
        self._last_drawn, self._last_saved = -math.inf, started
        self._mode, self._pool, self._cpu_origin = mode, pool, usage.cpu_seconds()

    def run(self) -> str | None:
        """Begin or resume the training, and go on to the end of its budget.

        In a study, return the cause of a breakdown that ended it sooner.
        """
        on_main = self._distributed.on_main
        on_main(lambda: self._write_train_file("running"))
        try:
            if on_main((self._folder / RESUME_FILE).exists):
                self._resume()
            else:
                self._begin()
            if self._state.start is None:
                self._validate()
                self._save_if_due(scheduled=True)
            breakdown = self._train_or_break_down()
            if self._state.last is None or self._state.last.update != self._state.update:
                self._validate()
            if not self._is_saved:
                self._save(draw=False)
            on_main(self._draw)
            on_main(lambda: self._write_progress("failed" if breakdown else "complete"))
            return breakdown
        except BaseException as error:
            if self._distributed.is_main:
                with contextlib.suppress(OSError):
                    self._write_train_file("interrupted" if isinstance(error, KeyboardInterrupt) else "failed")
            raise
        finally:
            if self._log:
                self._log.close()

    def _begin(self) -> None:
        self._distributed.on_main(self._open_log)
        with self._progress_bar("starting policy", unit="step") as bar:
            for metrics in self._learner.begin():
                self._log_row("start", metrics)
                bar.update()
        start = self._folder / "start"
        self._distributed.on_main(lambda: checkpoint.remove_policy(self._folder, start))
        self._distributed.on_main(lambda: checkpoint.export_policy(self._folder, self._learner.export, [start]))
        if self._mode.keep == "all":
            self._save(draw=False)

    def _resume(self) -> None:
        tensors, self._state = checkpoint.read_checkpoint(self._folder, self._distributed.rank)
        self._clock_origin -= max(self._state.seconds - self._file.seconds, 0.0)
        self._cpu_origin -= self._state.cpu_seconds
        if self._distributed.is_main:
            _logger.info(f"Resuming {self._folder} after update {self._state.update:,}.")
        self._learner.resume(self._folder / "start", tensors)
        self._distributed.on_main(self._open_log)
        self._distributed.on_main(self._export)
        self._is_saved = True

    def _train_or_break_down(self) -> str | None:
        try:
            self._train()
        except (TrainingError, FloatingPointError) as error:
            if not self._mode.in_study:
                raise
            return str(error)
        return None

    def _train(self) -> None:
        schedule = self._learner.schedule
        with self._progress_bar(self._file.method, unit="%", total=100, initial=int(100 * self._share_used())) as bar:
            # The processes' clocks differ, so the main one decides for all.
            while (used := self._distributed.on_main(self._next_progress)) is not None:
                best = self._state.best.score if self._state.best else None
                bar.set_postfix({"update": str(self._state.update), "best dev": best}, refresh=False)
                bar.update(int(100 * used) - bar.n)
                number = self._state.update + 1
                self._update(number, used)
                if self._distributed.on_main(self._validation_is_due):
                    self._validate()
                self._save_if_due(scheduled=number % schedule.save_every == 0)
            bar.update(100 - bar.n)

    def _update(self, number: int, used: float) -> None:
        with self._timed("update"):
            metrics = self._distributed.broadcast(json_metrics(self._learner.update(number, used)))
        cost = metrics.get("spent") or 0
        if cost <= 0 and (unit := self._file.budget.kind) in UNITS:
            raise TrainingError(f"update {number} spent no {unit}, so the budget would never end; give minutes instead")
        self._is_saved = False
        cost = int(cost) if cost == int(cost) else cost
        costs = [*self._state.costs, cost][-_DURATIONS_KEPT:]
        self._set_state(update=number, spent=self._state.spent + cost, costs=costs)
        self._log_row("train", metrics)

    def _validation_is_due(self) -> bool:
        """Whether the latest update ends a period of `validate_every`, or passed a mark of `validations`."""
        schedule, state = self._learner.schedule, self._state
        if schedule.validations is None:
            return state.update % schedule.validate_every == 0
        assert state.last
        before, whole = self._used(state.last.update, state.last.spent, state.validated)
        now, _ = self._used(state.update, state.spent, state.seconds)
        return whole > 0 and now * schedule.validations // whole > before * schedule.validations // whole

    def _validate(self) -> None:
        with self._timed("validate"):
            metrics = self._distributed.broadcast(json_metrics(self._learner.validate()))
        result, best = DevResult(update=self._state.update, spent=self._state.spent, metrics=metrics), self._state.best
        if best is None or self._signed_score(result) >= self._signed_score(best):
            best = result
        self._is_saved = False
        self._set_state(last=result, best=best, validated=self._state.seconds)
        if self._state.start is None:
            self._set_state(start=result, began=self._state.validated)
        self._log_row("dev", metrics)

    def _signed_score(self, result: DevResult) -> float:
        """A dev score with the sign that makes higher better. An undefined score ranks last."""
        if result.score is None:
            return -math.inf
        return result.score if self._learner.higher_is_better else -result.score

    def _latest_is_best(self) -> bool:
        return self._state.best is None or self._state.best.update == self._state.update

    def _used(self, update: int, spent: float, seconds: float) -> tuple[float, float]:
        """The used and the whole budget at some moment. Minutes count from the starting policy's dev score."""
        budget, began = self._file.budget, self._state.began
        if budget.kind == "minutes":
            return seconds - began, 60 * budget.amount - began
        return update if budget.kind == "updates" else spent, budget.amount

    def _share_used(self) -> float:
        used, whole = self._used(self._state.update, self._state.spent, self._state.seconds)
        return max(used / whole, 0.0) if used < whole else 1.0

    def _next_progress(self) -> float | None:
        """The share of the budget that is used, or `None` if no further update fits.

        A budget of minutes must also hold the validation and the checkpoints that may follow the update.
        """
        self._update_clock()
        used, budget = self._share_used(), self._file.budget
        if budget.kind in ("steps", "instances") or (budget.kind == "tokens" and self._mode.in_study):
            # A method with large updates must not get more than others out of an equal budget.
            fits = self._state.spent + max(self._state.costs, default=0) <= budget.amount
            return used if used < 1 and fits else None
        if budget.kind != "minutes":
            return used if used < 1 else None
        slowest = {work: max(seconds) for work, seconds in self._state.durations.items()}
        validate, save, draw = (slowest.get(work, 0.0) for work in ("validate", "save", "draw"))
        # Before the first update, the time of a validation is the only guess at that of an update.
        needed = slowest.get("update", validate) + validate + 2 * save + draw
        return used if self._state.seconds + _TIME_MARGIN * needed < 60 * budget.amount else None

    def _save_if_due(self, *, scheduled: bool) -> None:
        if self._mode.keep != "all":
            scheduled = self._distributed.broadcast(time.monotonic() - self._last_saved > _LEAN_SAVE_SECONDS)
        if scheduled or self._exports_best():
            self._save()

    def _exports_best(self) -> bool:
        return self._mode.keep != "last" and self._latest_is_best()

    def _save(self, *, draw: bool = True) -> None:
        def write() -> None:
            assert self._log
            if self._mode.keep == "all":
                self._learner.report(self._folder)
            self._log.sync()
            cpu = usage.cpu_seconds() + self._pool.cpu_seconds - self._cpu_origin
            peak = max(self._state.peak_memory, usage.peak_memory() + sum(map(usage.peak_memory, self._pool.pids)))
            self._set_state(rows=len(self._log.rows), cpu_seconds=round(cpu, 3), peak_memory=peak)
            checkpoint.write_checkpoint(self._folder, tensors, self._state)
            self._export()

        def redraw() -> None:
            if time.monotonic() - self._last_drawn > _REDRAW_SECONDS:
                self._draw()

        with self._timed("save"):
            tensors = checkpoint.gather_state(self._learner.state_dict(), self._distributed)
            self._distributed.on_main(write)
        self._is_saved, self._last_saved = True, time.monotonic()
        if draw:
            self._distributed.on_main(redraw)

    def _export(self) -> None:
        """Export the checkpoint's policy to `last/`, and to the top of the folder if it is the best."""
        targets = [self._folder / "last", *([self._folder] if self._exports_best() else [])]
        checkpoint.export_policy(self._folder, self._learner.export, targets)
        self._write_progress("running")

    def _write_progress(self, status: Status) -> None:
        """Bring `train.json` up to the checkpoint, once the policies are in place."""
        self._update_clock()
        self._file = self._file.with_progress(self._state)
        self._write_train_file(status)

    def _write_train_file(self, status: Status) -> None:
        with atomic_write(self._folder / TRAIN_FILE) as target:
            target.write(json.dumps(self._file.model_dump() | {"status": status}, indent=2).encode() + b"\n")

    def _draw(self) -> None:
        assert self._log
        if self._mode.keep != "all":
            return
        with self._timed("draw"):
            draw_curve(self._folder / "curve.png", self._file, self._log.rows)
        self._last_drawn = time.monotonic()

    def _open_log(self) -> None:
        checkpoint.remove_drafts(self._folder)
        self._log = Log(self._folder, self._state.rows, self._mirror, tensorboard=self._mode.keep == "all")

    def _log_row(self, phase: str, metrics: Mapping[str, float | None]) -> None:
        if self._log:
            self._update_clock()
            state = self._state
            totals = {"phase": phase, "update": state.update, "spent": state.spent, "seconds": state.seconds}
            self._log.append(totals | json_metrics({name: metrics[name] for name in metrics if name not in totals}))

    def _set_state(self, **changes: object) -> None:
        """Change fields of the loop's state, and bring its clock up to date."""
        self._update_clock()
        self._state = self._state.model_copy(update=changes)

    def _update_clock(self) -> None:
        self._state = self._state.model_copy(update={"seconds": round(time.monotonic() - self._clock_origin, 3)})

    @contextlib.contextmanager
    def _timed(self, work: str) -> Iterator[None]:
        started = time.monotonic()
        yield
        latest = [*self._state.durations.get(work, ()), time.monotonic() - started][-_DURATIONS_KEPT:]
        self._set_state(durations={**self._state.durations, work: latest})

    def _progress_bar(self, label: str, *, unit: str, total: int | None = None, initial: int = 0) -> "tqdm[NoReturn]":
        bar = progress(label, total=total, unit=unit, initial=initial)
        if not self._distributed.is_main or self._mode.in_study:
            bar.close()
        elif total:
            bar.bar_format, bar.miniters = "{l_bar}{bar}| [{elapsed}<{remaining}{postfix}]", 0
        return bar

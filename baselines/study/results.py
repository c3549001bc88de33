"""The results of a study, from its finished runs: figures for each seed, and their summaries over seeds."""

import math
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from agentbench.baselines.study.curves import Curve
from agentbench.baselines.study.design import AgentRow, Design, Panel, Row
from agentbench.baselines.study.folder import RunResult, StudyFolder, TestResult, test_key
from agentbench.baselines.study.tuning import choose
from agentbench.core.errors import UsageError, brief, suggest
from agentbench.core.jsonable import to_jsonable
from agentbench.evaluation.schema import Estimate
from agentbench.evaluation.stats.intervals import average
from agentbench.evaluation.stats.seeds import Difference, paired_by_seed

FIGURES = (
    "test",
    "test_success",
    "first_attempt",
    "last_attempt",
    "gain",
    "area",
    "to_threshold",
    "spent",
    "cpu_seconds",
    "peak_mb",
)
COMPARED = ("test", "area", "to_threshold")
"""The figures whose differences from the baseline are tested."""


class FinalRun(NamedTuple):
    """A final training of one seed."""

    result: RunResult
    curve: Curve
    figures: Mapping[str, float]
    """Those of `FIGURES` that it has. `to_threshold` is the whole budget if the run never reached the threshold."""
    reached: bool
    by_attempt: Sequence[float]
    policy: Path


class RowResults:
    """The results of one method on one environment."""

    def __init__(self, panel: Panel, row: Row, seeds: Sequence[int], folder: StudyFolder) -> None:
        self.label, self.reference = row.label, row.reference
        self.choice = choose(panel, row, folder)
        self.runs: dict[int, FinalRun] = {}
        """By seed. A run counts once it is tested, or is known to have no policy that can play."""
        self.rank: int | None = None
        self.differences: dict[str, Difference] = {}
        """From the baseline, by figure."""
        self._budget = panel.budget.amount
        if self.choice.setting is not None:
            recipe = row.recipe(self.choice.setting, panel.budget)
            for seed in seeds:
                result = folder.result(recipe, seed)
                if result and (test_key(panel.test) in result.tests or not result.playable):
                    self.runs[seed] = _final_run(panel, result, folder.training(recipe, seed))
        self.complete = len(self.runs) == len(seeds)

    def values(self, figure: str) -> dict[int, float]:
        """A figure by seed, or nothing if a run lacks it: a mean of the others would leave out the worst."""
        _require_figure(figure)
        values = {seed: run.figures[figure] for seed, run in self.runs.items() if figure in run.figures}
        return values if len(values) == len(self.runs) else {}

    def estimate(self, figure: str) -> Estimate | None:
        """A figure's mean over seeds, with Student's 95% interval."""
        if not (values := list(self.values(figure).values())):
            return None
        found = average(values, rates=figure not in ("gain", "to_threshold", "spent", "cpu_seconds", "peak_mb"))
        if figure == "to_threshold" and found.low is not None and found.high is not None:
            return Estimate(mean=found.mean, low=max(found.low, 0.0), high=min(found.high, self._budget))
        return found

    @property
    def reached(self) -> int:
        """How many runs reached the threshold."""
        return sum(run.reached for run in self.runs.values())

    @property
    def median_to_threshold(self) -> float | None:
        """The median amount to the threshold, which is unknown unless more than half of the runs reached it."""
        amounts = [run.figures["to_threshold"] if run.reached else math.inf for run in self.runs.values()]
        return statistics.median(amounts) if 2 * self.reached > len(amounts) else None

    @property
    def breakdowns(self) -> int:
        """How many runs ended before their budget."""
        return sum(run.result.breakdown is not None for run in self.runs.values())

    def minus(self, other: "RowResults | AgentResults", figure: str, comparisons: int = 1) -> Difference | None:
        """This row's figure less another's, paired by seed, as one of so many comparisons."""
        return paired_by_seed(self.values(figure), other.values(figure), comparisons)

    def to_dict(self) -> dict[str, Any]:
        """The row as plain values."""
        estimates = {figure: self.estimate(figure) for figure in FIGURES}
        return {
            "label": self.label,
            "rank": self.rank,
            "reference": self.reference,
            "complete": self.complete,
            "setting": to_jsonable(self.choice.setting),
            "edges": list(self.choice.edges),
            "figures": {figure: estimate.model_dump() for figure, estimate in estimates.items() if estimate},
            "reached": self.reached,
            "median_to_threshold": self.median_to_threshold,
            "breakdowns": self.breakdowns,
            "differences": {figure: difference._asdict() for figure, difference in self.differences.items()},
            "runs": [{"seed": seed, **run.figures, "reached": run.reached} for seed, run in self.runs.items()],
        }


class AgentResults:
    """The result of an agent that needs no training. It has played once, so its figures have no interval."""

    def __init__(self, row: AgentRow, seeds: Sequence[int], folder: StudyFolder) -> None:
        self.label, self._seeds = row.label, seeds
        self.result = folder.agent_result(row)
        self.complete = self.result is not None
        self.figures = _finite(_test_figures(self.result.test)) if self.result else {}
        self.by_attempt = self.result.test.by_attempt if self.result else []

    def values(self, figure: str) -> dict[int, float]:
        """A figure under each of the study's seeds, so that a method's seeds can be compared with it."""
        _require_figure(figure)
        return dict.fromkeys(self._seeds, self.figures[figure]) if figure in self.figures else {}

    def estimate(self, figure: str) -> Estimate | None:
        """A figure, if the agent has it."""
        return Estimate(mean=self.figures[figure], low=None, high=None) if self.values(figure) else None

    def to_dict(self) -> dict[str, Any]:
        """The row as plain values."""
        return {"label": self.label, "complete": self.complete, "figures": self.figures, "by_attempt": self.by_attempt}


class PanelResults:
    """The results on one environment. `rows` has the methods in the order of rank, with the unranked ones last."""

    def __init__(self, design: Design, panel: Panel, folder: StudyFolder) -> None:
        file = design.file
        self.panel, self.label, self.seeds, self.rank_by = panel, panel.label, file.seeds, file.rank_by
        self.marks = np.linspace(0, panel.budget.amount, file.validations + 1)
        """The amounts of the budget at which curves are shown."""
        rows = [RowResults(panel, row, file.seeds, folder) for row in panel.rows]
        self.methods = design.methods
        """The labels of all the study's methods, in the order of its file."""
        found = [(row, AgentResults(row, file.seeds, folder)) for row in panel.agents]
        self.agents = {row.label: agent for row, agent in found if agent.complete or not row.by_default}
        """The agents that need no training, by label."""
        stored = [*(run.result for row in rows for run in row.runs.values()), *(agent.result for _, agent in found)]
        self.higher_is_better = all(result.higher_is_better for result in stored if result)
        everyone: list[RowResults | AgentResults] = [*rows, *self.agents.values()]
        self.baseline = next((row for row in everyone if row.label == file.baseline), None)
        self.comparisons = sum(row is not self.baseline for row in rows)
        for row in rows:
            for figure in COMPARED if self.baseline and row is not self.baseline else ():
                if self.baseline and (difference := row.minus(self.baseline, figure, self.comparisons)):
                    row.differences[figure] = difference
        self._rank(rows)
        self.rows = sorted(rows, key=lambda row: (row.reference, row.rank or math.inf))

    @property
    def complete(self) -> bool:
        """Whether every method has all its runs, and every agent has played."""
        return all(row.complete for row in self.rows) and all(agent.complete for agent in self.agents.values())

    @property
    def shows_threshold(self) -> bool:
        """Whether the threshold is one of the metric that the curves show."""
        scores = [dev.metrics for row in self.rows for run in row.runs.values() for dev in run.result.dev]
        return all(each.get("success", each.get("score")) == each.get(self.panel.metric) for each in scores)

    def _rank(self, rows: Sequence[RowResults]) -> None:
        figure = "to_threshold" if self.rank_by == "threshold" else self.rank_by
        sign = 1 if self.higher_is_better and figure != "to_threshold" else -1
        found = {row: row.estimate(figure) for row in rows if row.complete and not row.reference}
        merits = {row: round(sign * estimate.mean, 9) for row, estimate in found.items() if estimate}
        for row, merit in merits.items():
            row.rank = 1 + sum(other > merit for other in merits.values())

    def __getitem__(self, label: str) -> RowResults:
        return _named(self.rows, label, "method")  # type: ignore[no-any-return]


class Study:
    """The result of `study`. `study[ENVIRONMENT][METHOD]` is a row, by its labels."""

    def __init__(self, design: Design, folder: StudyFolder, failures: Sequence[str] = ()) -> None:
        self.path = folder.path
        """The study's folder."""
        self.environments = [PanelResults(design, panel, folder) for panel in design.panels]
        self.failures = list(failures)
        """A line for each run that failed in this call. The next call tries these again."""

    @property
    def complete(self) -> bool:
        """Whether every row has all its runs."""
        return not self.failures and all(panel.complete for panel in self.environments)

    def __getitem__(self, label: str) -> PanelResults:
        return _named(self.environments, label, "environment")  # type: ignore[no-any-return]

    def to_dict(self) -> dict[str, Any]:
        """The results as plain values."""
        environments = [
            {
                "label": each.label,
                "budget": each.panel.budget.model_dump(),
                "threshold": each.panel.threshold,
                "baseline": each.baseline and each.baseline.label,
                "rows": [row.to_dict() for row in each.rows],
                "agents": [agent.to_dict() for agent in each.agents.values()],
            }
            for each in self.environments
        ]
        return {"complete": self.complete, "failures": self.failures, "environments": environments}

    def __repr__(self) -> str:
        return f"Study({self.path}{'' if self.complete else ', incomplete'})"


def _named(items: Sequence[RowResults] | Sequence[PanelResults], label: str, kind: str) -> Any:
    by_label = {item.label: item for item in items}
    if label not in by_label:
        raise UsageError(f"no {kind} has the label {brief(label)}; {suggest(str(label), by_label)}")
    return by_label[label]


def _require_figure(figure: str) -> None:
    if figure not in FIGURES:
        raise UsageError(f"a study has no figure {brief(figure)}; {suggest(str(figure), FIGURES)}")


def _test_figures(test: TestResult) -> dict[str, float]:
    figures = {"test": test.score, "test_success": test.success}
    if len(test.by_attempt) > 1:
        first, *_, last = test.by_attempt
        figures |= {"first_attempt": first, "last_attempt": last, "gain": last - first}
    return figures


def _finite(figures: Mapping[str, float]) -> dict[str, float]:
    return {name: value for name, value in figures.items() if math.isfinite(value)}


def _final_run(panel: Panel, result: RunResult, training: Path) -> FinalRun:
    curve, test = Curve(result, panel.budget, panel.metric), result.tests.get(test_key(panel.test))
    figures, reached = {"area": curve.area(), "spent": result.spent}, False
    if panel.threshold is not None:
        has_success = any("success" in row.metrics for row in result.dev)
        amount = Curve(result, panel.budget, "success" if has_success else "score").reaches(panel.threshold)
        figures["to_threshold"], reached = min(amount, panel.budget.amount), math.isfinite(amount)
    if test:
        figures |= _test_figures(test) | {"cpu_seconds": result.cpu_seconds}
        figures |= {"peak_mb": result.peak_memory / 1e6} if result.peak_memory else {}
    policy = training if panel.test.policy == "best" else training / "last"
    return FinalRun(result, curve, _finite(figures), reached, test.by_attempt if test else (), policy)

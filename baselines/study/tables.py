"""The tables of one environment: rounded for readers, and in full for programs."""

import json
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from agentbench.baselines.policies import POLICY_FILE
from agentbench.baselines.study.design import Setting
from agentbench.baselines.study.folder import test_key
from agentbench.baselines.study.results import COMPARED, FIGURES, AgentResults, PanelResults, RowResults
from agentbench.core.jsonable import to_jsonable
from agentbench.evaluation.schema import Estimate
from agentbench.evaluation.stats.intervals import average

Record = dict[str, object]
"""A line of a CSV file."""


class Table(NamedTuple):
    """A table for readers, in plain text, with the sentences that explain it."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str]


def tables(results: PanelResults) -> list[Table]:
    """The results, and the differences from the baseline if there is one."""
    return [_results(results), *([_differences(results)] if results.baseline and results.comparisons else [])]


def _results(results: PanelResults) -> Table:
    panel, rows, agents, names = results.panel, results.rows, results.agents.values(), _figure_names(results)
    everyone: list[RowResults | AgentResults] = [*rows, *agents]

    def alone(figure: str, digits: int) -> Callable[[RowResults], str]:
        return lambda row: f"{found.mean:,.{digits}f}" if (found := row.estimate(figure)) else "-"

    tested = {names["test"]: "test"}
    if any(row.values("gain") for row in everyone):
        tested |= {"First attempt": "first_attempt", "Last attempt": "last_attempt", "Gain": "gain"}
    elif results.higher_is_better and any(row.values("test") != row.values("test_success") for row in everyone):
        tested["Test success"] = "test_success"
    trained: dict[str, Callable[[RowResults], str]] = {names["area"]: lambda row: _estimate(row.estimate("area"), 3)}
    if panel.threshold is not None:
        trained[names["to_threshold"]] = lambda row: _to_threshold(row, _digits(results, "to_threshold"))
        trained["Median"] = lambda row: _median(row, results)
        trained["Reached"] = lambda row: f"{row.reached} of {len(row.runs)}" if row.runs else "-"
    if any(row.breakdowns for row in rows):
        trained["Broke down"] = lambda row: str(row.breakdowns)
    if any(row.choice.setting != {} for row in rows):
        trained["Settings"] = _chosen
    if panel.budget.kind != "updates":
        trained[panel.budget.kind.capitalize()] = alone("spent", 0)
    trained |= {"CPU s": alone("cpu_seconds", 1), "Peak MB": alone("peak_mb", 0)}

    def cells(row: RowResults | AgentResults) -> list[str]:
        scores = [_estimate(row.estimate(figure), 3) for figure in tested.values()]
        if isinstance(row, AgentResults):
            return ["-", row.label, "-", *scores, *["-"] * len(trained)]
        rank = "reference" if row.reference else str(row.rank or "-")
        seeds = str(len(row.runs)) + ("" if row.complete else f" of {len(results.seeds)}")
        return [rank, row.label, seeds, *scores, *(cell(row) for cell in trained.values())]

    header = ["Rank", "Method", "Seeds", *tested, *trained]
    return Table(results.label, header, list(map(cells, everyone)), list(_notes(results)))


def _notes(results: PanelResults) -> Iterator[str]:
    panel, rows, unit = results.panel, results.rows, results.panel.budget.kind
    policy = "last policy" if panel.test.policy == "last" else "best policy on dev"
    order = _figure_names(results)["to_threshold" if results.rank_by == "threshold" else results.rank_by]
    runs = [run.result for row in rows for run in row.runs.values()]
    test = next((run.tests[key] for run in runs if (key := test_key(panel.test)) in run.tests), None)
    tasks = f"{test.tasks:,} test task{'s' * (test.tasks > 1)}" if test else "the test tasks"
    yield (
        f"Each training may take {panel.budget.amount:,} {unit}, and its {policy} is scored on {tasks}. Figures are "
        f"means over seeds, with 95% intervals. The dev area is the mean dev {panel.metric} over the budget. "
        f"{'' if results.higher_is_better else 'Lower scores are better. '}Ranks follow the {order.lower()}."
    )
    if test and len(test.by_attempt) > 1:
        yield (
            f"A trial has {len(test.by_attempt):,} attempts, and its score is the share of its scored attempts that "
            "succeed. The gain is the success rate of the last attempt less that of the first."
        )
    if cloned := [row.label for row in rows if any(r.result.identity.get("demonstrations") for r in row.runs.values())]:
        yield f"These began by cloning scripted policies, whose steps are outside the budget: {', '.join(cloned)}."
    if results.agents:
        yield "A row without seeds is an agent that the study does not train. It plays the same test tasks once."
    if panel.threshold is not None:
        yield "A run that never reaches the threshold counts with its whole budget, so a mean with ≥ is a lower bound."
    if tuned := [row for row in panel.rows if row.tuning_seeds]:
        yield (
            f"{'Each method' if len(tuned) == len(panel.rows) else 'Each method with a choice of settings'} was tuned "
            f"in {len(tuned[0].settings) * len(tuned[0].tuning_seeds):,} trainings of {panel.tuning_budget.amount:,} "
            f"{unit} on other seeds, by the {'dev area' if panel.criterion == 'area' else 'last dev score'}. "
            "A value at the edge is the least or the greatest that was tried."
        )
    if causes := [run.breakdown for run in runs if run.breakdown]:
        yield (
            "A run that broke down counts with the policy that it had then. If that could not play, its row has no "
            f"test score. The first cause was: {causes[0]}."
        )
    if unit != "updates" and (most := max((run.spent for run in runs), default=0)) > 1.01 * panel.budget.amount:
        yield f"An update larger than those before it took a run to {most:,.0f} {unit}, which its test score includes."
    if machines := sorted({run.hardware["name"] for run in runs if "name" in run.hardware}):
        yield (
            f"CPU seconds are those of one training on {' or '.join(machines)}. Peak memory is that of its worker,"
            " with libraries and what they keep from earlier trainings."
        )
    if not results.complete:
        yield "The study is not finished. A row without all its seeds has no rank."


def _differences(results: PanelResults) -> Table:
    assert results.baseline
    names = _figure_names(results)
    figures = [name for name in COMPARED if name != "to_threshold" or results.panel.threshold is not None]
    pairing = "Differences are paired by seed."
    if isinstance(results.baseline, AgentResults):
        figures, pairing = ["test"], "Each seed is compared with the baseline's one score."

    def cell(row: RowResults, figure: str) -> str:
        if (found := row.differences.get(figure)) is None:
            return "-"
        mean, low, high = (f"{value or 0:+,.{_digits(results, figure)}f}" for value in found[:3])
        is_better = (found.mean > 0) == (results.higher_is_better and figure != "to_threshold")
        verdict = (" better" if is_better else " worse") if found.significant else ""
        return mean + ("" if found.low is None else f" [{low}, {high}]") + verdict

    others = [row for row in results.rows if row is not results.baseline]
    return Table(
        f"{results.label}: differences from {results.baseline.label}",
        ["Method", *(names[figure] for figure in figures)],
        [[row.label, *(cell(row, figure) for figure in figures)] for row in others],
        [
            f"{pairing} The intervals of a column hold together with 95% confidence, by "
            f"Bonferroni's correction for {results.comparisons:,} comparison{'s' * (results.comparisons > 1)}. "
            "A difference without a verdict is not shown by these seeds, and may still exist."
        ],
    )


def _figure_names(results: PanelResults) -> dict[str, str]:
    threshold = f"{results.panel.budget.kind.capitalize()} to {results.panel.threshold or 0:g}"
    return {"test": "Test score", "area": "Dev area", "to_threshold": threshold}


def _digits(results: PanelResults, figure: str) -> int:
    return 3 if figure != "to_threshold" else 1 if results.panel.budget.amount < 1000 else 0


def _estimate(found: Estimate | None, digits: int) -> str:
    if found is None:
        return "-"
    interval = "" if found.low is None else f" [{found.low:,.{digits}f}, {found.high:,.{digits}f}]"
    return f"{found.mean:,.{digits}f}{interval}"


def _to_threshold(row: RowResults, digits: int) -> str:
    if row.runs and not row.reached:
        return "never"
    return ("≥ " if row.reached < len(row.runs) else "") + _estimate(row.estimate("to_threshold"), digits)


def _median(row: RowResults, results: PanelResults) -> str:
    median = row.median_to_threshold
    return "-" if median is None else f"{median:,.{_digits(results, 'to_threshold')}f}"


def _chosen(row: RowResults) -> str:
    return "being tuned" if row.choice.setting is None else _spelt(row.choice.setting, row.choice.edges) or "-"


def _spelt(setting: Setting, edges: Sequence[str] = ()) -> str:
    return ", ".join(
        f"{name}={value if isinstance(value, str) else json.dumps(value)}{' (edge)' * (name in edges)}"
        for name, value in to_jsonable(setting).items()
    )


def records(results: PanelResults) -> dict[str, list[Record]]:
    """The lines of each CSV file, by its name."""
    agents = results.agents.values()
    known = [*(run.figures for row in results.rows for run in row.runs.values()), *(agent.figures for agent in agents)]
    shown = [figure for figure in FIGURES if any(figure in figures for figures in known)]
    return {
        "table.csv": [
            *(_row_record(row, shown, results) for row in results.rows),
            *({"method": agent.label, "reference": 1, "seeds": 0, **agent.figures} for agent in agents),
        ],
        "runs.csv": [record for row in results.rows for record in _run_records(row, shown, results)],
        "tuning.csv": [record for row in results.rows for record in _tuning_records(row, results)],
        "curves.csv": [
            {"method": row.label, "seed": seed, results.panel.budget.kind: mark, results.panel.metric: _finite(value)}
            for row in results.rows
            for seed, run in row.runs.items()
            for mark, value in zip(results.marks.tolist(), run.curve.at(results.marks).tolist(), strict=True)
        ],
    }


def _row_record(row: RowResults, figures: Sequence[str], results: PanelResults) -> Record:
    record: Record = {"rank": row.rank, "method": row.label, "reference": int(row.reference), "seeds": len(row.runs)}
    for figure in figures:
        found = row.estimate(figure)
        record |= {figure + suffix: getattr(found, end, None) for suffix, end in _ENDS.items()}
    if results.panel.threshold is not None:
        record |= {"median_to_threshold": row.median_to_threshold, "reached": row.reached}
    for figure in (figure for figure in COMPARED if figure in figures and results.baseline):
        difference = row.differences.get(figure)
        ends = (_ENDS | {"_p": "p"}).items()
        record |= {f"{figure}_difference{suffix}": getattr(difference, end, None) for suffix, end in ends}
    settings = None if row.choice.setting is None else _spelt(row.choice.setting)
    return record | {"breakdowns": row.breakdowns, "settings": settings, "at_edge": " ".join(row.choice.edges)}


_ENDS = {"": "mean", "_low": "low", "_high": "high"}


def _run_records(row: RowResults, figures: Sequence[str], results: PanelResults) -> Iterator[Record]:
    for seed, run in row.runs.items():
        yield {
            "method": row.label,
            "seed": seed,
            **{figure: run.figures.get(figure) for figure in figures},
            **({} if results.panel.threshold is None else {"reached": int(run.reached)}),
            "updates": run.result.updates,
            "spent": run.result.spent,
            "breakdown": run.result.breakdown,
            "policy": str(run.policy) if (run.policy / POLICY_FILE).exists() else None,
        }


def _tuning_records(row: RowResults, results: PanelResults) -> Iterator[Record]:
    for trial in row.choice.trials:
        yield {
            "method": row.label,
            "settings": _spelt(trial.setting),
            "runs": len(trial.values),
            results.panel.criterion: _finite(average(trial.values).mean) if trial.values else None,
            "breakdowns": trial.breakdowns,
            "chosen": int(trial.setting is row.choice.setting),
        }


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None

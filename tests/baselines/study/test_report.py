import csv
from xml.etree import ElementTree

import pytest

import agentbench
from agentbench.baselines.study import folder as stored
from agentbench.baselines.study.curves import Curve
from agentbench.baselines.study.design import Design
from agentbench.baselines.training.schema import Budget


def result(points, higher=True, **others):
    dev = [{"update": n, "spent": spent, "metrics": {"score": score}} for n, (spent, score) in enumerate(points)]
    costs = {"updates": len(dev) - 1, "spent": 100, "seconds": 1, "cpu_seconds": 1, "peak_memory": 10**8}
    empty = {"identity": {}, "budget": {}, "versions": {}, "hardware": {}, "breakdown": None}
    return stored.RunResult(**costs, **empty, higher_is_better=higher, playable=True, dev=dev, **others)


def store(path, runs):
    """Stores final runs, each given as its dev points and its test score, by label and seed."""
    folder = stored.StudyFolder(path.parent / "runs/study")
    folder.create()
    for panel in Design(path).panels:
        for row in panel.rows:
            for seed, (points, score, *attempts) in enumerate(runs[row.label]):
                test = {"policy": "best", "fingerprint": "", "tasks": 1, "score": score, "success": score}
                tests = {stored.test_key(panel.test): test | {"by_attempt": attempts}}
                folder.add(row.recipe({}, panel.budget), seed, result(points, tests=tests))
    return agentbench.study(path, report_only=True)


def rows_of(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))


@pytest.mark.parametrize("size", [1, 7, 30, 60, 150])
def test_the_size_of_updates_does_not_change_a_curves_figures(size):
    points = [(spent, spent / 200) for spent in range(0, 100 + size, size)]
    curve = Curve(result(points), Budget(kind="steps", amount=100), "score")
    assert (curve.area(), curve.last(), curve.reaches(0.2)) == pytest.approx((0.25, 0.5, 40))
    assert curve.reaches(0.51) == float("inf")


def test_a_curve_of_costs_reaches_its_threshold_from_above_and_stays_level():
    curve = Curve(result([(0, 8), (50, 4)], higher=False), Budget(kind="updates", amount=2), "score")
    assert (curve.reaches(5), curve.reaches(9), curve.area()) == (0.75, 0, 5)


def test_a_mistyped_figure_is_named(write):
    row = store(write(methods=[{"method": "grpo", "label": "slow"}]), {"slow": []})["textcraft"]["slow"]
    assert row.estimate("to_threshold") is None
    with pytest.raises(agentbench.UsageError, match="did you mean 'to_threshold'"):
        row.minus(row, "threshold")


def test_runs_that_never_reach_the_threshold_count_and_references_have_no_rank(write, monkeypatch):
    monkeypatch.setattr("agentbench.baselines.study.report._pictures", lambda _: ())
    methods = [{"method": "grpo", "label": "slow"}, {"method": "hpo"}, {"method": "ppo", "reference": True}]
    early, late, never = [(0, 0), (20, 1)], [(0, 0), (100, 1)], [(0, 0), (100, 0.4)]
    runs = {
        "slow": [(late, 0.1), (late, 0.5), (never, 0.3)],
        "hpo": [(early, 0.41), (never, 0.8), (never, 0.59)],
        "ppo": [(never, 1)] * 3,
    }
    report = store(write(methods=methods, seeds=3), runs).path / "report/textcraft"
    names = ("method", "rank", "to_threshold", "median_to_threshold", "reached")
    assert [[row[name][:4] for name in names] for row in rows_of(report / "table.csv")] == [
        ["hpo", "1", "70.0", "", "1"],
        ["slow", "2", "66.6", "50.0", "2"],
        ["ppo", "", "100.", "", "0"],
    ]
    text = (report / "table.md").read_text(encoding="utf-8")
    assert "| ≥ 70.0 [0.0, 100.0] | - | 1 of 3 |" in text
    assert "| never | - | 0 of 3 |" in text
    # 0.01 / sqrt(3) times 6.205, the quantile of t with two degrees of freedom at 1 - 0.025 / 2.
    assert "| hpo | +0.300 [+0.264, +0.336] better |" in text
    assert [row["test"] for row in rows_of(report / "runs.csv") if row["method"] == "hpo"] == ["0.41", "0.8", "0.59"]


def test_a_report_misses_only_the_agents_that_its_file_names(write, monkeypatch):
    monkeypatch.setattr("agentbench.baselines.study.report._pictures", lambda _: ())
    maze = {"methods": [{"method": "metta", "label": "slow"}], "environments": [{"env": "metapointmaze", "steps": 100}]}
    runs = {"slow": [([(0, 0), (100, 1)], 0.5, 0.2, 0.8)] * 2}
    assert store(write(**maze), runs).complete
    assert not store(write(**maze, agents=["heuristic"]), runs).complete


@pytest.mark.slow
def test_labels_stay_text_in_every_file(write):
    labels = ["=1+1", "_a $\\nope$", "<b>|*x*", "日本\x1b", *"efg"]
    methods = [{"method": "grpo", "label": label, "options": {"n": n}} for n, label in enumerate(labels)]
    runs = {label: [([(0, 0), (100, n / 9)], n / 9, 0, n / 9)] * 2 for n, label in enumerate(reversed(labels))}
    store(write(methods=methods[:1], baseline=None), runs)
    environments = [{"env": "textcraft", "label": "../$\\no$", "steps": 100}]
    report = store(write(methods=methods, environments=environments, baseline="=1+1"), runs).path / "report"
    assert [folder.name for folder in report.iterdir()] == ["no"]
    shown = [*labels[:3], "日本\\x1b", *"efg"]
    assert [row["method"] for row in rows_of(report / "no/table.csv")] == ["'=1+1", *shown[1:]]
    assert r"| 3 | \<b\>\|\*x\* |" in (report / "no/table.md").read_text(encoding="utf-8")
    texts = [node.text for node in ElementTree.parse(report / "no/curves.svg").iter() if node.tag.endswith("text")]
    assert [texts.count(label) for label in (*shown, "../$\\no$", "attempt")] == [2] * 7 + [1, 1]
    assert (report / "no/curves.pdf").read_bytes().startswith(b"%PDF")

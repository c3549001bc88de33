import json
import shutil

import numpy as np
import pytest

from agentbench import UsageError, compare, evaluate
from agentbench.cli import main
from agentbench.evaluation.stats.paired import Paired
from tests.evaluation.stats.simulation import LUCK, Regime, Simulated

NAN = float("nan")


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    evaluate("pctsp", "heuristic", limit=20, out=folder / "heuristic")
    evaluate("pctsp", "heuristic", limit=2, env_options={"size": 50}, out=folder / "other")
    evaluate("knapsack", "heuristic", limit=2, out=folder / "knapsack")
    for seed in range(3):
        evaluate("pctsp", "random", limit=20, seed=seed, out=folder / f"random{seed}")
    shutil.copytree(folder / "random0", folder / "copy")
    return folder


@pytest.fixture
def cli(runs, capsys, monkeypatch):
    monkeypatch.chdir(runs)

    def run(line, status=0):
        assert main(["compare", *line.split()]) == status
        return capsys.readouterr()

    return run


def only(comparison):
    (contrast,) = comparison.environments.values()
    return contrast


def test_a_lower_cost_is_better(runs):
    contrast = only(compare(runs / "heuristic", vs=sorted(runs.glob("random*"))))
    assert (contrast.runs, contrast.tasks, contrast.better, contrast.worse) == ((1, 3), 20, 20, 0)
    assert contrast.score.high < 0
    assert (contrast.score.verdict, contrast.success.verdict) == ("better", "unclear")
    assert contrast.score.first == pytest.approx(evaluate("pctsp", "heuristic", limit=20).summary.score.mean)
    assert only(compare(runs / "random0", runs / "heuristic")).score.verdict == "worse"


def test_the_command_takes_several_runs_on_each_side(cli):
    expected = compare(["random0", "random1"], ["heuristic", "random2"]).to_dict()
    for line in ("random0 random1 --vs heuristic random2 --json", "--json random0 random1 --vs=heuristic --vs random2"):
        assert json.loads(cli(line).out) == expected
    printed = cli("heuristic knapsack --vs random0").out
    for part in ("lower is better", "better on 20 tasks", "A side has one run", "only one side played agentbench/Knap"):
        assert part in printed


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("heuristic --vs other", "different fingerprints on agentbench/PCTSP-v0 (size 'left out', not 50)"),
        ("heuristic other --vs random0", "different fingerprints"),
        ("heuristic --vs random0 ./random0", "random0: the same run is given twice"),
        ("random0 copy --vs heuristic", "random0 and copy: the same run is given twice"),
        ("heuristic --vs knapsack", "share no environment"),
        ("heuristic random0", "runs on both sides"),
        ("--vs heuristic", "runs on both sides"),
        ("heuristic --vs missing", "missing: is not a run folder"),
        ("heuristic --vs random0 --jsno", "did you mean '--json'?"),
    ],
)
def test_a_mistake_gets_one_line(cli, line, message):
    (error,) = cli(line, status=2).err.splitlines()
    assert message in error


def test_a_panel_goes_with_a_single_run_of_its_fingerprint():
    ours, theirs = Simulated({"panel": [1, 1], "more": [0, 0]}), Simulated({"id": [1, 0]})
    ours.fingerprints["panel"] = "id"
    assert list(compare(ours, theirs).environments) == ["panel"]


def test_wrong_arguments_in_python():
    run = Simulated({"a": [1, 0]})
    for wrong in ([], None, [3]):
        with pytest.raises(UsageError, match="vs"):
            compare(run, wrong)


def test_an_incomplete_run_is_refused():
    with pytest.raises(UsageError, match="is incomplete, as 3 episodes of a have no score"):
        compare(Simulated({"a": [0, 0, 0]}), Simulated({"a": [[1, NAN], [NAN, NAN], [0, 1]]}))


def test_unshared_tasks_are_left_out_and_counted():
    comparison = compare(Simulated({"a": [[1, 1], [0, 1], [1, 1]]}), Simulated({"a": [0, 0]}))
    contrast = only(comparison)
    assert (contrast.tasks, contrast.unshared_tasks, contrast.score.mean) == (2, 1, 0.75)
    assert "1 of 3 tasks" in comparison.notes[0]


def test_a_task_flips_when_the_majority_does():
    ours = [Simulated({"a": wins}, seed) for seed, wins in enumerate(([1, 1, 0, 1], [1, 0, 0, 1], [0, 0, 0, 1]))]
    contrast = only(compare(ours, Simulated({"a": [0, 0, 1, 1]})))
    assert [[change.task for change in changes] for changes in (contrast.gained, contrast.lost, contrast.largest)] == [
        ["t0"],
        ["t2"],
        ["t2", "t0", "t1"],
    ]


def test_seeds_that_changed_nothing_are_noted():
    notes = compare([Simulated({"a": [1, 0]}, seed) for seed in range(3)], Simulated({"a": [0, 0]})).notes
    assert any("their seeds changed nothing" in note for note in notes)


def test_many_environments_raise_the_bar():
    close, even = [1] * 5 + [0] * 25, [0] * 30
    assert only(compare(Simulated({"a": close}), Simulated({"a": even}))).score.verdict == "better"
    comparison = compare(Simulated({"a": close, "b": even, "c": even}), Simulated(dict.fromkeys("abc", even)))
    score = comparison.environments["a"].score
    assert (score.low > 0, score.adjusted_p, score.verdict) == (True, pytest.approx(3 * score.p), "unclear")
    assert "Holm" in comparison.notes[-1]


@pytest.mark.parametrize("kind", ["0/1", "partial", "skewed"])
def test_compare_gives_the_test_that_the_simulations_measure(kind):
    first, second = Regime(kind, 20, repeats=2, runs=(3, 2), luck=LUCK).episodes(np.random.default_rng(0), trials=1)
    sides = ([Simulated({"a": run}, seed) for seed, run in enumerate(side[0])] for side in (first, second))
    score, expected = only(compare(*sides)).score, Paired(first[0].mean(-1), second[0].mean(-1), rates=kind == "0/1")
    assert (score.p, score.low, score.high) == pytest.approx((float(expected.p()), *expected.interval()))


@pytest.mark.slow
def test_compare_itself_raises_few_false_alarms():
    first, second = Regime("0/1", 30, runs=(3, 3), luck=LUCK).episodes(np.random.default_rng(7))
    verdicts = [
        only(compare(*([Simulated({"a": run}, seed) for seed, run in enumerate(side)] for side in sides))).score.verdict
        for sides in zip(first, second, strict=True)
    ]
    assert 0.03 <= 1 - verdicts.count("unclear") / len(verdicts) <= 0.07

import contextlib
import importlib
import json
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import gymnasium
import pytest

import agentbench
from agentbench import DataError, UsageError
from agentbench.baselines.study import work
from agentbench.baselines.study.plots import draw_curves
from agentbench.cli import main
from agentbench.core import registry
from tests.evaluation.parallel.cluster import Cluster

pytestmark = pytest.mark.slow

SLOW = {"label": "slow", "method": "grpo", "options": {"rate": 0.004}}
FAST = {"label": "fast", "method": "hpo", "grid": {"rate": [0.001, 0.01, 0.002]}}
TEXTCRAFT = {"env": "textcraft", "steps": 100, "threshold": 0.5}


@pytest.fixture(autouse=True)
def fake(monkeypatch):
    """Puts the fake learner in the place of three methods, and leaves out the plots, which would take most time."""
    pytest.importorskip("torch")
    from tests.baselines.study import fake

    fake.install(monkeypatch.setitem)
    for state in (fake.UPDATES, fake.FAULTS, fake.DEFAULTS):
        state.clear()
    monkeypatch.setattr("agentbench.baselines.study.report._pictures", lambda _: ())
    return fake


def figures(study):
    return {
        row.label: [(seed, run.figures.get("test"), run.figures["area"]) for seed, run in row.runs.items()]
        for row in study["textcraft"].rows
    }


def trained(fake):
    found = set(fake.UPDATES)
    fake.UPDATES.clear()
    return found


def test_it_tunes_on_other_seeds_tests_the_winner_and_keeps_little(write, fake, capsys):
    path = write(tune={"share": 0.5, "trainings": 6})
    assert main(["study", str(path), "--json"]) == 0
    fast, slow = json.loads(capsys.readouterr().out)["environments"][0]["rows"]
    tuning = {("hpo", rate, 10**6 + seed): 5 for rate in (0.001, 0.01, 0.002) for seed in (0, 1)}
    assert tuning | {(*row, seed): 10 for row in (("grpo", 0.004), ("hpo", 0.01)) for seed in (0, 1)} == fake.UPDATES
    assert (fast["label"], fast["rank"], fast["setting"], fast["edges"]) == ("fast", 1, {"rate": 0.01}, ["rate"])
    means = [[row["figures"][name]["mean"] for name in ("test", "area", "to_threshold")] for row in (fast, slow)]
    assert means == [pytest.approx([1, 0.5, 50]), pytest.approx([0, 0.2, 100])]
    assert (fast["reached"], slow["reached"], fast["differences"]["area"]["mean"]) == (2, 0, pytest.approx(0.3))
    kept = {each.name for each in (path.parent / "runs/study/runs").glob("*/seed-*/**/[!.]*")}
    assert kept == {"policy.json", "train.json", "log.jsonl"}
    assert not list(path.parent.glob("runs/study/runs/*/seed-1000000"))


def test_only_what_is_new_is_trained(write, fake, tmp_path):
    first = figures(agentbench.study(write()))
    trained(fake)
    renamed = [FAST | {"label": "quick", "reference": True}, SLOW | {"method": "GRPO"}]
    environments = [TEXTCRAFT | {"threshold": 0.1}]
    again = agentbench.study(write(methods=renamed, baseline="quick", environments=environments, test={"limit": 2}))
    assert figures(again) == {"slow": first["slow"], "quick": first["fast"]}
    assert not trained(fake)
    agentbench.study(write(seeds=3, methods=[SLOW, FAST, {"method": "twice"}]))
    assert trained(fake) == {("grpo", 0.004, 2), ("hpo", 0.01, 2), *(("twice", 0.01, seed) for seed in range(3))}
    other = TEXTCRAFT | {"label": "short", "env_options": {"max_turns": 20}}
    agentbench.study(write(seeds=1, methods=[SLOW], environments=[TEXTCRAFT, other]))
    assert fake.UPDATES == {("grpo", 0.004, 0): 10}


@pytest.mark.parametrize("keep", ["figures", "policies", "everything"])
def test_the_best_and_the_last_policy_are_told_apart(write, keep, monkeypatch):
    monkeypatch.setattr("agentbench.baselines.training.loop.draw_curve", lambda *_: None)
    for policy, score in (("last", 0), ("best", 1), ("last", 0)):
        methods = [SLOW | {"options": {"peak": 80}}]
        study = agentbench.study(write(methods=methods, seeds=1, keep=keep, test={"limit": 2, "policy": policy}))
        assert study["textcraft"]["slow"].values("test") == {0: score}
    assert bool(list(study.path.glob("runs/*/seed-0"))) == (keep != "figures")
    assert bool(list(study.path.glob("runs/*/seed-0/report.txt"))) == (keep == "everything")


def test_a_failure_costs_no_other_run_and_is_tried_again(write, fake, capsys):
    fake.FAULTS["grpo", 0, 3] = KeyError("a bug")
    assert main(["study", str(write())]) == 1
    printed = capsys.readouterr()
    assert "'slow' on 'textcraft', seed 0: KeyError: 'a bug' (in " in printed.err
    assert "1 of 2" in printed.out
    assert [row.rank for row in agentbench.study(write(), report_only=True)["textcraft"].rows] == [1, None]
    fake.FAULTS.clear()
    trained(fake)
    assert agentbench.study(write()).complete
    assert trained(fake) == {("grpo", 0.004, 0)}


def test_an_interrupted_training_resumes_from_its_checkpoint(write, fake, tmp_path, monkeypatch):
    monkeypatch.setattr("agentbench.baselines.training.loop._LEAN_SAVE_SECONDS", -1)
    fake.FAULTS["grpo", 1, 7] = KeyboardInterrupt()
    path = write(methods=[SLOW])
    assert main(["study", str(path)]) == 130
    monkeypatch.setattr("agentbench.baselines.training.loop._LEAN_SAVE_SECONDS", 30)
    fake.FAULTS.clear()
    resumed = agentbench.study(path)
    assert set(fake.UPDATES.values()) == {10}
    with ThreadPoolExecutor(2) as threads:
        assert figures(resumed) == figures(agentbench.study(path, out=tmp_path / "unbroken", executor=threads))


def test_a_breakdown_is_a_result(write, fake):
    methods = [
        SLOW | {"options": {"diverges": 7}},
        FAST | {"grid": {}, "settings": [{"rate": 0.1, "diverges": 9}, {"rate": 0.001}]},
        {"method": "twice", "options": {"unplayable": True}},
    ]
    study = agentbench.study(write(methods=methods))
    rows = study["textcraft"]
    assert (rows["slow"].breakdowns, rows["slow"].estimate("test").mean) == (2, 1)
    assert rows["slow"].estimate("area").mean == pytest.approx(0.6 * 0.3 + 0.4 * 0.6)
    assert rows["fast"].choice.setting == {"rate": 0.001}
    assert (rows["twice"].breakdowns, rows["twice"].estimate("test"), rows["twice"].rank) == (2, None, None)
    assert "The first cause was: the loss is nan." in (study.path / "report/textcraft/table.md").read_text()
    trained(fake)
    assert agentbench.study(write(methods=methods)).complete
    assert not trained(fake)


def test_all_mistakes_are_named_before_any_training(write, fake, tmp_path):
    methods = [SLOW | {"options": {"rat": 1}}, FAST | {"grid": {"rate": [0.1, "x"]}}, {"method": "twice"}]
    environments = [
        TEXTCRAFT | {"test": {"options": {"colour": 1}}},
        {"env": "textcraft", "label": "leak", "steps": 9, "test": {"env_options": {"split": "train"}}},
        {"env": "textcraft", "label": "unit", "tokens": 9},
        {"env": "textcraft", "label": "metric", "steps": 9, "metric": "sucess"},
        {"env": "textcraft", "label": "veiled", "steps": 9, "test": {"env_options": {"split": "dev", "max_turns": 9}}},
        {"env": "textcraft", "label": "percent", "steps": 9, "threshold": 70},
        {"env": "nowhere", "steps": 9},
    ]
    with pytest.raises(UsageError) as caught:
        agentbench.study(write(methods=methods, environments=environments, baseline="slw"))
    for part in ("'slow'?", "no environment 'nowhere'", "'rate'?", "rate='x'", "no option 'colour'", "'success'?"):
        assert part in str(caught.value)
    assert "'fast', 'twice' on 'leak': its test tasks are its train or dev tasks" in str(caught.value)
    assert "on 'veiled': its test tasks are its train or dev tasks" in str(caught.value)
    assert "from 0 to 1, and not 70" in str(caught.value)
    assert "counts steps, not tokens" in str(caught.value)
    assert not fake.UPDATES
    assert not (tmp_path / "runs").exists()


def test_runs_of_other_defaults_are_never_mixed_in(write, fake):
    path = write(methods=[SLOW, {"method": "twice", "options": {"cost": 10}}])
    agentbench.study(path)
    trained(fake)
    fake.DEFAULTS["cost"] = 20
    with pytest.raises(UsageError, match="'slow' on 'textcraft': stored runs had cost 10, not 20"):
        agentbench.study(path)
    assert agentbench.study(path, renew=True).complete
    assert fake.UPDATES == {("grpo", 0.004, 0): 5, ("grpo", 0.004, 1): 5}


@pytest.fixture
def own(tmp_path, monkeypatch):
    """The file of a user's module beside the study. The module is forgotten afterwards."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield tmp_path / "studied.py"
    sys.modules.pop("studied", None)


def test_agents_play_the_methods_test_tasks_once_and_have_no_rank(write, monkeypatch):
    played = []
    monkeypatch.setattr(work, "evaluate", lambda *a, **k: played.append(a[1]) or agentbench.evaluate(*a, **k))
    maze = {
        "env": "metapointmaze",
        "env_options": {"episodes": 3},
        "steps": 100,
        "test": {"env_options": {"horizon": 9}},
    }
    given = {"methods": [SLOW | {"options": {}}], "environments": [maze], "test": {"limit": 9}}
    assert list(agentbench.study(write(**given))["metapointmaze"].agents) == ["heuristic"]
    played.clear()
    study = agentbench.study(write(**given, agents=[{"agent": "heuristic", "label": "h"}, "random"], baseline="h"))
    assert played == ["random"]

    rows, options = study["metapointmaze"], {"episodes": 3, "horizon": 9}
    alone = agentbench.evaluate("metapointmaze", "heuristic", env_options=options, limit=9).summary
    score, (first, _, last) = alone.score.mean, alone.by_attempt
    assert first < last
    assert (
        rows.agents["h"].result.test.fingerprint == next(iter(rows["slow"].runs[0].result.tests.values())).fingerprint
    )
    assert rows["slow"].differences["test"].mean == pytest.approx(rows["slow"].estimate("test").mean - score)
    table = (study.path / "report/metapointmaze/table.md").read_text(encoding="utf-8")
    assert f"| - | h | - | {score:.3f} | {first:.3f} | {last:.3f} | {last - first:.3f} | - | - | - | - |" in table
    assert "| 1 | slow | 2 |" in table
    by_attempt = next(axes for axes in draw_curves(rows).axes if axes.get_xlabel().startswith("attempt"))
    assert [list(line.get_ydata()) for line in by_attempt.lines][1] == alone.by_attempt


def test_a_heuristic_that_cannot_play_is_a_mistake_only_if_it_is_asked_for(write, monkeypatch):
    monkeypatch.delattr("agentbench.baselines.agents.scripted.meta.Heuristic")
    given = {"methods": [SLOW | {"options": {}}], "environments": [{"env": "metapointmaze", "steps": 100}], "seeds": 1}
    with pytest.raises(UsageError, match=r"'heuristic' on 'metapointmaze': .* has no heuristic agent"):
        agentbench.study(write(**given, agents=["heuristic"]))
    study = agentbench.study(write(**given))
    assert study.complete
    assert not study["metapointmaze"].agents


def test_a_users_agent_is_tried_again_after_a_failure_and_refused_after_a_change(write, own):
    own.write_text("FAILS = [1]\ndef act(observation, info):\n    assert not FAILS\n    return 'inventory'\n")
    path = write(methods=[SLOW], seeds=1, agents=["studied:act"], test={"limit": 1})
    study = agentbench.study(path)
    assert (len(study.failures), study.complete, study["textcraft"]["slow"].complete) == (1, False, True)
    sys.modules["studied"].FAILS.clear()
    assert agentbench.study(path)["textcraft"].agents["studied:act"].estimate("test").mean == 0
    own.write_text(own.read_text() + "# changed\n")
    with pytest.raises(UsageError, match="'studied:act' on 'textcraft': stored runs had the code digest"):
        agentbench.study(path)
    assert agentbench.study(path, renew=True).complete


def test_no_run_mixes_two_versions_of_a_users_method(write, own):
    code = "def credit(group, context):\n    assert context.update < {}\n    return group.rewards\n"
    environments = [{"env": "textcraft", "env_options": {"max_turns": 2}, "updates": 3}]
    options = {"tasks": 1, "group_size": 2, "dev_tasks": 1}
    methods = [{"method": "studied:credit", "label": "slow", "preset": "scorer", "options": options}]
    path = write(methods=methods, environments=environments, seeds=1)
    own.write_text(code.format(2))
    assert len(agentbench.study(path).failures) == 1
    assert list(path.parent.glob("runs/study/runs/*/seed-0.unfinished*/resume.safetensors"))

    own.write_text("UPDATES = []\n" + code.format("9 and not UPDATES.append(context.update)"))
    with pytest.raises(UsageError, match="has changed since it was imported"):
        agentbench.study(path, renew=True)
    module = importlib.reload(sys.modules["studied"])
    assert agentbench.study(path).complete
    assert module.UPDATES == [0, 1, 2]
    assert not list(path.parent.glob("runs/study/runs/*/*.unfinished*"))


def test_a_worker_finds_an_environment_that_only_the_caller_has_imported(write, own, monkeypatch):
    monkeypatch.setattr(registry, "_OWN_ENTRIES", {})
    monkeypatch.setitem(gymnasium.registry, "lab/Own-v0", None)
    own.write_text(
        "import agentbench\nfrom agentbench.envs.textcraft.env import TextCraft\n"
        "@agentbench.register_env\nclass Own(TextCraft):\n    id = 'lab/Own-v0'\n"
    )
    importlib.import_module("studied")

    class Forgetful(ThreadPoolExecutor):
        def submit(self, *call):
            del sys.modules["studied"], registry._OWN_ENTRIES["lab/Own-v0"]
            return super().submit(*call)

    with Forgetful(1) as worker:
        path = write(methods=[SLOW], seeds=1, environments=[TEXTCRAFT | {"env": "lab/Own-v0"}])
        assert agentbench.study(path, executor=worker).complete


def test_a_study_can_be_moved_and_one_of_a_later_format_is_refused(write, fake, tmp_path):
    agentbench.study(write(seeds=1, methods=[SLOW]))
    trained(fake)
    (moved := tmp_path / "moved").mkdir()
    for name in ("study.json", "runs"):
        shutil.move(tmp_path / name, moved)
    assert agentbench.study(moved / "study.json").complete
    assert not trained(fake)
    (moved / "runs/study/study.json").write_text('{"format": 2}')
    with pytest.raises(DataError, match="needs a newer agentbench"):
        agentbench.study(moved / "study.json")


def test_a_real_trainer_gives_the_same_figures_on_a_dask_worker(write, tmp_path):
    pytest.importorskip("distributed")
    options = {"batch": 4, "starts": 2, "dev_tasks": 4, "layers": 1, "width": 16}
    environments = [{"env": "pctsp", "env_options": {"size": 20}, "instances": 8, "options": options}]
    path = write(methods=[{"method": "rwpo"}, {"method": "pomo"}], environments=environments, baseline="pomo", seeds=1)
    with contextlib.closing(Cluster(tmp_path)) as cluster:
        cluster.add_worker()
        assert main(["study", str(path), "--out", str(tmp_path / "there"), "--scheduler", cluster.address]) == 0
    there = agentbench.study(path, out=tmp_path / "there", report_only=True)["pctsp"]
    here = agentbench.study(path)["pctsp"]
    assert not here.higher_is_better
    scores = [[row.values("test")[0] for row in each.rows] for each in (here, there)]
    assert scores[0] == scores[1] == sorted(scores[0])

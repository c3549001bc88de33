import json
import subprocess
import sys

import pytest

import agentbench
from agentbench import DataError, Training, UsageError
from agentbench.baselines import policies
from agentbench.baselines.credit import estimators
from agentbench.baselines.training.schema import TrainFile
from agentbench.baselines.training.train import METHODS
from agentbench.cli import main

BUILT = []


def build(env, folder, policy, options):
    BUILT.append((folder.name, policy, options))
    return lambda observation, info: policy["command"]


@pytest.fixture
def parrot(tmp_path, monkeypatch):
    """Writes the policy of an agent that repeats one command."""
    monkeypatch.setitem(policies.BUILDERS, "parrot", f"{__name__}:build")
    monkeypatch.chdir(tmp_path)
    BUILT.clear()
    return lambda name: policies.write_policy(tmp_path / name, "parrot", command="squawk")


def first_action(agent, **arguments):
    run = agentbench.evaluate("textcraft", agent, limit=1, env_options={"max_turns": 1}, **arguments)
    return next(run.episodes()).actions[0]


def test_a_folder_is_an_agent(parrot, tmp_path):
    parrot("mine/start")
    assert first_action("mine/start/", agent_options={"temperature": 1}) == "squawk"
    assert BUILT[0] == ("start", {"format": 1, "kind": "parrot", "command": "squawk"}, {"temperature": 1})
    assert first_action(tmp_path / "mine" / "start") == "squawk"


def test_an_evaluation_is_not_resumed_with_other_weights(parrot, tmp_path):
    parrot("mine")
    (tmp_path / "mine" / "model.safetensors").write_text("early")
    first_action("mine", out="run")
    (tmp_path / "mine" / "resume.safetensors").write_text("no part of the policy")
    first_action("mine", out="run")
    (tmp_path / "mine" / "model.safetensors").write_text("improved")
    with pytest.raises(UsageError, match="holds a run with agent option policy"):
        first_action("mine", out="run")


def test_a_built_in_name_wins_over_a_folder(parrot):
    parrot("oracle")
    assert first_action("oracle") != "squawk"
    assert first_action("./oracle") == "squawk"


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("config.json", "{}", "write the agent as hf:"),
        ("run.json", "{}", "holds an evaluation"),
        ("train.json", "{}", "no checkpoint yet"),
        ("notes.txt", "", "holds no policy.json"),
        ("policy.json", '{"format": 1, "ki', "is damaged"),
        ("policy.json", "[]", "is not a policy"),
        ("policy.json", '{"format": 2}', "format 2, which needs a newer"),
        ("policy.json", '{"format": 1, "kind": "json:loads"}', "kind 'json:loads', which needs a newer"),
    ],
)
def test_a_folder_without_a_policy_is_explained(tmp_path, capsys, name, text, message):
    (tmp_path / name).write_text(text)
    assert main(["eval", "textcraft", "--agent", str(tmp_path), "--out", str(tmp_path / "run")]) == 2
    assert message in capsys.readouterr().err


def test_a_path_that_does_not_exist_is_explained(tmp_path):
    with pytest.raises(UsageError, match="it is not a folder"):
        first_action(str(tmp_path / "gone"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"method": "gpro"}, "did you mean 'grpo'"),
        ({"env": "textcraf"}, "did you mean 'textcraft'"),
        ({"minutes": 1, "tokens": 1}, "not both"),
        ({"minutes": 0}, "above 0"),
        ({"minutes": float("nan")}, "above 0"),
        ({"tokens": 1.5}, "whole number"),
        ({"seed": -1}, "whole number from 0"),
        ({}, "needs the train extra"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(tmp_path, monkeypatch, arguments, message):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(UsageError, match=message):
        agentbench.train(**{"method": "hpo", "env": "textcraft", "out": tmp_path / "a", **arguments})
    assert not (tmp_path / "a").exists()


def test_every_credit_estimator_is_a_method_of_the_language_trainer():
    assert {name for name, builder in METHODS.items() if builder == METHODS["hpo"]} == set(estimators.METHODS)


def test_the_help_names_every_method(capsys):
    assert main(["train", "--help"]) == 0
    assert set(METHODS) <= set(capsys.readouterr().out.replace(",", " ").split())


STORED = {
    "format": 1,
    "status": "running",
    "method": "hpo",
    "env": "agentbench/TextCraft-v0",
    "env_options": {"data": "/here"},
    "model": None,
    "preset": None,
    "seed": 0,
    "settings": {"loop": {"updates": 5, "save_every": 1}, "method": {"omega": 0.5}},
    "fingerprints": {"train": "abc"},
    "versions": {},
    "hardware": {"name": "a CPU", "device": "cpu", "threads": 2, "processes": 1},
    "budget": {"kind": "minutes", "amount": 10},
    "unit": "tokens",
    "higher_is_better": True,
    "update": 1,
    "spent": 9,
    "seconds": 2.5,
    "best": {"update": 0, "spent": 0, "metrics": {"score": 0.25}},
}
ROW = '{"phase":"dev","update":0,"spent":0,"seconds":1.0,"score":0.25}\n'


@pytest.mark.parametrize(
    ("change", "difference"),
    [
        ({"env_options": {"data": "/moved"}}, None),
        ({"settings": {"loop": {"updates": 9, "save_every": 2}, "method": {"omega": 0.5}}}, None),
        ({"settings": {"method": {"omega": 1.0}}}, "method.omega 0.5, not 1.0"),
        ({"fingerprints": {"train": "xyz"}}, "other data under the same path"),
    ],
)
def test_what_counts_as_the_same_training(change, difference):
    assert TrainFile(**STORED).difference(TrainFile(**STORED | change)) == difference


def test_a_stored_training_opens_without_torch(tmp_path):
    (tmp_path / "train.json").write_text(json.dumps(STORED))
    (tmp_path / "log.jsonl").write_text(ROW + ROW[:20])
    code = (
        "import sys, agentbench; training = agentbench.Training.open(sys.argv[1]); agentbench.train;"
        "print(training.summary.best.score, len(training.rows('dev')), training.complete, 'torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path], text=True) == "0.25 1 False False\n"


def test_a_damaged_training_is_explained(tmp_path):
    with pytest.raises(DataError, match="is not a training folder"):
        Training.open(tmp_path)
    (tmp_path / "train.json").write_text(json.dumps(STORED | {"format": 2}))
    with pytest.raises(DataError, match="needs a newer agentbench"):
        Training.open(tmp_path)
    (tmp_path / "train.json").write_text(json.dumps(STORED))
    (tmp_path / "log.jsonl").write_text(f"{ROW}[]\n{ROW}")
    with pytest.raises(DataError, match="row 2: is damaged"):
        Training.open(tmp_path).rows()

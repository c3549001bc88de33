"""The shipped policies, and the bundle's mechanism on policies that always take one action."""

import json
import shutil
from types import SimpleNamespace

import pytest

import agentbench
from agentbench import UsageError
from agentbench.baselines import policies
from agentbench.baselines.bundled import add, index
from agentbench.baselines.training.trained_tasks import TrainedTasks, task_keys
from agentbench.cli import main
from agentbench.core import registry
from agentbench.rollout.resolve import resolve_agent
from tests.conftest import ROOT

SHIPPED = index.read_index()
STORED = ROOT / "tests/stored/format1"
COMMAND = "agentbench train rwpo knapsack"
SUITE = """
name = "two"
panels = [{ env = "textcraft", tasks = 1, decoding = { temperature = 0.5 } }, { env = "knapsack", tasks = 1 }]
"""


def test_the_shipped_policies_are_small_and_as_their_entries_say():
    assert (index.MAX_POLICY_BYTES, index.MAX_TOTAL_BYTES) == (2_000_000, 15_000_000)
    folders = [path for path in index.FOLDER.iterdir() if path.is_dir() and path.name != "__pycache__"]
    assert set(folders) == set(SHIPPED)
    add.require_within_limits(folders)
    for folder, entry in SHIPPED.items():
        assert policies.fingerprint(folder) == entry.fingerprint
        assert [other for other in SHIPPED if add.are_rivals(entry, SHIPPED[other])] == [folder]


@pytest.mark.slow
def test_every_shipped_policy_plays():
    for folder, entry in SHIPPED.items():
        for env in entry.envs:
            arguments = {"split": "dev", **entry.arguments}
            if entry.sizes:
                arguments |= {"size": entry.sizes[0], "scale": 2}
            if entry.name == "metta":
                arguments |= {"episodes": 2, "horizon": 20}
            run = agentbench.evaluate(env, f"bundled:{entry.name}", env_options=arguments, limit=1)
            assert (run.configuration.agent.settings["bundled"], run.summary.complete) == (folder.name, True)


def build_constant(env, folder, policy, options):
    action = json.loads((folder / "model.safetensors").read_text())
    return SimpleNamespace(act=lambda turns: [action] * len(turns), settings=options)


@pytest.fixture
def bundle(tmp_path, monkeypatch):
    (folder := tmp_path / "bundle").mkdir()
    monkeypatch.setattr(index, "FOLDER", folder)
    monkeypatch.setitem(policies.BUILDERS, "constant", f"{__name__}:build_constant")
    return folder


@pytest.fixture
def trained(bundle, tmp_path):
    """Writes the training folder of a policy that always takes one action."""

    def write(env, action, *, kind="constant", status="complete", **arguments):
        (folder := tmp_path / f"training{len(list(tmp_path.iterdir()))}").mkdir()
        changed = {"env": registry.resolve(env).id, "env_options": arguments, "status": status, "seconds": 90}
        (folder / "train.json").write_text(json.dumps(json.loads((STORED / "rwpo/train.json").read_text()) | changed))
        (folder / "model.safetensors").write_text(json.dumps(action))
        (folder / policies.RESUME_FILE).write_text("optimiser")
        policies.write_policy(folder, kind)
        return folder

    return write


def chosen(name, env, **arguments):
    return resolve_agent(f"bundled:{name}", registry.make(env, arguments), {}).act([None])[0]


def test_the_environment_its_size_and_its_arguments_choose_the_policy(trained):
    add.add("a", trained("orienteering", 1), command=COMMAND, sizes=(1, 35))
    add.add("a", trained("orienteering", 2), command=COMMAND, sizes=(50, None))
    add.add("a", trained("orienteering", 3), command=COMMAND, arguments={"prizes": "const"})
    add.add("a", trained("pctsp", 4), command=COMMAND, also=["stochasticpctsp"])
    add.add("b", trained("metapointmaze", 5), command=COMMAND)
    sizes = [chosen("a", "orienteering", size=size, scale=2) for size in (1, 20, 35, 50, 300)]
    assert sizes == [1, 1, 1, 2, 2]
    assert [chosen("a", "orienteering", prizes="const"), chosen("a", "stochasticpctsp")] == [3, 4]
    assert chosen("b", "metapointmaze") == 5
    for name, env, arguments, message in [
        ("a", "orienteering", {"size": 36, "scale": 2}, r"size 36, only for .*size 1 to 35.*size 50 or more.*train"),
        ("a", "pctsp", {"size": 50}, r"only for pctsp and stochasticpctsp \(size 20\)"),
        ("b", "metapointmaze", {"maze": "paper"}, r"only for metapointmaze \(maze=easy\)"),
        ("b", "pctsp", {}, "no policy for agentbench/PCTSP-v0, only for metapointmaze.*take bundled:a"),
        ("../c", "pctsp", {}, r"no bundled agent '\.\./c'.*a, b"),
        ("", "pctsp", {}, "bundled:NAME"),
    ]:
        with pytest.raises(UsageError, match=message):
            chosen(name, env, **arguments)


def test_each_panel_gets_its_policy_and_a_run_and_its_entry_say_which(trained, tmp_path):
    folders = [
        add.add("a", trained("textcraft", "inventory"), command=COMMAND, method="Idling"),
        add.add("a", trained("knapsack", 1), command=COMMAND),
    ]
    (suite := tmp_path / "suite.toml").write_text(SUITE)
    run = agentbench.evaluate(suite, "bundled:a", out=tmp_path / "run")
    config = run.configuration
    assert (config.agent.name, config.agent.privileged) == ("bundled:a", False)
    assert [env.agent_settings for env in config.environments.values()] == [
        {"bundled": "a-textcraft", "policy": policies.fingerprint(folders[0]), "temperature": 0.5},
        {"bundled": "a-knapsack-size-50", "policy": policies.fingerprint(folders[1])},
    ]
    assert [record.actions[0] for record in run.episodes()] == ["inventory", 1]

    def facts():
        meta, out = {"checkpoint_choice": "Mine"}, tmp_path / "entry.json.gz"
        return agentbench.submit(run, name="A", suite=suite, meta=meta, out=out).facts

    said = facts()
    assert (said.model, said.method, said.checkpoint_choice) == ("bundled:a", "rwpo; Idling", "Mine")
    assert said.compute == "3.0 minutes in all, on cpu"

    add.add("a", trained("knapsack", 2), command=COMMAND)
    said = facts()
    assert (said.model, said.compute) == ("bundled:a", "")
    with pytest.raises(UsageError, match="policy"):
        agentbench.evaluate(suite, "bundled:a", out=tmp_path / "run")


def test_a_bundled_policy_is_not_tested_on_its_training_tasks(trained):
    source, env = trained("textcraft", "inventory"), registry.make("textcraft", {})
    TrainedTasks(keys=tuple(task_keys(env, env.task_ids[:3]))).write(source)
    add.add("a", source, command=COMMAND)
    with pytest.raises(UsageError, match="was trained on"):
        agentbench.evaluate("textcraft", "bundled:a", env_options={"split": "all"}, tasks=env.task_ids[:3])


def test_the_goals_of_train_are_no_held_out_goals_of_agentgym():
    with pytest.raises(UsageError, match=r"trained on 115 of these 170 tasks.*set split=test"):
        agentbench.evaluate("textcraft", "bundled:hpo", env_options={"split": "agentgym_heldout"})


def test_the_script_copies_only_the_policy_and_list_shows_it(trained, bundle, capsys):
    source = trained("knapsack", 1)
    shutil.copytree(source, source / "last", ignore=shutil.ignore_patterns("train.json"))
    add.main(["half-way", str(source / "last"), "--sizes", "76-", "--command", COMMAND])
    ((folder, entry),) = index.read_index().items()
    assert (capsys.readouterr().out, entry.checkpoint) == (f"{folder}\n", "last")
    assert sorted(path.name for path in folder.iterdir()) == ["bundled.json", "model.safetensors", "policy.json"]
    assert main(["list", "--bundled", "--json"]) == 0
    row = {"agent": "bundled:half-way", "serves": "knapsack (size 76 or more)", "command": COMMAND}
    assert json.loads(capsys.readouterr().out) == [row]
    assert main(["list", "textcraft", "--bundled"]) == 0
    assert "none" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("training", "given", "message"),
    [
        ({"data": "mine"}, {}, "built-in data"),
        ({"split": "all"}, {}, "train split"),
        ({"status": "interrupted"}, {}, "has not ended"),
        ({"kind": "language"}, {}, "language model"),
        ({"action": "x" * 2_000_000}, {}, "under 2,000,000"),
        ({}, {"name": "b"}, "the bundle would have"),
        ({}, {"sizes": (40, 60)}, r"already serves knapsack \(size 50\)"),
        ({}, {"sizes": (9, 3)}, "smallest to a largest"),
        ({}, {"arguments": {"maze": "easy"}}, "no option 'maze'"),
        ({}, {"name": "../up"}, "lower-case"),
        ({}, {"command": ""}, "whole agentbench command"),
    ],
)
def test_what_must_not_be_shipped_is_refused_and_changes_nothing(trained, monkeypatch, training, given, message):
    folder = add.add("a", trained("knapsack", 1), command=COMMAND)
    before = index.read_index()
    monkeypatch.setattr(index, "MAX_TOTAL_BYTES", 600)
    with pytest.raises(UsageError, match=message):
        add.add(source=trained("knapsack", **{"action": 2} | training), **{"name": "a", "command": COMMAND} | given)
    assert index.read_index() == before
    assert (folder / "model.safetensors").read_text() == "1"


@pytest.mark.slow
def test_training_starts_from_a_bundled_policy_and_records_its_name(bundle, tmp_path):
    arguments, options = {"size": 8, "scale": 2}, {"updates": 1, "batch": 4, "starts": 4, "dev_tasks": 4}
    source = add.add("a", STORED / "rwpo", command=COMMAND)
    given = {"env_options": arguments, "options": options, "model": "bundled:a", "device": "cpu", "out": tmp_path / "a"}
    training = agentbench.train("rwpo", "orienteering", **given)
    assert training.summary.model == "bundled:a"
    assert (training.path / "start/model.safetensors").read_bytes() == (source / "model.safetensors").read_bytes()
    assert agentbench.train("rwpo", "orienteering", **given).complete

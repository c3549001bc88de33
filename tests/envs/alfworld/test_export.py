import json
import sys

import gymnasium
import pytest

import agentbench
from agentbench.baselines.agents.scripted.alfworld import Heuristic
from agentbench.cli import main

ID = "agentbench/ALFWorld-v0"


@pytest.fixture
def wheel(tmp_path, monkeypatch):
    """The data folder of a stand-in for the `alfworld` package, which fails if it is imported."""
    data = tmp_path / "site" / "alfworld" / "data"
    data.mkdir(parents=True)
    (data.parent / "__init__.py").write_text("raise AssertionError")
    (data / "alfred.pddl").write_text("the domain")
    (data / "alfred.twl2").write_text("Your task is to: UNKNOWN GOAL. You move the thing.")
    monkeypatch.delitem(sys.modules, "alfworld", raising=False)
    monkeypatch.syspath_prepend(tmp_path / "site")
    return data


@pytest.fixture
def export(tmp_path, capsys):
    def run(*arguments, status=0, env="alfworld"):
        assert main(["data", "export", env, str(tmp_path / "out"), *arguments]) == status
        printed = capsys.readouterr()
        assert len(printed.err.splitlines()) == bool(status)
        return printed.err or printed.out

    return run


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_each_split_goes_to_its_official_folder_with_a_winning_walkthrough(wheel, export, tmp_path):
    printed = json.loads(export("--limit", "2", "--set", "world_seed=3", "--json"))
    assert printed["games"] == {"train": 2, "valid_seen": 2, "valid_unseen": 2}
    assert len(files(tmp_path / "out")) == 12
    for split, name in (("train", "train"), ("dev", "valid_seen"), ("test", "valid_unseen")):
        env = gymnasium.make(ID, split=split, world_seed=3, dialect="move")
        folder = tmp_path / "out" / "json_2.1.1" / name / env.task_ids[1]
        game = json.loads((folder / "game.tw-pddl").read_text())
        observation, info = env.reset(seed=1)
        assert (game["pddl_domain"], game["solvable"]) == ("the domain", True)
        assert game["grammar"] == observation.splitlines()[-1] + " You move the thing."
        assert [env.step(action)[1] for action in game["walkthrough"]][-1] == 1
        assert json.loads((folder / "traj_data.json").read_text())["task_type"] == info["task_type"]


def test_an_export_resumes_but_overwrites_nothing(wheel, export, tmp_path):
    assert export("--limit", "3", "--set", "split=valid_unseen").endswith(": 3 valid_unseen.\n")
    whole = files(tmp_path / "out")
    first, *_, last = sorted(whole)
    first.unlink()
    export("--limit", "3", "--set", "split=test")
    assert files(tmp_path / "out") == whole

    first.unlink()
    last.write_text("mine")
    before = files(tmp_path / "out")
    assert f"{last} exists and differs" in export("--limit", "9", status=2)
    assert files(tmp_path / "out") == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--limit", "0"), "limit must be a whole number"),
        (("--set", "split=tset"), "no split 'tset'"),
        (("--set", "world_seed=-1"), "world_seed=-1"),
        (("--set", "data=official"), "no option 'data'; choose from split, world_seed"),
    ],
)
def test_wrong_arguments_are_named_and_nothing_is_written(wheel, export, tmp_path, arguments, message):
    assert message in export(*arguments, status=2)
    assert not (tmp_path / "out").exists()


def test_other_obstacles_are_named(wheel, export, tmp_path, monkeypatch):
    assert "choose alfworld" in export(env="searchqa", status=2)
    (tmp_path / "out").write_text("a file")
    assert "choose another folder" in export("--set", "split=dev", status=2)
    (wheel / "alfred.twl2").write_text("Your task is to: UNKNOWN GOAL. You put the thing.")
    assert "not the grammar of alfworld 0.4" in export("--set", "split=dev", status=2)
    (wheel / "alfred.pddl").unlink()
    assert "cannot be read" in export("--set", "split=dev", status=2)
    monkeypatch.setitem(sys.modules, "alfworld", None)
    assert 'pip install ".[textworld]"' in export("--set", "split=dev", status=2)


@pytest.mark.slow
def test_an_exported_tree_loads_back_and_plays_identically(export, tmp_path):
    export("--limit", "30")
    for split in ("train", "dev", "test"):
        ours = gymnasium.make(ID, split=split, dialect="move")
        loaded = gymnasium.make(ID, split=split, data=tmp_path / "out")
        assert sorted(loaded.task_ids) == sorted(list(ours.task_ids)[:30])
        for agent in (Heuristic(), "random"):
            for record in agentbench.evaluate(loaded, agent).episodes():
                start = {"task": record.task}
                assert loaded.reset(options=start) == ours.reset(options=start)
                assert list(map(loaded.step, record.actions)) == list(map(ours.step, record.actions))


@pytest.mark.slow
def test_upstream_lists_the_games_and_one_of_each_type_is_won_there_with_our_text(export, tmp_path, monkeypatch):
    monkeypatch.setenv("ALFWORLD_DATA", str(tmp_path / "home"))
    monkeypatch.setattr(sys, "argv", [*sys.argv])  # Loading a game overwrites it.
    import textworld
    from alfworld.agents.environment.alfred_tw_env import AlfredDemangler, AlfredTWEnv
    from alfworld.agents.expert import HandCodedTWAgent

    export("--limit", "6", "--set", "split=test")
    root = tmp_path / "out" / "json_2.1.1" / "valid_unseen"
    config = {
        "env": {"goal_desc_human_anns_prob": 0, "task_types": [1, 2, 3, 4, 5, 6]},
        "dataset": {"eval_ood_data_path": str(root), "num_eval_games": 0},
    }
    ours = gymnasium.make(ID, split="test", dialect="move")
    paths = {task: root / task / "game.tw-pddl" for task in list(ours.task_ids)[:6]}
    assert sorted(AlfredTWEnv(config, "eval_out_of_distribution").game_files) == sorted(map(str, paths.values()))
    assert len({task.partition("-")[0] for task in paths}) == 6

    for task, path in paths.items():
        expert = HandCodedTWAgent()
        expert.reset(str(path))
        assert expert.task_params["object_target"] == task.split("-")[1].lower()

        infos = textworld.EnvInfos(won=True, admissible_commands=True)
        theirs = textworld.start(str(path), infos, wrappers=[AlfredDemangler])
        state, (observation, info) = theirs.reset(), ours.reset(options={"task": task})
        *most, last = json.loads(path.read_text())["walkthrough"]
        for action in (*most, "look", "inventory", last, None):
            assert (state.feedback, state.won) == (observation, info["success"])
            assert tuple(state.admissible_commands) == info["admissible_actions"] or state.won
            if action:
                state, (observation, *_, info) = theirs.step(action)[0], ours.step(action)
        assert state.won
        theirs.close()

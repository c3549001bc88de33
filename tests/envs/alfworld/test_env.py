"""Commands, reasons and loading. "Report N" is issue N of github.com/alfworld/alfworld."""

import hashlib
import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from agentbench import DataError, DeadEndError, UsageError
from agentbench.envs.alfworld import sources
from agentbench.envs.alfworld.loading import games as game_files
from agentbench.envs.alfworld.loading import variants
from tests.envs.alfworld.support import archived, finish, make, write
from tests.servers import serve


@pytest.fixture
def games(real_data):
    return dict(sorted(archived(real_data / "alfworld/valid_unseen.tar.xz").items())[::14])


@pytest.fixture
def tree(games, tmp_path):
    for task, game in games.items():
        write(tmp_path / "tree/json_2.1.1/valid_unseen" / task / "game.tw-pddl", game)
    return tmp_path / "tree"


def about_to_put(**arguments):
    env = make(split="test", **arguments)
    env.reset(options={"task": next(task for task in env.task_ids if task.startswith("pick_and_place"))})
    while not (action := env.oracle_action()).startswith(("put", "move")):
        env.step(action)
    return env, " ".join(action.split()[1:3]), " ".join(action.split()[4:])


@pytest.mark.parametrize(
    ("dialect", "wrong"), [("move", "put {} in/on {}"), ("move", "put the {} in/on the {}"), ("put", "move {} to {}")]
)
def test_reports_96_106_agentgym_41_expel_8_the_other_verb_warns_once(dialect, wrong):
    env, *names = about_to_put(dialect=dialect)
    with pytest.warns(UserWarning, match="set dialect=") as caught:
        results = [env.step(wrong.format(*names)) for _ in range(2)]
    assert (len(caught), results[1][0], env.dialect) == (1, "Nothing happens.", dialect)
    assert f"the {dialect} dialect" in results[1][4]["reason"]
    assert (f"\n{dialect} OBJECT" in env.chat.instruction, finish(env)) == (True, 1)
    assert (env.fingerprint == make(split="test").fingerprint) == (dialect == "move")


@pytest.mark.parametrize("form", ["put {} in {}", " Put  the {} in/on the {}.", "MOVE {} to {}"])
@pytest.mark.parametrize("dialect", ["put", "move"])
def test_report_78_strict_rules_are_lenient(form, dialect):
    env, *names = about_to_put(rules="strict", dialect=dialect)
    assert env.step(form.format(*names))[1:3] == (1.0, True)


@pytest.mark.parametrize(
    ("action", "reason"),
    [
        ("go to {1}", "you are already at the {1}"),  # Report 97.
        ("go to moon 1", "the room has no receptacle called moon 1"),
        ("take ghost 1 from {1}", "you see no ghost 1 at the {1}"),
        ("move ghost 1 to {1}", "you are not carrying the ghost 1"),
        ("slice egg 1 with {0}", "the {0} is not a knife"),
        ("use {0}", "the {0} has no switch"),
        ("Look", "commands are in lower case"),
        ("take {0}", "write 'take OBJECT from RECEPTACLE', with each name and number as shown"),
    ],
)
def test_reasons(action, reason):
    env, *names = about_to_put()
    text, *_, info = env.step(action.format(*names))
    assert (text, info["reason"]) == ("Nothing happens.", reason.format(*names))
    if action != "Look":
        assert about_to_put(rules="strict")[0].step(action.format(*names))[0] == f"Nothing happens: {info['reason']}."


def test_reports_111_79_44_nothing_compiled_is_needed(monkeypatch):
    code = "import sys, gymnasium; gymnasium.make('agentbench:agentbench/ALFWorld-v0').reset(); print(*sys.modules)"
    assert not {"textworld", "alfworld"} & set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    monkeypatch.setitem(sys.modules, "textworld", None)
    with pytest.raises(UsageError, match="needs the textworld extra"):
        make(backend="textworld")


def test_reports_71_100_72_1_threads_keep_their_task_and_write_nothing(tree, games):
    def play(task):
        env = make(data=tree)
        return env.reset(options={"task": task}), finish(env), env.snapshot()

    before = {path: path.stat().st_mtime_ns for path in tree.rglob("*")}
    with ThreadPoolExecutor(4) as threads:
        found = list(threads.map(play, [*games] * 2))
    assert found == [play(task) for task in games] * 2
    assert [start[1]["task"] for start, *_ in found] == [*games] * 2
    assert {path: path.stat().st_mtime_ns for path in tree.rglob("*")} == before


def test_report_82_reset_plans_nothing_even_for_an_impossible_goal(games, tmp_path):
    game = next(game for task, game in games.items() if "clean" in task)
    problem = game["pddl_problem"].replace("(pickupable", "(moveable")
    env = make(data=write(tmp_path / "x.tw-pddl", game | {"pddl_problem": problem}))
    assert env.reset()[1]["task"] == "x"
    with pytest.raises(DeadEndError):
        env.oracle_action()


def test_copies_agree_and_left_out_games_do_not_count(tree, games, tmp_path):
    env, (task, game) = make(data=tree, split="valid_unseen"), next(iter(games.items()))
    split = tree / "json_2.1.1/valid_unseen"
    write(split / "a-AppleSliced-None-b-1/t/game.tw-pddl", game)
    write(split / "a-b-None-c-1/t/game.tw-pddl", {"solvable": False})
    respelled = {key: game[key].replace("\n", " \r\n") for key in ("pddl_domain", "grammar", "pddl_problem")}
    (split / task / "game.tw-pddl").write_text(json.dumps(game | respelled, indent=1), "utf-8-sig")
    copies = [shutil.make_archive(tmp_path / "copy", kind, tree) for kind in ("zip", "gztar")]
    assert {make(data=data, split="test").fingerprint for data in (tree, split, *copies)} == {env.fingerprint}
    assert (sorted(env.task_ids), make(data=split / task / "game.tw-pddl").task_ids) == (list(games), (task,))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"solvable": true}', "", "not valid JSON"),
        ('"grammar"', '"grimmer"', "has no 'grammar'"),
        ("(:init", "((:init", "ends inside a parenthesis"),
        ("(:init", "(:init (openable ghost)", "'ghost', which :objects does not declare"),
        ("(:init", "(:init (full agent1)", "predicate 'full'.*textworld"),
        ("(not (isHot ?o))", "", "this PDDL domain.*textworld"),
        ("You close the", "You shut the", "this grammar.*textworld"),
        ("(isToggled ?ot)", "", "none of the six.*textworld"),
    ],
)
def test_a_damaged_or_unknown_game_is_named(tree, games, old, new, cause):
    path = tree / "json_2.1.1/valid_unseen" / next(iter(games)) / "game.tw-pddl"
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(DataError, match=f"{path.parent.name}/game.tw-pddl: .*{cause}"):
        make(data=tree)


def test_official_is_fetched_once_and_checked(tree, tmp_path, empty_cache, monkeypatch):
    shutil.make_archive(tmp_path / "release", "zip", tree)
    body, asked = (tmp_path / "release.zip").read_bytes(), []
    with serve(lambda request: (asked.append(request.path), request.send(body))) as url:
        monkeypatch.setattr(sources, "OFFICIAL", sources.OFFICIAL._replace(mirrors=(url,)))
        with pytest.raises(DataError, match="SHA-256"):
            make(data="official")
        monkeypatch.setattr(sources, "OFFICIAL", sources.OFFICIAL._replace(sha256=hashlib.sha256(body).hexdigest()))
        assert {make(data=data).fingerprint for data in ("official", "official")} == {make(data=tree).fingerprint}
    assert (len(asked), list(empty_cache.rglob("*.tw-pddl"))) == (2, [])


def test_parsed_games_are_cached_until_a_file_changes(tree, games, empty_cache, monkeypatch, tmp_path_factory):
    monkeypatch.setattr(game_files, "SETTLED_SECONDS", -1)
    env = make(data=tree)
    copied = shutil.copytree(tree, tmp_path_factory.mktemp("copy") / "games")
    with monkeypatch.context() as patch:
        patch.setattr(game_files, "read_entries", pytest.fail)
        assert make(data=copied).fingerprint == env.fingerprint
        patch.setattr(game_files, "path_digest", pytest.fail)
        assert make(data=tree).fingerprint == env.fingerprint
    task, game = next(iter(games.items()))
    grammar = game["grammar"].replace("Your task is to: ", "Your task is to: please ")
    write(tree / "json_2.1.1/valid_unseen" / task / "game.tw-pddl", game | {"grammar": grammar})
    assert "to: please " in make(data=tree).reset(options={"task": task})[0]
    assert make(data=tree).fingerprint != env.fingerprint


def test_help_is_the_files_own_and_dialects_can_mix(games, tmp_path):
    game = next(iter(games.values()))
    domain, grammar = variants.translate(game["pddl_domain"], game["grammar"], "move")
    write(tmp_path / "a.tw-pddl", game | {"pddl_domain": domain, "grammar": grammar.replace("Available", "\\n  Our")})
    write(tmp_path / "b.tw-pddl", game)
    env = make(data=tmp_path)
    replies = [(env.reset(seed=seed), env.step("help")[0][:13])[1] for seed in range(2)]
    assert (replies, env.dialect) == (["Our commands:", "Nothing happe"], None)


def test_a_splits_own_folder_is_never_taken_for_another_split(tree):
    with pytest.raises(UsageError, match="no split 'train'"):
        make(data=tree / "json_2.1.1/valid_unseen", split="train")


def test_the_first_real_games_are_of_every_type(real_data):
    tasks = make(data=real_data / "alfworld/valid_unseen.tar.xz").task_ids
    assert len({task.partition("-")[0] for task in tasks[:6]}) == 6


def test_strict_rules_take_a_prompt_sign_and_quotes():
    env = make(split="test", rules="strict")
    env.reset(seed=0)
    assert [env.step(action)[4]["valid"] for action in ("> look", '"Inventory".')] == [True, True]

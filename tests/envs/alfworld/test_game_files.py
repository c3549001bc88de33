"""Which game files the native engine takes, which it skips and which it refuses."""

import json
import random
import re
import shutil

import pytest

from agentbench import DataError
from agentbench.envs.alfworld.loading import games
from agentbench.envs.alfworld.loading.grammar import Alternative, Grammar, fixed_text
from agentbench.envs.alfworld.problem import UnsupportedError
from tests.envs.alfworld.edits import HARMLESS
from tests.envs.alfworld.support import archived, finish, make, wander, write


@pytest.fixture
def released(real_data):
    """One game of each type, in the form of upstream's releases."""
    games = sorted(archived(real_data / "alfworld/released_form.tar.xz").items())
    return {task.partition("-")[0]: game for task, game in games}


@pytest.fixture
def load(tmp_path):
    return lambda game, **arguments: make(data=write(tmp_path / "game.tw-pddl", game), **arguments)


def with_help(game, text):
    return game | {"grammar": re.sub(r'\nAvailable[^"]*', lambda _: text, game["grammar"])}


def edited(game, rng, edits):
    for edit in edits:
        game = edit(game, rng)
    return game


@pytest.mark.parametrize("edit", HARMLESS)
def test_a_harmless_edit_keeps_the_fingerprint(released, load, edit):
    game = released["look_at_obj_in_light"]
    changed = edit(game, random.Random(0))
    assert changed != game
    assert load(changed).fingerprint == load(game).fingerprint


@pytest.mark.parametrize("seed", range(18))
def test_any_mix_of_harmless_edits_keeps_the_fingerprint(released, load, seed):
    rng, game = random.Random(seed), list(released.values())[seed % 6]
    changed = edited(game, rng, [edit for edit in HARMLESS if rng.random() < 0.5])
    assert load(changed).fingerprint == load(game).fingerprint


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "dialect"), [("look_at_obj_in_light", "move"), ("pick_and_place_simple", "put")])
def test_upstream_plays_a_game_with_every_harmless_edit_as_we_play_the_original(released, load, kind, dialect):
    rng = random.Random(0)
    ours = load(released[kind], dialect=dialect)
    theirs = load(edited(released[kind], rng, HARMLESS), dialect=dialect, backend="textworld")
    text, info = ours.reset(seed=0)
    assert theirs.reset(seed=0)[0] == text
    while not ours.snapshot().done:
        action = "help" if not info["turn"] else wander(info, rng) if info["turn"] < 25 else ours.oracle_action()
        (*outcome, info), (*their_outcome, their_info) = ours.step(action), theirs.step(action)
        assert (outcome, info["admissible_actions"]) == (their_outcome, their_info["admissible_actions"])


@pytest.mark.parametrize(
    ("key", "old", "new", "cause"),
    [
        ("pddl_domain", "(not (isHot ?o))", "", "domain's action 'coolobject'"),
        ("pddl_domain", "(not (opened ?r))", "(opened ?r)", "domain's action 'openobject'"),
        ("pddl_domain", "(or (not (openable", "(and (not (openable", "domain's action 'examineobject'"),
        # With the stray comma the location has no known type, which is why only a held object can be examined.
        ("pddl_domain", "location, ?r", "location ?r", "domain's action 'examineobject'"),
        ("pddl_domain", "(checked ?a)", "", "domain's action 'inventory'"),
        ("pddl_domain", "?lEnd", "?lGoal", "domain's action 'gotolocation'"),
        ("pddl_domain", "(:action help", "(:action wait", "domain's action 'wait'"),
        ("pddl_domain", "(:action look", "(:action peek", "without the action 'look'"),
        ("pddl_domain", "(:action help", "(:action look", "two actions called 'look'"),
        ("pddl_domain", "(:predicates", "(:constants me - agent) (:predicates", "section ':constants'"),
        ("pddl_domain", "(:types", "(:types agent - location", "subtype 'agent'"),
        ("pddl_domain", "(holdsAny ?a - agent)", "", "without the predicate 'holdsany'"),
        ("pddl_domain", ":precondition", "", "malformed action"),
        ("grammar", "You close the", "You  close the", "wording of 'closeobject'"),
        ("grammar", '"open {r}"', '"Open {r}"', "wording of 'openobject'"),
        ("grammar", "This is a cold", "This is a cool", "wording of 'examineobject'"),
        ("grammar", " & opened(r:receptacle)", "", "wording of 'examinereceptacle'"),
        ("grammar", "+ ' ' +", "+ '  ' +", "wording of 'examineobject'"),
        ("grammar", '", and "', '" and "', "wording of 'list_last_separator'"),
        ("grammar", "ALFRED!", "Alfred!", "wording of 'intro'"),
        ("grammar", "You move the", "You put the", "wording of 'putobject'"),
        ("grammar", "action help", 'grammar :: """{"intro": [{"rhs": "Hi"}]}"""; action help', "wording of 'intro'"),
        ("grammar", '"list_empty"', '"unused"', "without the rule 'list_empty'"),
        ("grammar", "is closed.", "#examineReceptacle.feedback#", "nest over 16 levels"),
        ("grammar", "action help", "action aid", "help action the grammar does not word"),
        ("grammar", '"help"', '"?"', "help command that is typed as"),
        ("grammar", "Available", "{a.name}", "expression '{a.name}' in the help text"),
        ("grammar", "Available", "#inventory.feedback#", "condition in the help text"),
        ("grammar", "Your task is to: ", "Your task is to: hurry; ", r"markup \(;\) in the task sentence"),
        ("grammar", 'template :: "look";', 'template :: "look"', r"line \d+ of the grammar has 'feedback' for ';'"),
        ("grammar", 'template :: "look";', "", "action 'look' has no template"),
        ("grammar", '"rhs": "TODO"', '"rhs": "TODO",', "not valid JSON"),
        ("grammar", '"rhs": "TODO"', '"rhs": 3', "rule 'notImplemented' is not a list of objects"),
        ("pddl_problem", "(:init", "(:init (opened x) (not (opened x))", "both states and denies 'opened x'"),
    ],
)
def test_an_edit_that_can_change_play_is_refused_with_its_cause(released, load, key, old, new, cause):
    game = released["pick_and_place_simple"]
    with pytest.raises(DataError, match=f"game.tw-pddl: .*{cause}"):
        load(game | {key: game[key].replace(old, new)})


@pytest.mark.parametrize(
    ("text", "printed"),
    [
        ("\n\n  Commands:\n  look\n", "Commands:\n  look\n"),
        ("Don't say Your task is to: café.", "Don't say Your task is to: café."),
        (r"a\nb", r"a\nb"),
        ("#list_empty# helps", "nothing helps"),
        ("go to <receptacle>", "go to "),
        ("look; inventory", "look"),
    ],
)
def test_help_prints_the_games_own_text(released, load, text, printed):
    env = load(with_help(released["pick_and_place_simple"], text))
    env.reset()
    assert (env.step("help")[0], finish(env) > 0) == (printed, True)


def test_a_text_that_expands_without_end_is_refused():
    with pytest.raises(UnsupportedError, match="over 100,000 characters"):
        fixed_text(Grammar({}, {"x": (Alternative("", "#x##x#"),)}), "#x#", "help text")


@pytest.mark.slow
def test_fixed_texts_print_as_in_upstream():
    textgen = pytest.importorskip("textworld.envs.pddl.textgen")
    theirs = textgen.ContextSensitiveGrammar.parse(json.dumps({"x": [{"rhs": "\n X\n"}]}))
    ours, rng = Grammar({}, {"x": (Alternative("", "\n X\n"),)}), random.Random(0)
    context = {"state": None, "facts": [], "variables": {}, "mapping": {}, "entity_infos": {}}
    pieces = ["look", "(it):", " ", " ", "\n", "\n", "\t", "//", "#x#", "#x#", '"', '"', "\\n", *";|<>[]{"]
    for _ in range(500):
        text = "".join(rng.choices(pieces, k=rng.randrange(8)))
        if not re.search(r"\{.*\|", text):
            assert fixed_text(ours, text, "text") == theirs.derive(text, context), text


@pytest.mark.slow
def test_released_games_on_the_textworld_back_end_have_an_oracle_and_the_reasons_of_stored_runs(released, load):
    env = load(released["look_at_obj_in_light"], backend="textworld")
    env.reset()
    assert env.step("dance")[4]["reason"] == "the command is not admissible here"
    assert env.oracle_action().startswith("go to ")


@pytest.fixture
def downloaded(released, tmp_path):
    """A folder as `alfworld-download` leaves it, with six games to play and five to skip."""
    home = tmp_path / ".cache" / "alfworld"
    split, game = home / "json_2.1.1" / "valid_unseen", released["pick_and_place_simple"]
    unmarked = {key: text for key, text in game.items() if key != "solvable"}
    skipped = {"a": unmarked, "b": game | {"solvable": None}, "c": game | {"solvable": False}}
    for name, each in (released | skipped | {"with_movable_recep": game, "AppleSliced": game}).items():
        trial = write(split / f"{name}-A-None-B-1" / "trial_1" / "game.tw-pddl", each).parent
        write(trial / "traj_data.json", {})
        (trial / "game.tw-pddl.bak").write_text("an older game")
        (trial / "initial_state.pddl").write_text(each["pddl_problem"])
    write(split / "no_game-A-None-B-1" / "trial_1" / "traj_data.json", {})
    write(home / "json_2.1.1" / "tests_seen" / "trial_1" / "traj_data.json", {})
    for name in ("logic/alfred.twl2", "detectors/mrcnn.pth", "agents/butler.pth.tar", "pretrained_checkpoints.zip"):
        (home / name).parent.mkdir(exist_ok=True)
        (home / name).write_bytes(b"PK\x03\x04" + bytes(600))
    return home


def test_upstreams_own_folder_works_and_only_its_games_are_opened(downloaded, released, monkeypatch):
    opened, path_digest = [], games.path_digest
    monkeypatch.setattr(games, "path_digest", lambda path: opened.append(path.name) or path_digest(path))
    monkeypatch.setenv("HOME", str(downloaded.parent.parent))
    env = make(data="~/.cache/alfworld", split="test")
    assert sorted(task.partition("-")[0] for task in env.task_ids) == sorted(released)
    assert opened == ["game.tw-pddl"] * 11


def test_skipped_games_are_counted_in_one_line_also_from_the_cache(downloaded, empty_cache, monkeypatch, caplog):
    skipped = (
        r"2 games of a movable or Sliced task \(.*AppleSliced.*\), "
        r'2 games without a "solvable" mark \(.*\), 1 game marked unsolvable \(.c-A-None-B-1/trial_1.\)'
    )
    for folder in (downloaded, shutil.copytree(downloaded, downloaded.with_name("copy"))):
        caplog.clear()
        make(data=folder, split="test")
        make(data=folder, split="all")
        (line,) = caplog.messages
        assert re.fullmatch(rf"Read 6 games from .*{folder.name}.; skipped {skipped}\.", line)
        monkeypatch.setattr(games, "read_entries", pytest.fail)


def test_another_format_number_reads_the_games_again(downloaded, empty_cache, monkeypatch):
    make(data=downloaded, split="test")
    monkeypatch.setattr(games, "CACHE_FORMAT", games.CACHE_FORMAT + 1)
    make(data=downloaded, split="test")
    assert len(list(empty_cache.rglob("games.bin"))) == 2


@pytest.mark.parametrize(
    ("solvable", "cause"),
    [
        (None, 'upstream skips: 1 game without a "solvable" mark'),
        (0, "1 game marked unsolvable"),
        ("false", "not true or false"),
    ],
)
def test_a_lone_game_that_is_not_marked_solvable_is_an_error(released, load, solvable, cause):
    with pytest.raises(DataError, match=cause):
        load(released["pick_and_place_simple"] | {"solvable": solvable})

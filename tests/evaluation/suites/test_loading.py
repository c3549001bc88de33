"""The built-in suites, and users' files."""

import json
import tomllib

import pytest

from agentbench import DataError, UsageError, evaluate, list_envs
from agentbench.cli import main
from agentbench.evaluation.suites import builtin_suite, list_suites, load_suite, make_panel

DIGESTS = {
    "core-v0": "7b06c6199ca885d6",
    "text-v0": "cb272960823923ec",
    "combinatorial-v0": "a37b2800efa44106",
    "meta-v0": "38769e85c3620349",
    "long-maze-v0": "e5a001893d4592bd",
    "smoke-v0": "26bc4149a15f9576",
    "search-r1-v0": "f2866c86cc5afbd3",
    "search-r1-e5-v0": "380204a05695280a",
    "search-4-turns-v0": "0f098710267708a9",
    "search-4-turns-e5-v0": "d2386b05fc3eb2fb",
    "alfworld-official-v0": "3cbd05295c4bf0f5",
    "webshop-official-v0": "2b96448e6304f69d",
    "routing-v0": "a5abaef2a7cb2c14",
    "routing-large-v0": "d5f44cf1621e715d",
    "metaworld-v0": "a0862afadd5d0441",
    "metaworld-metta-v0": "aa369fb0f8623888",
    "ml10-short-v0": "01ddaf8045a1ec0a",
}

PRIVATE = """\
name = "private"
version = 2

[[panels]]
env = "knapsack"
tasks = 3
repeats = 2
arguments = { split = "train", world_seed = 8417 }

[[panels]]
name = "deep"
env = "TextCraft"
tasks = ["wooden_shovel"]
chat = { layout = "rebuild" }
decoding = { temperature = 0 }
"""


def written(folder, text, name="suite.toml"):
    (folder / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return folder / name


def test_the_suites_are_frozen():
    """A change needs a new version, and the old one stays."""
    assert {suite.id: suite.digest[:16] for suite in list_suites()} == DIGESTS


@pytest.mark.parametrize("name", ["core", "routing", "routing-large", "long-maze"])
def test_built_in_data_has_the_fingerprints_that_are_pinned(name):
    for panel in load_suite(name).panels:
        env, tasks = make_panel(panel)
        assert (env.fingerprint, len(tasks)) == (panel.fingerprint, panel.tasks or panel.split_size)


def test_core_covers_the_base_install_and_is_the_sum_of_its_parts():
    core = load_suite("core")
    assert [panel.env for panel in core.panels] == [entry.id for entry in list_envs() if not entry.extra]
    assert tuple(panel for part in core.parts for panel in builtin_suite(part).panels) == core.panels
    assert [panel.fingerprint for panel in load_suite("smoke").panels] == [panel.fingerprint for panel in core.panels]


def test_no_suite_shares_a_name_with_an_environment_or_averages_over_several():
    for suite in list_suites():
        assert suite.builtin
        assert suite.name not in [entry.name for entry in list_envs()]
        assert len({panel.name for panel in suite.panels}) == len(suite.panels)
        assert not suite.mean or len({panel.env for panel in suite.panels}) == 1
        assert bool(suite.protocol) == bool(suite.differences)


def test_an_id_from_a_stranger_reads_no_file(tmp_path):
    assert load_suite("CORE") is builtin_suite("core-v0")
    for name in (str(written(tmp_path, PRIVATE)), "core", "core-v1"):
        with pytest.raises(UsageError, match="no built-in suite"):
            builtin_suite(name)


def test_a_users_suite_is_the_same_however_it_is_saved(tmp_path):
    suite = load_suite(written(tmp_path, PRIVATE))
    assert (suite.id, suite.builtin, suite.verifiable) == ("private-v2", False, True)
    assert [(panel.name, panel.env, panel.tasks, panel.seeds) for panel in suite.panels] == [
        ("knapsack", "agentbench/Knapsack-v0", 3, {"world_seed": 8417}),
        ("deep", "agentbench/TextCraft-v0", ("wooden_shovel",), {"world_seed": 0}),
    ]
    as_json = json.dumps(tomllib.loads(PRIVATE), sort_keys=True)
    for text, name in ((PRIVATE.replace("\n", "\r\n"), "a.toml"), (as_json, "a.json"), (as_json, "a.txt")):
        for encoding in ("utf-8-sig", "utf-16"):
            assert load_suite(str(written(tmp_path, text.encode(encoding), name))).digest == suite.digest
    assert load_suite(written(tmp_path, PRIVATE.replace("8417", "8418"))).digest != suite.digest


def test_a_suite_and_its_data_may_move_together(tmp_path):
    text = 'name = "own"\n[[panels]]\nenv = "knapsack"\narguments.data = "items.txt"\n'
    found = []
    for folder in (tmp_path / "a", tmp_path / "b"):
        folder.mkdir()
        written(folder, "2 10\n5 4\n6 7\n", "items.txt")
        suite = load_suite(written(folder, text))
        found.append((suite.digest, make_panel(suite.panels[0])[0].fingerprint))
    assert found[0] == found[1]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"private"', '"Core"', "would pass for a built-in suite"),
        ('"private"', '"core-v0"', "ends like a version"),
        ('"private"', '"c\\u043ere"', "letters, digits"),
        ("version = 2", "builtin = true", "unknown field 'builtin'"),
        ("version = 2", "format = 2", "needs a newer agentbench"),
        ("version = 2", "mean = true", "different environments have no mean"),
        ("version = 2", "version 2", "is not valid TOML.*line 2"),
        ('name = "private"', "", "lacks the field 'name'"),
        ("tasks = 3", "task = 3", "panel 1: it has the unknown field 'task'; did you mean 'tasks'"),
        ("tasks = 3", "tasks = 0", "panel 1: tasks: it must be a number from 1"),
        ("tasks = 3", "tasks = true", "panel 1: tasks: it must be a number from 1"),
        ("repeats = 2", "repeats = 0", "panel 1: repeats: it should be greater"),
        ("world_seed", "worldseed", "panel 1: .* did you mean 'world_seed'"),
        ("8417", "2026-01-01", "panel 1: arguments.world_seed"),
        ('"deep"', '"Knapsack"', "panel 2: an earlier one is called 'knapsack' too"),
        ('"TextCraft"', '"minecraft"', "panel 2: no environment 'minecraft'"),
        ('"rebuild"', '"rebuilt"', "panel 2: no chat layout 'rebuilt'"),
        ("layout", "lay_out", "panel 2: its chat has no field 'lay_out'"),
        ("temperature", "temp", "panel 2: decoding: .* field 'temp'; .*temperature"),
        (PRIVATE, '{"name": "a", "name": "b"}', "the key 'name' is given twice"),
        (PRIVATE, "a = " + "[" * 5000, "is not valid TOML"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_in_the_file_is_named(tmp_path, old, new, message):
    with pytest.raises((DataError, UsageError), match=f"suite.toml: .*{message}"):
        load_suite(written(tmp_path, PRIVATE.replace(old, new)))


@pytest.mark.parametrize(
    ("panel", "message"),
    [
        ({"env": "textcraft", "tasks": 101}, "its split has only 100"),
        ({"env": "textcraft", "tasks": ["nothing"]}, "no task 'nothing'"),
        ({"env": "textcraft", "fingerprint": "0" * 64}, "its fingerprint is 787d091e"),
        ({"env": "knapsack", "chat": {"window": 1}}, "is not a text environment"),
        ({"env": "searchqa", "arguments": {"retriever": "tests.toy:solve"}}, "give it verifiable = false"),
    ],
)
def test_a_panel_that_cannot_be_what_it_says_is_refused(tmp_path, panel, message):
    path = written(tmp_path, json.dumps({"name": "own", "panels": [panel]}))
    with pytest.raises((DataError, UsageError), match=f"panel {panel['env']}: .*{message}"):
        evaluate(path, "random")


def test_a_changed_copy_of_a_built_in_suite_is_refused():
    smoke = load_suite("smoke")
    with pytest.raises(UsageError, match="would pass for a built-in suite"):
        evaluate(smoke.model_copy(update={"panels": smoke.panels[:1], "builtin": False}), "random")


def test_the_command_lists_and_shows(capsys):
    assert main(["suites"]) == 0
    listed = capsys.readouterr().out
    assert all(name in listed for name in DIGESTS)
    assert main(["suites", "search-r1"]) == 0
    assert "The retriever is BM25" in capsys.readouterr().out
    assert main(["suites", "core", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["digest"].startswith(DIGESTS["core-v0"])
    assert main(["suites", "cor"]) == main(["eval", "cor", "--agent", "random"]) == 2
    assert capsys.readouterr().err.count("did you mean 'core'?") == 2

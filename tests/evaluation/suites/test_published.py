"""The suites on published data: whole sets pass, and samples do not."""

import json
import lzma
import shutil
import zipfile

import pytest

from agentbench import DataError, UsageError, evaluate, export
from agentbench.cli import main
from agentbench.envs.alfworld.loading.variants import translate
from agentbench.envs.searchqa.sources import BENCHMARKS
from agentbench.evaluation.schema import Estimate
from agentbench.evaluation.stats.intervals import rate, unweighted_mean
from agentbench.evaluation.suites import load_suite, make_panel
from tests.envs.alfworld.support import archived
from tests.servers import serve


def questions(path, count, answer="yes"):
    """A file in FlashRAG's format."""
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = ({"id": f"test_{n}", "question": f"is it {n}", "golden_answers": [answer]} for n in range(count))
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def passages(folder):
    (folder / "corpus.jsonl").write_text(json.dumps({"id": "0", "contents": '"It"\nIt is.'}) + "\n")
    return folder / "corpus.jsonl"


def says_yes(observation, info):
    return "<answer>yes</answer>" if info["turn"] else "<search>it</search>"


def test_the_qa_suites_play_the_published_splits():
    for name in ("search-r1", "search-r1-e5"):
        panels = load_suite(name).panels
        assert [panel.name for panel in panels] == list(BENCHMARKS)
        assert all(panel.split_size == BENCHMARKS[panel.name][1][panel.arguments["split"]] for panel in panels)
        assert sum(panel.split_size for panel in panels) == 51_713


def test_a_sample_of_questions_or_passages_does_not_pass(tmp_path):
    panel = load_suite("search-r1").panel("bamboogle")
    places = {"corpus": passages(tmp_path)}
    with pytest.raises(DataError, match="has 87 tasks, not 125"):
        make_panel(panel, places | {"data": questions(tmp_path / "few.jsonl", 87)})
    with pytest.raises(DataError, match="has 1 passages, not 21,015,324"):
        make_panel(panel, places | {"bamboogle.data": questions(tmp_path / "all.jsonl", 125)})


@pytest.mark.parametrize(
    ("suite", "places", "message"),
    [
        ("webshop-official", {"data": "builtin"}, "takes the path of a copy of small"),
        ("search-r1", {"data": "popqa"}, "takes the path of a copy of nq"),
        ("search-r1", {"corpus": None}, "takes the path of a copy of wiki-18"),
        ("search-r1-e5", {}, "--set retriever=URL"),
        ("search-r1-e5", {"retriever": "bm25"}, "--set retriever=URL"),
    ],
)
def test_a_location_cannot_choose_other_data(suite, places, message):
    with pytest.raises(UsageError, match=message):
        evaluate(suite, "random", env_options=places)


@pytest.mark.slow
def test_the_seven_sets_from_one_folder_with_their_unweighted_mean(tmp_path, capsys):
    suite = load_suite("search-r1-e5")
    for panel in suite.panels:
        path = tmp_path / "sets" / panel.name / f"{panel.arguments['split']}.jsonl"
        questions(path, panel.split_size, "yes" if panel.name in ("bamboogle", "musique") else "no")

    def handle(request):
        hit = {"document": {"id": "0", "contents": '"It"\nIt is.'}, "score": 1.0}
        request.send({"result": [[hit] for _ in request.json["queries"]]})

    with serve(handle) as url:
        places = ["--set", f"data={tmp_path / 'sets'}", "--set", f"retriever={url}/retrieve"]
        agent = "--agent=tests.evaluation.suites.test_published:says_yes"
        assert main(["eval", "search-r1-e5", agent, *places, "--limit=1", f"--out={tmp_path / 'run'}"]) == 0
        out = capsys.readouterr().out
        assert f"unweighted mean of the 7 panels: {2 / 7:.3f}" in out
        assert out.count("self-reported") == 7
        assert all(line in out for line in suite.differences)
        moved = shutil.move(tmp_path / "sets", tmp_path / "moved")
        assert export(tmp_path / "run", tmp_path / "chat.jsonl", env_options={"data": str(moved)}) == 7
        places = {"data": moved, "retriever": f"{url}/retrieve"}
        assert evaluate(suite, says_yes, env_options=places, panels=["bamboogle"], limit=1).mean is None


def test_the_mean_weighs_sets_equally_and_pools_their_intervals():
    small, large = Estimate(mean=0.2, low=0.14, high=0.5), Estimate(mean=0.6, low=0.52, high=1.0)
    assert unweighted_mean([small, large]).model_dump() == pytest.approx({"mean": 0.4, "low": 0.35, "high": 0.65})
    assert unweighted_mean([rate([0.0] * 9, 9)] * 3).low == 0
    assert unweighted_mean([small, Estimate(mean=1.0, low=None, high=None)]).low is None


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["oracle", "heuristic"])
def test_alfworlds_released_games(real_data, agent):
    run = evaluate("alfworld-official", agent, env_options={"data": real_data / "alfworld/released_form.tar.xz"})
    assert {name: (each.tasks, each.score.mean) for name, each in run.summaries.items()} == {
        "valid_seen": (140, 1),
        "valid_unseen": (134, 1),
    }


@pytest.mark.slow
def test_alfworlds_pins_take_any_copy_of_the_games_and_no_other_games(real_data, tmp_path):
    panel = load_suite("alfworld-official").panel("valid_unseen")
    with zipfile.ZipFile(tmp_path / "release.zip", "w") as release:
        for task, game in archived(real_data / "alfworld/valid_unseen.tar.xz").items():
            domain, grammar = translate(game["pddl_domain"], game["grammar"], "move")
            edited = {
                "pddl_domain": f"{domain} ; new",
                "grammar": grammar.replace("Available", "All"),
                "walkthrough": [],
            }
            release.writestr(f"json_2.1.3/valid_unseen/{task}/game.tw-pddl", json.dumps(game | edited))
            release.writestr(f"json_2.1.3/valid_unseen/{task}/game.tw-pddl.bak", "old")
            release.writestr(f"json_2.1.3/valid_unseen/{task}_unchecked/game.tw-pddl", '{"solvable": null}')
    for copy in (tmp_path / "release.zip", real_data / "alfworld/valid_unseen.tar.xz"):
        assert len(make_panel(panel, {"data": copy})[1]) == 134
    renamed = load_suite("alfworld-official").panels[0].model_copy(update={"split_size": 134, "arguments": {}})
    with pytest.raises(DataError, match="other tasks than the published ones"):
        make_panel(renamed, {"data": real_data / "alfworld" / "valid_unseen.tar.xz"})


@pytest.mark.slow
def test_webshops_real_goals(real_data, tmp_path):
    panel = load_suite("webshop-official").panel("webshop")
    env, tasks = make_panel(panel, {"data": real_data})
    assert (len(tasks), env.max_turns, env.chat.layout, env.chat.window) == (500, 15, "rebuild", 2)
    products = json.loads(lzma.decompress((real_data / "webshop/items_shuffle_1000.json.xz").read_bytes()))
    (tmp_path / "items_shuffle_1000.json").write_text(json.dumps(products[::-1]))
    shutil.copy(real_data / "webshop/items_ins_v2_1000.json.xz", tmp_path)
    with pytest.raises(DataError, match="not the one that the suite pins"):
        make_panel(panel, {"data": tmp_path})


@pytest.mark.slow
@pytest.mark.parametrize("name", ["metaworld", "metaworld-metta"])
def test_meta_world_is_never_verifiable(name):
    pytest.importorskip("metaworld")
    for panel in load_suite(name).panels:
        env, tasks = make_panel(panel)
        assert (len(tasks), env.verifiable, panel.verifiable) == (250, False, False)

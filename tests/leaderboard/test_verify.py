import base64
import json
import pickle

import numpy as np
import pytest

from agentbench import DataError, evaluate, submit, verify
from agentbench.cli import main
from agentbench.core.digest import digest
from agentbench.evaluation.suites import Suite, builtin_suite, list_suites, make_panel
from agentbench.leaderboard.format import PackedEpisode, pack_episode, unpack_episode
from agentbench.leaderboard.replay import Chunk, check_chunk, load_reference
from agentbench.rollout.replay import replay
from tests.leaderboard.packing import TINY, entry, episodes, judge, remark, run_of


@pytest.fixture(scope="module")
def verdict(tmp_path_factory):
    return judge(tmp_path_factory.mktemp("entries"))


def test_a_true_entry_gives_back_the_runs_summaries_and_episodes(verdict):
    found, run = verdict(entry()), run_of("tiny")
    assert (found.status, found.reasons, found.facts.name) == ("verified", (), "Chance")
    assert {name: each.summary for name, each in found.panels.items()} == run.summaries
    assert {name: each.fingerprint for name, each in found.panels.items()} == run.fingerprints
    assert [each.higher_is_better for each in found.panels.values()] == [True, False, True]
    records = [record for each in found.panels.values() for record in each.records]
    for ours, theirs in zip(records, run.episodes(), strict=True):
        assert ours.model_dump(exclude={"actions", "replies"}) == theirs.model_dump(exclude={"actions", "replies"})
        assert replay(found.panels[ours.env].game, ours).digest == theirs.digest


def test_a_suite_of_one_environment_has_its_runs_mean(verdict, tmp_path):
    tour = TINY.panel("tour")
    suite = Suite(name="two", mean=True, panels=(tour, tour.model_copy(update={"name": "more", "tasks": 3})))
    run = evaluate(suite, "random")
    assert submit(run, name="x", out=tmp_path / "x.json.gz", suite=suite).to_dict()["mean"] == run.mean.model_dump()
    assert verdict(entry()).mean is None


def test_the_order_of_panels_and_episodes_does_not_matter(verdict):
    content = entry()
    content["panels"].reverse()
    episodes(content, "tour").reverse()
    assert verdict(content).to_dict() == verdict(entry()).to_dict()


@pytest.mark.parametrize(("panel", "action"), [("craft", "dance"), ("tour", 999), ("tour", None)])
def test_a_changed_action_is_named_by_its_very_turn(verdict, panel, action):
    for turn in range(len(episodes(entry(), panel)[1]["actions"])):
        content = entry()
        episode = episodes(content, panel)[1]
        episode["actions"][turn] = action
        place = f"panel {panel}, task {episode['task']!r}, repeat {episode['repeat']}"
        assert verdict(content).reasons == (f"{place}: the action of turn {turn + 1} is not the one that was played",)


def test_so_is_the_last_bit_of_a_vector(verdict):
    for turn in range(6):
        content = entry()
        episode = episodes(content, "maze")[0]
        bits = np.frombuffer(base64.b64decode(episode["actions"]), "<u4").reshape(6, 2).copy()
        bits[turn, 1] ^= 1
        episode["actions"] = base64.b64encode(bits).decode()
        assert f"the action of turn {turn + 1} is not" in verdict(content).reasons[0]


def cut(episode):
    episode.update(actions=episode["actions"][:2], valid=episode["valid"][:2])


@pytest.mark.parametrize(
    ("panel", "forge", "reason"),
    [
        ("craft", lambda each: each.update(score=1.0), "after turn 5 its score is 0.0 and its success False, not 1.0"),
        ("craft", lambda each: each.update(success=True), "its success False, not 0.0 and True"),
        ("craft", lambda each: each.update(task_type="easy"), "its task type is"),
        ("craft", lambda each: each.update(digest="0" * 64), "up to turn 5 have another digest"),
        ("craft", lambda each: each["actions"].__setitem__(3, 7), "at turn 4, an action of agentbench/TextCraft-v0"),
        ("craft", lambda each: each.update(actions=[], valid=""), "it is not over after turn 0"),
        ("maze", lambda each: each.update(successes="1"), "after turn 6 the successes of its attempts are [False"),
        ("tour", cut, "it is not over after turn 2"),
        ("tour", lambda each: each["actions"].__setitem__(1, 999), "turn 2 gives another reward or valid flag"),
        ("tour", lambda each: each["actions"].__setitem__(2, "3"), "at turn 3, an action is one integer"),
        (
            "tour",
            lambda each: each.update(actions=[*each["actions"], 0], valid=each["valid"] + "1"),
            "over before turn",
        ),
        ("maze", lambda each: each.update(actions=base64.b64encode(bytes(72)).decode()), "at turn 1, an action is 2"),
    ],
)
def test_replay_rejects_a_forgery_whose_marks_agree(verdict, panel, forge, reason):
    content = entry()
    episode = episodes(content, panel)[0]
    forge(episode)
    remark(episode)
    found = verdict(content)
    assert (found.status, len(found.reasons), found.panels) == ("rejected", 1, {})
    assert found.reasons[0].startswith(f"panel {panel}, task {episode['task']!r}, repeat 0: ")
    assert reason in found.reasons[0]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda it: episodes(it, "tour", 1).pop(), "panel tour, run 2, task 'TASK', repeat 1: is missing"),
        (lambda it: episodes(it, "tour").append(episodes(it, "tour")[-1]), "'TASK', repeat 1: is there 2 times"),
        (lambda it: episodes(it, "tour").append(episodes(it, "tour")[-1] | {"repeat": 2}), "2: is not in the suite"),
        (lambda it: episodes(it, "tour").append(episodes(it, "craft")[0]), "repeat 0: is not in the suite"),
        (lambda it: it["panels"][1]["runs"].pop(), "panel tour: its episodes have the mean score"),
        (lambda it: it["panels"][1].update(score=0.1), ", not 0.1"),
        (lambda it: it["panels"][1].update(fingerprint="0" * 64), "panel tour: its fingerprint is 000"),
        (lambda it: it["panels"].append(it["panels"][0]), "panel 'craft': is there 2 times"),
        (lambda it: it["panels"].append(it["panels"][0] | {"name": "x"}), "panel 'x': is not in the suite"),
        (lambda it: it.update(suite_digest="0" * 64), "another suite that is also called tiny-v0"),
        (lambda it: it.update(suite="core-v0"), "another suite that is also called core-v0"),
    ],
)
def test_an_entry_must_hold_its_panels_whole_and_no_more(verdict, change, reason):
    content = entry(seeds=2)
    task = episodes(content, "tour")[-1]["task"]
    change(content)
    (found,) = verdict(content).reasons
    assert reason.replace("TASK", task) in found


def test_reasons_are_few(verdict):
    content = entry()
    episodes(content, "tour").extend(episodes(content, "tour")[0] | {"task": str(number)} for number in range(99))
    assert verdict(content).reasons[20:] == ("and more, which were not looked for",)


def test_a_suites_name_is_never_a_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.toml").write_text("not even TOML")
    reasons = judge(tmp_path, suite=None)(entry() | {"suite": "mine.toml"}).reasons
    assert reasons == ("its suite 'mine.toml' is not built in; give its file with --suite",)


@pytest.mark.parametrize("suite", ["search-r1-v0", "alfworld-official-v0", "webshop-official-v0"])
def test_missing_data_is_the_verifiers_error_and_is_not_fetched(suite, tmp_path, empty_cache, monkeypatch):
    monkeypatch.setattr("agentbench.data.download._sources", lambda *_: pytest.fail("it downloads"))
    suite, content = builtin_suite(suite), entry()
    panels = [content["panels"][0] | {"name": panel.name} for panel in suite.panels]
    with pytest.raises(DataError, match=r"nothing is downloaded here; run `agentbench data pull .*--data PATH"):
        judge(tmp_path)(content | {"suite": suite.id, "suite_digest": suite.digest, "panels": panels})


def test_panels_that_are_not_verifiable_need_no_environment(monkeypatch):
    monkeypatch.setattr("agentbench.leaderboard.replay.make_panel", lambda *_: pytest.fail("it makes one"))
    references = {
        (suite.id, panel.name): load_reference(panel, {})
        for suite in list_suites()
        for panel in suite.panels
        if not panel.verifiable
    }
    short = references.pop(("ml10-short-v0", "ml10"))
    assert (short.env, short.task_count) == (None, 50)
    assert references
    assert all(each.env is None and each.task_count >= 125 for each in references.values())


def trusting(**changes):
    """`TINY`, with a first panel that is not verifiable."""
    first = TINY.panels[0].model_copy(update={"verifiable": False, **changes})
    return TINY.model_copy(update={"panels": (first, *TINY.panels[1:])})


def test_such_a_panel_is_self_reported_and_yet_must_be_whole(tmp_path):
    verdict, content = judge(tmp_path, suite=trusting()), entry()
    for episode in episodes(content, "craft"):
        episode["score"] = 1.0
    assert "have the mean score 1.0" in verdict(content).reasons[0]
    content["panels"][0]["score"] = 1.0
    found = verdict(content)
    assert (found.status, [each.verified for each in found.panels.values()]) == ("self-reported", [False, True, True])
    assert (found.panels["craft"].summary.score.mean, found.panels["craft"].summary.turns) == (1.0, 10)
    assert found.reasons[0].startswith("panel craft: ")
    episodes(content, "craft")[0]["actions"][2] = "dance"
    assert "the action of turn 3" in verdict(content).reasons[0]
    episodes(content, "craft")[0]["actions"][2] = 5
    assert "its actions are not those of agentbench/TextCraft-v0" in verdict(content).reasons[0]
    episodes(content, "craft").pop()
    assert verdict(content).reasons == ("panel craft: it has 1 tasks, not 2",)


def test_a_self_reported_entry_keeps_its_runs_results(tmp_path):
    panels = tuple(panel.model_copy(update={"verifiable": False}) for panel in TINY.panels)
    found = judge(tmp_path, suite=TINY.model_copy(update={"panels": panels}))(entry())
    assert (found.status, len(found.reasons)) == ("self-reported", 3)
    for name, summary in run_of("tiny").summaries.items():
        assert found.panels[name].summary == summary.model_copy(update={"gap": None, "published": []})
    percent = entry()
    episodes(percent, "maze")[0]["score"] = 50.0
    assert "score is not between 0 and 1" in judge(tmp_path, suite=found.suite)(percent).reasons[0]


def test_its_tasks_must_be_the_pinned_ones(tmp_path):
    tasks = sorted(episode["task"] for episode in episodes(entry(), "craft"))
    for pinned, status in ((tasks, "self-reported"), (["a", "b"], "rejected")):
        suite = trusting(tasks=None, split_size=2, split_ids=digest(pinned))
        assert judge(tmp_path, suite=suite)(entry() | {"suite_digest": suite.digest}).status == status


def test_replay_time_is_limited(tmp_path):
    (reason,) = judge(tmp_path, max_seconds=1e-9)(entry()).reasons
    assert "the replay is over the limit of 1e-09 seconds" in reason


def test_a_chunk_and_its_result_pickle():
    packed = [PackedEpisode.model_validate(each) for each in episodes(entry(), "tour")]
    packed[1] = packed[1].model_copy(update={"score": 0.0})
    envs, chunk = {"tour": make_panel(TINY.panel("tour"))[0]}, Chunk("tour", "panel tour", 2, packed, 60)
    found = pickle.loads(pickle.dumps(check_chunk(*pickle.loads(pickle.dumps((envs, chunk))))))
    assert found.records == check_chunk(envs, chunk).records
    assert [(each.task, each.repeat) for each in found.records] == [
        (packed[i].task, packed[i].repeat + 2) for i in (0, 2, 3)
    ]
    (error,) = found.errors
    assert error.startswith(f"panel tour, task {packed[1].task!r}, repeat 1: after turn")


def test_the_command_judges_every_file_and_exits_with_the_worst(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tiny.json").write_text(
        json.dumps(
            {
                "name": "tiny",
                "panels": [each.model_dump(exclude_defaults=True) for each in TINY.panels],
            }
        )
    )
    (tmp_path / "good").write_text(json.dumps(entry()))
    (tmp_path / "bad\x1b\n").write_text("{}")
    assert main(["verify", "good", "--suite", "tiny.json"]) == 0
    assert capsys.readouterr().out.startswith("good: verified: Chance on tiny-v0\n")
    assert main(["verify", "bad\x1b\n", "good"]) == 1
    assert capsys.readouterr().out.startswith("bad\\x1b\\n: rejected\n  it is not a submission")
    assert main(["verify", "gone", "good", "bad\x1b\n", "--suite", "tiny.json", "--json"]) == 2
    out, err = capsys.readouterr()
    assert [each["status"] for each in json.loads(out)] == ["verified", "rejected"]
    assert json.loads(out)[0] == verify("good", suite="tiny.json").to_dict()
    assert err == "error: gone: cannot be read: No such file or directory\n"


def test_a_refused_temperature_stays_known():
    record = next(run_of("tiny").episodes()).model_copy(update={"refused": ["temperature"]})
    packed = PackedEpisode.model_validate(pack_episode(record).model_dump(exclude_defaults=True))
    assert unpack_episode(packed, "craft").refused == ["temperature"]

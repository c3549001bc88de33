"""Runs on suites."""

import json
import shutil
from typing import ClassVar

import pytest

from agentbench import Run, UsageError, evaluate, export
from agentbench.baselines.policies import write_policy
from agentbench.cli import main
from agentbench.evaluation.suites import Panel, Suite, load_suite
from agentbench.rollout.replay import replay
from tests.baselines.tiny import save_tiny
from tests.servers import serve

CRAFT, PACK = "agentbench/TextCraft-v0", "agentbench/Knapsack-v0"
TWICE = Suite(
    name="twice",
    panels=(
        Panel(name="one", env=CRAFT, tasks=2, arguments={"max_turns": 3}),
        Panel(name="other", env=CRAFT, tasks=2, arguments={"max_turns": 2, "world_seed": 1}, repeats=3),
    ),
)
FIXED = {"chat": {"layout": "rebuild", "window": 1}, "decoding": {"temperature": 0.4, "max_tokens": 77}}
PROTOCOL = Suite(name="protocol", panels=tuple(panel.model_copy(update=FIXED) for panel in TWICE.panels))


@pytest.fixture(scope="module")
def smoke(tmp_path_factory):
    return evaluate("smoke", "random", out=tmp_path_factory.mktemp("smoke"))


def lines(folder):
    return (folder / "episodes.jsonl").read_bytes()


class Counted:
    made: ClassVar[list] = []

    def __init__(self, temperature=1.0):
        self.made.append(temperature)

    def act(self, turns):
        return ["inventory"] * len(turns)


def test_a_run_holds_every_panel_in_order_and_replays(smoke):
    suite, run = load_suite("smoke"), Run.open(smoke.path)
    assert (run.configuration.suite.id, run.configuration.suite.digest) == (suite.id, suite.digest)
    assert (run.complete, run.mean, run.configuration.suite.changes) == (True, None, [])
    assert run.fingerprints == {panel.name: panel.fingerprint for panel in suite.panels}
    envs = {panel.name: run.game(panel.name) for panel in suite.panels}
    expected = [(name, env.task_ids[number]) for name, env in envs.items() for number in range(4)]
    assert [(record.env, record.task) for record in run.episodes()] == expected
    assert all(replay(envs[record.env], record).done for record in run.episodes())


def test_a_panel_plays_as_its_environment_does_alone(smoke):
    alone = evaluate("pctsp", "random", limit=4)
    assert alone.summary == smoke.summaries["pctsp"]
    assert [each.digest for each in alone.episodes()] == [e.digest for e in smoke.episodes() if e.env == "pctsp"]


def test_a_run_on_one_environment_says_nothing_of_suites():
    config = evaluate("knapsack", "random", limit=1).to_dict()["configuration"]
    assert list(config) == ["agent", "seed", "repeats", "environments"]
    assert list(config["environments"][PACK])[-1] == "generated"


def test_workers_and_resuming_give_the_same_bytes(smoke, tmp_path):
    shutil.copytree(smoke.path, tmp_path, dirs_exist_ok=True)
    (tmp_path / "episodes.jsonl").write_bytes(b"".join(lines(smoke.path).splitlines(True)[::-3]) + b'{"env":')
    assert evaluate("smoke", "random", workers=2, out=tmp_path).summaries == smoke.summaries
    assert lines(tmp_path) == lines(smoke.path)


def test_one_environment_twice_with_its_own_repeats(tmp_path):
    run = evaluate(TWICE, "random", out=tmp_path)
    assert [(each.env, each.repeat, len(each.actions)) for each in run.episodes()] == [
        *[("one", 0, 3)] * 2,
        *[("other", repeat, 2) for repeat in range(3)] * 2,
    ]
    (tmp_path / "run.json").write_text(json.dumps(run.to_dict() | {"status": "running"}))
    assert Run.open(tmp_path).complete
    assert [run.configuration.repeats_of(name) for name in run.summaries] == [1, 3]


def test_a_folder_is_refused_for_another_suite_or_panel(tmp_path):
    evaluate(TWICE, "random", out=tmp_path)
    before = lines(tmp_path)
    other = TWICE.panels[1].model_copy(update={"arguments": {"max_turns": 2, "world_seed": 5}})
    for subject, options, message in (
        ("textcraft", {}, "suite 'twice-v0', not 'left out'"),
        (TWICE, {"panels": ["one"]}, "repeats 3, not 1"),
        (TWICE, {"limit": 1}, "one's task count 2, not 1"),
        (Suite(name="twice", panels=(TWICE.panels[0], other)), {}, "world_seed 1, not 5, in its panel other"),
    ):
        with pytest.raises(UsageError, match=message):
            evaluate(subject, "random", out=tmp_path, **options)
    assert lines(tmp_path) == before


def test_what_changes_a_suite_marks_the_run(capsys, tmp_path, monkeypatch):
    assert evaluate(TWICE, "random", limit=2, panels=["other"], repeats=3).configuration.suite.changes == []
    monkeypatch.chdir(tmp_path)
    assert main(["eval", "smoke", "--agent=random", "--panel=knapsack,pctsp", "--limit=1", "--repeats=2"]) == 0
    out, err = capsys.readouterr()
    assert "random on smoke-v0 (2 of 9 panels; NOT SUBMITTABLE: limit=1, repeats=2)" in out
    assert [line.split()[:3] for line in out.splitlines()[4:6]] == [["pctsp", "1", "2"], ["knapsack", "1", "2"]]
    assert "cannot be submitted" in err
    assert Run.open(*tmp_path.glob("runs/smoke-random-*")).configuration.suite.changes == ["limit=1", "repeats=2"]


@pytest.mark.parametrize(
    ("subject", "options", "message"),
    [
        ("smoke", {"env_options": {"world_seed": 1}}, "its data is built in"),
        ("smoke", {"env_options": {"data": "."}}, "its data is built in"),
        ("search-r1", {"env_options": {"top_k": 5}}, "takes only corpus and data"),
        ("search-r1", {"env_options": {"nqq.data": "."}}, "cannot take 'nqq.data'"),
        ("smoke", {"tasks": ["a"]}, "fixes its tasks"),
        ("smoke", {"panels": ["pctps"]}, "did you mean 'pctsp'"),
        ("smoke", {"panels": []}, "at least one"),
        ("smoke", {"limit": 0}, "limit must be"),
        ("smoke", {"repeats": 0}, "repeats must be"),
        ("pctsp", {"panels": ["pctsp"]}, "only a suite has panels"),
    ],
)
def test_mistakes(subject, options, message):
    with pytest.raises(UsageError, match=message):
        evaluate(subject, "random", **options)


def test_export_takes_the_text_panels(smoke, tmp_path):
    assert export(smoke.path, tmp_path / "chat.jsonl") == 16
    envs = [json.loads(line)["env"] for line in (tmp_path / "chat.jsonl").read_text().splitlines()]
    assert envs == [panel.name for panel in load_suite("text").panels for _ in range(4)]
    with pytest.raises(UsageError, match="no panel of this run was given 'data'"):
        export(smoke.path, tmp_path / "chat.jsonl", env_options={"data": "."})


def test_recorded_actions_go_to_their_panels(smoke, tmp_path):
    """The two PCTSPs have the same task ids, as have the two panels of one environment."""
    agent = f"actions:{smoke.path / 'episodes.jsonl'}"
    assert list(evaluate("smoke", agent).episodes()) == list(smoke.episodes())
    assert evaluate("pctsp", agent, limit=4).summary == smoke.summaries["pctsp"]
    twice = evaluate(TWICE, "random", out=tmp_path / "twice")
    assert evaluate(TWICE, f"actions:{twice.path / 'episodes.jsonl'}").summaries == twice.summaries
    alone = evaluate("knapsack", "random", limit=4, out=tmp_path / "alone")
    with pytest.raises(UsageError, match=r"no row for the panel searchqa; .* with --panel knapsack$"):
        evaluate("smoke", f"actions:{alone.path / 'episodes.jsonl'}")


def test_settings_that_differ_between_panels_are_stored_with_them():
    config = evaluate("smoke", "heuristic", panels=["pctsp", "knapsack"], limit=1).configuration
    assert config.agent.settings == {}
    assert len({env.agent_settings["method"] for env in config.environments.values()}) == 2


def test_an_agent_is_built_once_and_given_the_decoding_that_it_takes(monkeypatch):
    monkeypatch.setattr(Counted, "made", [])
    run = evaluate(PROTOCOL, Counted)
    assert (Counted.made, run.configuration.agent.settings) == ([0.4], {"temperature": 0.4})
    assert evaluate(PROTOCOL, "random").configuration.environments["other"].chat["layout"] == "rebuild"


def test_a_model_is_held_to_the_protocol_and_told_which_part_it_can_play(tmp_path):
    asked = []

    def handle(request):
        asked.append((request.json["temperature"], request.json["max_tokens"], len(request.json["messages"])))
        request.send({"choices": [{"message": {"content": "<action>inventory</action>"}, "finish_reason": "stop"}]})

    with serve(handle) as url:
        for suite, options, message in (
            ("core", {}, "needs a text environment.*; run text, the part of core that this agent can play"),
            ("smoke", {}, "with --panel searchqa,textcraft,alfworld,webshop$"),
            ("combinatorial", {}, "Orienteering-v0 is not$"),
            (PROTOCOL, {"layout": "turns"}, "fixes layout at 'rebuild', not 'turns'"),
            (PROTOCOL, {"temperature": 0}, "fixes temperature at 0.4, not 0"),
            (PROTOCOL, {"extra_body": {"max_tokens": 9}}, "fixes max_tokens at 77, not 9"),
        ):
            with pytest.raises(UsageError, match=message):
                evaluate(suite, "openai:m", agent_options={"base_url": url, **options}, out=tmp_path / "run")
        assert not asked
        assert not (tmp_path / "run").exists()
        assert evaluate(PROTOCOL, "openai:m", agent_options={"base_url": url}).complete
    assert asked == [(0.4, 77, 1)] * 18


@pytest.mark.slow
@pytest.mark.parametrize("prefix", ["hf:", ""])
def test_weights_load_once_and_a_trained_chat_stays_with_its_environment(prefix, tmp_path, monkeypatch):
    from agentbench.baselines.samplers.pretrained import Pretrained

    loads, weights = [], Pretrained.load
    monkeypatch.setattr(Pretrained, "load", lambda *given: loads.append(1) or weights(*given))
    write_policy(save_tiny(tmp_path), "language", env=CRAFT, options={}, chat={"window": 1})
    house = Panel(name="house", env="agentbench/ALFWorld-v0", tasks=1, arguments={"max_turns": 1})
    suite = Suite(name="mixed", panels=(house, TWICE.panels[0]))
    run = evaluate(suite, f"{prefix}{tmp_path}", agent_options={"max_tokens": 2, "device": "cpu"})
    assert (run.complete, loads) == (True, [1])
    assert [env.chat["window"] for env in run.configuration.environments.values()] == [None, None if prefix else 1]

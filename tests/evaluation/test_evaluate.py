import functools
import json
import threading
from collections import Counter
from typing import ClassVar

import pytest

from agentbench import DataError, Reply, Run, ServerError, UsageError, evaluate
from agentbench.rollout.replay import replay
from tests.toy import Count, solve


class Coin:
    """Solves a task if its keyed coin says so, in batches that do not divide the tasks."""

    batch_size = 5

    def __init__(self, chance=0.7):
        self.chance = chance

    def act(self, turns):
        return [solve(turn.observation, turn.info) if turn.rng.random() < self.chance else "stop" for turn in turns]


class Flaky(Coin):
    broken: ClassVar[set] = set()
    played: ClassVar[list] = []

    def act(self, turns):
        self.played.extend(turn.key[1] for turn in turns)
        if any(turn.key[1] in self.broken and turn.history for turn in turns):
            raise KeyError("oops")
        return [solve(turn.observation, turn.info) for turn in turns]


def lines(folder):
    return (folder / "episodes.jsonl").read_bytes()


def test_each_task_is_scored_once_per_repeat_in_order():
    """Search-R1 issue 56: evaluation shuffled, and dropped the last batch."""
    run = evaluate(Count(size=13), Coin, repeats=3)
    assert [(each.task, each.repeat) for each in run.episodes()] == [(f"t{n}", r) for n in range(13) for r in range(3)]
    assert (run.summary.tasks, run.summary.episodes, run.complete) == (13, 39, True)


def test_the_summary_adds_up():
    class Scripted:
        def act(self, turns):
            return [self.reply(turn) for turn in turns]

        def reply(self, turn):
            _, task, repeat = turn.key
            action = solve(turn.observation, turn.info) if task == "t0" or repeat == 0 else "no"
            return Reply(action, text=f"<do>{action}</do>", prompt_tokens=10, completion_tokens=1, overflow=not repeat)

    summary = evaluate(Count(), Scripted(), limit=2, repeats=4).summary
    assert (summary.success.mean, summary.score.mean) == (0.625, 0.625)
    assert {k: estimate.mean for k, estimate in summary.pass_at.items()} == {1: 0.625, 2: 0.75, 4: 1}
    assert {kind: part.success.mean for kind, part in summary.by_type.items()} == {"even": 1, "odd": 0.25}
    assert (summary.turns, summary.invalid_turns, summary.overflows) == (29, 18, 5)
    assert (summary.tokens.prompt, summary.tokens.completion) == (290, 29)


def test_episodes_depend_on_the_seed_but_not_on_batches_or_other_tasks():
    def digests(agent=Coin, **options):
        return {
            (each.task, each.repeat): each.digest for each in evaluate(Count(), agent, repeats=2, **options).episodes()
        }

    single = Coin()
    single.batch_size = 1
    assert digests() == digests(single) != digests(seed=1)
    assert digests(tasks=["t7", "t2"]).items() <= digests().items()


def test_a_function_plays_one_episode_at_a_time():
    seen = []
    evaluate(Count(), lambda observation, info: seen.append((info["task"], info["turn"])) or solve(observation, info))
    assert seen == [(f"t{n}", turn) for n in range(12) for turn in range(n % 4 + 2)]


def test_only_a_privileged_agent_gets_the_environment():
    class Peeking:
        def act(self, turns):
            return [turn.env.oracle_action() for turn in turns]

    with pytest.raises(UsageError, match="privileged"):
        evaluate(Count(), Peeking)
    Peeking.privileged = True
    run = evaluate(Count(), Peeking)
    assert (run.summary.success.mean, run.configuration.agent.privileged) == (1, True)


def test_the_callers_environment_is_left_alone():
    env = Count()
    env.reset(seed=2)
    before = env.snapshot(), env.chat
    evaluate(env, "oracle", agent_options={"layout": "rebuild"})
    assert (env.snapshot(), env.chat) == before


def test_a_failure_is_an_error_and_only_it_is_played_again(tmp_path, monkeypatch):
    monkeypatch.setattr(Flaky, "broken", {"t3", "t8"})
    run = evaluate(Count(), Flaky, out=tmp_path / "run")
    failed = [(each.task, each.error, each.score, each.success) for each in run.episodes() if each.error]
    assert failed == [("t3", "KeyError: 'oops'", None, None), ("t8", "KeyError: 'oops'", None, None)]
    assert (run.complete, run.summary.errors, run.summary.episodes, run.summary.success) == (False, 2, 10, None)

    monkeypatch.setattr(Flaky, "broken", set())
    monkeypatch.setattr(Flaky, "played", [])
    assert evaluate(Count(), Flaky, out=tmp_path / "run").complete
    assert set(Flaky.played) == {"t3", "t8"}
    evaluate(Count(), Flaky, out=tmp_path / "clean")
    assert lines(tmp_path / "run") == lines(tmp_path / "clean")


def test_an_action_of_the_wrong_type_fails_its_episode_alone():
    class Careless:
        def act(self, turns):
            return [None if turn.key[1] == "t1" else solve(turn.observation, turn.info) for turn in turns]

    summary = evaluate(Count(), Careless).summary
    assert summary.common_errors == {"TypeError: an action of toy/Count-v0 is a str, not NoneType": 1}
    assert summary.episodes == 11


def test_a_dead_server_stops_the_run_and_a_lasting_error_blocks_nothing(tmp_path):
    def agent(observation, info):
        if int(info["task"][1:]) < 20:
            raise ServerError("down")
        return "stop"

    first = evaluate(Count(size=60), agent, out=tmp_path).summary
    assert (first.errors, first.unplayed, first.score) == (16, 44, None)
    second = evaluate(Count(size=60), agent, out=tmp_path).summary
    assert (second.errors, second.unplayed, second.episodes) == (20, 0, 40)


def test_an_interrupted_run_keeps_what_it_finished(tmp_path):
    def agent(observation, info):
        if info["task"] == "t5":
            raise KeyboardInterrupt
        return "stop"

    with pytest.raises(KeyboardInterrupt):
        evaluate(Count(), agent, out=tmp_path)
    assert (Run.open(tmp_path).summary.episodes, Run.open(tmp_path).summary.unplayed) == (5, 7)


@pytest.mark.parametrize("cut", [1, 2, 40, 700])
def test_a_torn_last_line_is_played_again(tmp_path, cut):
    evaluate(Count(), Coin, out=tmp_path)
    whole = lines(tmp_path)
    (tmp_path / "episodes.jsonl").write_bytes(whole[:-cut])
    evaluate(Count(), Coin, out=tmp_path)
    assert lines(tmp_path) == whole


def test_a_run_saved_by_an_editor_opens_and_a_damaged_line_is_mended(tmp_path):
    records = list(evaluate(Count(), Coin, out=tmp_path).episodes())
    whole = lines(tmp_path)
    for name in ("run.json", "episodes.jsonl"):
        (tmp_path / name).write_text((tmp_path / name).read_text() + "\n", encoding="utf-8-sig", newline="\r\n")
    assert list(Run.open(tmp_path).episodes()) == records
    (tmp_path / "episodes.jsonl").write_bytes(whole.replace(b'"t4"', b"\0\0\0"))
    with pytest.raises(DataError, match="row 5: is damaged"):
        list(Run.open(tmp_path).episodes())
    with pytest.warns(UserWarning, match="row 5: is damaged"):
        evaluate(Count(), Coin, out=tmp_path)
    assert lines(tmp_path) == whole


def test_under_a_root_an_unfinished_run_resumes_and_a_finished_one_is_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(Flaky, "broken", {"t3"})
    first = evaluate(Count(), Flaky, out_root=tmp_path)
    monkeypatch.setattr(Flaky, "broken", set())
    second, third = (evaluate(Count(), Flaky, out_root=tmp_path) for _ in range(2))
    assert (first.complete, second.complete, first.path.parent) == (False, True, tmp_path)
    assert first.path == second.path != third.path


def test_lost_lines_are_noticed(tmp_path):
    evaluate(Count(), Coin, out=tmp_path)
    (tmp_path / "episodes.jsonl").write_bytes(lines(tmp_path).partition(b"\n")[2])
    with pytest.raises(DataError, match="has 11 episodes, not 12"):
        list(Run.open(tmp_path).episodes())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 1}, "seed 0, not 1"),
        ({"repeats": 2}, "repeats 1, not 2"),
        ({"limit": 3}, "task count 12, not 3"),
        ({"tasks": [f"t{n}" for n in reversed(range(12))]}, "task list"),
        ({"agent": "oracle"}, "agent .*Coin', not 'oracle'"),
        ({"agent_options": {"chance": 0.5}}, "agent option chance 'left out', not 0.5"),
        ({"agent_options": {"window": 2}}, "chat window None, not 2"),
        ({"env": Count(max_turns=3)}, "max_turns 'left out', not 3"),
    ],
)
def test_a_folder_with_another_configuration_is_refused_untouched(tmp_path, change, message):
    evaluate(Count(), Coin, out=tmp_path)
    before = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(UsageError, match=f"holds a run with {message}"):
        evaluate(**{"env": Count(), "agent": Coin, **change}, out=tmp_path)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_lambdas_and_partials_are_told_apart(tmp_path):
    def say(observation, info, word):
        return word

    pairs = [
        (lambda observation, info: "up", lambda observation, info: "stop"),
        (functools.partial(say, word="up"), functools.partial(say, word="stop")),
    ]
    for number, (first, second) in enumerate(pairs):
        for _ in range(2):
            evaluate(Count(), first, out=tmp_path / str(number))
        with pytest.raises(UsageError, match=r"holds a run with another .*agent"):
            evaluate(Count(), second, out=tmp_path / str(number))


def test_a_folder_of_other_files_or_in_use_is_refused(tmp_path):
    (tmp_path / "episodes.jsonl").write_text("mine")
    with pytest.raises(UsageError, match="holds other files"):
        evaluate(Count(), Coin, out=tmp_path)
    assert lines(tmp_path) == b"mine"

    started, release = threading.Event(), threading.Event()

    def waiting(observation, info):
        started.set()
        release.wait(30)
        return "stop"

    first = threading.Thread(target=evaluate, args=(Count(), waiting), kwargs={"out": tmp_path / "run"})
    first.start()
    started.wait(30)
    try:
        with pytest.raises(UsageError, match="another process is writing"):
            evaluate(Count(), waiting, out=tmp_path / "run")
    finally:
        release.set()
        first.join()


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "run.json").write_text('{"format": 99}')
    with pytest.raises(DataError, match="format 99, which needs a newer agentbench"):
        Run.open(tmp_path)


def test_any_text_survives_storage(tmp_path):
    evaluate(Count(), lambda observation, info: "北京\u2028\ud800\x00\n", limit=1, out=tmp_path)
    (record,) = Run.open(tmp_path).episodes()
    assert record.actions == ["北京\u2028\ud800\x00\n"] * 6


def test_workers_take_a_lambda_and_give_the_same_file(tmp_path):
    for workers in (1, 2):
        evaluate(
            "searchqa",
            lambda text, _: f"<search>{text[-30:]}</search>",
            limit=20,
            workers=workers,
            out=tmp_path / str(workers),
        )
    assert lines(tmp_path / "1") == lines(tmp_path / "2")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"agent": "heurstic"}, "did you mean 'heuristic'"),
        ({"agent": "hf"}, "write this agent as hf:MODEL"),
        ({"agent": "oracle:x"}, "is a built-in agent's name"),
        ({"agent": "no_such_module:agent"}, "cannot import 'no_such_module'"),
        ({"agent": "tests.toy:nothing"}, "has no 'nothing'"),
        ({"agent": 3}, "is no agent"),
        ({"agent": lambda observation: "up"}, r"cannot be called with \(observation, info\)"),
        ({"agent": solve, "agent_options": {"speed": 1}}, "speed"),
        ({"agent_options": {"speed": 1}}, "speed"),
        ({"agent": "random", "agent_options": {"speed": 1}}, "no option 'speed'"),
        ({"agent": type("Short", (), {"act": lambda self, turns: ["up"]})}, "one action for each turn"),
        ({"limit": 0}, "limit must be"),
        ({"repeats": 1.5}, "repeats must be"),
        ({"workers": 0}, "workers must be"),
        ({"tasks": ["t1", "t1"]}, "listed twice"),
        ({"tasks": ["t99"]}, "no task 't99'"),
        ({"env_options": {"size": 3}}, "already made"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(UsageError, match=message):
        evaluate(**{"env": Count(), "agent": Coin, **arguments})


def test_recorded_actions_reproduce_a_run_and_gaps_are_errors(tmp_path):
    first = evaluate(Count(), Coin, repeats=2, out=tmp_path / "run")
    again = evaluate(Count(), f"actions:{tmp_path}/run/episodes.jsonl", repeats=2)
    assert list(again.episodes()) == list(first.episodes())

    file = tmp_path / "actions.csv"
    file.write_text('Task;Actions\r\nt0;"[""up"", ""stop""]"\r\n\r\nt1;"[""up""]"\r\n', encoding="utf-8-sig")
    outcomes = [(each.score, each.error) for each in evaluate(Count(), f"actions:{file}", limit=3).episodes()]
    assert outcomes == [
        (1, None),
        (None, "DataError: actions.csv runs out of actions before the episode is over"),
        (None, "DataError: actions.csv has no row for this task and repeat"),
    ]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"task": "t99", "actions": []}, "no task 't99'"),
        ({"actions": []}, "has no 'task'"),
        ({"task": "t1", "actions": "up"}, "'actions' must be a JSON list"),
        ({"task": "t0", "repeat": 0, "actions": []}, "repeat 0 of the task 't0' is given twice"),
        ({"task": "t1", "repeat": -1, "actions": []}, "'repeat' must be"),
    ],
)
def test_a_bad_row_of_actions_is_named(tmp_path, row, message):
    (tmp_path / "a.jsonl").write_text('{"task": "t0", "actions": []}\n' + json.dumps(row))
    with pytest.raises(DataError, match=f"a.jsonl, row 2: {message}"):
        evaluate(Count(), f"actions:{tmp_path}/a.jsonl")


def test_the_random_agent_draws_admissible_actions():
    actions = Counter(action for each in evaluate(Count(size=200), "random").episodes() for action in each.actions)
    assert set(actions) == {"up", "stop"}
    assert 0.4 < actions["up"] / actions.total() < 0.6


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"score": 0.0}, "its score is 1.0"),
        ({"actions": ["up", "up", "up"]}, "turn 3 gives another reward"),
        ({"actions": ["up", 1, "stop"]}, "at turn 2, an action"),
        ({"actions": ["up"]}, "differ in number"),
        ({"actions": ["up"], "rewards": [0.0], "valid": [True]}, "not over after turn 1"),
        ({"task": "t5"}, "another digest"),
    ],
)
def test_replay_notices_a_changed_record(change, message):
    (record,) = evaluate(Count(), solve, tasks=["t1"]).episodes()
    assert replay(Count(), record).observation == "at 2 of 2"
    with pytest.raises(DataError, match=message):
        replay(Count(), record.model_copy(update=change))


def test_an_agents_own_parameter_wins_over_the_chat_option_of_its_name():
    run = evaluate(Count(), lambda text, info, window: str(window), agent_options={"window": 7, "system": "Hi"})
    chat = run.configuration.environments[Count.id].chat
    assert (next(run.episodes()).actions[0], chat["window"], chat["system"]) == ("7", None, "Hi")


def test_a_batch_that_fails_only_as_a_whole_is_reported():
    class Single:
        def act(self, turns):
            (turn,) = turns
            return [solve(turn.observation, turn.info)]

    with pytest.warns(UserWarning, match="a batch failed with ValueError"):
        assert evaluate(Count(), Single).complete


def test_a_malformed_reply_is_an_error_with_a_traceback(caplog):
    summary = evaluate(Count(), lambda observation, info: Reply("up", prompt_tokens=None)).summary
    assert summary.common_errors == {"TypeError: a Reply's token counts must be integers": 12}
    assert caplog.text.count("in <lambda>\n    summary =") == 1


def test_side_by_side_a_slow_episode_holds_up_no_other_and_an_interrupt_waits_for_none(tmp_path):
    release = threading.Event()

    def agent(observation, info):
        if info["task"] == "t0":
            release.wait(60)
        if info["task"] == "t9":
            raise KeyboardInterrupt
        return solve(observation, info)

    agent.concurrency = 2
    with pytest.raises(KeyboardInterrupt):
        evaluate(Count(), agent, out=tmp_path)
    assert [record.task for record in Run.open(tmp_path).episodes()] == [f"t{n}" for n in range(1, 9)]
    release.set()


def test_threads_and_workers_give_the_same_episodes():
    agent = Coin()
    agent.concurrency = 2
    runs = [evaluate(Count(size=30), each, workers=workers) for each, workers in ((Coin, 1), (agent, 1), (agent, 2))]
    assert list(runs[0].episodes()) == list(runs[1].episodes()) == list(runs[2].episodes())

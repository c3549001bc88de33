"""A scripted model on loopback plays the same episodes through Inspect as through `evaluate`."""

import contextlib
import json
import os
import runpy
import subprocess
import sys
import threading
from collections import Counter

import pytest

import agentbench
from agentbench import DataError, Episode, UsageError
from agentbench.core import registry
from agentbench.core.text_env import TextEnv
from agentbench.integrations.inspect import export_actions, make_task
from agentbench.rollout.tasks import make_env
from tests.conftest import ROOT
from tests.servers import serve
from tests.toy import Count, solve

pytestmark = pytest.mark.slow

MODEL = "openai-api/local/m"
EPISODE = "agentbench:episode"

# Inspect's command line. It refuses any other address than the test's server, and notes what is written elsewhere.
WATCHED = """
import atexit, os, sys
folder, port, strays = os.getcwd(), int(sys.argv.pop(1)), []

def watch(event, given):
    if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname"):
        address = given[1] if event in ("socket.connect", "socket.sendto") else given
        if tuple(address[:2]) not in (("127.0.0.1", port), (b"127.0.0.1", port)):
            strays.append(address)
            raise OSError("only the test's server may be reached")
    writes = event in ("os.mkdir", "sqlite3.connect") or (event == "open" and given[2] & (os.O_WRONLY | os.O_RDWR))
    if writes and not isinstance(given[0], int):
        path = os.path.abspath(os.fsdecode(given[0]))
        if not (path.startswith(folder) or path == os.devnull or os.path.isdir(path)):
            strays.append(path)

sys.addaudithook(watch)
atexit.register(lambda: print("strays:", strays))
from inspect_ai._cli.main import main
main()
"""


def inside(folder):
    places = {"XDG_DATA_HOME": "data", "XDG_CACHE_HOME": "cache", "INSPECT_LOG_DIR": "logs"}
    return {name: str(folder / place) for name, place in places.items()} | {"LOCAL_API_KEY": "none"}


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, value in (inside(tmp_path) | {"INSPECT_DISPLAY": "none"}).items():
        monkeypatch.setenv(name, value)


def completion(text, ending="stop"):
    choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": ending}
    usage = {"prompt_tokens": 3, "completion_tokens": 2, "total_tokens": 5}
    return {"id": "1", "object": "chat.completion", "created": 0, "model": "m", "choices": [choice], "usage": usage}


@contextlib.contextmanager
def scripted(game, tasks):
    """A server that knows only the prompts of these tasks. It wins two in three, and writes past the stop string."""
    script, requests = {}, []
    for number, task in enumerate(game.task_ids[:tasks]):
        episode = Episode(game, task)
        while not episode.done:
            game.restore(episode.snapshots[-1])
            action = "dance" if number % 3 == 2 else game.oracle_action()
            text = f"<think>Well.</think>{game.chat.text(agentbench.Reply(action))}"
            text = script.setdefault(json.dumps(episode.messages()), text + " and on" * game.chat.has_stop(text))
            episode.step(agentbench.Reply(game.chat.action(text), text=text))

    def answer(request):
        requests.append(request.json)
        messages = [{"role": each["role"], "content": each["content"]} for each in request.json["messages"]]
        request.send(completion(script.get(json.dumps(messages), "a prompt that is not in the script")))

    with serve(answer) as url:
        yield url, requests


def run_inspect(task, url, **options):
    import inspect_ai

    (log,) = inspect_ai.eval(task, model=MODEL, model_base_url=url, ctl_server=False, max_retries=0, **options)
    return log


def assert_same(log, run):
    assert log.status == "success", log.error
    played = {(each.id, each.epoch - 1): each.store[EPISODE] for each in log.samples}
    assert {key: (each["digest"], each["actions"]) for key, each in played.items()} == {
        (each.task, each.repeat): (each.digest, each.actions) for each in run.episodes()
    }
    assert [each.name for each in log.results.scores] == ["success", "score"]
    for result in log.results.scores:
        groups = {"mean": run.summary, **{f"grouped_{kind}": each for kind, each in run.summary.by_type.items()}}
        expected = {name: getattr(scores, result.name).mean for name, scores in groups.items()}
        assert {name: each.value for name, each in result.metrics.items() if name != "stderr"} == pytest.approx(
            expected
        )


@pytest.mark.parametrize(
    ("name", "arguments", "chat"),
    [
        ("searchqa", {"top_k": 1}, {}),
        ("searchqa", {}, {"layout": "continue"}),
        ("textcraft", {"depth": 1, "max_turns": 6}, {"layout": "rebuild", "window": 2}),
        ("alfworld", {"max_turns": 7}, {"system": "Be brief."}),
        ("webshop", {"max_turns": 6}, {}),
    ],
)
def test_inspect_and_evaluate_send_the_same_prompts_and_agree(name, arguments, chat):
    game = make_env(name, arguments)
    game.chat = game.chat.replace(**{"layout": "turns", **chat})
    with scripted(game, 3) as (url, requests):
        log = run_inspect(make_task(name, limit=3, **arguments, **chat), url)
        half = len(requests)
        options = {"base_url": url, **chat}
        run = agentbench.evaluate(name, "openai:m", env_options=arguments, agent_options=options, limit=3)
    assert_same(log, run)
    assert 0 < run.summary.success.mean < 1
    theirs, ours = (Counter(json.dumps(r, sort_keys=True) for r in part) for part in (requests[:half], requests[half:]))
    assert theirs == ours


def test_epochs_run_side_by_side_on_one_environment_and_their_actions_replay(tmp_path):
    everyone = threading.Barrier(16, timeout=60)

    def answer(request):
        messages = request.json["messages"]
        if len(messages) == 1:
            everyone.wait()
        seen = messages[-1]["content"].split("\n")[-1]
        request.send(completion(f"<do>{'stop' if seen == 'at 2 of 4' else solve(seen, {})}</do>"))

    with serve(answer) as url:
        log = run_inspect(make_task(Count(), limit=8), url, epochs=2, max_connections=16)
    assert export_actions(log, tmp_path / "actions.jsonl") == 16
    run = agentbench.evaluate(Count(), f"actions:{tmp_path}/actions.jsonl", limit=8, repeats=2)
    assert_same(log, run)
    assert {kind: each.success.mean for kind, each in run.summary.by_type.items()} == {"even": 1, "odd": 0.5}
    with pytest.raises(UsageError, match="is the log itself"):
        export_actions(log.location, log.location)
    assert export_actions(log, tmp_path / "actions.jsonl") == 16
    (tmp_path / "mine.jsonl").write_text('{"task": "t0", "actions": []}\n')
    with pytest.raises(UsageError, match="exists and is not"):
        export_actions(log, tmp_path / "mine.jsonl")


def test_a_full_context_drops_old_turns_and_a_refusal_is_an_error_not_a_loss():
    def answer(request):
        messages = request.json["messages"]
        seen = messages[-1]["content"].split("\n")[-1]
        if len(messages) > 3 or seen.endswith("of 2"):
            request.send({"error": {"message": "too long", "code": "context_length_exceeded"}}, status=400)
        else:
            ending = "content_filter" if seen.endswith("of 1") else "stop"
            request.send(completion(f"<do>{solve(seen, {})}</do>", ending))

    with serve(answer) as url:
        log = run_inspect(make_task(Count(), tasks=["t0", "t1", "t3"]), url, fail_on_error=False)
    refused, overlong, long = log.samples
    assert "content_filter" in refused.error.message
    assert "do not fit the server's context" in overlong.error.message
    assert long.store[EPISODE]["actions"] == ["up", "up", "up", "up", "stop"]
    assert (log.results.completed_samples, log.results.scores[0].metrics["mean"].value) == (1, 1)


@pytest.mark.parametrize("limit", [{"token_limit": 12}, {"message_limit": 5}])
def test_an_episode_that_a_limit_of_inspects_ends_is_an_error_and_no_loss(limit):
    with scripted(Count(), 4) as (url, _):
        log = run_inspect(make_task(Count(), tasks=["t3"]), url, **limit)
    (sample,) = log.samples
    assert (log.status, bool(sample.scores)) == ("error", False)
    assert "one of Inspect's limits ended the episode" in sample.error.message


def with_message(ending="stop", **fields):
    body = completion(None, ending)
    body["choices"][0]["message"] |= fields
    return body


def with_call(action):
    function = {"name": "act", "arguments": json.dumps({"command": action})}
    return with_message("tool_calls", tool_calls=[{"id": "x", "type": "function", "function": function}])


def played_by(reply, chat=None, **options):
    """The sample of a model that answers the right action with `reply(action)`, and the requests that it got."""
    requests = []

    def answer(request):
        requests.append(request.json)
        request.send(reply(solve(request.json["messages"][-1]["content"].split("\n")[-1], {})))

    with serve(answer) as url:
        (sample,) = run_inspect(make_task(Count(), tasks=["t1"], **(chat or {})), url, **options).samples
    return sample, requests


@pytest.mark.parametrize(
    ("chat", "reply"),
    [
        ({}, lambda action: completion(f"<think>Not <do>wait</do>.</think><do>{action}</do>")),
        ({}, lambda action: completion(f"Not <do>wait</do>.</think><do>{action}</do>")),
        ({}, lambda action: with_message(content=f"<do>{action}</do>", reasoning_content="Not <do>wait</do>.")),
        ({"chat": "react"}, lambda action: completion(f"Thought: Hm.\nAction: {action}\nObservation: at 9")),
    ],
    ids=["inline", "opened by the template", "in a field", "react"],
)
def test_every_form_of_a_reply_gives_the_same_actions(chat, reply):
    sample, _ = played_by(reply, chat)
    assert sample.store[EPISODE]["actions"] == ["up", "up", "stop"]


def test_tools_are_offered_and_each_call_is_answered_by_the_environment():
    sample, requests = played_by(with_call, {"chat": "tools"})
    assert sample.store[EPISODE]["actions"] == ["up", "up", "stop"]
    (tool,) = requests[0]["tools"]
    assert (tool["function"]["name"], tool["function"]["parameters"]["required"]) == ("act", ["command"])
    _, said, result = requests[1]["messages"]
    assert (result["role"], result["content"]) == ("tool", "at 1 of 2")
    assert result["tool_call_id"] == said["tool_calls"][0]["id"]
    assert json.loads(said["tool_calls"][0]["function"]["arguments"]) == {"command": "up"}


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (with_call, "it was offered none"),
        (lambda _: completion("<do>", "insufficient_system_resource"), "ended the reply with 'unknown'"),
        (lambda _: completion("<think>Hm", "length"), "default max_tokens=500"),
        (lambda _: with_message("length", reasoning_content="Hm"), "default max_tokens=500"),
    ],
)
def test_a_reply_that_says_nothing_of_the_model_is_an_error(reply, message):
    assert message in played_by(reply)[0].error.message


def test_reasoning_that_a_template_opened_fills_the_default_limit_too():
    def answer(request):
        is_aside = "1 + 1" in request.json["messages"][0]["content"]
        request.send(completion("Easy.</think>2") if is_aside else completion("Hm, so", "length"))

    with serve(answer) as url:
        (sample,) = run_inspect(make_task(Count(), tasks=["t1"]), url).samples
    assert "default max_tokens=500" in sample.error.message


def test_reasoning_that_fills_a_chosen_limit_costs_the_turn():
    sample, requests = played_by(lambda _: completion("<think>Hm", "length"), max_tokens=500)
    assert (sample.scores["outcome"].value["success"], len(requests)) == (0, 6)


def test_the_command_line_finds_the_task_and_stays_in_its_folder(tmp_path):
    from inspect_ai.log import read_eval_log

    arguments = {"depth": 1, "max_turns": 5, "split": "dev"}
    own = {"PYTHONDONTWRITEBYTECODE": "1", "AGENTBENCH_CACHE": str(tmp_path / "cache"), "TMPDIR": str(tmp_path)}
    with scripted(make_env("textcraft", arguments), 3) as (url, _):
        words = f"eval agentbench/textcraft --model {MODEL} --model-base-url {url} --limit 3 --epochs 2".split()
        words += [word for name, value in arguments.items() for word in ("-T", f"{name}={value}")]
        command = [sys.executable, "-c", WATCHED, url.rpartition(":")[2], *words]
        done = subprocess.run(command, env=os.environ | own, capture_output=True, text=True, check=False)
        options = {"env_options": arguments, "agent_options": {"base_url": url}, "limit": 3, "repeats": 2}
        run = agentbench.evaluate("textcraft", "openai:m", **options)
    assert (done.returncode, done.stdout.strip()) == (0, "strays: []"), done.stderr
    (path,) = (tmp_path / "logs").glob("*.eval")
    log = read_eval_log(path)
    assert (log.eval.task, log.eval.task_args) == ("agentbench/textcraft", arguments)
    assert_same(log, run)
    assert list((tmp_path / "data" / "inspect_ai" / "traces").iterdir())


def test_tasks_that_differ_in_anything_have_different_names():
    changes = ({}, {"max_turns": 4}, {"window": 1}, {"limit": 2}, {})
    names = [make_task("textcraft", **{"limit": 1, **change}).name for change in changes]
    assert (len(set(names)), names[-1]) == (4, names[0])


def test_every_text_environment_is_a_task_whose_mistakes_are_one_line():
    from inspect_ai._util.error import PrerequisiteError

    from agentbench.integrations.inspect.tasks import NAMES

    entries = [entry for entry in agentbench.list_envs() if entry.installed]
    assert set(NAMES) == {entry.name for entry in entries if issubclass(registry.env_class(entry.id), TextEnv)}
    with scripted(Count(), 0) as (url, _):
        assert run_inspect("agentbench/textcraft", url, task_args={"limit": 1, "max_turns": 1}).status == "success"
        with pytest.raises(PrerequisiteError, match="no option 'dept'; did you mean 'depth'"):
            run_inspect("agentbench/textcraft", url, task_args={"dept": 1})


def test_the_example_gives_one_figure_twice(tmp_path, monkeypatch, capsys):
    with scripted(make_env("textcraft", {}), 2) as (url, _):
        monkeypatch.setattr(sys, "argv", ["inspect_textcraft.py", MODEL, "--base-url", url, "--tasks", "2"])
        runpy.run_path(str(ROOT / "examples" / "inspect_textcraft.py"))
    assert "success by Inspect: 1.000, by replay: 1.000" in capsys.readouterr().out
    assert agentbench.Run.open(tmp_path / "runs" / "inspect" / "run").complete
    panel = agentbench.evaluate("text", "actions:runs/inspect/actions.jsonl", panels=["textcraft"], limit=2)
    assert [episode.success for episode in panel.episodes()] == [True, True]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: make_task("knapsack", limit=1), UsageError, "needs a text environment"),
        (lambda: make_task("textcraft", layout="turn"), UsageError, "did you mean 'turns'"),
        (lambda: make_task(Count(), size=3), UsageError, "'size' is no option of the chat layer"),
        (lambda: make_task(Count(), tasks=["t99"]), UsageError, "no task 't99'"),
        (lambda: export_actions("missing.eval", "out.jsonl"), DataError, "missing.eval: cannot be read"),
        (lambda: export_actions(__file__, "out.jsonl"), DataError, "cannot be read as a log"),
    ],
)
def test_mistakes_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_without_the_extra_the_error_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "inspect_ai", None)
    for call in (lambda: make_task("textcraft"), lambda: export_actions("a.eval", "b.jsonl")):
        with pytest.raises(UsageError, match=r'needs the inspect extra.*"\.\[inspect\]"'):
            call()

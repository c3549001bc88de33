"""Resuming never mixes two agents unnoticed, and a run that is incomplete has no score."""

import json
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from agentbench import Reply, Run, UsageError, compare, evaluate, submit
from agentbench.cli import main
from tests.evaluation.test_secrets import SUITE
from tests.servers import serve
from tests.toy import Count, solve

AGENT = """
import importlib, pathlib
import eager_part

def play(observation, info):
    import lazy_part.inner
    importlib.import_module("computed" + "_part")
    if info["task"] == "t5" and pathlib.Path("down").exists():
        raise RuntimeError("down")
    return "stop"
"""
FILES = ("my_agent.py", "eager_part.py", "lazy_part/inner.py", "computed_part.py")


def forget():
    """Unload the project's modules, as a new process would find them."""
    for name in ("my_agent", "eager_part", "lazy_part", "lazy_part.inner", "computed_part"):
        sys.modules.pop(name, None)


def edit(file):
    Path(file).write_text(Path(file).read_text() + "EDITED = True\n")
    forget()


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A working directory with an agent that fails one task while the file `down` exists."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("lazy_part").mkdir()
    for file in (*FILES, "down"):
        Path(file).write_text(AGENT if file == "my_agent.py" else "")
    Path("suite.toml").write_text(SUITE)
    yield
    forget()


def as_first_release(folder, **settings):
    """Take out of a run what the first release did not record, and give it the settings as that stored them."""
    file = json.loads((folder / "run.json").read_text())
    del file["origin"]
    file["configuration"]["agent"]["settings"] |= settings
    for name, env in file["configuration"]["environments"].items():
        del env["chat"]["think_tag"]
        file["summary"][name] |= file["summary"][name].pop("partial", {}).get("scored_only", {})
    (folder / "run.json").write_text(json.dumps(file))


@pytest.mark.parametrize("file", FILES)
def test_an_edit_is_refused_and_leaves_the_run_untouched(project, file):
    evaluate(Count(), "my_agent:play", out="run")
    forget()
    evaluate(Count(), "my_agent:play", out="run")
    before = {path: path.read_bytes() for path in Path("run").iterdir()}
    edit(file)
    name = "the agent's code" if file == "my_agent.py" else file.removesuffix(".py").replace("/", ".")
    with pytest.raises(UsageError, match=f"{name}.*--allow-mixed"):
        evaluate(Count(), "my_agent:play", out="run")
    assert {path: path.read_bytes() for path in Path("run").iterdir()} == before


@pytest.mark.slow
def test_a_module_that_only_workers_load_counts(project):
    evaluate(Count(), "my_agent:play", out="run", workers=2)
    assert "computed_part" not in sys.modules
    edit("computed_part.py")
    with pytest.raises(UsageError, match="the module computed_part"):
        evaluate(Count(), "my_agent:play", out="run")


def test_a_module_that_cannot_be_found_ahead_is_checked_once_it_is_loaded(project):
    Path("extra").mkdir()
    Path("computed_part.py").rename("extra/computed_part.py")
    Path("my_agent.py").write_text(
        AGENT.replace("    import lazy", "    import sys; sys.path.append('extra')\n    import lazy")
    )
    evaluate(Count(), "my_agent:play", out="run")
    sys.path[:] = [folder for folder in sys.path if folder != "extra"]
    edit("extra/computed_part.py")
    Path("down").unlink()
    with pytest.raises(UsageError, match="the module computed_part"):
        evaluate(Count(), "my_agent:play", out="run")
    sys.path_importer_cache.pop("extra", None)
    assert Run.open("run").summary.errors == 1


def test_without_a_folder_an_edited_agent_starts_anew(project):
    first = evaluate(Count(), "my_agent:play", out_root="runs")
    edit("computed_part.py")
    second, third = (evaluate(Count(), "my_agent:play", out_root="runs") for _ in range(2))
    assert first.path != second.path == third.path


def test_a_run_without_any_score_takes_the_mended_agent(project):
    evaluate(Count(), "my_agent:play", tasks=["t5"], out="run")
    edit("my_agent.py")
    Path("down").unlink()
    run = evaluate(Count(), "my_agent:play", tasks=["t5"], out="run")
    assert (run.complete, run.mixed) == (True, [])


def test_the_flag_marks_the_run_for_good(project, capsys):
    command = ["eval", "suite.toml", "--agent", "my_agent:play", "--out", "run"]
    assert main(command) == 0
    edit("eager_part.py")
    assert (main(command), main([*command, "--allow-mixed"])) == (2, 0)
    capsys.readouterr()
    assert main(command) == 0
    assert "MIXED AGENTS" in capsys.readouterr().out
    run = Run.open("run")
    assert (run.mixed, "mixed agents" in repr(run)) == (["the module eager_part"], True)
    assert any(note.startswith("MIXED AGENTS: run ") for note in compare(run, evaluate("suite.toml", "random")).notes)
    with pytest.raises(UsageError, match="mixes agents that differ in the module eager_part"):
        submit(run, name="Mine", out="entry.json.gz", suite="suite.toml")
    with pytest.raises(UsageError, match="seed 0, not 1"):
        evaluate("suite.toml", "my_agent:play", seed=1, out="run", allow_mixed=True)


class Holder:
    def __init__(self, held, settings=None):
        self.held, self.settings = held, settings

    def act(self, turns):
        return [Reply(turn.chat.action("stop"), text="stop") for turn in turns]


def closure(word):
    return lambda *_: word


def in_notebook(source):
    cell = {"__name__": "__main__"}
    exec(compile(source, "<cell>", "exec"), cell)
    return cell["play"]


@pytest.mark.parametrize(
    "make",
    [
        lambda n: {"agent": closure(f"word {n}")},
        lambda n: {"agent": Holder({"chance": n})},
        lambda n: {"agent": Holder(np.full(3, n))},
        lambda n: {"agent": Holder(object(), {"checkpoint": n})},
        lambda n: {"agent": in_notebook(f"def play(observation, info): return 'up' * {n}")},
        lambda n: {"agent": in_notebook(f"N = {n}\ndef word(): return 'up' * N\ndef play(*_): return word()")},
        lambda n: {"agent": Holder(0), "agent_options": {"parser": closure(f"word {n}")}},
        lambda n: {"agent": Holder(0), "agent_options": {"parser": [lambda text: text, lambda text: text[1:]][n]}},
    ],
)
def test_agents_and_parsers_of_one_name_are_told_apart_by_what_they_hold(tmp_path, make):
    for _ in range(2):
        evaluate(Count(), **make(0), limit=1, out=tmp_path)
    with pytest.raises(UsageError, match="--allow-mixed"):
        evaluate(Count(), **make(1), limit=1, out=tmp_path)


def test_a_parser_s_module_counts_and_a_run_with_a_lambda_replays(project):
    Path("eager_part.py").write_text("def parse(text): return text\n")
    evaluate(Count(), "oracle", agent_options={"parser": "eager_part:parse"}, out="run")
    edit("eager_part.py")
    with pytest.raises(UsageError, match="the module eager_part"):
        evaluate(Count(), "oracle", agent_options={"parser": "eager_part:parse"}, out="run")
    run = evaluate("textcraft", Holder(0), agent_options={"parser": lambda text: text}, limit=1)
    assert run.game("agentbench/TextCraft-v0").chat.parser is not None


def test_working_state_makes_no_other_agent_and_what_cannot_be_read_is_named(tmp_path):
    calls = 0

    def counting(observation, info):
        nonlocal calls
        calls += 1
        return "stop"

    for _ in range(2):
        evaluate(Count(), counting, out=tmp_path / "a")
    assert calls == 12
    evaluate(Count(), Holder(np.random.default_rng(0)), out=tmp_path / "b")
    with pytest.warns(UserWarning, match="12 earlier episodes are kept, although the agent holds objects") as caught:
        evaluate(Count(), Holder(np.random.default_rng(1)), out=tmp_path / "b")
    assert caught[0].filename == __file__


def test_what_an_agent_changes_while_it_plays_makes_no_other_agent(tmp_path):
    memory = {"word": "stop"}

    def remembering(observation, info):
        memory["last"] = info["task"]
        return memory["word"]

    for _ in range(3):
        assert evaluate(Count(), remembering, out=tmp_path).complete
    memory["word"] = "up"
    with pytest.raises(UsageError, match="the agent's values"):
        evaluate(Count(), remembering, out=tmp_path)


@pytest.mark.parametrize("agent", ["play", "Player"])
@pytest.mark.parametrize("module", ["my_agent", "eager_part"])
def test_a_module_s_constant_counts_and_stays_out_of_errors(project, agent, module):
    Path("eager_part.py").write_text("WORD = 'sword-fish'")
    Path("my_agent.py").write_text(
        "import eager_part\nWORD = 'open-sesame'\n"
        "def play(_, info):\n    assert info['task'] != 't5', WORD + ' ' + eager_part.WORD\n    return 'stop'\n"
        "class Player:\n    def act(self, turns): return [play(None, turn.info) for turn in turns]\n"
    )
    run = evaluate(Count(), f"my_agent:{agent}", out="run")
    assert [episode.error for episode in run.episodes() if episode.error] == ["AssertionError: *** ***"]
    sys.modules[module].WORD = "other"
    with pytest.raises(UsageError, match="the agent's values"):
        evaluate(Count(), f"my_agent:{agent}", out="run")


def test_a_script_may_change_around_its_agent(project):
    script = "import agentbench\ndef play(*_): return {!r}\nagentbench.evaluate('textcraft', play, limit=1, out='r')\n"

    def run(text):
        Path("script.py").write_text(text)
        runpy.run_path("script.py", run_name="__main__")

    run(script.format("look"))
    run(script.format("look") + "print('done')")
    with pytest.raises(UsageError, match="the agent's code"):
        run(script.format("inventory"))


def test_another_server_is_refused_and_an_old_run_says_how_to_go_on(tmp_path):
    def answer(request):
        request.send({"choices": [{"message": {"content": "<do>stop</do>"}, "finish_reason": "stop"}]})

    def play(url, **options):
        return evaluate(Count(), "openai:m", agent_options={"base_url": url, **options}, limit=1, out=tmp_path)

    with serve(answer) as one, serve(answer) as other:
        play(f"{one}/a")
        play(f"{one}/a/".replace("://", "://me:password@"))
        for url in (f"{other}/a", f"{one}/b"):
            with pytest.raises(UsageError, match=f"holds a run with the server {one}"):
                play(url)
        as_first_release(tmp_path)
        with pytest.raises(UsageError, match="pass --opt think_tag=null, or start anew"):
            play(one)
        with pytest.warns(UserWarning, match="their release did not record"):
            assert play(one, think_tag=None).mixed == []
        with pytest.raises(UsageError, match="holds a run with the server"):
            play(other, think_tag=None)


def fails_when_long(observation, info, **_):
    if info["turn"] == 3:
        raise RuntimeError("too long")
    return "stop" if info["task"] == "t0" else solve(observation, info)


def test_an_old_run_resumes_with_the_options_that_it_stored_and_loses_their_text(tmp_path):
    options = {"word": "swordfish", "api_key": "k", "url": "http://me:pw@127.0.0.1/x?y"}
    evaluate(Count(), fails_when_long, agent_options=options, out=tmp_path)
    as_first_release(tmp_path, word="swordfish", api_key="(hidden)", url="http://127.0.0.1/x")
    with pytest.raises(UsageError, match="another agent option word"):
        evaluate(Count(), fails_when_long, agent_options=options | {"word": "other"}, out=tmp_path)
    with pytest.warns(UserWarning, match="their release did not record"):
        evaluate(Count(), fails_when_long, agent_options=options, out=tmp_path)
    assert "swordfish" not in (tmp_path / "run.json").read_text()


@pytest.mark.parametrize("is_old", [False, True])
def test_an_incomplete_run_has_bounds_and_no_score(tmp_path, is_old):
    evaluate(Count(), fails_when_long, repeats=2, out=tmp_path)
    if is_old:
        as_first_release(tmp_path)
    else:
        assert json.loads((tmp_path / "run.json").read_text())["summary"][Count.id]["score"] is None
    run = Run.open(tmp_path)
    summary = run.summary
    assert (summary.score, summary.success, summary.pass_at, summary.errors) == (None, None, {}, 12)
    assert {(each.score, each.success) for each in summary.by_type.values()} == {(None, None)}
    assert summary.partial.success_bounds == (5 / 12, 11 / 12)
    assert summary.partial.scored_only.success.mean == 5 / 6
    assert "no score, incomplete" in repr(run)
    with pytest.raises(UsageError, match="is incomplete, as 12 episodes"):
        compare(run, evaluate(Count(), solve))


def test_the_table_of_an_incomplete_run_has_no_figure(project, capsys):
    second_fails = "seen = set()\ndef play(_, info):\n    seen.add(info['task'])\n    return {1: 'x'}[len(seen)]"
    Path("my_agent.py").write_text(second_fails)
    Path("suite.toml").write_text("mean = true\n" + SUITE)
    for target in (["textcraft", "--limit", "2"], ["suite.toml"]):
        forget()
        assert main(["eval", *target, "--agent", "my_agent:play"]) == 1
        printed = capsys.readouterr()
        assert "INCOMPLETE" in printed.out
        assert "0.000" not in printed.out
        assert "success lies between 0.000 and 0.500" in printed.err


@pytest.mark.slow
def test_a_model_that_moved_on_the_hub_or_changed_on_disk_is_refused(tmp_path, monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    repository = tmp_path / "hub" / "models--me--tiny"
    for commit in ("a" * 40, "b" * 40):
        folder = shutil.copytree(
            Path(__file__).parent.parent / "stored/format1/model", repository / "snapshots" / commit
        )
    (repository / "refs").mkdir()

    def play(model, out):
        return evaluate(Count(max_turns=1), f"hf:{model}", agent_options={"max_tokens": 2}, limit=1, out=tmp_path / out)

    (repository / "refs" / "main").write_text("a" * 40)
    assert all(play(model, out).complete for model, out in [("me/tiny", "one"), (folder, "two")] * 2)
    (repository / "refs" / "main").write_text("b" * 40)
    with pytest.raises(UsageError, match=f"the commit {'a' * 40}, not {'b' * 40}"):
        play("me/tiny", "one")
    edit(folder / "chat_template.jinja")
    with pytest.raises(UsageError, match="the configuration and tokenizer"):
        play(folder, "two")
    weights = (folder / "model.safetensors").read_bytes()
    (folder / "model.safetensors").write_bytes(weights[:-4] + bytes(4))
    with pytest.raises(UsageError, match="agent option weights"):
        play(folder, "two")

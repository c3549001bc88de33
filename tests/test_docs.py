"""The code in the manual runs, its commands exist, and its links lead somewhere.

The word after a block's language says where it runs: `slow` with the slow tests, and `notest` nowhere, as it needs what
the tests lack. A block that starts with `# NAME.py` or `# NAME.toml` is saved as that file. Shell blocks run only in
the guides; elsewhere their `agentbench` commands are parsed.
"""

import functools
import itertools
import re
import runpy
import shlex
import sys
from pathlib import Path

import gymnasium
import pytest
import typer

import agentbench
from agentbench import cli, list_envs
from agentbench.baselines.credit.estimators import option_names
from agentbench.baselines.training.train import METHODS
from agentbench.core import registry
from agentbench.core.imports import is_import_string
from agentbench.evaluation.suites.builtin import find_builtin
from agentbench.rollout.resolve import AGENT_NAMES
from tests.conftest import ROOT

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(DOCS.rglob("*.md"))]
FENCE = re.compile(r"^```(\w*) ?(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
HEADINGS = "Task|Actions|Observations|Reward|Ending|Arguments|Data|Agents|Speed|Differences from upstream|Versions"


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


def blocks(page, marks):
    """The language and the code of each block that has one of these marks."""
    return [(language, code) for language, mark, code in FENCE.findall(page.read_text()) if mark in marks]


def shell_lines(code):
    return [words for line in code.replace("\\\n", " ").splitlines() if (words := shlex.split(line, comments=True))]


@pytest.fixture
def follow(tmp_path, monkeypatch):
    """Does what a page says, in an empty folder, and afterwards forgets the reader's modules and environments."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(registry, "_OWN_ENTRIES", {})
    saved = []

    def run(page, marks, command=cli.main):
        names = {"__name__": "example"}
        for language, code in blocks(page, marks):
            if file := re.match(r"# (\w+\.(?:py|toml))\n", code):
                saved.append(Path(file[1]))
                saved[-1].write_text(code)
                monkeypatch.syspath_prepend(tmp_path)  # This also clears the importer's caches.
            elif language == "python":
                exec(compile(code, page.name, "exec"), names)
            elif language == "sh" and page.parent.name == "guides":
                for program, *words in shell_lines(code):
                    if program == "export":
                        monkeypatch.setenv(*words[0].split("="))
                    else:
                        assert (program, command(words)) == ("agentbench", 0), words

    yield run
    for file in saved:
        sys.modules.pop(file.stem, None)
    for name in registry._OWN_ENTRIES:
        del gymnasium.registry[name]


@each([page for page in PAGES if page.parent.name == "guides" or "python" in dict(blocks(page, [""]))])
def test_a_pages_code_runs(page, follow):
    follow(page, [""])


@pytest.mark.slow
@each([page for page in PAGES if blocks(page, ["slow"])])
def test_a_pages_slow_code_runs(page, follow, monkeypatch):
    """The code is the page's, but trainings are cut short, and a tiny or a scripted model stands in for a real one."""
    text = "".join(code for _, code in blocks(page, ["slow"]))
    if "GRPOTrainer" in text:
        _shrink_trl(monkeypatch)
    if "inspect_ai" in text:
        _script_inspect(monkeypatch)
    if "agentbench train" in text or "agentbench.train" in text:
        _shrink_training(monkeypatch)

    def command(words):
        # The quick test has run this one, which starts four processes.
        return 0 if words[0] == "check" else cli.main([*words, *(["--limit", "2"] if words[0] == "eval" else [])])

    follow(page, ["", "slow"], command)


def _shrink_training(monkeypatch):
    from agentbench.baselines.training import train as trainer

    def train(method, env, *, options=None, minutes=None, whole=trainer.train, **others):
        few = {"updates": 1, "tasks": 1, "group_size": 2, "dev_tasks": 2, "max_tokens": 4}
        few |= {} if others.get("model") else {"warm_steps": 1}
        return whole(method, env, options={**(options or {}), **few}, **others)

    monkeypatch.setattr(trainer, "train", train)
    monkeypatch.setattr(agentbench, "train", train)


def _shrink_trl(monkeypatch):
    import trl

    from tests.integrations.test_trl import tiny

    for part in tiny():
        part.save_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")  # A folder goes before the hub's model.
    few = {"max_steps": 1, "num_generations": 2, "per_device_train_batch_size": 2, "use_cpu": True, "bf16": False}
    whole = trl.GRPOConfig
    monkeypatch.setattr(
        trl, "GRPOConfig", lambda out, **given: whole(out, **given | few | {"max_completion_length": 8})
    )
    monkeypatch.setenv("TRL_EXPERIMENTAL_SILENCE", "1")


def _script_inspect(monkeypatch):
    import inspect_ai
    from inspect_ai.model import ModelOutput, ModelUsage, get_model

    def reply(*_):
        output = ModelOutput.from_content("mock", "<action>inventory</action>")
        return output.model_copy(update={"usage": ModelUsage(input_tokens=1, output_tokens=1, total_tokens=2)})

    def evaluate(task, *, model, whole=inspect_ai.eval, **given):
        logs = whole(task, model=get_model("mockllm/model", custom_outputs=reply), display="none", limit=1, **given)
        assert [log.status for log in logs] == ["success"]
        return logs

    monkeypatch.setenv("XDG_DATA_HOME", str(Path.cwd()))
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path.cwd()))
    monkeypatch.setattr(inspect_ai, "eval", evaluate)


@functools.cache
def command_line():
    return typer.main.get_command(cli.app)


def parse(words):
    """Read a command as the command line does, and look up what it names. The reader's own things are passed over."""
    command = command_line()
    while hasattr(command, "commands") and words[0] in command.commands:
        name, command, words = words[0], command.commands[words[0]], words[1:]
    assert not hasattr(command, "commands"), f"no command {words[0]}"
    given = command.make_context(name, list(words)).params
    if name == "compare":
        cli.compare._sides(given["words"])
    for env in filter(None, [given.get("env"), *(given.get("envs") or ())]):
        if entry := registry.lookup(env):
            if given.get("settings") and entry.installed:
                keys = {pair.partition("=")[0] for pair in given["settings"]}
                assert keys <= set(registry.env_class(env).Options.defaults()), f"no such argument of {env}"
        elif not env.startswith(("mylab/", "my_envs:")):
            assert find_builtin(env) if name == "eval" else env in gymnasium.registry, f"no environment {env}"
    if (agent := given.get("agent")) and not agent.startswith(("runs/", "agents:", "mine:")):
        kinds = [known.partition(":")[0] for known in (*AGENT_NAMES, *(["fumbler"] if name == "credit" else []))]
        assert agent.partition(":")[0] in kinds, f"no agent {agent}"
    if name == "train":
        assert given["method"] in METHODS or is_import_string(given["method"]), f"no method {given['method']}"
    for method in given.get("methods") or ():
        if not method.startswith("mine:"):
            option_names(method.partition(",")[0])


def commands(page):
    """What follows `agentbench` in each shell line that runs it, also through `-m` or after a variable."""
    for language, code in blocks(page, ["", "slow", "notest"]):
        for words in shell_lines(code) if language == "sh" else ():
            if "agentbench" in words:
                before, after = words[: words.index("agentbench")], words[words.index("agentbench") + 1 :]
                if before[-1:] == ["-m"] or all("=" in word for word in before):
                    yield list(itertools.takewhile(lambda word: word not in ("&", "&&", "|", ">"), after))


@each([page for page in PAGES if any(commands(page))])
def test_a_pages_commands_parse(page):
    for words in commands(page):
        parse(words)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("evaluate textcraft", "no command"),
        ("data fetch nq", "no command"),
        ("eval textcraft --agent random --limt 3", "No such option"),
        ("eval textcraf --agent random", "no environment"),
        ("eval textcraft --agent heuristc", "no agent"),
        ("eval textcraft --agent random --set dept=1", "no such argument"),
        ("train hop textcraft", "no method"),
        ("credit textcraft --method grop", "grop"),
        ("compare a --versus b", "no option"),
    ],
)
def test_a_wrong_command_would_be_noticed(line, message):
    with pytest.raises(Exception, match=message):
        parse(line.split())


def headings(page, marks="#+"):
    return re.findall(rf"^{marks} (.+)", FENCE.sub("", page.read_text()), re.MULTILINE)


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    if not (anchor and target.is_file()):
        return target.exists()
    return anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings(target)]


@each(PAGES)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    assert [link for link in re.findall(r"\]\((?!https?:)([^)]+)", prose) if not leads_somewhere(page, link)] == []
    assert {mark for _, mark, _ in FENCE.findall(page.read_text())} <= {"", "slow", "notest"}


@pytest.mark.parametrize("entry", list_envs(), ids=lambda entry: entry.name)
def test_every_environment_has_a_page_with_the_same_headings(entry):
    name = entry.family if entry.family != "meta" else entry.extra or entry.name.removeprefix("meta")
    assert headings(DOCS / f"{name}.md", "##") == HEADINGS.split("|")


def test_the_demo_ends_in_a_row_for_each_environment_and_agent(capsys):
    runpy.run_path(str(ROOT / "examples" / "demo.py"))
    rows = re.findall(r"^(\w+) +(\w+) +\d+ +[\d.]+ \[[\d.]+, [\d.]+\]", capsys.readouterr().out, re.MULTILINE)
    names = [entry.name for entry in list_envs() if not entry.extra]
    assert rows == [(name, agent) for name in names for agent in ("random", "heuristic", "oracle")]

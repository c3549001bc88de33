"""A run that cannot fit, and a disk that fills up, each give one line with the cause and the path."""

import contextlib
import errno
import os
import shutil
import sys
from pathlib import Path

import pytest

from agentbench import Run
from agentbench.cli import main

resource = pytest.importorskip("resource")

EXAMPLES = Path(__file__).parent.parent / "stored" / "format1"
TRAIN = "--opt updates=1 --opt tasks=1 --opt group_size=2 --opt max_tokens=4 --opt dev_tasks=1 --set max_turns=1"


@pytest.fixture(autouse=True)
def examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("run", "suite-run"):
        shutil.copytree(EXAMPLES / name, name)
    for name in ("suite.toml", "passages.jsonl"):
        shutil.copy(EXAMPLES / name, name)
    Path("entries").mkdir()
    shutil.copy(EXAMPLES / "entry.json.gz", "entries")
    # Python would keep a bytecode file that the limit has cut short.
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.setenv("MPLCONFIGDIR", str(tmp_path / "matplotlib"))


@contextlib.contextmanager
def room_for(size):
    """Let the system fail every write that takes a file beyond this size, as it does on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize(
    ("line", "size", "path"),
    [
        ("eval textcraft --agent random --limit 20 --out new", 100, "new/run.json"),
        ("eval textcraft --agent random --limit 20 --out new", 5000, "new/episodes.jsonl"),
        ("export run --out chat.jsonl", 100, "chat.jsonl"),
        ("view run", 100, "run/view.html"),
        ("submit suite-run --suite suite.toml --name Mine --out mine.json.gz", 100, "mine.json.gz"),
        ("board entries --suite suite.toml --out site", 100, "site"),
        ("data index passages.jsonl", 10, "cache"),
        pytest.param("check textcraft", 10, "request", marks=pytest.mark.slow),
        pytest.param("credit textcraft --method grpo --limit 1 --out report", 100, "report", marks=pytest.mark.slow),
        *(
            pytest.param(
                f"train grpo textcraft --model {EXAMPLES}/model {TRAIN} --out new", size, "new", marks=pytest.mark.slow
            )
            for size in (100, 3000, 30000)
        ),
    ],
)
def test_a_full_disk_gives_one_line(line, size, path, capsys, empty_cache):
    with room_for(size):
        status = main(line.split())
    printed = capsys.readouterr().err
    assert (status, "Traceback" in printed) == (2, False), printed
    (error,) = (each for each in printed.splitlines() if each.startswith("error: "))
    assert path in error
    assert os.strerror(errno.EFBIG) in error


def test_a_run_resumes_once_there_is_room():
    command = ["eval", "textcraft", "--agent", "random", "--limit", "20", "--out"]
    with room_for(5000):
        assert main([*command, "new"]) == 2
    assert 0 < Run.open("new").summary.episodes < 20
    assert (main([*command, "new"]), main([*command, "clean"])) == (0, 0)
    assert Path("new/episodes.jsonl").read_bytes() == Path("clean/episodes.jsonl").read_bytes()


@pytest.mark.parametrize("target", ["textcraft", "suite.toml"])
@pytest.mark.parametrize("repeats", [10**9, 10**30])
def test_huge_repeats_are_refused_before_any_work(target, repeats, capsys):
    assert main(["eval", target, "--agent", "random", "--repeats", str(repeats), "--out", "new"]) == 2
    (error,) = capsys.readouterr().err.splitlines()
    assert error.startswith("error: new: ")
    assert "lower --repeats" in error
    assert not Path("new").exists()


def test_a_run_that_cannot_fit_on_its_disk_is_refused(capsys, monkeypatch):
    usage = shutil.disk_usage(".")._replace(free=10**6)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert main(["eval", "textcraft", "--agent", "random", "--repeats", "1000", "--out", "new"]) == 2
    (error,) = capsys.readouterr().err.splitlines()
    assert error.startswith("error: new: 100 tasks with repeats=1000 make 100,000 episodes, which need over")

"""A command replaces its own earlier output, and never another file."""

import json
import os
import shutil
from pathlib import Path

import pytest

import agentbench
from agentbench import UsageError
from agentbench.baselines.credit_benchmark.report import prepare_folder

STORED = Path(__file__).parent / "stored" / "format1"
WRITERS = {
    "chat.jsonl": agentbench.export,
    "page.html": agentbench.view,
    "entry.json.gz": lambda run, out: agentbench.submit(run, name="A", out=out, suite=STORED / "suite.toml"),
}
FOREIGN = [
    b"my notes\n",
    b"\xff\xfe\0\0",
    b'{"messages": [{"role": "user", "content": "My own data."}]}\n',
    b"<!doctype html>\n<title>My own page</title>",
]


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(STORED / "suite-run", tmp_path / "run")


@pytest.mark.parametrize("name", WRITERS)
def test_only_an_empty_file_or_an_earlier_output_is_replaced(name, run, tmp_path):
    out = tmp_path / name
    for content in FOREIGN:
        out.write_bytes(content)
        with pytest.raises(UsageError, match=f"{name}: exists and is not"):
            WRITERS[name](run, out)
        assert out.read_bytes() == content
    out.write_bytes(b"")
    WRITERS[name](run, out)
    first = out.read_bytes()
    WRITERS[name](run, out)
    assert out.read_bytes() == first != b""


@pytest.mark.parametrize("name", WRITERS)
def test_a_pipe_or_a_broken_link_is_not_replaced(name, run, tmp_path):
    for make in (os.mkfifo, lambda path: path.symlink_to("gone")):
        make(tmp_path / name)
        with pytest.raises(UsageError, match="exists and is not"):
            WRITERS[name](run, tmp_path / name)
        (tmp_path / name).unlink()


@pytest.mark.parametrize("name", ["chat.jsonl", "entry.json.gz"])
def test_a_runs_own_files_are_refused_even_while_they_are_empty(name, run, tmp_path):
    for marker, log in (("run.json", "episodes.jsonl"), ("train.json", "log.jsonl")):
        (tmp_path / marker).write_text("{}")
        (tmp_path / log).touch()
        with pytest.raises(UsageError, match="belongs to a run"):
            WRITERS[name](run, tmp_path / log)


def test_the_viewers_default_file_is_guarded_too(run):
    (run / "view.html").write_text("mine")
    with pytest.raises(UsageError, match="is not a page of the viewer"):
        agentbench.view(run)


def test_an_export_of_the_first_release_is_replaced_unless_lines_were_added_to_it(run, tmp_path):
    out = Path(shutil.copy(STORED / "export.jsonl", tmp_path))
    assert agentbench.export(run, out)
    out.write_bytes(out.read_bytes() + FOREIGN[2])
    with pytest.raises(UsageError, match="is not an export"):
        agentbench.export(run, out)


@pytest.mark.parametrize("name", ["credit.json", "credit.png"])
def test_a_credit_report_replaces_only_another(name, tmp_path):
    (tmp_path / name).write_text(json.dumps({"format": 1, "mine": True}))
    with pytest.raises(UsageError, match=f"{name}: exists and is not"):
        agentbench.measure_credit("textcraft", limit=1, out=tmp_path)
    shutil.copy(STORED / "credit" / "credit.json", tmp_path)
    assert prepare_folder(tmp_path) == tmp_path


def test_a_site_does_not_grow_over_a_file_that_was_put_into_it(tmp_path):
    entries, site, options = tmp_path / "entries", tmp_path / "site", {"suite": STORED / "suite.toml", "episodes": 0}
    entries.mkdir()
    agentbench.build_board(entries, site, **options)
    shutil.copy(STORED / "entry.json.gz", entries)
    agentbench.build_board(entries, tmp_path / "other", **options)
    (page,) = (tmp_path / "other" / "entries").iterdir()
    (site / "entries").mkdir()
    (site / "entries" / page.name).write_text("mine")
    with pytest.raises(UsageError, match="no part of the earlier site"):
        agentbench.build_board(entries, site, **options)
    assert (site / "entries" / page.name).read_text() == "mine"

"""Reading users' files: a corpus against a bare parser, and the refusal of a table with an open quote."""

import json
import subprocess
import sys
import time

import pytest

from agentbench.data.records import read_rows
from tests.benchmarks.test_memory import BETWEEN
from tests.conftest import ROOT
from tests.envs.retrieval.real import pooled

REFUSE = """
import resource, sys, agentbench
try:
    agentbench.Retriever(sys.argv[1])
except agentbench.DataError as error:
    usage = resource.getrusage(resource.RUSAGE_SELF)
    print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss // 1024, error)
"""


def test_json_lines(real_data, tmp_path, report):
    path, rows = tmp_path / "corpus.jsonl", [{"title": title, "text": text} for title, text in pooled(real_data)[0]] * 8
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    started = time.process_time()
    ours = [row.fields for row in read_rows(path, ("text",))]
    between = time.process_time()
    with path.open() as file:
        assert ours == list(map(json.loads, file))
    ratio = (between - started) / (time.process_time() - between)
    report(f"Reading {len(rows):,} real passages, against json.loads alone", f"{ratio:.1f} times the CPU time")


@pytest.mark.parametrize("width", [2, 70, 7000, 70_000_000])
def test_an_open_quote(tmp_path, report, width):
    path = tmp_path / "open.csv"
    path.write_text('id,text\n1,"' + ("x" * (width - 1) + "\n") * (70_000_000 // width))
    python = [sys.executable, "-c"]
    printed = subprocess.check_output([*python, BETWEEN, *python, REFUSE, path], cwd=ROOT, text=True)
    seconds, megabytes, message = printed.split(maxsplit=2)
    assert "over the limit" in message
    what = f"Refusing 70 MB with an open quote, in lines of {width:,} bytes"
    report(what, f"{float(seconds):.2f} s, {megabytes} MB", "under 5 s and 500 MB")

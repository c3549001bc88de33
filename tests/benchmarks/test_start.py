"""Start-up, in new processes that find their bytecode and the data cache filled. Each figure is a median."""

import json
import os
import resource
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

import pytest

import agentbench

ROUNDS = 7

TIMED = """
import json, time
{before}
began = time.perf_counter(), time.process_time()
{work}
print(json.dumps([time.perf_counter() - began[0], time.process_time() - began[1]]))
"""


@pytest.fixture
def rounds(bytecode, tmp_path):
    """`rounds(*command)` gives each run's output, and the wall and CPU seconds of its whole process."""

    def children():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    def run(command):
        began, spent = time.perf_counter(), children()
        printed = subprocess.check_output(command, cwd=tmp_path, env=os.environ | bytecode, text=True)
        return printed, (time.perf_counter() - began, children() - spent)

    def repeat(*command):
        run(command)  # It fills both caches.
        return zip(*(run(command) for _ in range(ROUNDS)), strict=True)

    return repeat


def medians(times):
    wall, cpu = (1e3 * statistics.median(each) for each in zip(*times, strict=True))
    return f"{wall:,.0f} ms wall, {cpu:,.0f} ms CPU"


def test_import(rounds, report):
    printed, _ = rounds(sys.executable, "-c", TIMED.format(before="import gymnasium", work="import agentbench"))
    report("start: `import agentbench` after Gymnasium", medians(map(json.loads, printed)), "under 50 ms")


def test_help(rounds, report):
    printed, whole = rounds(shutil.which("agentbench", path=Path(sys.executable).parent), "--help")
    assert all(each.startswith("Usage: agentbench") for each in printed)
    report("start: `agentbench --help`, whole process", medians(whole), "under 500 ms")


@pytest.mark.parametrize("env", [env for env in agentbench.list_envs() if not env.extra], ids=lambda env: env.name)
def test_make_and_reset(rounds, report, env):
    work = f"assert gymnasium.make('agentbench:{env.id}').reset(seed=0)[1]['turn'] == 0"
    printed, whole = rounds(sys.executable, "-c", TIMED.format(before="import gymnasium", work=work))
    figures = f"{medians(map(json.loads, printed))}; whole process {medians(whole)}"
    report(f"start: {env.name}, `make` and `reset`", figures, "under 1,000 ms")

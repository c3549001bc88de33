"""WebShop on the real 1,000 products. Each figure comes from fresh processes, so that no cache in memory helps it."""

import json
import os
import statistics
import subprocess
import sys

import pytest

from tests.conftest import ROOT

ROUNDS = 5
STATED_UPSTREAM_STEP = 37e-3
"""Measured once on upstream's own stack, which needs Java; it is not run here."""

PROCESS = """
import time
import json, pathlib, sys
import gymnasium, agentbench
imported = time.process_time()
from tests.envs.webshop.support import make_real, recorded

data, mode = pathlib.Path(sys.argv[1]), sys.argv[2]
make_real(data, observation=mode).reset(seed=0)
found = {"start": time.process_time(), "make": time.process_time() - imported}

episodes = recorded(data, "episodes.jsonl")
envs = {
    (kind, shown): make_real(data, goals=kind, show_attrs=shown, observation=mode)
    for kind in ("synthetic", "human")
    for shown in (False, True)
}
for lap in ("cold", "warm"):
    resets = steps = 0.0
    for episode in episodes:
        env = envs[episode["goal_set"], episode["show_attrs"]]
        task = {"task": f"{episode['goal_set']}-{episode['goal_index']}"}
        actions = [step["action"] for step in episode["steps"]]
        start = time.process_time()
        env.reset(options=task)
        middle = time.process_time()
        results = [env.step(action) for action in actions]
        resets, steps = resets + middle - start, steps + time.process_time() - middle
        assert [result[:2] for result in results] == [(step[mode], step["reward"]) for step in episode["steps"]]
    found[lap] = steps / sum(len(episode["steps"]) for episode in episodes)
    found[lap + " reset"] = resets / len(episodes)
status = pathlib.Path("/proc/self/status").read_text()
found["peak"] = int(status.partition("VmHWM:")[2].split()[0]) * 1024
print(json.dumps(found))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak of memory from /proc")
@pytest.mark.parametrize("mode", ["text", "text_rich"])
def test_recorded_episodes(benchmark, report, real_data, mode, bytecode):
    runs, command = [], [sys.executable, "-c", PROCESS, str(real_data), mode]

    def run():
        return json.loads(subprocess.check_output(command, cwd=ROOT, env=os.environ | bytecode))

    run()  # It builds the index on disk.
    benchmark.pedantic(lambda: runs.append(run()), rounds=ROUNDS)
    median = {name: statistics.median(each[name] for each in runs) for name in runs[0]}

    ratio = f"{STATED_UPSTREAM_STEP / median['cold']:,.0f}x the stated upstream 37 ms"
    report(f"WebShop: {mode} step, cold query cache", f"{median['cold'] * 1e3:.3f} ms ({ratio})", "0.37 ms")
    report(f"WebShop: {mode} step, episodes repeated", f"{median['warm'] * 1e3:.3f} ms")
    if mode == "text":
        report("WebShop: reset, first visit", f"{median['cold reset'] * 1e3:.3f} ms")
        report("WebShop: start-up, interpreter to first reset", f"{median['start']:.2f} s", "0.5 s")
        report("WebShop: of which make and reset", f"{median['make']:.2f} s")
        report("WebShop: peak memory, with the recordings loaded", f"{median['peak'] / 1e6:.0f} MB", "150 MB")

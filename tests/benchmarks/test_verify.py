"""`agentbench verify` on a whole `core` entry, in a new process. The random agent takes the most turns."""

import json
import os
import resource
import subprocess
import sys
import time

from agentbench import evaluate, submit
from agentbench.leaderboard.verifier import Verifier
from agentbench.rollout.replay import replay


def children_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def test_verifying_core(report, tmp_path):
    run = evaluate("core", "random")
    entry = submit(run, name="Random", out=tmp_path / "core.json.gz")
    episodes = sum(summary.episodes for summary in run.summaries.values())
    turns = sum(summary.turns for summary in run.summaries.values())
    report(f"core: an entry of {episodes:,} episodes and {turns:,} turns", f"{entry.path.stat().st_size:,} bytes")
    for cache, hash_seed in (("empty", "1"), ("filled", "2")):
        variables = {"AGENTBENCH_CACHE": str(tmp_path / "cache"), "PYTHONHASHSEED": hash_seed, "OMP_NUM_THREADS": "1"}
        before = children_seconds()
        command = [sys.executable, "-m", "agentbench", "verify", entry.path, "--json"]
        assert json.loads(subprocess.check_output(command, env=os.environ | variables)) == [entry.to_dict()]
        seconds = children_seconds() - before
        report(f"core: verify with {cache} cache, hash seed {hash_seed}", f"{seconds:.1f} CPU s", "under 30 s")

    verifier = Verifier()
    verifier.verify(entry.path)
    start = time.process_time()
    assert verifier.verify(entry.path).status == "verified"
    together = time.process_time() - start
    for record in run.episodes():
        replay(entry.panels[record.env].game, record)
    alone = time.process_time() - start - together
    report("core: replay one episode at a time, against all of verify", f"{alone / together:.1f}x")

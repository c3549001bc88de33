"""Train METTA, its ablations and its baselines on the easy maze, and print held-out success as a Markdown table.

Every method gets the same trials and updates. The same command resumes a table that was stopped.
"""

import argparse
import json
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import agentbench

ENV = "agentbench/MetaPointMaze-v0"
ROWS = {
    "metta": ("metta", {}),
    "memoryless": ("memoryless", {}),
    "rl2": ("rl2", {}),
    "transformer": ("transformer", {}),
    "no-online-updates": ("metta", {"online": False}),
    "no-summaries": ("metta", {"summaries": "none"}),
}


def by_attempt(agent: str | Path) -> list[float]:
    """The success of each attempt on the test split."""
    return agentbench.evaluate(ENV, agent).summary.by_attempt


def run(name: str, seed: int, flags: argparse.Namespace) -> dict[str, Any]:
    """Train one policy, and play the test split with the one that was best on dev."""
    folder = flags.out / f"{flags.device}-{flags.updates}" / f"{name}-{seed}"
    if not (result := folder.with_suffix(".json")).exists():
        (method, options), began = ROWS[name], time.process_time()
        options = {**options, "updates": flags.updates}
        agentbench.train(method, ENV, options=options, seed=seed, device=flags.device, out=folder)
        result.write_text(json.dumps({"cpu": time.process_time() - began, "success": by_attempt(folder)}))
    return json.loads(result.read_text())


def row(name: str, runs: list[dict[str, Any]]) -> str:
    """A row of the table: the means over the seeds, and each seed's success in the last attempt."""
    success = 100 * np.array([each["success"] for each in runs])
    seeds = ", ".join(f"{last:.1f}" for last in success[:, -1]) if len(runs) > 1 else ""
    cpu = f"{max(each['cpu'] for each in runs):.0f}" if "cpu" in runs[0] else ""
    return f"| {' | '.join((name, *(f'{mean:.1f}' for mean in success.mean(0)), seeds, cpu))} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--rows", nargs="+", default=list(ROWS), choices=ROWS, help="the rows to train")
    parser.add_argument("--seeds", type=int, default=3, help="how many seeds each row gets")
    parser.add_argument("--updates", type=int, default=150, help="the updates of each training")
    parser.add_argument("--device", default="cpu", help="cpu or cuda")
    parser.add_argument("--jobs", type=int, default=2, help="trainings side by side, each on one thread")
    parser.add_argument("--out", type=Path, default=Path("runs/metta-table"), help="the folder of the trainings")
    flags = parser.parse_args()
    os.environ.update(OMP_NUM_THREADS="1", AGENTBENCH_PROGRESS="0")

    print("| Method | Attempt 1 | 2 | 3 | 4 | 5 | Attempt 5 by seed | Most CPU seconds |\n" + "|---" * 8 + "|")
    with ProcessPoolExecutor(flags.jobs, multiprocessing.get_context("spawn")) as pool:
        jobs = {name: [pool.submit(run, name, seed, flags) for seed in range(flags.seeds)] for name in flags.rows}
        for name, runs in jobs.items():
            print(row(name, [job.result() for job in runs]), flush=True)
    for agent in ("random", "heuristic", "oracle"):
        print(row(agent, [{"success": by_attempt(agent)}]))


if __name__ == "__main__":
    main()

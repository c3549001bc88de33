"""Train the small model by each credit method on equal tokens, and print held-out success as a Markdown table.

Methods of one seed share a warm start. Its time is in the first row, and not in theirs. The same command resumes.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import gymnasium

import agentbench
from agentbench.baselines.language.toy.demonstrator import demonstrations
from agentbench.core.rng import Rng

METHODS = ["grpo", "hpo", "agentopsd", "twice", "ppo", "gigpo", "vineppo"]
TINY = {"tasks": 1, "group_size": 2, "dev_tasks": 1}


def run(method: str, seed: int, flags: argparse.Namespace) -> dict[str, float]:
    """Make the warm start of a seed, or train from it; then play the test split."""
    root = flags.out / f"{flags.device}-{flags.steps}-{flags.tokens}-{flags.limit}{'-tiny' * flags.tiny}"
    folder, start = root / f"{method.replace(':', '-')}-{seed}", root / f"start-{seed}" / "start"
    if (result := folder.with_name(f"{folder.name}.json")).exists():
        return json.loads(result.read_text())
    common, began = {"seed": seed, "device": flags.device, "out": folder}, time.process_time()
    sizes = TINY if flags.tiny else {}
    if method == "start":
        options = {**sizes, "updates": 1, "warm_steps": flags.steps}
        training = agentbench.train("grpo", "textcraft", options=options, **common)
    else:
        training = agentbench.train(method, "textcraft", options=sizes, model=start, tokens=flags.tokens, **common)
    figures = {"seconds": training.summary.seconds, "cpu": time.process_time() - began}
    figures |= {"updates": training.summary.update, "tokens": training.summary.spent}
    for name, temperature in (("greedy", 0), ("sampled", 1)):
        options = {"temperature": temperature, "device": flags.device}
        policy = start if method == "start" else folder
        played = agentbench.evaluate("textcraft", policy, agent_options=options, limit=flags.limit)
        figures[name] = played.summary.success.mean
    result.write_text(json.dumps(figures))
    return figures


def demonstrator_success() -> tuple[float, float]:
    """On the test tasks: in haste, and together with the careful demonstrations."""
    game = gymnasium.make("agentbench/TextCraft-v0", split="test").unwrapped
    shown = demonstrations(game, game.chat, list(game.task_ids) * 50, 0.6, Rng("table"))
    hasty = statistics.fmean(episode.info["success"] for episode, careful in shown if not careful)
    return hasty, statistics.fmean(episode.info["success"] for episode, _ in shown)


def row(method: str, runs: list[dict[str, float]]) -> str:
    """Means over the seeds, and each seed's greedy success."""
    mean = {name: statistics.fmean(figures[name] for figures in runs) for name in runs[0]}
    seeds = ", ".join(f"{100 * figures['greedy']:.0f}" for figures in runs)
    work = ["", ""] if method == "start" else [f"{mean['updates']:.0f}", f"{mean['tokens']:,.0f}"]
    times = [f"{max(figures[name] for figures in runs):.0f}" for name in ("cpu", "seconds")]
    cells = [method, f"{100 * mean['greedy']:.1f} ({seeds})", f"{100 * mean['sampled']:.1f}", *work, *times]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--methods", nargs="+", default=METHODS, help="names, or module:object")
    parser.add_argument("--seeds", type=int, default=3, help="how many")
    parser.add_argument("--tokens", type=int, default=80_000, help="generated in RL, twins and vines included")
    parser.add_argument("--steps", type=int, default=1600, help="of the warm start")
    parser.add_argument("--limit", type=int, default=100, help="test tasks")
    parser.add_argument("--device", default="cpu", help="or cuda")
    parser.add_argument("--jobs", type=int, default=2, help="trainings side by side, each on one thread")
    parser.add_argument("--out", type=Path, default=Path("runs/language-table"), help="a folder")
    parser.add_argument("--tiny", action="store_true", help="two episodes an update, to check that everything runs")
    flags = parser.parse_args()
    os.environ.update(OMP_NUM_THREADS="1", AGENTBENCH_PROGRESS="0")

    print("| Method | Greedy (by seed) | Sampled | Updates | Tokens | Most CPU seconds | Most seconds |")
    print("|---" * 7 + "|")
    with ProcessPoolExecutor(flags.jobs, multiprocessing.get_context("spawn")) as pool:
        for methods in (["start"], flags.methods):
            jobs = {
                method: [pool.submit(run, method, seed, flags) for seed in range(flags.seeds)] for method in methods
            }
            for method, runs in jobs.items():
                print(row(method, [job.result() for job in runs]), flush=True)
    print("\nThe demonstrator wins {:.1%} in haste, and {:.1%} in all.".format(*demonstrator_success()))


if __name__ == "__main__":
    main()

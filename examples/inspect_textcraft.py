"""Evaluate a model on TextCraft with Inspect, then replay the log's actions into an agentbench run.

It needs the `inspect` extra, and whatever key the model's provider asks for.
"""

import argparse
from pathlib import Path

import inspect_ai

import agentbench
from agentbench.integrations.inspect import export_actions, make_task

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", help="as Inspect names it, such as openai-api/local/NAME")
parser.add_argument("--base-url", help="the model's server")
parser.add_argument("--tasks", type=int, default=20, help="test tasks to play")
parser.add_argument("--out", type=Path, default=Path("runs/inspect"), help="a new folder for the log and the run")
arguments = parser.parse_args()

task = make_task("textcraft", limit=arguments.tasks)
(log,) = inspect_ai.eval(task, model=arguments.model, model_base_url=arguments.base_url, log_dir=str(arguments.out))
if log.status != "success":
    raise SystemExit(f"the evaluation did not finish; see {log.location}")

actions = arguments.out / "actions.jsonl"
export_actions(log, actions)
run = agentbench.evaluate("textcraft", f"actions:{actions}", limit=arguments.tasks, out=arguments.out / "run")
print(f"success by Inspect: {log.results.scores[0].metrics['mean'].value:.3f}, by replay: {run.summary.success}")

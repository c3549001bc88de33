"""Train a language model on TextCraft with TRL's GRPOTrainer, and score it on the dev split.

It needs the `trl` extra. The default model is small enough to try the loop on, and too small to win often.
"""

import argparse

import gymnasium
import torch
from trl import GRPOConfig, GRPOTrainer

from agentbench.integrations.trl import grpo_arguments

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a model's name or folder")
parser.add_argument("--steps", type=int, default=100, help="optimiser steps")
parser.add_argument("--group", type=int, default=8, help="episodes of each task")
parser.add_argument("--turns", type=int, default=10, help="the most turns of an episode")
parser.add_argument("--max-tokens", type=int, default=64, help="the most tokens of one reply")
parser.add_argument("--tasks", type=int, default=16, help="dev tasks to score on")
parser.add_argument("--out", default="runs/trl", help="the folder for the trained model")
arguments = parser.parse_args()

train, dev = (gymnasium.make("agentbench/TextCraft-v0", split=s, max_turns=arguments.turns) for s in ("train", "dev"))
config = GRPOConfig(
    arguments.out,
    max_steps=arguments.steps,
    num_generations=arguments.group,
    per_device_train_batch_size=arguments.group,
    num_generations_eval=1,
    bf16=torch.cuda.is_available(),
)
task = grpo_arguments(train, eval_env=dev, eval_tasks=dev.task_ids[: arguments.tasks], max_tokens=arguments.max_tokens)
trainer = GRPOTrainer(arguments.model, args=config, **task)
trainer.train()
trainer.evaluate()
trainer.save_model()

figures = trainer.state.log_history[-1]
print(f"dev: success {figures['eval_agentbench/success']:.3f} in {figures['eval_agentbench/turns']:.1f} turns")

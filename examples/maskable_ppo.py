"""Train sb3-contrib's MaskablePPO on PCTSP's train split, and score it on the test split before and after.

It needs `pip install sb3-contrib`. The environment goes in as `gymnasium.make` returns it.
"""

import argparse

import gymnasium
from sb3_contrib import MaskablePPO

import agentbench

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=50_000, help="environment steps to train for")
parser.add_argument("--tasks", type=int, default=500, help="test tasks to score on")
arguments = parser.parse_args()

env = gymnasium.make("agentbench/PCTSP-v0", split="train")
model = MaskablePPO("MultiInputPolicy", env, n_steps=512, batch_size=128, gamma=1.0, learning_rate=1e-3, seed=0)


def policy(observation, info):
    return model.predict(observation, action_masks=observation["action_mask"], deterministic=True)[0]


def report(when):
    summary = agentbench.evaluate("pctsp", policy, limit=arguments.tasks).summary
    print(f"{when} training: cost {summary.score} on {summary.tasks} tasks, {summary.invalid_turns} invalid actions")


report("before")
model.learn(arguments.steps)
report("after")

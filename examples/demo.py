"""Evaluate the scripted agents on every environment of the base install. It needs no network and no torch."""

import agentbench

TASKS = 200
FEWER = {"combinatorial": 10, "meta": 40}  # An optimum is proved for each task; a trial is many attempts.

print(f"Built-in data (generated, but for TextCraft's recipes and Kool's routing sets): at most {TASKS} test tasks.")
print("Means with 95% intervals. The oracle is privileged.\n")
print(f"{'environment':<17}{'agent':<11}{'tasks':>5}  {'score':<27}success")
for env in agentbench.list_envs():
    if env.extra:  # Meta-World needs MuJoCo, and takes seconds for each trial.
        continue
    for agent in ("random", "heuristic", "oracle"):
        summary = agentbench.evaluate(env.id, agent, limit=FEWER.get(env.family, TASKS)).summary
        if not summary.complete:
            raise SystemExit(f"{agent} failed on {env.name}: {summary.common_errors}")
        print(f"{env.name:<17}{agent:<11}{summary.tasks:>5}  {summary.score!s:<27}{summary.success}", flush=True)

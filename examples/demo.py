"""Evaluate the scripted agents on every built-in environment. It needs no network and no torch."""

import agentbench

TASKS = 200

print(f"Built-in data (generated, but for TextCraft's recipes): at most {TASKS} test tasks.")
print("Means with 95% intervals. The oracle is privileged.\n")
print(f"{'environment':<14}{'agent':<11}{'tasks':>5}  {'score':<24}success")
for env in agentbench.list_envs():
    for agent in ("random", "heuristic", "oracle"):
        summary = agentbench.evaluate(env.id, agent, limit=TASKS).summary
        if not summary.complete:
            raise SystemExit(f"{agent} failed on {env.name}: {summary.common_errors}")
        print(f"{env.name:<14}{agent:<11}{summary.tasks:>5}  {summary.score!s:<24}{summary.success}", flush=True)

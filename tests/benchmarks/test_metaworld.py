"""Meta-World through the wrapper and without it: the scripted policies' success, and the time that each takes."""

import pickle
import time
from collections import Counter

import gymnasium
import numpy as np
import pytest

from tests.envs.meta.bare import bare_env, package_tasks, same_bits, scripted, seen, start

GOALS = 20


def timed(work, *arguments, **options):
    began = time.process_time()
    return work(*arguments, **options), time.process_time() - began


@pytest.mark.parametrize("name", ["ML10", "ML45"])
def test_scripted_policies(report, name):
    """Each side plays by itself until it succeeds. The package reuses one simulator for a family, as is usual."""
    import metaworld

    benchmark, built = timed(getattr(metaworld, name), seed=0)
    env, made = timed(gymnasium.make, f"agentbench/MetaWorld{name}-v0", split="all", protocol="metta")
    wins, lost, equal, steps = Counter(), Counter(), 0, 0
    played = [(task_id, task) for task_id, task in package_tasks(benchmark).items() if int(task_id[-2:]) < GOALS]
    for task_id, task in played:
        if task_id.endswith("/00"):
            bare = bare_env(task)
        _, observations, rewards, successes = scripted(bare, task)
        shown = [env.reset(options={"task": task_id})[0]]
        while not (env.snapshot().state.succeeded or shown[-1]["done"]):
            shown.append(env.step(env.oracle_action())[0])
        won = env.snapshot().state.succeeded or env.snapshot().state.successes[0]
        assert won == any(successes)
        ours = [seen(each) for each in shown], [each["reward"][0] for each in shown[1:]]
        equal += same_bits(ours[0], observations) and same_bits(ours[1], rewards)
        wins.update(wrapped=won, bare=any(successes))
        lost[task_id[:-3]] += not won
        steps += len(rewards)
    assert equal == len(played)
    report(
        f"{name}: scripted wins, wrapped and bare", f"{wins['wrapped']} and {wins['bare']} of {len(played)}", "equal"
    )
    report(f"{name}: episodes equal bit for bit", f"{equal}, of {steps:,} steps", "all")
    report(f"{name}: losses", ", ".join(f"{family} {count}" for family, count in lost.most_common() if count))
    report(f"{name}: make, and the package's benchmark", f"{made * 1e3:.0f} ms and {built:.0f} s")


def test_steps(versus, report):
    """Ten goals of each held-out family of ML10, under the same random actions, in alternating rounds."""
    import metaworld

    tasks = {name: task for name, task in package_tasks(metaworld.ML10(seed=0)).items() if int(name[-2:]) < 10}
    our_env = gymnasium.make("agentbench/MetaWorldML10-v0", split="test")
    actions = np.random.default_rng(0).uniform(-1, 1, (100, 4)).astype(np.float32)
    seconds = Counter()

    def one_by_one(env, begin, *arguments, **options):
        seconds[env, "reset"] += timed(begin, *arguments, **options)[1]
        rewards, taken = timed(lambda: [env.step(action)[1] for action in actions])
        seconds[env, "step"] += taken
        return rewards[-1]

    def in_turns(snapshots):
        for action in actions:
            snapshots, rewards = zip(*our_env.advance(snapshots, [action] * len(snapshots)), strict=True)
            for snapshot in snapshots:
                our_env.observe(snapshot)
        return list(rewards)

    bares = []
    for family in (task[:-3] for task in our_env.task_ids[:5]):
        names = [f"{family}/{goal:02}" for goal in range(10)]
        bares.append(bare := bare_env(tasks[names[0]]))
        rewards, taken = timed(in_turns, [our_env.begin(name) for name in names])
        seconds[our_env, "advance"] += taken
        for name, reward in zip(names, rewards, strict=True):
            assert one_by_one(bare, start, bare, tasks[name], visible=False) == reward
            assert one_by_one(our_env, our_env.reset, options={"task": name}) == reward
    step, reset = (sum(seconds[bare, kind] for bare in bares) / 50 for kind in ("step", "reset"))
    versus("Meta-World: step", "metaworld", seconds[our_env, "step"] / 5000, step / 100)
    versus("Meta-World: step, 10 trials taking turns", "metaworld", seconds[our_env, "advance"] / 5000, step / 100)
    versus("Meta-World: reset, repeat visit", "metaworld", seconds[our_env, "reset"] / 50, reset)
    report("Meta-World: a pickled snapshot", f"{len(pickle.dumps(our_env.snapshot())):,} bytes", "under 16,000")

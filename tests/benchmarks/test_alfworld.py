"""ALFWorld beside upstream, on the same real games and commands. Times are CPU time."""

import random
import subprocess
import sys
import tarfile
import time
import zipfile

import pytest

from agentbench.envs.alfworld import tasks
from tests.envs.alfworld.support import archived, make, wander


def timed(call, *arguments, **keywords):
    start = time.process_time()
    result = call(*arguments, **keywords)
    return time.process_time() - start, result


def in_new_process(code, *arguments):
    setup = "import sys, time, psutil, agentbench.envs.alfworld.env; from tests.envs.alfworld.support import make\n"
    return float(subprocess.check_output([sys.executable, "-c", setup + code, *map(str, arguments)]))


def test_steps_and_starts(real_data, versus, report, monkeypatch):
    pddl = pytest.importorskip("textworld.envs.pddl")
    from alfworld.agents.environment.alfred_tw_env import AlfredDemangler

    monkeypatch.setattr(sys, "argv", sys.argv[:])
    data, rng = real_data / "alfworld/valid_unseen.tar.xz", random.Random(0)
    env, theirs = make(data=data), AlfredDemangler(pddl.PddlEnv())
    scripts, their_start, their_step = {}, 0.0, 0.0
    for task in env.task_ids[::23]:
        their_start += timed(theirs.load, archived(data)[task])[0] + timed(theirs.reset)[0]
        _, info = env.reset(options={"task": task})
        scripts[task] = []
        while not env.snapshot().done:
            scripts[task].append(action := wander(info, rng) if info["turn"] < 15 else env.oracle_action())
            text, *_, info = env.step(action)
            seconds, (shown, _, _) = timed(theirs.step, action)
            their_step += seconds
            assert (shown.feedback, tuple(shown["admissible_commands"])) == (text, info["admissible_actions"])
    steps, rounds, first, again, step, restore = sum(map(len, scripts.values())), 100, 0.0, 0.0, 0.0, 0.0
    for _ in range(rounds):
        tasks._shared.clear()  # No game is compiled.
        env = make(data=data)
        for task, actions in scripts.items():
            first += timed(env.reset, options={"task": task})[0] / rounds
            again += timed(env.reset, options={"task": task})[0] / rounds
            step += timed(list, map(env.step, actions))[0] / rounds
            restore += timed(list, (env.restore(env.snapshot()) for _ in actions))[0] / rounds
    for what, ours, upstream, count in (
        ("step", step, their_step, steps),
        ("start, first visit", first, their_start, len(scripts)),
        ("start, repeated", again, their_start, len(scripts)),
    ):
        versus(f"ALFWorld: {what}", "TextWorld", ours / count, upstream / count)
    report("ALFWorld snapshot + restore", f"{restore / steps * 1e6:.1f} µs: {restore / step:.2f} steps", "under 1 step")


def test_memory(real_data, report):
    code = """
before = psutil.Process().memory_info().rss
envs = [make(data=sys.argv[1]) for _ in range(1000)]
for seed, env in enumerate(envs):
    env.reset(seed=seed), env.step(env.oracle_action())
print(psutil.Process().memory_info().rss - before)"""
    added = in_new_process(code, real_data / "alfworld/valid_unseen.tar.xz")
    report("ALFWorld 1,000 live environments, 134 games", f"{added / 1e6:.0f} MB", "under 100 MB")


def test_loading(real_data, report, tmp_path):
    with tarfile.open(real_data / "alfworld/train_300.tar.xz") as tar:
        games = [tar.extractfile(member).read() for member in tar if member.name.endswith(".tw-pddl")]
    with zipfile.ZipFile(tmp_path / "games.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for number in range(4027):
            archive.writestr(f"train/task-{number}/trial/game.tw-pddl", games[number % len(games)])
    code = "start = time.process_time(); make(data=sys.argv[1]).reset(); print(time.process_time() - start)"
    for when, target in (("first time", ""), ("from the cache", "under 0.5 s")):
        seconds = in_new_process(code, tmp_path / "games.zip")
        report(f"ALFWorld make + reset, 4,027 games, {when}", f"{seconds:.2f} s", target)

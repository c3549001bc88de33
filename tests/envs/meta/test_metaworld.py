"""Meta-World's tasks, protocols and score. Those tests that need the package are slow."""

import copy
import io
import json
import os
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import gymnasium
import numpy as np
import pytest

import agentbench
from agentbench.cli import main
from agentbench.core.digest import encode
from agentbench.envs.meta.metaworld import simulator
from agentbench.envs.meta.metaworld import tasks as benchmarks
from agentbench.envs.meta.metaworld.tasks import BENCHMARKS, list_tasks, ml1
from tests.envs.meta.bare import seen

ML1 = "agentbench/MetaWorldML1-v0"
ML10 = "agentbench/MetaWorldML10-v0"
STILL = np.zeros(4)

slow = pytest.mark.slow


def trial(task, act, env_id=ML10, **arguments):
    """The reset and the steps of a whole trial."""
    env = gymnasium.make(env_id, split="all", **arguments)
    results = [env.reset(options={"task": task})]
    while not env.snapshot().done:
        results.append(env.step(act(env)))
    return results


def python(code, **variables):
    environment = {name: value for name, value in os.environ.items() if name not in ("DISPLAY", "WAYLAND_DISPLAY")}
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=environment | variables, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(("name", "counts"), [("ML10", [500, 100, 250]), ("ML45", [2250, 450, 250])])
def test_every_beginning_of_a_split_holds_its_families_equally(name, counts):
    benchmark = BENCHMARKS[name]
    splits = [list_tasks(benchmark, split) for split in ("train", "dev", "test")]
    assert [len(tasks) for tasks in splits] == counts
    for tasks, families in zip(splits, (benchmark.train, benchmark.train, benchmark.test), strict=True):
        assert tuple(task.family for task in tasks) == families * (len(tasks) // len(families))
    assert not set(benchmark.train) & set(benchmark.test)


@pytest.mark.parametrize("split", ["train", "dev", "test"])
def test_a_moving_goal_stays_in_its_split_and_each_is_met_once_an_attempt(split):
    tasks = list_tasks(BENCHMARKS["ML10"], split)
    own = [(task.family, task.goal) for task in tasks]
    moved = [[(task.family, task.goal_at(attempt)) for task in tasks] for attempt in range(3)]
    assert own == moved[0] != moved[1] != moved[2]
    assert all(Counter(each) == Counter(own) for each in moved)


def test_ml1_numbers_a_familys_goals_through_all_splits():
    splits = [[task.id for task in list_tasks(ml1("reach"), split)] for split in ("train", "dev", "test")]
    assert splits == [[f"reach/{goal:02}" for goal in range(*ends)] for ends in ((0, 50), (50, 60), (60, 110))]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"family": "pick_place"}, "no such family; did you mean 'pick-place'"),
        ({"family": "push-v3"}, "did you mean 'push'"),
        ({"family": 3}, "choose from assembly, basketball"),
        ({"world_seed": 2**32 - 1}, "world_seed=4294967295"),
    ],
)
def test_ml1_refuses_what_the_package_does_not_have(arguments, message):
    with pytest.raises(agentbench.UsageError, match=message):
        gymnasium.make(ML1, **arguments)


def test_without_the_package_only_making_it_fails(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "metaworld", None)
    with pytest.raises(agentbench.UsageError, match=r'ML10-v0 needs the metaworld extra.*"\.\[metaworld\]"'):
        gymnasium.make(ML10)
    assert [main(["list", "--json"]), main(["eval", "metaworldml45", "--agent", "random"])] == [0, 2]
    printed = capsys.readouterr()
    assert {row["name"]: row["extra"] for row in json.loads(printed.out)}["metaworldml10"] == "metaworld"
    assert "needs the metaworld extra" in printed.err
    assert main(["list", "metaworldml10"]) == 0
    assert "protocol" in capsys.readouterr().out

    checked = []
    monkeypatch.setattr(
        "agentbench.evaluation.determinism.check.check", lambda env, **_: checked.append(env) or "passed"
    )
    assert main(["check"]) == 0
    assert checked == [entry.id for entry in agentbench.list_envs() if "MetaWorld" not in entry.id]
    assert capsys.readouterr().err.count("Skipped") == 3


@slow
def test_make_loads_no_simulator_and_a_broken_mujoco_is_named():
    code = f"import sys, gymnasium; env = gymnasium.make('agentbench:{ML10}'); print('mujoco' in sys.modules);"
    ended = python(code + "env.reset()", MUJOCO_GL="crayons")
    assert ended.stdout == "False\n"
    assert "UsageError: the metaworld package cannot be imported" in ended.stderr


@slow
def test_the_protocols_defaults():
    official, metta = gymnasium.make(ML10), gymnasium.make(ML10, protocol="metta")
    assert [(env.episodes, env.scored, env.horizon) for env in (official, metta)] == [(13, 3, 500), (25, 25, 500)]
    assert not official.verifiable
    assert official.fingerprint != gymnasium.make(ML10, protocol="metta", episodes=13).fingerprint
    with pytest.raises(agentbench.UsageError, match="world_seed=4294967296"):
        gymnasium.make(ML10, world_seed=2**32)


@slow
def test_ml1s_defaults():
    official, metta = gymnasium.make(ML1), gymnasium.make(ML1, protocol="metta")
    assert [(env.episodes, env.scored, env.horizon) for env in (official, metta)] == [(13, 3, 500), (25, 25, 500)]
    assert set(official.task_types) == {"push"}
    assert official.fingerprint != gymnasium.make(ML1, family="reach").fingerprint


@slow
def test_a_policy_is_not_tested_on_its_training_goals_under_another_seed_or_benchmark(tmp_path):
    pytest.importorskip("torch")
    short, options = {"episodes": 1, "horizon": 2}, {"updates": 1, "trials": 2, "minibatch": 2, "dev_tasks": 1}
    drawer = short | {"family": "drawer-open"}
    agentbench.train("metta", ML1, out=tmp_path / "p", env_options=drawer | {"world_seed": 1}, options=options)

    def played(env_id, arguments):
        return agentbench.evaluate(env_id, tmp_path / "p", env_options=arguments, limit=2).summary.turns

    assert played(ML1, drawer | {"world_seed": 1}) == played(ML1, drawer | {"world_seed": 1, "split": "train"}) == 4
    with pytest.raises(agentbench.UsageError, match=r"trained on 2 of these 2 tasks.*another world_seed"):
        played(ML1, drawer)
    with (
        pytest.raises(agentbench.UsageError, match=r"trained on drawer-open, which .* holds out"),
        pytest.warns(UserWarning, match="was trained with"),
    ):
        played(ML10, short | {"world_seed": 3})


@slow
@pytest.mark.parametrize(("env_id", "protocol"), [(ML10, "official"), (ML1, "official"), (ML1, "metta")])
def test_a_hidden_goal_stays_hidden_and_every_attempt_starts_alike(env_id, protocol):
    results = trial("push/03", lambda env: env.oracle_action(), env_id, protocol=protocol, episodes=3, horizon=4)
    assert not any(result[0][name][36:].any() for result in results for name in ("state", "final_state"))
    states = [seen(result[0]).tobytes() for result in results[1:]]
    assert states == states[:4] * 3
    assert len(set(states)) == 4


@slow
def test_mettas_goal_is_shown_and_moves_between_attempts():
    results = trial("reach/03", lambda _: STILL, protocol="metta", episodes=3, horizon=2)
    shown = [tuple(result[0]["state"][36:]) for result in results[:-1]]
    task = next(task for task in list_tasks(BENCHMARKS["ML10"], "train") if task.id == "reach/03")
    drawn = benchmarks.goals(BENCHMARKS["ML10"], 0)["reach"]
    assert shown == [tuple(np.frombuffer(drawn[task.goal_at(turn // 2)])[3:]) for turn in range(6)]
    assert len(set(shown)) == 3


@slow
@pytest.mark.parametrize(("protocol", "score"), [("official", 1 / 3), ("metta", 2 / 4)])
def test_a_success_at_any_step_counts_in_the_scored_attempts(protocol, score):
    def touch_and_leave(env):
        now = env.snapshot().state
        return [0, -1, -1, 0] if now.succeeded or len(now.successes) % 2 else env.oracle_action()

    results = trial("reach/00", touch_and_leave, protocol=protocol, episodes=4, horizon=90)
    assert max(result[1] for result in results[1:91]) > 9 > results[90][1]
    assert [results[-1][4][key] for key in ("successes", "score", "success")] == [(True, False) * 2, score, False]


@slow
def test_an_agent_that_quickly_solves_one_goal_in_four_is_scored_25_percent():
    class OneInFour:
        privileged = True

        def act(self, turns):
            return [STILL if int(turn.info["task"][-2:]) % 4 else turn.env.oracle_action() for turn in turns]

    tasks = [f"reach/{goal:02}" for goal in range(8)]
    options = {"split": "train", "episodes": 3, "horizon": 70}
    run = agentbench.evaluate(ML10, OneInFour(), tasks=tasks, env_options=options)
    assert (run.summary.score.mean, run.summary.success.mean) == (0.25, 0.25)
    assert [record.score for record in run.episodes()] == [1, 0, 0, 0] * 2


@slow
def test_the_seeds_fix_an_episode_whatever_came_before_and_no_global_generator_is_used(monkeypatch):
    def play(seed, **arguments):
        env = gymnasium.make(ML10, episodes=1, horizon=30, **arguments)
        return encode([env.reset(seed=seed)[0], *(env.step(env.oracle_action())[:2] for _ in range(30))])

    def forget():
        simulator._SIMULATORS.clear()
        benchmarks.goals.cache_clear()
        benchmarks._region.cache_clear()

    gymnasium.make(ML10).reset(seed=0)  # Importing SciPy reads NumPy's functions.
    for name in ("seed", "set_state", "uniform"):
        monkeypatch.delattr(np.random, name)
    before = np.random.get_state()  # noqa: NPY002
    forget()
    first = play(9)  # Basketball, whose reset writes to the model what it read from the simulation.
    forget()
    others = [play(19), play(9, world_seed=1), play(9, split="dev")]
    assert play(9) == first
    assert len({first, *others}) == 4
    assert encode(np.random.get_state()) == encode(before)  # noqa: NPY002


@slow
def test_copies_on_threads_share_a_simulator_without_disturbing_each_other():
    env = gymnasium.make(ML10, episodes=1, horizon=60)

    def play(goal):
        twin = copy.deepcopy(env)
        twin.reset(options={"task": f"basketball/{goal:02}"})
        return encode([twin.step(twin.oracle_action()) for _ in range(60)])

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(play, range(40, 44))) == list(map(play, range(40, 44)))


@slow
def test_a_horizon_may_pass_the_packages_own():
    *_, (_, _, terminated, _, info) = trial("reach/00", lambda _: STILL, episodes=1, horizon=502)
    assert (terminated, info["turn"]) == (True, 502)


@slow
def test_play_takes_vectors_and_shows_no_hidden_goal(monkeypatch, capsys):
    typed = ["1 0 0 0", "[0, 1, 0.5, -1]", "1 2", "left", ":actions", "nan 0 0 0", ":oracle"]
    monkeypatch.setattr(sys, "stdin", io.StringIO("\n".join(typed)))
    assert main(["play", "metaworldml10", "--set", "episodes=2", "--set", "horizon=2"]) == 0
    printed = capsys.readouterr().out
    assert printed.count("4 numbers from -1 to 1, such as 0.5 0 0 0") == 3
    assert printed.count("goal    hidden") == 5
    assert all(part in printed for part in ("not list of shape (2,)", "NaN", "attempt 2 of 2", "after 4 turns"))


_DRAW = f"""
import gymnasium, agentbench
env = gymnasium.make("{ML10}", render_mode="rgb_array")
env.reset(seed=0)
start = env.snapshot()
try:
    first = env.render()
except agentbench.UsageError as error:
    raise SystemExit(str(error))
steps = [env.step([1, 0, 0, 0]) for _ in range(9)]
moved = env.render()
env.restore(start)
print(first.shape, first.dtype, (first != moved).any(), (first == env.render()).all())
print(all(env.step([1, 0, 0, 0])[1] == step[1] for step in steps))
"""


@slow
@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have OpenGL")
def test_a_picture_without_opengl_is_a_one_line_error():
    (line,) = python(_DRAW, MUJOCO_GL="glfw").stderr.splitlines()
    assert "set MUJOCO_GL to egl or osmesa" in line


@slow
def test_a_picture_follows_the_snapshot():
    ended = python(_DRAW, MUJOCO_GL="egl")
    if "MUJOCO_GL" in ended.stderr:
        pytest.skip("no EGL")
    assert (ended.stdout, "Traceback" in ended.stderr) == ("(480, 480, 3) uint8 True True\nTrue\n", False)


@pytest.mark.slow
def test_the_heuristic_takes_the_object_to_a_goal_that_it_sees_and_else_stays_with_it():
    for protocol, won in (("metta", True), ("official", False)):
        options = {"split": "train", "protocol": protocol, "episodes": 1, "horizon": 120}
        (record,) = agentbench.evaluate(ML10, "heuristic", env_options=options, tasks=["push/00"]).episodes()
        env = gymnasium.make(ML10, **options)
        env.reset(options={"task": "push/00"})
        state = [env.step(action)[0]["final_state"] for action in record.actions][-1]
        assert (record.success, np.linalg.norm(state[:3] - state[4:7]) < 0.06) == (won, True)

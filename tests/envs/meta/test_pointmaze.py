import dataclasses
import itertools
import math

import gymnasium
import numpy as np
import pytest
from gymnasium.vector.utils import iterate

import agentbench
from agentbench import DeadEndError, UsageError
from agentbench.baselines.agents.scripted.general import oracle_episode
from agentbench.cli import main
from agentbench.core.digest import encode
from agentbench.envs.meta import rules
from agentbench.envs.meta.oracle import steer
from agentbench.envs.meta.rules import cell_of, centre, distances
from agentbench.envs.meta.tasks import MAZES

ID = "agentbench/MetaPointMaze-v0"
both = pytest.mark.parametrize("maze", MAZES)


def make(**arguments):
    return gymnasium.make(ID, **{"split": "test", **arguments})


@both
def test_one_ball_and_many_move_alike_and_never_enter_a_wall(maze):
    maze, random = MAZES[maze], np.random.default_rng(0)
    balls = np.array([rules.Ball(*centre(cell)) for cell in 2 * maze.cells("So.Gdt")])
    assert len(balls) > rules._FEW_BALLS
    stopped = 0
    for step in range(600 // maze.substeps):
        if step % (30 // maze.substeps) == 0:
            forces = random.choice([-1, -0.3, 0, 0.7, 1], (len(balls), 2))
        singly = [rules.roll(maze, ball, *force) for ball, force in zip(balls.tolist(), forces.tolist(), strict=True)]
        balls = rules.roll_many(maze, balls, forces)
        assert balls.tobytes() == np.array(singly).tobytes()
        for corner in ((-1, -1), (-1, 1), (1, -1), (1, 1)):
            x, y = (balls[:, :2] + np.multiply(corner, rules.BALL_RADIUS - 1e-6)).astype(int).T
            assert not maze.walls[y, x].any()
        assert np.abs(balls[:, 2:]).max() < rules.TOP_SPEED
        stopped += np.count_nonzero((balls[:, 2:] == 0) & (forces != 0))
    assert stopped > 100


def test_a_ball_slides_along_a_wall():
    maze, ball = MAZES["paper"], rules.Ball(1.5, 1.5)
    for _ in range(200):
        ball = rules.roll(maze, ball, 1.0, -1.0)
    assert ball == pytest.approx((3.9, 1.1, 0, 0))


@pytest.mark.slow
def test_away_from_walls_the_ball_moves_as_in_mujoco():
    mujoco = pytest.importorskip("mujoco")
    model = mujoco.MjModel.from_xml_string("""
        <mujoco><option timestep="0.01" gravity="0 0 0"/><worldbody><body><geom size="0.1" density="1000"/>
        <joint name="x" type="slide" axis="1 0 0" damping="1"/><joint name="y" type="slide" axis="0 1 0" damping="1"/>
        </body></worldbody><actuator><motor joint="x" gear="100"/><motor joint="y" gear="100"/></actuator></mujoco>""")
    data, ball = mujoco.MjData(model), rules.Ball(50, 50)
    hall = dataclasses.replace(MAZES["paper"], plan=("." * 100,) * 100)
    data.qpos[:] = ball[:2]
    for force in np.random.default_rng(0).uniform(-1, 1, (10, 2)).repeat(40, 0):
        data.ctrl[:], data.qvel[:] = force, data.qvel.clip(-5, 5)
        mujoco.mj_step(model, data)
        ball = rules.roll(hall, ball, *force)
        assert ball == pytest.approx((*data.qpos, *data.qvel), abs=1e-11)


def test_an_attempts_end_is_shown_and_starts_the_next():
    env = make(episodes=3)
    first, _ = env.reset(seed=0)
    goal, ends = env.layout(env.task_ids[0]).goal, []
    while not env.snapshot().done:
        lazy = env.snapshot().state.successes == (True,)
        seen, reward, terminated, truncated, info = env.step([0, 0] if lazy else env.oracle_action())
        assert seen["reward"] == [reward]
        if not seen["done"]:
            assert (reward, seen["final_state"].any(), terminated) == (0, False, False)
            continue
        ends.append((int(seen["attempt"]), reward, info["successes"], info["success"], info["score"], terminated))
        assert (np.hypot(*(seen["final_state"][:2] - goal)) <= 0.45) == bool(reward)
        assert (seen["state"] == (seen["final_state"] if terminated else first["state"])).all()
    assert not truncated
    assert ends == [
        (1, 1, (True,), False, 1 / 3, False),
        (2, 0, (True, False), False, 1 / 3, False),
        (2, 1, (True, False, True), True, 2 / 3, True),
    ]


def test_success_is_the_last_attempts_and_a_cut_trial_has_none():
    for arguments, ending in (({"episodes": 2}, (True, False)), ({"episodes": 2, "max_turns": 12}, (False, True))):
        env = make(**arguments)
        env.reset(seed=0)
        while not env.snapshot().done:
            *_, terminated, truncated, info = env.step(
                [0, 0] if env.snapshot().state.successes else env.oracle_action()
            )
        assert ((terminated, truncated), info["success"], info["score"]) == (ending, False, 0.5)


@both
def test_nothing_shows_the_goal_before_it_is_reached(maze):
    env = make(maze=maze, split="all", render_mode="ansi")
    start = env.layouts[0].start
    seen = set()
    for layout in (each for each in env.layouts[:100] if each.start == start):
        results = [env.reset(options={"task": layout.id}), *(env.step([0.1, 0]) for _ in range(3))]
        seen.add(encode([(*result[:-1], {**result[-1], "task": ""}) for result in results]))
        assert "G" not in env.render()
    assert len(seen) == 1
    while not env.snapshot().state.successes:
        env.step(env.oracle_action())
    assert ("G" in env.render()) == env.snapshot().state.successes[0]


def test_a_tasks_number_does_not_give_its_goal_away():
    cells = [cell_of(layout.goal) for layout in make(split="all").layouts]
    for period in range(1, 601):
        assert np.mean([a == b for a, b in zip(cells, cells[period:], strict=False)]) < 0.3


@both
def test_held_out_pairs_are_never_trained_on(maze):
    splits = {split: make(maze=maze, split=split).layouts for split in ("train", "dev", "test")}
    assert [len(each) for each in splits.values()] == list(MAZES[maze].counts)
    layouts = [layout for each in splits.values() for layout in each]
    assert len({(layout.start, layout.goal) for layout in layouts}) == len(layouts)
    apart = [distances(MAZES[maze], cell_of(layout.goal))[cell_of(layout.start)] for layout in layouts]
    if maze == "paper":
        assert MAZES[maze].walls[1:-1, 1:-1].shape == (7, 7)
        assert min(apart) == 10
    elif maze == "long":
        goals = [{layout.goal for layout in each} for each in splits.values()]
        assert [len(each) for each in goals] == [12, 4, 4]
        for some, others in itertools.combinations(goals, 2):
            assert min(math.dist(a, b) for a in some for b in others) > 2 * rules.GOAL_RADIUS
    else:
        assert len({layout.goal for layout in layouts}) == len(layouts)
        assert len({cell_of(layout.goal) for layout in splits["test"][:8]}) == 8


@pytest.mark.parametrize(("maze", "every"), [("easy", 3), ("paper", 7), ("long", 1)])
def test_the_oracle_reaches_every_goal(maze, every):
    env = make(maze=maze, split="all", episodes=1)
    assert all(oracle_episode(env, task).info["success"] for task in env.task_ids[::every])


def test_a_held_out_trial_of_the_long_maze_has_over_1000_steps_even_for_the_oracle():
    once = make(maze="long", split="all", episodes=1)
    shortest = min(len(oracle_episode(once, task).steps) for task in once.task_ids if "train" not in task)
    assert shortest * make(maze="long").episodes > 1000


@pytest.mark.parametrize("mark", "dt")
def test_no_habit_of_turning_suits_dev_better_than_test(mark):
    ways = [(x - 5, y - 5) for x, y in MAZES["long"].cells(mark)]
    arms = [(0, np.sign(y)) if abs(y) > abs(x) else (np.sign(x), 0) for x, y in ways]
    turns = [(x - 4 * a, y - 4 * b) for (x, y), (a, b) in zip(ways, arms, strict=True)]
    assert len(set(arms)) == len(set(turns)) == 4
    assert sum(a * y - b * x for (a, b), (x, y) in zip(arms, turns, strict=True)) == 0


def test_a_ball_cannot_pass_a_goal_of_the_long_maze_between_two_actions():
    along_the_wall = 2 * math.sqrt(rules.GOAL_RADIUS**2 - (0.5 - rules.BALL_RADIUS) ** 2)
    assert rules.TOP_SPEED * rules.TICK * MAZES["long"].substeps < along_the_wall


def test_a_search_of_the_long_maze_mostly_fails_at_first_and_always_ends_well():
    by_attempt = agentbench.evaluate(ID, "heuristic", env_options={"maze": "long", "episodes": 10}).summary.by_attempt
    assert (by_attempt[0], by_attempt[-1]) == (pytest.approx(0.2, abs=0.1), 1)


def test_a_longer_action_is_a_short_one_repeated():
    short, long = make(maze="paper"), make(maze="paper", action_seconds=0.25)
    short.reset(seed=0), long.reset(seed=0)
    for action in np.random.default_rng(0).uniform(-1, 1, (4, 2)):
        states = [short.step(action)[0]["state"] for _ in range(25)]
        assert long.step(action)[0]["state"].tolist() == states[-1].tolist()
    assert long.fingerprint != short.fingerprint == make(maze="paper", action_seconds=0.01).fingerprint
    for seconds in (0.015, 0, 0.51):
        with pytest.raises(UsageError, match="action_seconds"):
            make(action_seconds=seconds)


@both
@pytest.mark.parametrize("seconds", [0.03, 0.25, 0.5])
def test_the_oracle_steers_with_actions_of_any_length(maze, seconds):
    env = make(maze=maze, action_seconds=seconds, episodes=1, horizon=round(15 / seconds))
    assert all(oracle_episode(env, task).info["success"] for task in env.task_ids[:8])


def test_the_oracle_wins_after_any_start_and_names_a_dead_end():
    env = make(episodes=2)
    env.action_space.seed(0)
    for seed in range(24):
        env.reset(seed=seed)
        for _ in range(seed % 12):
            env.step(env.action_space.sample())
        while not env.snapshot().done:
            env.step(env.oracle_action())
        assert env.snapshot().success
    env = make(maze="paper", episodes=1, horizon=5)
    env.reset(seed=0)
    with pytest.raises(DeadEndError):
        env.oracle_action()


def test_the_search_improves_from_attempt_to_attempt_and_a_run_shows_it(tmp_path, capsys):
    assert main(["eval", "metapointmaze", "--agent", "heuristic", "--limit", "16", "--out", str(tmp_path)]) == 0
    summary, alone = (
        agentbench.Run.open(tmp_path).summary,
        agentbench.evaluate(ID, "heuristic", env_options={"episodes": 1}, limit=16),
    )
    first, *_, last = summary.by_attempt
    assert (first, last, np.mean(summary.by_attempt)) == pytest.approx(
        (alone.summary.success.mean, summary.success.mean, summary.score.mean)
    )
    assert last > first + 0.4
    assert summary.by_attempt == sorted(summary.by_attempt)
    assert f"success by attempt: {first:.3f} " in capsys.readouterr().out


@pytest.mark.parametrize("arguments", [{"episodes": 2, "horizon": 8}, {"max_turns": 15, "render_mode": "ansi"}])
@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_the_native_vector_equals_sync_mode(arguments, mode):
    native = gymnasium.make_vec(ID, 5, split="dev", autoreset_mode=mode, **arguments)
    sync = gymnasium.make_vec(ID, 5, "sync", {"autoreset_mode": mode}, split="dev", **arguments)
    assert type(native).__name__ == "MetaPointMazeVector"
    assert encode(native.reset(seed=3)) == encode(sync.reset(seed=3))
    random, rewarded = np.random.default_rng(0), 0
    for turn in range(70):
        actions = random.normal(size=(5, 2))
        actions[turn % 5, 0] = (np.nan, np.inf, 1e300)[turn % 3]
        for slot, env in enumerate(sync.envs[:2]):
            actions[slot] = steer(env.maze, env.snapshot().state.sim_state, env.layouts[env.snapshot().task].goal)
        result = native.step(actions)
        assert encode(result) == encode(sync.step(actions))
        assert all(each in native.single_observation_space for each in iterate(native.observation_space, result[0]))
        rewarded += result[1].sum()
        if turn == 30:
            mask = np.arange(5) % 2 == 0
            assert encode(native.reset(options={"reset_mask": mask})) == encode(
                sync.reset(options={"reset_mask": mask})
            )
        if "render_mode" in arguments:
            assert native.render() == sync.render()
    assert rewarded > 10
    with pytest.raises(TypeError, match="2 numbers for each of 5 slots"):
        native.step(np.zeros(5))


def test_the_picture_shows_walls_goal_and_ball():
    env = make(render_mode="rgb_array")
    env.reset(seed=0)
    image, layout = env.render(), env.layouts[0]
    assert (image.shape, image.dtype) == ((*(64 * np.array(env.maze.walls.shape)), 3), np.uint8)
    places = ((0.5, 0.5), layout.goal, layout.start, np.add(layout.start, 0.4))
    assert len({tuple(image[int(64 * y), int(64 * x)]) for x, y in places}) == 4


def test_defaults_that_are_spelled_out_keep_the_fingerprint():
    assert make(maze="paper").fingerprint == make(maze="paper", episodes=10, horizon=500).fingerprint
    others = ({}, {"maze": "paper"}, {"episodes": 4}, {"horizon": 15}, {"episodes": 4, "horizon": 15})
    assert len({make(**arguments).fingerprint for arguments in others}) == 5
    with pytest.raises(UsageError, match="'easy', 'long' or 'paper'"):
        make(maze="hard")

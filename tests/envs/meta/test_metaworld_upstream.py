"""The wrapper against the bare package, bit for bit, in all 50 families."""

import copy
import functools
import pickle
import subprocess
import sys
import warnings

import gymnasium
import numpy as np
import pytest

from agentbench.core.digest import digest
from agentbench.envs.meta.metaworld import simulator, step
from agentbench.envs.meta.metaworld.tasks import BENCHMARKS, goals
from tests.envs.meta.bare import bare_env, package_tasks, same_bits, scripted, seen, start

pytestmark = pytest.mark.slow

ML45 = "agentbench/MetaWorldML45-v0"
FAMILIES = [*BENCHMARKS["ML45"].train, *BENCHMARKS["ML45"].test]
SEED = 42


@pytest.fixture(scope="module", autouse=True)
def compiled_once():
    """Each model file is compiled once and then copied. Afterwards the simulators' 2 GB are given back."""
    import mujoco

    compiled = functools.cache(mujoco.MjModel.from_xml_path)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(mujoco.MjModel, "from_xml_path", lambda path: copy.copy(compiled(path)))
        yield
    simulator._SIMULATORS.clear()


@functools.cache
def upstream(name, *family):
    """The package's own benchmark. The arm is not brought to rest in its resets, which is slow and draws nothing."""
    import metaworld
    import mujoco

    def leave(env, steps=0):
        mujoco.mj_kinematics(env.model, env.data)
        env.init_tcp = env.tcp_center

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(metaworld.SawyerXYZEnv, "_reset_hand", leave)
        return getattr(metaworld, name)(*family, seed=SEED)


@functools.cache
def make_env(protocol):
    return gymnasium.make(ML45, split="all", world_seed=SEED, protocol=protocol, episodes=1)


@functools.cache
def won(family):
    """The oracle's actions and the snapshots around them, on the first goal that it wins."""
    env = make_env("metta")
    for goal in range(3):
        env.reset(options={"task": f"{family}/{goal:02}"})
        actions, snapshots = [], [env.snapshot()]
        while not (snapshots[-1].done or snapshots[-1].state.succeeded):
            actions.append(env.oracle_action())
            env.step(actions[-1])
            snapshots.append(env.snapshot())
        if snapshots[-1].state.succeeded:
            return goal, actions, snapshots
    pytest.fail(f"the oracle wins none of three goals of {family}")


@pytest.mark.parametrize("name", BENCHMARKS)
def test_families_and_goals_are_the_packages_own(name):
    theirs, ours = upstream(name), BENCHMARKS[name]
    assert [[f"{family}-v3" for family in part] for part in ours] == [[*theirs.train_classes], [*theirs.test_classes]]
    expected = {name: pickle.loads(task.data)["rand_vec"].tobytes() for name, task in package_tasks(theirs).items()}
    drawn = goals(ours, SEED)
    assert {f"{family}/{goal:02}": drawn[family][goal] for family in drawn for goal in range(50)} == expected
    assert all(len(set(drawn[family])) == 60 for family in ours.train)


@pytest.mark.parametrize("family", ["push", "sweep-into", "door-lock"])
def test_ml1_has_the_packages_goals_and_plays_them_as_it_does(family):
    env = gymnasium.make("agentbench/MetaWorldML1-v0", family=family, split="all", world_seed=SEED)
    tasks = package_tasks(upstream("ML1", f"{family}-v3"))
    assert {name: env.scene(name)[1] for name in tasks} == {
        name: pickle.loads(task.data)["rand_vec"].tobytes() for name, task in tasks.items()
    }
    assert len(set(map(env.scene, env.task_ids))) == 110
    task = tasks[f"{family}/109"]
    bare = bare_env(task)
    bare.set_task(task)
    assert same_bits(env.reset(options={"task": f"{family}/109"})[0]["state"], bare.reset()[0])
    for action in np.random.default_rng(0).uniform(-1, 1, (10, 4)).astype(np.float32):
        (ours, reward, *_), (theirs, expected, *_) = env.step(action), bare.step(action)
        assert same_bits([*ours["state"], reward], [*theirs, expected])


@pytest.mark.parametrize("family", FAMILIES)
def test_the_scripted_policy_wins_as_it_does_without_the_wrapper(family):
    goal, actions, snapshots = won(family)
    task = package_tasks(upstream("ML45"))[f"{family}/{goal:02}"]
    theirs, observations, rewards, successes = scripted(bare_env(task), task)
    assert same_bits(actions, np.clip(theirs, -1, 1))
    shown = [make_env("metta").observe(snapshot)[0] for snapshot in snapshots]
    assert same_bits([seen(observation) for observation in shown], observations)
    assert same_bits([observation["reward"][0] for observation in shown[1:]], rewards)
    assert [snapshot.state.succeeded for snapshot in snapshots[1:]] == successes


@pytest.mark.parametrize("family", FAMILIES)
def test_trials_that_take_turns_on_a_simulator_equal_one_with_its_own(family):
    """A hidden goal under wild actions, between steps of another goal from the middle of its winning play."""
    _, actions, snapshots = won(family)
    task = package_tasks(upstream("ML45"))[f"{family}/49"]
    bare, official = bare_env(task), make_env("official")
    now, first = official.begin(f"{family}/49"), start(bare, task, visible=False)
    assert same_bits(official.observe(now)[0]["state"], first)
    wild = np.random.default_rng(0).uniform(-1.5, 1.5, (25, 4)).astype(np.float32)
    for action, turn in zip(wild, np.linspace(len(actions) - 1, 0, 25).astype(int), strict=True):
        assert make_env("metta").advance([snapshots[turn]], [actions[turn]])[0][0] == snapshots[turn + 1]
        ((now, reward),) = official.advance([pickle.loads(pickle.dumps(now))], [action])
        observation, expected, *_ = bare.step(np.clip(action, -1, 1))
        assert same_bits([*official.observe(now)[0]["state"], reward], [*observation, expected])
    assert not observation[-3:].any()


@pytest.mark.parametrize("family", FAMILIES)
def test_a_reset_edits_no_other_part_of_the_model_than_a_scene_holds(family):
    with simulator.get_simulator(family).posed(won(family)[2][-1].state.sim_state) as used:
        new = type(used)().model
        arrays = [name for name in dir(new) if isinstance(getattr(new, name), np.ndarray)]
        edited = {name for name in arrays if not same_bits(getattr(new, name), getattr(used.model, name))}
    assert len(arrays) > 200
    assert edited <= set(simulator._MODEL_FIELDS)


def test_the_quaternion_of_any_rotation_is_scipys():
    from scipy.spatial.transform import Rotation

    matrices = [*Rotation.from_quat(np.random.default_rng(0).normal(size=(500, 4))).as_matrix()]
    matrices += [*Rotation.create_group("O").as_matrix().round()]  # A cube's rotations tie between the four cases.
    ours, theirs = ([kind.from_matrix(each).as_quat() for each in matrices] for kind in (step._Rotation, Rotation))
    assert same_bits(ours, theirs)


def test_our_policies_are_quiet_and_the_packages_own_are_left_alone():
    from metaworld.policies import SawyerReachV3Policy

    first = won("reach")[2][0].state.sim_state
    with warnings.catch_warnings(action="error"):
        assert abs(simulator.scripted_action("reach", first)).max() == 1
        with pytest.raises(UserWarning, match="too high"):
            SawyerReachV3Policy().get_action(np.frombuffer(first.observation))


def test_snapshots_of_every_family_go_on_in_a_fresh_process(tmp_path):
    """From five steps before the win, when most families have the object in hand."""
    plays = [won(family) for family in FAMILIES]
    sent = [(snapshots[-6], actions[-5:]) for _, actions, snapshots in plays]
    assert max(len(pickle.dumps(snapshot)) for snapshot, _ in sent) < 2_500
    (tmp_path / "sent").write_bytes(pickle.dumps((make_env("metta"), sent)))
    code = (
        "import pickle; from agentbench.core.digest import digest;"
        "game, sent = pickle.load(open('sent', 'rb'));"
        "print(digest([(game.restore(saved), *map(game.step, actions))[-1][0] for saved, actions in sent]))"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert printed.strip() == digest([make_env("metta").observe(snapshots[-1])[0] for _, _, snapshots in plays])

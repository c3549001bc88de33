"""EnvPool's Meta-World as a back end for training: its speed on one thread, and how its steps part from the package's.

`make bench` does not install EnvPool. These tests skip without it.
"""

import pickle
import time
from collections import Counter

import gymnasium
import numpy as np
import pytest

from agentbench.envs.meta.metaworld import simulator, tasks
from tests.envs.meta.bare import bare_env, same_bits, start

FAMILIES = tasks.BENCHMARKS["ML10"].train
GOALS, STEPS = 5, 500


class CppStream:
    """The draws of libstdc++'s `uniform_real_distribution` on `mt19937`, with which EnvPool places a scene."""

    def __init__(self, seed):
        self.words = np.random.RandomState(seed)

    def uniform(self, low, high, size):
        first, second = np.frombuffer(self.words.bytes(8 * size), "<u4").reshape(size, 2).T
        return low + (high - low) * (first + second * 2.0**32) / 2.0**64


def make_pool(family):
    """One simulator for each seed from 0, all on one thread, with the goal shown."""
    envpool = pytest.importorskip("envpool")
    name = f"MetaWorld/{family.title().replace('-', '')}-v3"
    return envpool.make_gymnasium(name, num_envs=GOALS, num_threads=1, seed=0, partially_observable=False)


def package_task(family, seed):
    """EnvPool takes no goal, so the package is given the one that EnvPool draws first from a seed."""
    metaworld, name = simulator.import_metaworld(), simulator.full_name(family)
    goal = next(tasks._placements(family, CppStream(seed)))
    return metaworld.Task(name, pickle.dumps({"env_cls": metaworld.ALL_V3_ENVIRONMENTS[name], "rand_vec": goal}))


def play_pool(pool, act):
    """Observations, rewards and successes, by goal and then by step. `act` takes a step's number and observations."""
    shown, results = pool.reset()[0], []
    for step in range(STEPS):
        shown, rewards, _, _, info = pool.step(act(step, shown))
        results.append((shown, rewards, info["success"]))
    return [np.swapaxes(each, 0, 1) for each in zip(*results, strict=True)]


def scripted(family, observation):
    return simulator.scripted_action(family, simulator.SimState(b"", b"", b"", observation.tobytes()))


def parting(states, rewards):
    """In words, the differences between two plays of each goal."""
    apart = abs(states)[..., [0, 1, 2, 4, 5, 6]].max(axis=2)
    parted = [int(each.argmax()) + 1 for each in apart > 1e-3 if each.any()]
    return (
        f"hand or object 1 mm apart in {len(parted)} of {GOALS}, first at step {min(parted, default='-')}; "
        f"at most {apart.max() * 1e3:.2g} mm; rewards within {abs(rewards).max():.2g}"
    )


def test_speed(versus):
    """One attempt at each of five goals of each family, under the same random actions, with its reset."""
    ours = gymnasium.make("agentbench/MetaWorldML10-v0", protocol="metta", episodes=1)
    actions = np.random.default_rng(0).uniform(-1, 1, (STEPS, GOALS, 4)).astype(np.float32)
    seconds = Counter()
    for family in FAMILIES:
        pool, names = make_pool(family), [f"{family}/{goal:02}" for goal in range(GOALS)]
        bare = bare_env(task := package_task(family, 0))
        ours.begin(f"{family}/49")  # This builds the simulator.

        began = time.process_time()
        play_pool(pool, lambda step, _: actions[step])
        pool_ended = time.process_time()
        snapshots = [ours.begin(name) for name in names]
        for row in actions:
            snapshots, our_rewards = zip(*ours.advance(snapshots, list(row)), strict=True)
            for snapshot in snapshots:
                ours.observe(snapshot)
        ours_ended = time.process_time()
        bare_rewards = []
        for name, column in zip(names, actions.swapaxes(0, 1), strict=True):
            data = pickle.loads(task.data) | {"rand_vec": np.frombuffer(ours.scene(name)[1]).copy()}
            start(bare, task._replace(data=pickle.dumps(data)), visible=True)
            bare_rewards.append([float(bare.step(action)[1]) for action in column][-1])
        seconds.update(pool=pool_ended - began, ours=ours_ended - pool_ended, bare=time.process_time() - ours_ended)
        assert same_bits(our_rewards, bare_rewards)
    each = {name: taken / (len(FAMILIES) * GOALS * STEPS) for name, taken in seconds.items()}
    versus("Meta-World: step, train families", "metaworld", each["ours"], each["bare"])
    versus("Meta-World: step, train families", "envpool", each["ours"], each["pool"])


@pytest.mark.parametrize("family", FAMILIES)
def test_agreement(report, family):
    """EnvPool repeats the actions of the scripted policy on the package, and then the policy plays EnvPool itself."""
    first = make_pool(family).reset()[0]
    bare, starts, steps = bare_env(package_task(family, 0)), [], []
    for seed in range(GOALS):
        starts.append(shown := start(bare, package_task(family, seed), visible=True))
        for _ in range(STEPS):
            action = scripted(family, shown)
            shown, reward, _, _, info = bare.step(action)
            steps.append((action, shown, reward, info["success"]))
    actions, shown, rewards, wins = (np.reshape(each, (GOALS, STEPS, -1)) for each in zip(*steps, strict=True))
    assert abs(first - starts)[:, 4:6].max() < 1e-3, "the objects do not start alike, so the goals were not recovered"

    pool_shown, pool_rewards, pool_wins = play_pool(make_pool(family), lambda step, _: actions[:, step].copy())
    *_, own_wins = play_pool(make_pool(family), lambda _, now: np.array([scripted(family, each) for each in now]))
    won = [int(each.reshape(GOALS, STEPS).any(axis=1).sum()) for each in (wins, pool_wins, own_wins)]
    figures = (
        f"start within {abs(first - starts).max():.0e}",
        parting(pool_shown - shown, pool_rewards - rewards[..., 0]),
        "won {}, repeated {}, played {}".format(*won),
    )
    report(f"EnvPool: {family}", "; ".join(figures))


@pytest.mark.parametrize("family", FAMILIES)
def test_sensitivity(report, family):
    """The control: how far the package's steps part from its own, when the scene is moved by a nanometre."""
    pytest.importorskip("envpool")
    family_simulator, states, rewards = simulator.get_simulator(family), [], []
    for seed in range(GOALS):
        goal = pickle.loads(package_task(family, seed).data)["rand_vec"]
        now, moved = (family_simulator.reset(each.tobytes()) for each in (goal, goal + 1e-9))
        for _ in range(STEPS):
            action = simulator.scripted_action(family, now)
            (now, reward, *_), (moved, other, *_) = (family_simulator.step(each, action) for each in (now, moved))
            states.append(np.frombuffer(now.observation) - np.frombuffer(moved.observation))
            rewards.append(reward - other)
    assert np.any(states)
    report(f"Moved by 1 nm: {family}", parting(np.reshape(states, (GOALS, STEPS, -1)), np.array(rewards)))

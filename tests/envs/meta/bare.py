"""Meta-World as its own users play it, to compare the wrapper with."""

import pickle
import warnings

import numpy as np


def package_tasks(benchmark):
    """The tasks of one of the package's benchmarks, by our ids."""
    tasks = [*benchmark.train_tasks, *benchmark.test_tasks]
    numbers = [*range(50), *range(60, 110)] if len(benchmark.train_classes) == 1 else [*range(50)] * (len(tasks) // 50)
    return {f"{task.env_name[:-3]}/{number:02}": task for number, task in zip(numbers, tasks, strict=True)}


def bare_env(task):
    return pickle.loads(task.data)["env_cls"](reward_function_version="v2")


def start(env, task, *, visible):
    """The first observation of a task."""
    env.set_task(task._replace(data=pickle.dumps(pickle.loads(task.data) | {"partially_observable": not visible})))
    return env.reset()[0]


def scripted(env, task, *, after=0):
    """(actions, observations, rewards, successes) of the family's policy, until `after` steps past its success."""
    from metaworld.policies import ENV_POLICY_MAP

    policy = ENV_POLICY_MAP[task.env_name]()
    actions, observations, rewards, successes = [], [start(env, task, visible=True)], [], []
    while len(actions) < 500 and not any(successes[: len(successes) - after]):
        with warnings.catch_warnings(action="ignore"):
            actions.append(policy.get_action(observations[-1].copy()))
        observation, reward, _, _, info = env.step(actions[-1])
        observations.append(observation)
        rewards.append(float(reward))
        successes.append(bool(info["success"]))
    return actions, observations, rewards, successes


def seen(observation):
    """The state that the last step led to, also where it ended an attempt."""
    return observation["final_state" if observation["done"] else "state"]


def same_bits(first, second):
    return np.array(first).tobytes() == np.array(second).tobytes()

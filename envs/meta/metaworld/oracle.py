"""The package's scripted policies. They read the goal, and now and then they fail."""

import warnings

import numpy as np

from agentbench.envs.meta.metaworld import package
from agentbench.envs.meta.metaworld.rules import Body
from agentbench.envs.meta.trials import Array


def scripted_action(family: str, body: Body) -> Array:
    """What the family's policy does, clipped as the package would clip it."""
    # They warn whenever they ask for more than full speed. `catch_warnings` is not safe among threads.
    warnings.filterwarnings("ignore", r"Constant\(s\) may be too high", module="metaworld")
    policy = package.load().policies.ENV_POLICY_MAP[package.full_name(family)]()
    return np.clip(np.asarray(policy.get_action(np.frombuffer(body.seen).copy()), np.float32), -1, 1)

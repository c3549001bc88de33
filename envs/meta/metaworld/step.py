"""The package's step and scripted policies with less work, and the same results to the bit.

The package spends most of a step outside MuJoCo, in NumPy and SciPy calls that take arrays of any shape and are given a
few numbers. Each family's own code still finds its objects and computes its reward. It runs in a subclass, so that
other users of the package in this process see no change.
"""

import math
import types
from typing import Any

import numpy as np

from agentbench.envs.meta.trials import Array

_FRAME_SIZE = 18
_OPEN_GRIPPER = 0.1
"""The distance between the claws that the observation shows as 1."""
_HAND_ORIENTATION = np.array([1.0, 0.0, 1.0, 0.0])
_USERS_OF_HELPERS = ("_get_quat_objects", "compute_reward", "_gripper_caging_reward")


def quick_subclass(family_class: Any) -> Any:
    """A subclass of a family's environment, whose methods call scalar versions of the slow helpers."""
    from metaworld.utils import reward_utils

    def tolerance(x: Any, bounds: Any = (0.0, 0.0), margin: Any = 0.0, sigmoid: Any = "gaussian", **more: Any) -> Any:
        lower, upper = bounds
        if more or sigmoid != "long_tail" or not (isinstance(x, float) and margin > 0 and lower <= upper):
            return reward_utils.tolerance(x, bounds, margin, sigmoid, **more)
        if lower <= x <= upper:
            return 1.0
        margins_away = np.float64(lower - x if x < lower else x - upper) / margin
        return float(1 / ((3 * margins_away) ** 2 + 1))

    helpers = {
        "Rotation": _Rotation,
        "reward_utils": types.SimpleNamespace(**vars(reward_utils) | {"tolerance": tolerance}),
    }
    methods = {name: _with_globals(getattr(family_class, name), helpers) for name in _USERS_OF_HELPERS}
    return type(family_class.__name__, (family_class,), {**methods, "touching_object": _touching_object})


def quiet_policy(policy_class: Any) -> Any:
    """A family's scripted policy, without the warning that the package gives whenever it asks for over full speed."""

    def move(from_xyz: Array, to_xyz: Array, p: float) -> Array:
        velocity: Array = p * (to_xyz - from_xyz)
        return velocity

    get_action = _with_globals(policy_class.get_action, {"move": move})
    return type(policy_class.__name__, (policy_class,), {"get_action": get_action})()


def step(mujoco: Any, env: Any, action: Array, earlier_frame: Array) -> tuple[Array, Array, float, bool]:
    """Apply a float32 action within [-1, 1]. Returns the unclipped frame, the observation, the reward and success."""
    model, data = env.model, env.data
    hand_target = data.mocap_pos[0]
    (hand_target + action[:3] * env.action_scale).clip(env.mocap_low, env.mocap_high, out=hand_target)
    data.mocap_quat[0] = _HAND_ORIENTATION
    data.ctrl[:] = action[3], -action[3]
    mujoco.mj_step(model, data, env.frame_skip)
    mujoco.mj_forward(model, data)  # This also moves the solver's warm start, so kinematics alone would not do.

    frame, space = _frame(env), env.sawyer_observation_space
    observation = np.concatenate((frame, earlier_frame, env._get_pos_goal())).clip(space.low, space.high)
    reward, info = env.evaluate_state(observation, action)
    return frame, observation, float(reward), bool(info["success"])


def _frame(env: Any) -> Array:
    """The hand's position, the gripper's opening, and the position and quaternion of up to two objects."""
    frame = np.zeros(_FRAME_SIZE)
    frame[:3] = env.get_endeff_pos()
    gap = env.data.body("rightclaw").xpos - env.data.body("leftclaw").xpos
    frame[3] = min(math.sqrt(gap.dot(gap)) / _OPEN_GRIPPER, 1.0)
    positions, quaternions = env._get_pos_objects(), env._get_quat_objects()
    frame[4:7], frame[7:11] = positions[:3], quaternions[:4]
    if len(positions) > 3:
        frame[11:14], frame[14:] = positions[3:], quaternions[4:]
    return frame


def _touching_object(env: Any, object_geom_id: int) -> bool:
    """Whether both pads press on an object. It reads the contacts as arrays, since each one is slow to wrap."""
    data = env.data
    contacts = list(zip(data.contact.geom.tolist(), data.contact.efc_address.tolist(), strict=True))
    return all(
        sum(data.efc_force[row] for geoms, row in contacts if pad in geoms and object_geom_id in geoms) > 0
        for pad in (data.geom("leftpad_geom").id, data.geom("rightpad_geom").id)
    )


class _Rotation:
    """SciPy's `Rotation.from_matrix(matrix).as_quat()`, without its check that the matrix is a rotation."""

    def __init__(self, matrix: Array) -> None:
        self._rows = matrix.tolist()

    @classmethod
    def from_matrix(cls, matrix: Array) -> "_Rotation":
        return cls(matrix)

    def as_quat(self) -> Array:
        """The quaternion (x, y, z, w), by Markley's method. Its largest part is positive."""
        (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = self._rows
        trace = xx + yy + zz
        largest = max(xx, yy, zz, trace)
        if largest == xx:
            x, y, z, w = 1 - trace + 2 * xx, yx + xy, zx + xz, zy - yz
        elif largest == yy:
            x, y, z, w = xy + yx, 1 - trace + 2 * yy, zy + yz, xz - zx
        elif largest == zz:
            x, y, z, w = xz + zx, yz + zy, 1 - trace + 2 * zz, yx - xy
        else:
            x, y, z, w = zy - yz, xz - zx, yx - xy, 1 + trace
        length = math.sqrt(x * x + y * y + z * z + w * w)
        return np.array((x / length, y / length, z / length, w / length))


def _with_globals(function: types.FunctionType, names: dict[str, Any]) -> types.FunctionType:
    """A copy of a function, for which some global names have other values."""
    scope = function.__globals__ | names
    return types.FunctionType(function.__code__, scope, function.__name__, function.__defaults__, function.__closure__)

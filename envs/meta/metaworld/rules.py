"""The package's simulators as pure functions of an immutable state.

A process has one simulator for each family. Every call loads all that it depends on, so trials may take turns on it.
That is more than MuJoCo's state: a reset also moves bodies and sites of the model, and sets attributes that rewards
read, some of them views of MuJoCo's arrays. Those depend on the goal alone, and are kept here as its scene.
"""

import contextlib
import copy
import pickle
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from agentbench.core.memo import Memo
from agentbench.envs.meta.metaworld import package
from agentbench.envs.meta.trials import Array, Move

_MODEL_FIELDS = ("body_pos", "site_pos")
_NOT_NOTED = frozenset({"_prev_obs", "_last_stable_obs", "curr_path_length"})
_ABSENT = object()


class Body(NamedTuple):
    """An attempt at one step. All bytes are float64 arrays."""

    goal: bytes
    """The vector that places the scene."""
    physics: bytes
    """All that MuJoCo integrates from, with the mocap pose and the solver's warm start."""
    frame: bytes
    """The newest frame before clipping, which the next observation repeats."""
    seen: bytes
    """The package's observation, with the goal shown."""
    notes: tuple[tuple[str, Any], ...] = ()
    """The numbers that the reward has stored since the reset."""


class _Scene(NamedTuple):
    attributes: dict[str, Any]
    model: tuple[Array, ...]


class Simulator:
    """One family's environment of the package. Any thread may call it."""

    def __init__(self, family: str) -> None:
        self._metaworld, self._name = package.load(), package.full_name(family)
        import mujoco

        self._mujoco = mujoco
        self._env = self._metaworld.ALL_V3_ENVIRONMENTS[self._name](reward_function_version="v2")
        parts = mujoco.mjtState
        # Nothing applies a force to a body from outside, and those zeros would be most of a snapshot.
        self._kind = int(parts.mjSTATE_INTEGRATION) & ~int(parts.mjSTATE_XFRC_APPLIED)
        self._size = mujoco.mj_stateSize(self._env.model, self._kind)
        self._lock = threading.Lock()
        self._starts: Memo[tuple[_Scene, Body]] = Memo(256)
        self._set_task(b"")
        self._env.sawyer_observation_space  # noqa: B018 (computed once, here, rather than in each scene)
        self._new = self._scene()

    def open(self, goal: bytes) -> Body:
        """The state after a reset."""
        with self._lock:
            return self._start(goal)[1]

    def move(self, body: Body, action: Array) -> Move[Body]:
        """One step. The action is narrowed to float32, the type of the package's own actions."""
        with self._lock:
            before = self._load(body).attributes
            seen, reward, _, _, info = self._env.step(action.astype(np.float32))
            notes = tuple(
                (name, value)
                for name, value in vars(self._env).items()
                if value is not before.get(name, _ABSENT) and name not in _NOT_NOTED
            )
            return Move(self._body(body.goal, seen, notes), float(reward), bool(info["success"]), False)

    @contextlib.contextmanager
    def posed(self, body: Body) -> Iterator[Any]:
        """The package's environment in this state, to be read only."""
        with self._lock:
            self._load(body)
            self._mujoco.mj_forward(self._env.model, self._env.data)
            yield self._env

    def _start(self, goal: bytes) -> tuple[_Scene, Body]:
        return self._starts.get(goal, lambda: self._reset(goal))

    def _reset(self, goal: bytes) -> tuple[_Scene, Body]:
        """Reset the simulator as if it had just been made, so that no earlier goal leaves a trace."""
        env = self._env
        self._stage(self._new)
        vars(env).update({name: copy.copy(value) for name, value in vars(env).items() if _owns_numbers(value)})
        self._mujoco.mj_resetData(env.model, env.data)
        self._mujoco.mj_forward(env.model, env.data)
        self._set_task(goal)
        seen, _ = env.reset()
        return self._scene(), self._body(goal, seen, ())

    def _set_task(self, goal: bytes) -> None:
        data = {"env_cls": type(self._env), "rand_vec": np.frombuffer(goal).copy(), "partially_observable": False}
        self._env.set_task(self._metaworld.Task(self._name, pickle.dumps(data)))

    def _scene(self) -> _Scene:
        return _Scene(dict(vars(self._env)), tuple(getattr(self._env.model, name).copy() for name in _MODEL_FIELDS))

    def _stage(self, scene: _Scene) -> None:
        self._env.__dict__ = dict(scene.attributes)
        for name, values in zip(_MODEL_FIELDS, scene.model, strict=True):
            getattr(self._env.model, name)[:] = values

    def _load(self, body: Body) -> _Scene:
        """No `mj_forward` follows: a step reads nothing derived, and it would move the warm start."""
        env, (scene, _) = self._env, self._start(body.goal)
        self._stage(scene)
        vars(env).update(body.notes, _prev_obs=np.frombuffer(body.frame))
        self._mujoco.mj_setState(env.model, env.data, np.frombuffer(body.physics).copy(), self._kind)
        return scene

    def _body(self, goal: bytes, seen: Array, notes: tuple[tuple[str, Any], ...]) -> Body:
        physics = np.empty(self._size)
        self._mujoco.mj_getState(self._env.model, self._env.data, physics, self._kind)
        return Body(goal, physics.tobytes(), self._env._prev_obs.tobytes(), seen.tobytes(), notes)


def _owns_numbers(value: object) -> bool:
    """Whether it is an array that a reset could edit in place, as opposed to a view of MuJoCo's memory."""
    return isinstance(value, np.ndarray) and value.flags.owndata


_SIMULATORS: Memo[Simulator] = Memo(50)


def simulator(family: str) -> Simulator:
    """This process's simulator of a family, made on first use."""
    return _SIMULATORS.get(family, lambda: Simulator(family))

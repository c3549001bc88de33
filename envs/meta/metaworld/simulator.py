"""The `metaworld` package behind immutable states: its simulators, its scripted policies and its pictures.

A process has one simulator for each family. Every call loads all the state that it depends on, so trials can take turns
on a simulator. That state is more than MuJoCo's: a reset also moves bodies and sites of the model, and sets attributes
that the reward reads, some of which are views of MuJoCo's arrays. These depend only on the goal, and are cached as the
goal's scene.

The package has no public way to save this state, so its private attributes are used, and setup.cfg caps its version.
"""

import atexit
import contextlib
import copy
import functools
import importlib.util
import pickle
import threading
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from agentbench.core.errors import UsageError, describe, missing_extra
from agentbench.core.memo import Memo
from agentbench.envs.meta.metaworld.step import quick_subclass, quiet_policy, step
from agentbench.envs.meta.trials import Array, Transition

_MODEL_FIELDS = ("body_pos", "site_pos")
_ABSENT = object()

_PICTURE_PIXELS = 480
_CAMERA = "corner3"

_thread_state = threading.local()


def require_metaworld(feature: str) -> None:
    """Raise an error that names the extra if the package is not installed. This does not import it."""
    if importlib.util.find_spec("metaworld") is None:
        raise missing_extra(feature, "metaworld")


def import_metaworld() -> Any:
    """Import the package and its scripted policies. This is slow, so it waits until the first reset."""
    try:
        import metaworld.policies
    except Exception as error:  # MuJoCo raises all sorts when MUJOCO_GL names a library that is not there.
        hint = "unset MUJOCO_GL if it is set, or install the metaworld extra again"
        raise UsageError(f"the metaworld package cannot be imported ({describe(error, 200)}); {hint}") from error
    return metaworld


def full_name(family: str) -> str:
    """The package's name for a family."""
    return f"{family}-v3"


class SimState(NamedTuple):
    """The state of an attempt at one step. Each `bytes` field holds a float64 array."""

    goal: bytes
    """The vector that places the scene."""
    physics: bytes
    """MuJoCo's integration state, which includes the mocap pose and the solver's warm start."""
    frame: bytes
    """The newest frame before clipping, which the next observation repeats."""
    observation: bytes
    """The package's observation, with the goal shown."""
    reward_state: tuple[tuple[str, Any], ...] = ()
    """The attributes that the reward function has set since the reset."""


class _Scene(NamedTuple):
    """The environment's attributes and the model's positions after a reset to one goal."""

    attributes: dict[str, Any]
    model: tuple[Array, ...]


class Simulator:
    """The package's environment for one family, as pure functions of a `SimState`. Any thread may call them."""

    def __init__(self, family: str) -> None:
        self._metaworld, self._name = import_metaworld(), full_name(family)
        import mujoco

        self._mujoco = mujoco
        self._class = self._metaworld.ALL_V3_ENVIRONMENTS[self._name]
        self._env = quick_subclass(self._class)(reward_function_version="v2")
        parts = mujoco.mjtState
        # Nothing applies a force to a body from outside, and those zeros would be most of a snapshot.
        self._kind = int(parts.mjSTATE_INTEGRATION) & ~int(parts.mjSTATE_XFRC_APPLIED)
        self._size = mujoco.mj_stateSize(self._env.model, self._kind)
        self._lock = threading.Lock()
        self._starts: Memo[tuple[_Scene, SimState]] = Memo(256)
        self._set_task(b"")
        self._env.sawyer_observation_space  # noqa: B018 (computed once, here, rather than in each scene)
        self._new = self._scene()

    def reset(self, goal: bytes) -> SimState:
        """The state after a reset to a goal."""
        with self._lock:
            return self._start(goal)[1]

    def step(self, sim_state: SimState, action: Array) -> Transition[SimState]:
        """The transition for one action, which is cast to float32 as the package's own actions are."""
        with self._lock:
            before = self._load(sim_state).attributes
            frame, observation, reward, success = step(
                self._mujoco, self._env, action.astype(np.float32), np.frombuffer(sim_state.frame)
            )
            changed = [item for item in vars(self._env).items() if item[1] is not before.get(item[0], _ABSENT)]
            after = SimState(sim_state.goal, self._physics(), frame.tobytes(), observation.tobytes(), tuple(changed))
            return Transition(after, reward, success, False)

    @contextlib.contextmanager
    def posed(self, sim_state: SimState) -> Iterator[Any]:
        """Lend out the package's environment in this state. The caller must not change it."""
        with self._lock:
            self._load(sim_state)
            self._mujoco.mj_forward(self._env.model, self._env.data)
            yield self._env

    def _start(self, goal: bytes) -> tuple[_Scene, SimState]:
        return self._starts.get(goal, lambda: self._reset(goal))

    def _reset(self, goal: bytes) -> tuple[_Scene, SimState]:
        """Reset the simulator as if it had just been made, so that no earlier goal leaves a trace."""
        env = self._env
        self._apply_scene(self._new)
        vars(env).update({name: copy.copy(value) for name, value in vars(env).items() if _owns_memory(value)})
        self._mujoco.mj_resetData(env.model, env.data)
        self._mujoco.mj_forward(env.model, env.data)
        self._set_task(goal)
        observation, _ = env.reset()
        return self._scene(), SimState(goal, self._physics(), env._prev_obs.tobytes(), observation.tobytes())

    def _set_task(self, goal: bytes) -> None:
        data = {"env_cls": self._class, "rand_vec": np.frombuffer(goal).copy(), "partially_observable": False}
        self._env.set_task(self._metaworld.Task(self._name, pickle.dumps(data)))

    def _scene(self) -> _Scene:
        return _Scene(dict(vars(self._env)), tuple(getattr(self._env.model, name).copy() for name in _MODEL_FIELDS))

    def _apply_scene(self, scene: _Scene) -> None:
        self._env.__dict__ = dict(scene.attributes)
        for name, values in zip(_MODEL_FIELDS, scene.model, strict=True):
            getattr(self._env.model, name)[:] = values

    def _load(self, sim_state: SimState) -> _Scene:
        """Put the simulator in a state. It skips `mj_forward`, which would move the warm start."""
        env, (scene, _) = self._env, self._start(sim_state.goal)
        self._apply_scene(scene)
        vars(env).update(sim_state.reward_state)
        self._mujoco.mj_setState(env.model, env.data, np.frombuffer(sim_state.physics).copy(), self._kind)
        return scene

    def _physics(self) -> bytes:
        physics = np.empty(self._size)
        self._mujoco.mj_getState(self._env.model, self._env.data, physics, self._kind)
        return physics.tobytes()


def _owns_memory(value: object) -> bool:
    """Whether a value is an array with memory of its own, which a reset could edit in place, and not a MuJoCo view."""
    return isinstance(value, np.ndarray) and value.flags.owndata


_SIMULATORS: Memo[Simulator] = Memo(50)


def get_simulator(family: str) -> Simulator:
    """This process's simulator of a family, made on first use."""
    return _SIMULATORS.get(family, lambda: Simulator(family))


def scripted_action(family: str, sim_state: SimState) -> Array:
    """The action of a family's scripted policy, clipped. The policies read the goal, and sometimes fail."""
    action = _scripted_policy(family).get_action(np.frombuffer(sim_state.observation).copy())
    return np.asarray(action, np.float32).clip(-1, 1)


@functools.cache
def _scripted_policy(family: str) -> Any:
    return quiet_policy(import_metaworld().policies.ENV_POLICY_MAP[full_name(family)])


def render_picture(family: str, sim_state: SimState) -> Array:
    """MuJoCo's picture of the scene, with the goal's marker under either protocol."""
    with get_simulator(family).posed(sim_state) as env:
        renderer = _renderer(env.model)
        renderer.update_scene(env.data, camera=_CAMERA)
        return np.ascontiguousarray(renderer.render()[::-1, ::-1])  # The camera hangs upside down.


def _renderer(model: Any) -> Any:
    """This thread's renderer for a model. A GL context belongs to one thread and is slow to make, so it is kept."""
    import mujoco

    if kept := getattr(_thread_state, "renderer", None):
        if kept.model is model:
            return kept
        del _thread_state.renderer
        atexit.unregister(kept.close)
        kept.close()
    # Without these two defaults, a renderer that fails half made prints a traceback as it is collected.
    kind = type("Renderer", (mujoco.Renderer,), {"_gl_context": None, "_mjr_context": None})
    try:
        with warnings.catch_warnings(action="ignore"):  # GLFW warns before MuJoCo raises.
            _thread_state.renderer = kind(model, _PICTURE_PIXELS, _PICTURE_PIXELS)
    except Exception as error:
        hint = "set MUJOCO_GL to egl or osmesa before Python starts, or use render_mode='ansi'"
        raise UsageError(f"MuJoCo found no OpenGL context to draw with ({describe(error, 120)}); {hint}") from None
    atexit.register(_thread_state.renderer.close)  # The renderer must close before EGL shuts down.
    return _thread_state.renderer

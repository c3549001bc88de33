"""A trial as text, and the scene as a picture."""

import atexit
import threading
import warnings
from typing import Any

import numpy as np

from agentbench.core.errors import UsageError, describe
from agentbench.envs.meta.metaworld.rules import Body, simulator
from agentbench.envs.meta.trials import Array, Trial

_SIDE = 480
_CAMERA = "corner3"

_latest = threading.local()


def text(heading: str, trial: Trial[Body], state: Array, *, shows_goal: bool) -> str:
    """The attempts so far, and the positions that the agent sees."""

    def place(start: int) -> str:
        return " ".join(f"{number:+.3f}" for number in state[start : start + 3])

    ended = " ".join("won" if success else "lost" for success in trial.successes) or "none"
    lines = [
        heading,
        f"ended   {ended}",
        f"hand    {place(0)}, gripper {state[3]:.0%} open",
        *(f"object  {place(start)}" for start in (4, 11) if state[start : start + 7].any()),
        f"goal    {place(36) if shows_goal else 'hidden'}",
        f"reward  {trial.reward:.3f}{', and this attempt has succeeded' if trial.succeeded else ''}",
    ]
    return "\n".join(lines)


def picture(family: str, body: Body) -> Array:
    """MuJoCo's picture of the scene, with the goal's marker under either protocol."""
    with simulator(family).posed(body) as env:
        renderer = _renderer(env.model)
        renderer.update_scene(env.data, camera=_CAMERA)
        return np.ascontiguousarray(renderer.render()[::-1, ::-1])  # The camera hangs upside down.


def _renderer(model: Any) -> Any:
    """A GL context belongs to one thread and is slow to make, so each thread keeps its latest."""
    import mujoco

    if kept := getattr(_latest, "renderer", None):
        if kept.model is model:
            return kept
        del _latest.renderer
        atexit.unregister(kept.close)
        kept.close()
    # Without these two, a renderer that fails half made prints a traceback as it is collected.
    kind = type("Renderer", (mujoco.Renderer,), {"_gl_context": None, "_mjr_context": None})
    try:
        with warnings.catch_warnings(action="ignore"):  # GLFW warns before MuJoCo raises.
            _latest.renderer = kind(model, _SIDE, _SIDE)
    except Exception as error:
        cure = "set MUJOCO_GL to egl or osmesa before Python starts, or use render_mode='ansi'"
        raise UsageError(f"MuJoCo found no OpenGL context to draw with ({describe(error, 120)}); {cure}") from None
    atexit.register(_latest.renderer.close)  # Before EGL shuts down.
    return _latest.renderer

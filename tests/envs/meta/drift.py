"""A user's own meta-RL environment, whose steps cost nothing. Variables make a step fail or burn CPU time."""

import os
import signal
import sys
import time
from pathlib import Path

import numpy as np
from gymnasium import spaces

from agentbench.envs.meta.trials import Transition, TrialEnv, TrialOptions


class StuckError(Exception):
    """It cannot be unpickled, since its arguments are not those of `Exception`."""

    def __init__(self, task, place):
        super().__init__(f"task {task} is stuck at {place}")


class Drift(TrialEnv):
    """Move along a line to a hidden side. Arriving ends an attempt, so trials differ in length."""

    id = "toy/Drift-v0"
    Options = TrialOptions

    def __init__(self, **arguments):
        options = TrialOptions.parse(self.id, arguments)
        super().__init__(
            options,
            task_ids=[f"{options.split}/{number}" for number in range(9)],
            content=options.split,
            episodes=3,
            horizon=6,
            scored=None,
            state_space=spaces.Box(-np.inf, np.inf, (1,), np.float64),
            action_size=1,
        )

    def _reset_attempt(self, task, attempt):
        return task / 100

    def _step_attempt(self, task, sim_state, action):
        if task == 8:
            _misbehave(os.environ.get("DRIFT", ""), task, sim_state)
        place = sim_state + float(action[0])
        there = place * (-1) ** task > 0.8
        return Transition(place, float(there), there, there)

    def _state_vector(self, sim_state):
        return np.array([sim_state])

    def _task_type(self, task):
        return "abc"[task % 3]

    def _oracle(self, now):
        return np.array([(-1) ** now.task - now.state.sim_state / 10], np.float32)

    def _render(self, now):
        return ""


class SteadyDrift(Drift):
    """Arriving does not end an attempt."""

    fixed_length = True

    def _step_attempt(self, task, sim_state, action):
        return super()._step_attempt(task, sim_state, action)._replace(ends=False)


def _misbehave(how, task, place):
    if how == "raise":
        raise KeyError("no such joint")
    if how == "stuck":
        raise StuckError(task, place)
    if how == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    if how == "torch":
        assert "torch" not in sys.modules
    if how == "slow":
        until = time.process_time() + 0.02
        while time.process_time() < until:
            pass


def is_alive(pid):
    return Path(f"/proc/{pid}").exists()

"""Plain Gymnasium environments, each with one planted fault that first shows at turn 2."""

import datetime
import os
import random
import time

import gymnasium
import numpy as np

SEEN = []
FAULTS = {
    "none": lambda env: env.np_random.random(),
    "set": lambda env: " ".join({"apple", "book", "cup", "desk", "egg"}),
    "random": lambda env: random.random(),
    "numpy": lambda env: np.random.rand(2),  # noqa: NPY002
    "clock": lambda env: int(time.time()) // 3600,
    "date": lambda env: datetime.datetime.now().strftime("%A"),
    "instance": lambda env: env.resets,
    "module": lambda env: SEEN.append(1) or len(SEEN),
    "entropy": lambda env: os.urandom(8),
    "crash": lambda env: 1 / 0,
}


class Faulty(gymnasium.Env):
    observation_space = gymnasium.spaces.Discrete(9)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, fault="none"):
        self.fault, self.resets = fault, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.turn, self.resets = 0, self.resets + 1
        return 0, {"tags": {"a", "b", "c"}, "handle": object()}

    def step(self, action):
        self.turn += 1
        info = {"extra": {"value": FAULTS[self.fault](self)}} if self.turn >= 2 else {}
        return self.turn, float(action), self.turn == 3, False, info


gymnasium.register("Faulty-v0", entry_point=Faulty)

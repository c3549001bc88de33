"""A trial as a sequence of tokens (state, previous action, previous reward, previous done).

An attempt of n steps is n + 1 tokens. Its first has zeros for the three previous parts. Its last holds the state and
reward with which it ended, and is only remembered: no action follows it.
"""

from typing import Any, NamedTuple

import numpy as np

from agentbench.envs.meta.trials import Array, Observation


class Places(NamedTuple):
    """Where tokens [trials, length] stand. Shorter trials are padded at their end."""

    present: Array
    last: Array
    """Whether a token ends its attempt."""

    @property
    def attempt(self) -> Array:
        """Each token's attempt, from 0."""
        attempts: Array = self.last.cumsum(1) - self.last
        return attempts

    @property
    def step(self) -> Array:
        """How many tokens of its attempt come before each."""
        columns = np.arange(self.last.shape[1])
        after = np.maximum.accumulate(np.where(self.last, columns + 1, 0), 1)
        steps: Array = columns - np.pad(after, ((0, 0), (1, 0)))[:, :-1]
        return steps

    @property
    def acting(self) -> Array:
        """Whether an action follows a token."""
        return self.present & ~self.last

    def cut(self, rows: Array, attempts: int) -> "Places":
        """The first `attempts` attempts of some trials, with no more padding than they need."""
        part = Places(self.present[rows], self.last[rows])
        present = part.present & (part.attempt < attempts)
        length = int(present.sum(1).max())
        return Places(present[:, :length], (part.last & present)[:, :length])


def opening(observation: Observation, action_size: int) -> Array:
    """The token that starts an attempt. Observations may be stacked."""
    state = observation["state"]
    return np.concatenate((state, np.zeros((*state.shape[:-1], action_size + 2))), -1)


def following(observation: Observation, action: Any) -> Array:
    """The token after an admitted action: the attempt's last if it has ended."""
    done = np.asarray(observation["done"])[..., None]
    state = np.where(done, observation["final_state"], observation["state"])
    return np.concatenate((state, action, observation["reward"], done), -1)

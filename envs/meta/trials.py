"""The base of the meta-RL environments: a trial's attempts, their boundaries, its score and its observations."""

import numbers
from abc import abstractmethod
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from agentbench.core.env import Env, Outcome, Snapshot
from agentbench.core.options import EnvOptions, option

Array = NDArray[Any]
Observation = dict[str, Any]
AttemptState = TypeVar("AttemptState")
"""An environment's own state of the running attempt. It must be immutable and hashable."""

NOT_A_NUMBER = "the action holds a NaN, so no force was applied"
TASK_ARGUMENTS = ("maze", "action_seconds", "protocol", "family")
"""The arguments that make a meta-RL environment another task to a policy."""


class TrialOptions(EnvOptions):
    """The arguments that all meta-RL environments take. Both values of `rules` play alike."""

    by_content: ClassVar[Collection[str]] = ("episodes", "horizon", "max_turns")

    data: str = "builtin"
    """`builtin`; there are no files to load."""
    max_turns: int | None = option(None, ge=1)  # type: ignore[assignment]
    """How many `step` calls a trial may take; `episodes * horizon` if left out."""
    episodes: int | None = option(None, ge=1, le=1000)
    """How many attempts a trial has."""
    horizon: int | None = option(None, ge=1, le=1_000_000)
    """How many steps an attempt may take."""

    def __post_init__(self) -> None:
        if self.data != "builtin":
            raise ValueError(f"it has no files, so it cannot load {self.data}; leave data out")


class Trial(NamedTuple, Generic[AttemptState]):
    """The state of a trial at one step."""

    sim_state: AttemptState
    successes: tuple[bool, ...] = ()
    """Whether each attempt that has ended succeeded."""
    step: int = 0
    """The number of steps taken in the running attempt."""
    succeeded: bool = False
    """Whether the running attempt has succeeded at any step."""
    reward: float = 0.0
    final: bytes | None = None
    """The float64 state in which an attempt ended, if the last step ended one."""


class Transition(NamedTuple, Generic[AttemptState]):
    """The result of one step of an attempt."""

    sim_state: AttemptState
    reward: float
    success: bool
    ends: bool
    """Whether the step ends the attempt before the horizon."""


class TrialEnv(Env[Trial[AttemptState], Observation, Array], Generic[AttemptState]):
    """One Gymnasium episode is `episodes` attempts at one task. The step that ends an attempt starts the next.

    `score` is the share of the last `scored` attempts that succeeded, and `success` is that of the very last.
    """

    reward_bounds = (0.0, 1.0)
    top_reward = 1.0
    """The reward of a successful step, by which a learner may scale rewards."""
    fixed_length = False
    """Whether every attempt takes `horizon` steps, whatever the actions."""

    def __init__(
        self,
        options: TrialOptions,
        *,
        task_ids: Sequence[str],
        content: object,
        episodes: int,
        horizon: int,
        scored: int | None,
        state_space: spaces.Box,
        action_size: int,
    ) -> None:
        """`episodes` and `horizon` are the defaults. Without `scored`, every attempt counts in the score."""
        self.episodes, self.horizon = options.episodes or episodes, options.horizon or horizon
        self.scored = min(scored or self.episodes, self.episodes)
        max_turns = options.max_turns or self.episodes * self.horizon
        super().__init__(options, task_ids=task_ids, content=(content, self.episodes, self.horizon, max_turns))
        self.max_turns = max_turns
        self.state_size, self.action_size = state_space.shape[0], action_size
        self.action_space = spaces.Box(-1.0, 1.0, (action_size,), np.float32)
        self.observation_space = spaces.Dict(
            attempt=spaces.Discrete(self.episodes),
            done=spaces.Discrete(2),
            final_state=spaces.Box(np.minimum(state_space.low, 0), np.maximum(state_space.high, 0), dtype=np.float64),
            reward=spaces.Box(*self.reward_bounds, (1,), np.float64),
            state=state_space,
        )

    @property
    def task_types(self) -> list[str]:
        """The `task_type` of each task."""
        return [self._task_type(task) for task in range(len(self.task_ids))]

    @abstractmethod
    def _reset_attempt(self, task: int, attempt: int) -> AttemptState:
        """The state at the start of an attempt."""

    @abstractmethod
    def _step_attempt(self, task: int, sim_state: AttemptState, action: Array) -> Transition[AttemptState]:
        """Apply a float64 action within [-1, 1]."""

    @abstractmethod
    def _state_vector(self, sim_state: AttemptState) -> Array:
        """The observation's `state`, as a new float64 array."""

    def _start(self, task: int) -> Trial[AttemptState]:
        return Trial(self._reset_attempt(task, 0))

    def _admit(self, action: object) -> tuple[Array, str]:
        return admit_action(action, self.action_size)

    def _advance(self, now: Snapshot[Trial[AttemptState]], action: Array) -> Outcome[Trial[AttemptState]]:
        trial = now.state
        sim_state, reward, success, ends = self._step_attempt(now.task, trial.sim_state, action)
        success, step = success or trial.succeeded, trial.step + 1
        if not ends and step < self.horizon:
            return Outcome(Trial(sim_state, trial.successes, step, success, reward), "", reward, now.score)
        successes = (*trial.successes, success)
        over = len(successes) == self.episodes
        following = sim_state if over else self._reset_attempt(now.task, len(successes))
        after = Trial(following, successes, 0, False, reward, self._state_vector(sim_state).tobytes())
        score = sum(successes[self.episodes - self.scored :]) / self.scored
        return Outcome(after, "", reward, score, over and success, over)

    def _observe(self, now: Snapshot[Trial[AttemptState]]) -> Observation:
        trial = now.state
        return {
            "attempt": np.int64(min(len(trial.successes), self.episodes - 1)),
            "done": np.int64(trial.final is not None),
            "final_state": np.zeros(self.state_size) if trial.final is None else np.frombuffer(trial.final).copy(),
            "reward": np.array([trial.reward]),
            "state": self._state_vector(trial.sim_state),
        }

    def _state_key(self, now: Snapshot[Trial[AttemptState]]) -> Hashable:
        trial = now.state
        return trial.sim_state, trial.successes, trial.step, trial.succeeded

    def _details(self, now: Snapshot[Trial[AttemptState]]) -> Mapping[str, Any]:
        return {"successes": now.state.successes}


def admit_action(action: object, size: int) -> tuple[Array, str]:
    """Check an action, and return it as `clip_actions` does with "", or zeros with the reason if it holds a NaN."""
    if isinstance(action, list | tuple) and all(isinstance(each, numbers.Real) for each in action):
        # Python's integers can be too large for NumPy, so they are clipped here.
        action = [min(max(each, -2), 2) if isinstance(each, int) else each for each in action]
    try:
        given = np.asarray(action)
    except ValueError:
        given = np.asarray(None)
    if given.dtype.kind not in "biuf" or given.shape != (size,):
        shape = f" of shape {given.shape}" if given.dtype.kind in "biuf" else ""
        raise TypeError(f"an action is {size} numbers, not {type(action).__name__}{shape}")
    forces = clip_actions(given)
    return (np.zeros(size), NOT_A_NUMBER) if np.count_nonzero(np.isnan(forces)) else (forces, "")


def clip_actions(actions: Array) -> Array:
    """Clip actions to [-1, 1] and round them to float32, so that stored actions replay exactly.

    The result is float64. Clipping comes first, since casting a huge number would overflow.
    """
    return np.minimum(np.maximum(actions, -1.0), 1.0).astype(np.float32).astype(np.float64)

"""The environments `MetaWorldML1`, `ML10` and `ML45`. Importing them loads neither `metaworld` nor MuJoCo."""

from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from gymnasium import spaces

from agentbench.core.env import Snapshot
from agentbench.core.errors import suggest
from agentbench.core.options import option
from agentbench.envs.meta.metaworld.simulator import (
    SimState,
    get_simulator,
    render_picture,
    require_metaworld,
    scripted_action,
)
from agentbench.envs.meta.metaworld.tasks import BENCHMARKS, FAMILIES, Benchmark, goals, list_tasks, ml1
from agentbench.envs.meta.trials import Array, Transition, Trial, TrialEnv, TrialOptions

_HORIZON = 500
_STATE_SIZE = 39

HAND, GRIPPER, OBJECT, GOAL = slice(0, 3), slice(3, 4), slice(4, 7), slice(36, 39)
"""Where a state holds the hand's position, the gripper's opening, the first object's position and the goal."""


class Protocol(NamedTuple):
    """How a trial is played and scored."""

    episodes: int
    scored: int | None
    """The number of last attempts that count in the score, or `None` for all."""
    shows_goal: bool
    moves_goal: bool


PROTOCOLS = {
    "official": Protocol(episodes=13, scored=3, shows_goal=False, moves_goal=False),
    "metta": Protocol(episodes=25, scored=None, shows_goal=True, moves_goal=True),
}
_ML1_PROTOCOLS = {name: each._replace(shows_goal=False, moves_goal=False) for name, each in PROTOCOLS.items()}
"""The goal is all that differs between ML1's tasks, so METTA's paper too hides it and keeps it for a trial."""


class MetaWorldOptions(TrialOptions):
    """The arguments of `MetaWorldML10` and `MetaWorldML45`."""

    split: str | None = None
    """`train`, `dev` (other goals of the train families), `test` (the held-out families) or `all`."""
    world_seed: int = option(0, ge=0, le=2**32 - 1)
    """Fixes the goals. Those of `train` and `test` are the package's own for this benchmark seed."""
    episodes: int | None = option(None, ge=1, le=1000)
    """How many attempts a trial has; if left out, 13 under `official` and 25 under `metta`."""
    horizon: int | None = option(None, ge=1, le=1_000_000)
    """How many steps an attempt takes; 500 if left out."""
    protocol: Literal["official", "metta"] = "official"
    """`official` hides one goal and scores the last 3 attempts; `metta` shows a new one in each and scores all."""


class ML1Options(MetaWorldOptions):
    """The arguments of `MetaWorldML1`."""

    split: str | None = None
    """`train`, `dev`, `test` or `all`. Each has other goals of the family."""
    world_seed: int = option(0, ge=0, le=2**32 - 2)
    protocol: Literal["official", "metta"] = "official"
    """`official` scores the last 3 attempts, and `metta` all. Both hide the goal and keep it for the whole trial."""
    family: str = "push"
    """Any of Meta-World's 50 families, such as `reach` or `pick-place`."""

    @classmethod
    def prepare(cls, name: str, value: Any) -> Any:
        """Refuse an unknown family."""
        if name == "family" and value not in FAMILIES:
            raise ValueError(f"there is no such family; {suggest(str(value).removesuffix('-v3'), FAMILIES)}")
        return super().prepare(name, value)


class MetaWorld(TrialEnv[SimState]):
    """A Sawyer arm has several attempts at one task, without being told the task's family."""

    Options: ClassVar[type[MetaWorldOptions]] = MetaWorldOptions
    metadata = {"render_modes": ["ansi", "rgb_array"], "render_fps": 80}
    builtin_is_generated = False
    verifiable = False
    reward_bounds = (-np.inf, np.inf)
    top_reward = 10.0
    fixed_length = True

    def __init__(self, options: MetaWorldOptions, benchmark: Benchmark) -> None:
        require_metaworld(self.id)
        self.protocol = (_ML1_PROTOCOLS if benchmark.holds_out_goals else PROTOCOLS)[options.protocol]
        """What the `protocol` argument means on this benchmark."""
        self.benchmark = benchmark
        self._tasks = list_tasks(self.benchmark, options.split)
        task_ids = tuple(task.id for task in self._tasks)
        super().__init__(
            options,
            task_ids=task_ids,
            content=(task_ids, options.world_seed),
            episodes=self.protocol.episodes,
            horizon=_HORIZON,
            scored=self.protocol.scored,
            state_space=spaces.Box(-np.inf, np.inf, (_STATE_SIZE,), np.float64),
            action_size=4,
        )

    def scene(self, task: str) -> tuple[str, bytes]:
        """A task's family, and the vector that places its objects and goal. An agent must not read them."""
        chosen = self._tasks[self._number(task)]
        return chosen.family, goals(self.benchmark, self.options.world_seed)[chosen.family][chosen.goal]

    def _reset_attempt(self, task: int, attempt: int) -> SimState:
        chosen = self._tasks[task]
        goal = chosen.goal_at(attempt) if self.protocol.moves_goal else chosen.goal
        return get_simulator(chosen.family).reset(goals(self.benchmark, self.options.world_seed)[chosen.family][goal])

    def _step_attempt(self, task: int, sim_state: SimState, action: Array) -> Transition[SimState]:
        return get_simulator(self._task_type(task)).step(sim_state, action)

    def _state_vector(self, sim_state: SimState) -> Array:
        state = np.frombuffer(sim_state.observation).copy()
        if not self.protocol.shows_goal:
            state[GOAL] = 0
        return state

    def _task_type(self, task: int) -> str:
        return self._tasks[task].family

    def _oracle(self, now: Snapshot[Trial[SimState]]) -> Array:
        return scripted_action(self._task_type(now.task), now.state.sim_state)

    def _render(self, now: Snapshot[Trial[SimState]]) -> Array | str:
        trial = now.state
        if self.render_mode == "rgb_array":
            return render_picture(self._task_type(now.task), trial.sim_state)
        attempt = min(len(trial.successes) + 1, self.episodes)
        heading = (
            f"{self.task_ids[now.task]}, attempt {attempt} of {self.episodes}, step {trial.step} of {self.horizon}"
        )
        return _render_text(heading, trial, self._state_vector(trial.sim_state), shows_goal=self.protocol.shows_goal)


class MetaWorldML1(MetaWorld):
    """ML1, with fifty goals of one family to train on and fifty held out."""

    id = "agentbench/MetaWorldML1-v0"
    Options = ML1Options

    def __init__(self, **arguments: Any) -> None:
        options = ML1Options.parse(self.id, arguments)
        super().__init__(options, ml1(options.family))


class MetaWorldML10(MetaWorld):
    """ML10, with ten families to train on and five held out."""

    id = "agentbench/MetaWorldML10-v0"

    def __init__(self, **arguments: Any) -> None:
        super().__init__(MetaWorldOptions.parse(self.id, arguments), BENCHMARKS["ML10"])


class MetaWorldML45(MetaWorld):
    """ML45, with forty-five families to train on and five held out."""

    id = "agentbench/MetaWorldML45-v0"

    def __init__(self, **arguments: Any) -> None:
        super().__init__(MetaWorldOptions.parse(self.id, arguments), BENCHMARKS["ML45"])


def _render_text(heading: str, trial: Trial[SimState], state: Array, *, shows_goal: bool) -> str:
    """A trial as text: the attempts so far, and the positions that the agent sees."""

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

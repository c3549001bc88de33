"""`MetaWorldML10` and `MetaWorldML45`. Importing this loads neither the package nor MuJoCo."""

from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces

from agentbench.core.env import Snapshot
from agentbench.envs.meta.metaworld import drawing, package
from agentbench.envs.meta.metaworld.generate import goals
from agentbench.envs.meta.metaworld.options import PROTOCOLS, MetaWorldOptions
from agentbench.envs.meta.metaworld.oracle import scripted_action
from agentbench.envs.meta.metaworld.rules import Body, simulator
from agentbench.envs.meta.metaworld.tasks import BENCHMARKS, Benchmark, list_tasks
from agentbench.envs.meta.trials import Array, Move, Trial, TrialEnv

_HORIZON = 500
_STATE_SIZE = 39
_GOAL = slice(36, 39)


class MetaWorld(TrialEnv[Body]):
    """A Sawyer arm has several attempts at a task of a family that it is not told."""

    Options = MetaWorldOptions
    metadata = {"render_modes": ["ansi", "rgb_array"], "render_fps": 80}
    builtin_is_generated = False
    verifiable = False
    reward_bounds = (-np.inf, np.inf)
    top_reward = 10.0

    _benchmark: ClassVar[Benchmark]

    def __init__(self, **arguments: Any) -> None:
        options = MetaWorldOptions.parse(self.id, arguments)
        package.require(self.id)
        self._protocol = PROTOCOLS[options.protocol]
        self._tasks = list_tasks(self._benchmark, options.split)
        task_ids = tuple(task.id for task in self._tasks)
        super().__init__(
            options,
            task_ids=task_ids,
            content=(task_ids, options.world_seed),
            episodes=self._protocol.episodes,
            horizon=_HORIZON,
            scored=self._protocol.scored,
            state_space=spaces.Box(-np.inf, np.inf, (_STATE_SIZE,), np.float64),
            action_size=4,
        )

    def _open(self, task: int, attempt: int) -> Body:
        chosen = self._tasks[task]
        goal = chosen.moved(attempt) if self._protocol.moves_goal else chosen.goal
        return simulator(chosen.family).open(goals(self._benchmark, self.options.world_seed)[chosen.family][goal])

    def _move(self, task: int, body: Body, action: Array) -> Move[Body]:
        return simulator(self._task_type(task)).move(body, action)

    def _state(self, body: Body) -> Array:
        state = np.frombuffer(body.seen).copy()
        if not self._protocol.shows_goal:
            state[_GOAL] = 0
        return state

    def _task_type(self, task: int) -> str:
        return self._tasks[task].family

    def _oracle(self, now: Snapshot[Trial[Body]]) -> Array:
        return scripted_action(self._task_type(now.task), now.state.body)

    def _render(self, now: Snapshot[Trial[Body]]) -> Array | str:
        trial = now.state
        if self.render_mode == "rgb_array":
            return drawing.picture(self._task_type(now.task), trial.body)
        attempt = min(len(trial.successes) + 1, self.episodes)
        heading = (
            f"{self.task_ids[now.task]}, attempt {attempt} of {self.episodes}, step {trial.step} of {self.horizon}"
        )
        return drawing.text(heading, trial, self._state(trial.body), shows_goal=self._protocol.shows_goal)


class MetaWorldML10(MetaWorld):
    """Ten families to train on, and five held out."""

    id = "agentbench/MetaWorldML10-v0"
    _benchmark = BENCHMARKS["ML10"]


class MetaWorldML45(MetaWorld):
    """Forty-five families to train on, and five held out."""

    id = "agentbench/MetaWorldML45-v0"
    _benchmark = BENCHMARKS["ML45"]

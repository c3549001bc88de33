"""The native vector environments. They equal Gymnasium's sync mode step for step, with one call of the rules a step."""

import operator
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from agentbench.core.errors import UsageError, require_count
from agentbench.core.walks import Walks
from agentbench.envs.combinatorial import drawing, env, position, turns
from agentbench.envs.combinatorial.arrays import Array, frozen
from agentbench.envs.combinatorial.observations import Observation
from agentbench.envs.combinatorial.rules import Rules, State, rules_for

Info = dict[str, Any]


class CombinatorialVector(VectorEnv[Observation, Array, Array]):
    """A slot whose episode has ended starts its next task on the next step. Unchanged arrays are shared, read-only."""

    single: ClassVar[type[env.Combinatorial]]
    metadata = {**env.Combinatorial.metadata, "autoreset_mode": AutoresetMode.NEXT_STEP}  # noqa: RUF012

    _rules: Rules
    _state: State
    _static: Observation

    def __init__(self, num_envs: int = 1, **arguments: Any) -> None:
        require_count("num_envs", num_envs)
        self.game = game = self.single(**arguments)
        """A single environment with the same arguments, for its `task_ids`, `instances` and `fingerprint`."""
        self.num_envs, self.render_mode = num_envs, game.render_mode
        self.single_observation_space, self.single_action_space = game.observation_space, game.action_space
        self.observation_space = batch_space(game.observation_space, num_envs)
        self.action_space = batch_space(game.action_space, num_envs)
        self._walks = Walks(num_envs, len(game.task_ids), game.options.split)
        self._running = False
        self._tasks, self._turn, self._moves = (np.zeros(num_envs, np.int64) for _ in range(3))
        self._ids, self._kinds = np.full(num_envs, "", object), np.full(num_envs, "", object)
        self._no_reasons = frozen(np.full(num_envs, "", object))
        self._score, self._ended = np.zeros(num_envs), np.zeros(num_envs, bool)
        self._paths = np.zeros((game.width + 1, num_envs), np.int64)
        self._slots, self._everywhere = np.arange(num_envs), frozen(np.ones(num_envs, bool))

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, Info]:
        """Slot i takes `seed + i`. `options` may hold `task`, for every slot, and Gymnasium's `reset_mask`."""
        options = dict(options or {})
        chosen = np.asarray(options.pop("reset_mask", np.ones(self.num_envs, bool)))
        if unknown := [name for name in options if name != "task"]:
            raise UsageError(f"reset has no option {unknown[0]!r}; choose from 'task' and 'reset_mask'")
        if chosen.dtype != bool or chosen.shape != (self.num_envs,) or not chosen.any():
            raise UsageError(f"reset_mask must be {self.num_envs} booleans, of which at least one is true")
        if not (self._running or chosen.all()):
            raise ResetNeeded("no episodes are running; call reset without reset_mask first")
        slots, seeds = np.flatnonzero(chosen), self._seeds(seed)
        task = self.game.begin(options["task"]).task if options else None
        for slot in slots.tolist():
            if (given := seeds[slot]) is not None:
                self._walks.seed(slot, given)
        self._begin(slots, self._walks.take(slots) if task is None else np.full(len(slots), task))
        info = self._info({}, np.zeros(self.num_envs, bool), frozen(chosen.copy()))
        for name in ("task", "task_type", "reason", "turn", "valid", "score"):
            info[name] = _with_rows(info[name], ~chosen, None if info[name].dtype == object else 0)
        return self._observe(), info

    def step(self, actions: Array) -> tuple[Observation, Array, Array, Array, Info]:
        """One action for each slot. That of a slot which is about to start anew is ignored."""
        self._require_running()
        resting, game = self._ended, self.game
        admitted, refusals = self._admit(actions)
        turn = self._turn + 1
        last = (turn >= game.max_turns) & ~resting
        played = turns.play(self._rules, self._state, admitted, last, resting)
        self._state, self._turn = played.state, turn
        for moved, nodes in played.taken:
            self._paths.ravel()[self._moves * self.num_envs + self._slots] = nodes
            self._moves += moved if game.problem == "knapsack" else moved & (nodes != 0)
        before, self._score = self._score, played.state.score[:, 0].astype(np.float64)
        rewards = self._score - before if game.higher_is_better else before - self._score
        terminated = played.terminated & ~resting
        truncated = last & ~terminated
        self._ended = terminated | truncated
        if len(slots := resting.nonzero()[0]):
            rewards[slots] = 0
            self._begin(slots, self._walks.take(slots))
        info = self._info(played.reasons | refusals, terminated.copy(), self._everywhere)
        return self._observe(), rewards, terminated, truncated, info

    def action_masks(self) -> Array:
        """bool [num_envs, N]: the legal actions."""
        self._require_running()
        return self._state.mask[:, 0].copy()

    def solutions(self) -> list[list[int]]:
        """Each slot's nodes after the depot, or its packed items, in order."""
        self._require_running()
        return [path[:moves].tolist() for path, moves in zip(self._paths.T, self._moves, strict=True)]

    def render(self) -> tuple[Any, ...] | None:
        if self.render_mode is None:
            return None
        paths = [np.array(solution, "<u4").tobytes() for solution in self.solutions()]
        pairs = zip(self._tasks.tolist(), position.unstack(self._state, paths), strict=True)
        return tuple(drawing.render(self.game.tasks, task, now, self.render_mode) for task, now in pairs)

    def _require_running(self) -> None:
        if not self._running:
            raise ResetNeeded("no episodes are running; call reset first")

    def _seeds(self, seed: int | Sequence[int | None] | None) -> Sequence[int | None]:
        if seed is None:
            return [None] * self.num_envs
        if isinstance(seed, int | np.integer):
            seed = range(int(seed), int(seed) + self.num_envs)
        seeds = [None if each is None else operator.index(each) for each in seed]
        if len(seeds) != self.num_envs or any(each is not None and each < 0 for each in seeds):
            raise UsageError(f"seed must be an integer from 0, or a list of {self.num_envs} of them")
        return seeds

    def _admit(self, actions: Array) -> tuple[Array, dict[int, str]]:
        given, width = np.asarray(actions), self.game.width
        if given.shape != (self.num_envs,):
            raise TypeError(f"expected one integer for each of {self.num_envs} slots, not the shape {given.shape}")
        if given.dtype.kind in "iu" and given.min() >= 0 and given.max() < width:
            return given.astype(np.int64, copy=False), {}
        pairs = zip(actions, self._ended, strict=True)
        admitted = [(0, "") if resting else turns.admit(action, width) for action, resting in pairs]
        return np.array([action for action, _ in admitted]), {
            slot: why for slot, (_, why) in enumerate(admitted) if why
        }

    def _begin(self, slots: Array, numbers: Array) -> None:
        """Start these tasks in these slots. Arrays that an observation has shown are replaced, never written to."""
        tasks = self.game.tasks
        instances = tasks.load(numbers)
        rules, static = rules_for(instances), tasks.static(instances)
        state = rules.start()
        if len(slots) == self.num_envs:
            self._rules, self._state, self._running = rules.map(np.copy), state, True
        else:
            self._rules = self._rules.overwrite(slots, rules)
            self._state = State(*(_with_rows(old, slots, new) for old, new in zip(self._state, state, strict=True)))
            static = {name: _with_rows(self._static[name], slots, new) for name, new in static.items()}
        self._static = {name: frozen(array) for name, array in static.items()}
        self._tasks[slots] = numbers
        self._ids = frozen(_with_rows(self._ids, slots, [tasks.ids[number] for number in numbers.tolist()]))
        self._kinds = frozen(_with_rows(self._kinds, slots, [tasks.kind(number) for number in numbers.tolist()]))
        for counter in (self._turn, self._moves, self._score, self._ended):
            counter[slots] = 0

    def _observe(self) -> Observation:
        state = self._state
        observation = {
            **self._static,
            "remaining": np.maximum(state.remaining, 0),
            "unvisited": frozen(state.unvisited[:, 0].view(np.int8)),
            "action_mask": frozen(state.mask[:, 0].view(np.int8)),
        }
        if self.game.problem != "knapsack":
            observation["current"] = frozen(state.current[:, 0])
        return observation

    def _info(self, reasons: dict[int, str], success: Array, known: Array) -> Info:
        reason, valid = self._no_reasons, self._everywhere
        if rows := list(reasons):
            reason, valid = _with_rows(reason, rows, list(reasons.values())), _with_rows(valid, rows, False)
        values = {
            "task": self._ids,
            "task_type": self._kinds,
            "reason": reason,
            "turn": self._turn.copy(),
            "valid": valid,
            "success": success,
            "score": self._score.copy(),
        }
        return values | {f"_{name}": known for name in values}


def _with_rows(array: Array, rows: Array, values: Array) -> Array:
    array = array.copy()
    array[rows] = values
    return array


class OrienteeringVector(CombinatorialVector):
    single = env.Orienteering


class PCTSPVector(CombinatorialVector):
    single = env.PCTSP


class StochasticPCTSPVector(CombinatorialVector):
    single = env.StochasticPCTSP


class KnapsackVector(CombinatorialVector):
    single = env.Knapsack

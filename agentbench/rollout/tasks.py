"""Choosing what to play: an environment, and a list of its tasks that needs no copy of every id."""

import copy
import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, overload

import gymnasium

from agentbench.core import registry
from agentbench.core.digest import encode
from agentbench.core.env import AnyEnv
from agentbench.core.errors import UsageError, require_count

_TOO_MANY_TASKS = 50_000_000

EnvLike = str | gymnasium.Env[Any, Any]


def make_env(env: EnvLike, arguments: Mapping[str, Any] | None) -> AnyEnv:
    """A private environment: a name's test split unless the arguments choose another, or a copy of a given one."""
    if isinstance(env, str):
        return registry.make(env, {"split": "test", **(arguments or {})})
    if arguments:
        raise UsageError("env_options go with an environment's name; this one is already made")
    return copy.deepcopy(registry.unwrap(env))


def choose_tasks(env: AnyEnv, tasks: Iterable[str] | None, limit: int | None) -> Sequence[str]:
    """The given tasks, or all; the first `limit` of them."""
    if limit is not None:
        require_count("limit", limit)
    if tasks is None:
        if limit is None and len(env.task_ids) > _TOO_MANY_TASKS:
            raise UsageError(f"this split has {len(env.task_ids):,} tasks, too many to play; set a limit (--limit N)")
        return TaskRange(env, range(len(env.task_ids))[:limit])
    if isinstance(tasks, str) or not (chosen := list(tasks)[:limit]):
        raise UsageError("tasks must be a list of at least one task id")
    for task, count in Counter(chosen).items():
        env.begin(task)
        if count > 1:
            raise UsageError(f"the task {task!r} is listed twice; use repeats to play it again")
    return chosen


class TaskRange(Sequence[str]):
    """An environment's tasks with these numbers. It equals the list of their ids."""

    def __init__(self, env: AnyEnv, numbers: range) -> None:
        self._env, self._numbers = env, numbers

    def __len__(self) -> int:
        return len(self._numbers)

    @overload
    def __getitem__(self, place: int) -> str: ...
    @overload
    def __getitem__(self, place: slice) -> "TaskRange": ...
    def __getitem__(self, place: int | slice) -> "str | TaskRange":
        if isinstance(place, slice):
            return TaskRange(self._env, self._numbers[place])
        return self._env.task_ids[self._numbers[place]]

    def __iter__(self) -> Iterator[str]:
        return map(self._env.task_ids.__getitem__, self._numbers)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | TaskRange) and list(self) == list(other)

    def find(self, task: str) -> int | None:
        """Where a task stands, if it is among them."""
        try:
            return self._numbers.index(self._env._number(task))
        except ValueError:
            return None


def finder(tasks: Sequence[str]) -> Callable[[str], int | None]:
    """A function that tells in constant time where a task stands."""
    return tasks.find if isinstance(tasks, TaskRange) else {task: place for place, task in enumerate(tasks)}.get


def tasks_digest(tasks: Sequence[str]) -> str:
    """`digest(list(tasks))`, in constant memory."""
    sha = hashlib.sha256(b"l1:l%d:" % len(tasks))
    for task in tasks:
        sha.update(encode(task))
    return sha.hexdigest()

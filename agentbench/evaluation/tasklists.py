"""The tasks of a run, without a copy of every id."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from typing import overload

from agentbench.core.digest import encode
from agentbench.core.env import AnyEnv


class TaskRange(Sequence[str]):
    """An environment's tasks with these numbers. It equals the list of their ids."""

    def __init__(self, game: AnyEnv, numbers: range) -> None:
        self._game, self._numbers = game, numbers

    def __len__(self) -> int:
        return len(self._numbers)

    @overload
    def __getitem__(self, place: int) -> str: ...
    @overload
    def __getitem__(self, place: slice) -> "TaskRange": ...
    def __getitem__(self, place: int | slice) -> "str | TaskRange":
        if isinstance(place, slice):
            return TaskRange(self._game, self._numbers[place])
        return self._game.task_ids[self._numbers[place]]

    def __iter__(self) -> Iterator[str]:
        return map(self._game.task_ids.__getitem__, self._numbers)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | TaskRange) and list(self) == list(other)

    def find(self, task: str) -> int | None:
        """Where a task stands, if it is among them."""
        try:
            return self._numbers.index(self._game._number(task))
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

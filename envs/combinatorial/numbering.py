"""The ids of built-in tasks, such as `dist20-test-17`. There are too many to store, so they are worked out."""

from collections.abc import Iterator, Mapping, Sequence
from typing import overload


class TaskIds(Sequence[str]):
    """The ids of some splits, one after another. `in` and `index` take constant time."""

    def __init__(self, kind: str, counts: Mapping[str, int]) -> None:
        self._kind = kind
        self.splits: dict[str, range] = {}
        """The task numbers of each split."""
        self._count = 0
        for split, count in counts.items():
            self.splits[split] = range(self._count, self._count + count)
            self._count += count

    def __len__(self) -> int:
        return self._count

    @overload
    def __getitem__(self, number: int) -> str: ...
    @overload
    def __getitem__(self, number: slice) -> list[str]: ...
    def __getitem__(self, number: int | slice) -> str | list[str]:
        if isinstance(number, slice):
            return [self[each] for each in range(self._count)[number]]
        if type(number) is not int or number < 0:
            number = range(self._count)[number]
        for split, numbers in self.splits.items():
            if number < numbers.stop:
                return f"{self._kind}-{split}-{number - numbers.start}"
        raise IndexError(f"there are only {self._count:,} tasks")

    def find(self, task: object) -> int | None:
        """The number of an id, if it is one."""
        if not isinstance(task, str) or task.count("-") != 2 or len(task) > 40:
            return None
        _, split, place = task.split("-")
        if split not in self.splits or not place.isdecimal() or int(place) >= len(self.splits[split]):
            return None
        number = self.splits[split][int(place)]
        return number if self[number] == task else None

    def __contains__(self, task: object) -> bool:
        return self.find(task) is not None

    def index(self, value: object, start: int = 0, stop: int | None = None) -> int:
        number = self.find(value)
        if number is None or number not in range(self._count)[start:stop]:
            raise ValueError(f"{value!r} is not among the task ids")
        return number

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TaskIds) and (self._kind, self.splits) == (other._kind, other.splits)

    def __hash__(self) -> int:
        return hash((self._kind, *self.splits.items()))

    def __repr__(self) -> str:
        return f"TaskIds({self._count:,} from {self[0]!r} to {self[-1]!r})"


class TaskNumbers(Mapping[str, int]):
    """From an id to its number."""

    def __init__(self, ids: TaskIds) -> None:
        self._ids = ids

    def __getitem__(self, task: str) -> int:
        if (number := self._ids.find(task)) is None:
            raise KeyError(task)
        return number

    def __iter__(self) -> Iterator[str]:
        return iter(self._ids)

    def __len__(self) -> int:
        return len(self._ids)

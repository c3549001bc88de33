"""The families of each benchmark, and which goals each split holds. None of it needs the package."""

from collections.abc import Mapping
from typing import NamedTuple

from agentbench.core.rng import permuted
from agentbench.core.splits import STANDARD, interleave, select_splits

GOALS = 50
DEV_GOALS = 10

_NUMBERS = {"train": range(GOALS), "dev": range(GOALS, GOALS + DEV_GOALS), "test": range(GOALS)}


class Benchmark(NamedTuple):
    """Families in the package's order, on which their goals depend."""

    train: tuple[str, ...]
    test: tuple[str, ...]


def _names(text: str) -> tuple[str, ...]:
    return tuple(text.split())


BENCHMARKS: Mapping[str, Benchmark] = {
    "ML10": Benchmark(
        _names(
            """reach push pick-place door-open drawer-close button-press-topdown peg-insert-side window-open sweep
            basketball"""
        ),
        _names("drawer-open door-close shelf-place sweep-into lever-pull"),
    ),
    "ML45": Benchmark(
        _names(
            """assembly basketball button-press-topdown button-press-topdown-wall button-press button-press-wall
            coffee-button coffee-pull coffee-push dial-turn disassemble door-close door-open drawer-close drawer-open
            faucet-open faucet-close hammer handle-press-side handle-press handle-pull-side handle-pull lever-pull
            pick-place-wall pick-out-of-hole push-back pick-place plate-slide plate-slide-side plate-slide-back
            plate-slide-back-side peg-insert-side peg-unplug-side soccer stick-push stick-pull push-wall push
            reach-wall reach shelf-place sweep-into sweep window-open window-close"""
        ),
        _names("bin-picking box-close hand-insert door-lock door-unlock"),
    ),
}


class Task(NamedTuple):
    """One goal of one family."""

    family: str
    goal: int
    split: str

    @property
    def id(self) -> str:
        return f"{self.family}/{self.goal:02}"

    def moved(self, attempt: int) -> int:
        """The goal of an attempt where it changes. Each attempt shuffles the split's goals, so all count equally."""
        pool = _NUMBERS[self.split]
        return pool[permuted(self.goal - pool.start, len(pool), "goal", self.family, attempt)] if attempt else self.goal


def list_tasks(benchmark: Benchmark, split: str | None) -> list[Task]:
    """A split's tasks, with the families in turn."""
    places = {family: place for place, family in enumerate((*benchmark.train, *benchmark.test))}
    groups = [
        [Task(family, goal, name) for goal in _NUMBERS[name]]
        for name in select_splits(split, STANDARD)
        for family in (benchmark.test if name == "test" else benchmark.train)
    ]
    return interleave(groups, tie=lambda task: places[task.family])

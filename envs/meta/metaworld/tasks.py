"""Meta-World's tasks: the families of each benchmark, the goals of each split, and their scenes.

The goals are those that the package draws for a benchmark seed. The package seeds NumPy's global generator once for a
split, and resets each family's simulator 50 times. A reset places the scene twice, and each placement draws uniformly
until the object and the target are far enough apart. `goals` makes the same draws without a simulator or the global
generator.
"""

import functools
import itertools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple
from unittest.mock import MagicMock

import numpy as np

from agentbench.core.rng import permuted
from agentbench.core.splits import STANDARD, interleave, select_splits
from agentbench.envs.meta.metaworld.simulator import full_name, import_metaworld
from agentbench.envs.meta.trials import Array

GOALS = 50
DEV_GOALS = 10

_LEAST_DISTANCES = {
    0.1: "assembly disassemble peg-insert-side shelf-place stick-pull stick-push",
    0.15: """basketball coffee-pull coffee-push hand-insert pick-out-of-hole pick-place pick-place-wall push push-back
        push-wall reach reach-wall soccer sweep-into""",
    0.25: "box-close",
}
_LEAST_DISTANCE = {family: distance for distance, families in _LEAST_DISTANCES.items() for family in families.split()}


class Benchmark(NamedTuple):
    """The train and test families of a benchmark. They are in the package's order, on which their goals depend."""

    train: tuple[str, ...]
    test: tuple[str, ...]

    @property
    def holds_out_goals(self) -> bool:
        """Whether it tests on new goals of the train family, as ML1 does, and not on new families."""
        return self.test == self.train

    def numbers(self, split: str) -> range:
        """The numbers of a family's goals in a split. No two goals of a family have the same."""
        first = {"train": 0, "dev": GOALS, "test": GOALS + DEV_GOALS if self.holds_out_goals else 0}[split]
        return range(first, first + (DEV_GOALS if split == "dev" else GOALS))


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
FAMILIES = tuple(sorted((*BENCHMARKS["ML45"].train, *BENCHMARKS["ML45"].test)))


def ml1(family: str) -> Benchmark:
    """The ML1 benchmark of a family."""
    return Benchmark((family,), (family,))


class Task(NamedTuple):
    """One goal of one family."""

    family: str
    goal: int
    pool: range
    """The family's goals in this task's split."""

    @property
    def id(self) -> str:
        return f"{self.family}/{self.goal:02}"

    def goal_at(self, attempt: int) -> int:
        """The goal of an attempt, if goals change. Each attempt permutes the split's goals, so all count equally."""
        pool = self.pool
        return pool[permuted(self.goal - pool.start, len(pool), "goal", self.family, attempt)] if attempt else self.goal


def list_tasks(benchmark: Benchmark, split: str | None) -> list[Task]:
    """A split's tasks, with the families interleaved."""
    places = {family: place for place, family in enumerate((*benchmark.train, *benchmark.test))}
    groups = [
        [Task(family, goal, benchmark.numbers(name)) for goal in benchmark.numbers(name)]
        for name in select_splits(split, STANDARD)
        for family in (benchmark.test if name == "test" else benchmark.train)
    ]
    return interleave(groups, tie=lambda task: places[task.family])


class _Region(NamedTuple):
    """The bounds within which a family's scene is placed."""

    low: Array
    high: Array
    target: Array | None
    """The fixed target of `sweep-into`, which the object must keep away from. Other families draw their target."""


@functools.lru_cache(maxsize=16)
def goals(benchmark: Benchmark, seed: int) -> Mapping[str, tuple[bytes, ...]]:
    """Each family's goals by number, as float64 vectors that place the scene.

    The dev goals continue the train goals' stream. ML1 draws its test goals from the next seed, so they are that seed's
    train goals.
    """
    found: dict[str, tuple[bytes, ...]] = {}
    test_seed = seed + 1 if benchmark.holds_out_goals else seed
    for families, counts, start in ((benchmark.train, (GOALS, DEV_GOALS), seed), (benchmark.test, (GOALS,), test_seed)):
        stream = np.random.RandomState(start)  # Unlike `Generator`, its stream is frozen.
        for count, family in itertools.product(counts, families):
            drawn = itertools.islice(_placements(family, stream), 1, 2 * count, 2)
            found[family] = (*found.get(family, ()), *(vector.tobytes() for vector in drawn))
    return found


def _placements(family: str, stream: np.random.RandomState) -> Iterator[Array]:
    low, high, target = _region(family)
    while True:
        vector = stream.uniform(low, high, size=low.size)
        other = vector[-3:-1] if target is None else target
        if family not in _LEAST_DISTANCE or np.linalg.norm(vector[:2] - other) >= _LEAST_DISTANCE[family]:
            yield vector


@functools.cache
def _region(family: str) -> _Region:
    """A family's region. Its constructor runs on a stub base class, since building a simulator takes 0.25 s."""
    metaworld = import_metaworld()

    def skip(self: Any, *, hand_low: object, hand_high: object, **_: object) -> None:
        self.hand_low, self.hand_high, self.model = np.array(hand_low), np.array(hand_high), MagicMock()

    hollow = type("Hollow", (metaworld.SawyerXYZEnv,), {"__init__": skip})
    env = type("Bounds", (metaworld.ALL_V3_ENVIRONMENTS[full_name(family)], hollow), {})()
    space = env._random_reset_space
    return _Region(space.low, space.high, env.goal[:2] if family == "sweep-into" else None)

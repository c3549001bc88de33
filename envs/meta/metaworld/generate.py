"""The goals that the package draws for a benchmark seed, found without a simulator or the global generator.

The package seeds NumPy once for a split, and resets each family's simulator 50 times. A reset places the scene twice,
and each placing draws uniformly until object and target lie far enough apart. The same draws are made here.
"""

import functools
import itertools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple
from unittest.mock import MagicMock

import numpy as np

from agentbench.envs.meta.metaworld import package
from agentbench.envs.meta.metaworld.tasks import DEV_GOALS, GOALS, Benchmark
from agentbench.envs.meta.trials import Array

_LEAST_DISTANCES = {
    0.1: "assembly disassemble peg-insert-side shelf-place stick-pull stick-push",
    0.15: """basketball coffee-pull coffee-push hand-insert pick-out-of-hole pick-place pick-place-wall push push-back
        push-wall reach reach-wall soccer sweep-into""",
    0.25: "box-close",
}
_APART = {family: distance for distance, families in _LEAST_DISTANCES.items() for family in families.split()}


class _Region(NamedTuple):
    low: Array
    high: Array
    target: Array | None
    """Where the target stands, in the one family that keeps objects away from a target that is not drawn."""


@functools.lru_cache(maxsize=16)
def goals(benchmark: Benchmark, seed: int) -> Mapping[str, tuple[bytes, ...]]:
    """Each family's goals, as the float64 vectors that place its scene. Dev goals go on where the train ones end."""
    found: dict[str, tuple[bytes, ...]] = {}
    for families, counts in ((benchmark.train, (GOALS, DEV_GOALS)), (benchmark.test, (GOALS,))):
        stream = np.random.RandomState(seed)  # Unlike `Generator`, its stream is frozen.
        for count, family in itertools.product(counts, families):
            drawn = itertools.islice(_placings(family, stream), 1, 2 * count, 2)
            found[family] = (*found.get(family, ()), *(vector.tobytes() for vector in drawn))
    return found


def _placings(family: str, stream: np.random.RandomState) -> Iterator[Array]:
    low, high, target = _region(family)
    while True:
        vector = stream.uniform(low, high, size=low.size)
        other = vector[-3:-1] if target is None else target
        if family not in _APART or np.linalg.norm(vector[:2] - other) >= _APART[family]:
            yield vector


@functools.cache
def _region(family: str) -> _Region:
    """Run the family's constructor on a base class that builds no simulator, which would take a quarter second."""
    metaworld = package.load()

    def skip(self: Any, *, hand_low: object, hand_high: object, **_: object) -> None:
        self.hand_low, self.hand_high, self.model = np.array(hand_low), np.array(hand_high), MagicMock()

    hollow = type("Hollow", (metaworld.SawyerXYZEnv,), {"__init__": skip})
    env = type("Bounds", (metaworld.ALL_V3_ENVIRONMENTS[package.full_name(family)], hollow), {})()
    space = env._random_reset_space
    return _Region(space.low, space.high, env.goal[:2] if family == "sweep-into" else None)

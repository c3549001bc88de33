"""The arguments of the combinatorial environments."""

from agentbench.core.options import EnvOptions, option
from agentbench.data.text import UTF8
from agentbench.envs.combinatorial.instances import Prizes

_LARGEST = 10_000


class CombinatorialOptions(EnvOptions):
    """What all four take. Both values of `rules` play alike."""

    by_content = ("size", "scale", "prizes", "max_turns", "encoding")

    data: str = "builtin"
    """`builtin`, or for Orienteering and Knapsack a path to a file, folder or archive of instances."""
    encoding: str = UTF8
    """The encoding of those files, unless they start with a byte order mark."""
    world_seed: int = option(0, ge=0)
    """Fixes the train split. The test and dev sets ignore it."""
    max_turns: int | None = option(None, ge=1)  # type: ignore[assignment]
    """How many `step` calls an episode may take; `2 * size + 1` if left out."""
    size: int = option(20, ge=1, le=_LARGEST)
    """How many nodes a built-in instance has besides the depot."""
    scale: float | None = option(None, gt=0, le=1e6)
    """Penalties are up to `3 * scale / size`. Needed at sizes other than 20, 50, 100, 500, 1000 and 2000."""


class OrienteeringOptions(CombinatorialOptions):
    """The arguments of Orienteering."""

    scale: float | None = option(None, gt=0, le=1e6)
    """The budget. Needed at sizes other than 20, 50, 100, 500, 1000 and 2000."""
    prizes: Prizes = "dist"
    """`dist` (growing with the distance from the depot), `const` (all 1) or `unif` (uniform)."""


class KnapsackOptions(CombinatorialOptions):
    """The arguments of Knapsack."""

    size: int = option(50, ge=1, le=_LARGEST)
    """How many items a built-in instance has."""
    scale: float | None = option(None, gt=0, le=1e6)
    """The capacity. Needed at sizes other than 50, 100, 200, 500, 1000 and 2000."""

"""What a family of methods gives the shared training loop."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from agentbench.core.options import Options, option

if TYPE_CHECKING:
    from agentbench.baselines.training.distributed import Distributed

Metrics = Mapping[str, float]
Tensors = dict[str, Any]


class Schedule(Options):
    """The options of the loop. A family's options extend these, with defaults of its own."""

    updates: int = option(100, ge=1)
    """How many updates to make, unless minutes or tokens are given."""
    validate_every: int = option(10, ge=1)
    """Updates between two scores on the dev split."""
    save_every: int = option(10, ge=1)
    """Updates between two checkpoints."""


@dataclass(frozen=True, kw_only=True)
class Setup:
    """What the user asked for."""

    method: Any
    """A built-in name in lower case, `module:object`, or a user's object."""
    env: str
    """The full id."""
    env_options: Mapping[str, Any]
    options: Mapping[str, Any]
    model: str | None
    preset: str | None
    seed: int
    distributed: "Distributed"


class Learner(Protocol):
    """A policy in training, made by `build(setup)`. Building checks all options, but does nothing long.

    Under `accelerate launch` every process has one and calls the same methods, except `export` and `report`.
    """

    schedule: Schedule
    settings: Mapping[str, Any]
    """Plain values that decide the weights. A run stores them, and resumes only on equal ones."""
    fingerprints: Mapping[str, str]
    """Those of the environments that it trains and validates on, by split."""
    env_options: Mapping[str, Any]
    """The environment's arguments, as `train.json` records them."""
    memory_hint: str
    """Which options to change when memory runs out."""
    unit: str
    """What `spent` counts: `tokens`, `instances` or `steps`."""
    higher_is_better: bool

    def begin(self) -> Iterator[Metrics]:
        """Make the starting policy of a new run, yielding what is to be logged on the way."""

    def resume(self, start: Path, tensors: Tensors) -> None:
        """In place of `begin`: go on from the exported starting policy and a `state`."""

    def update(self, number: int, progress: float) -> Metrics:
        """Make update `number` (from 1), with `progress` of the budget used. `spent` is its cost over all processes."""

    def validate(self) -> Metrics:
        """Play the dev split. `score` chooses the checkpoint."""

    def state_dict(self) -> Tensors:
        """All that `resume` needs, as named tensors. Those named `local.*` may differ between processes."""

    def export(self, folder: Path) -> None:
        """Write the policy into an empty folder: `policy.json`, one safetensors file, and files that never change."""

    def report(self, folder: Path) -> None:
        """Write the family's own records or pictures into the run's folder. Called with each checkpoint."""

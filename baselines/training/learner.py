"""The interface between a family of methods and the shared training loop. Importing it needs no torch."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol

from agentbench.core.errors import AgentBenchError
from agentbench.core.options import Options, option
from agentbench.envs.meta.pool import TrialPool

if TYPE_CHECKING:
    from torch import Tensor

    from agentbench.baselines.training.distributed import Distributed

Metrics = Mapping[str, float]
Tensors = dict[str, "Tensor"]


class TrainingError(AgentBenchError, RuntimeError):
    """A training cannot go on."""


class NotFiniteError(TrainingError):
    """A loss, a gradient or an action is NaN or infinite. The message says which, and `train` adds what to do."""


class Schedule(Options):
    """The options of the training loop. A family's options extend these, with defaults of its own."""

    updates: int = option(100, ge=1)
    """How many updates to make, unless another budget is given."""
    validate_every: int = option(10, ge=1)
    """Updates between two scores on the dev split."""
    validations: int | None = option(None, ge=1)
    """Score the dev split this many times, evenly spread over the budget, in place of `validate_every`."""
    save_every: int = option(10, ge=1)
    """Updates between two checkpoints."""


@dataclass(frozen=True, kw_only=True)
class Setup:
    """The arguments of `train` that a learner is built from."""

    method: Any
    """A built-in method's name in lower case, `module:object`, or a user's credit estimator."""
    env: str
    """The environment's full id."""
    env_options: Mapping[str, Any]
    options: Mapping[str, Any]
    model: str | None
    preset: str | None
    seed: int
    distributed: "Distributed"
    stored_settings: Mapping[str, Any] | None = None
    """The settings of the training that the named folder holds, if it has a checkpoint to resume."""
    pool: TrialPool = field(default_factory=TrialPool)
    """The workers that step meta-RL trials. The trainer closes it."""


@dataclass(frozen=True, kw_only=True)
class LoopMode:
    """How the loop runs. The defaults are those of `train`. A study, with its many trainings, needs others."""

    keep: Literal["all", "best", "last"] = "all"
    """Except with `all`, the loop writes no events, pictures or reports, and saves by the clock and not by updates.
    With `last` it does not export the best policy either."""
    in_study: bool = False
    """Show no progress, do not overspend tokens, and after a breakdown score and save the policy as it stands."""


class Learner(Protocol):
    """A policy in training, made by a family's `build(setup)`. Building checks all options, but does no long work.

    Under `accelerate launch` every process has a learner. The loop calls `export` and `report` on the main process,
    and the other methods on all processes.
    """

    @property
    def schedule(self) -> Schedule:
        """The options of the loop."""

    @property
    def settings(self) -> Mapping[str, object]:
        """The plain values that decide the weights. A training stores them, and resumes only on equal ones."""

    @property
    def env_options(self) -> Mapping[str, object]:
        """The environment's arguments, as `train.json` records them."""

    @property
    def fingerprints(self) -> Mapping[str, str]:
        """The fingerprints of the train and dev environments, by split."""

    unit: str
    """What the metric `spent` counts: `tokens`, `instances` or `steps`."""
    higher_is_better: bool
    memory_hint: str
    """Advice on which options to change when memory runs out."""

    def begin(self) -> Iterator[Metrics]:
        """Make the starting policy of a new training, and yield the metrics of any warm start."""

    def resume(self, start: Path, tensors: Tensors) -> None:
        """Restore a training from the folder of its starting policy and a `state_dict`. It replaces `begin`."""

    def update(self, number: int, progress: float) -> Metrics:
        """Make one update. `number` counts from 1, and `progress` is the share of the budget that is used.

        The metric `spent` is the update's cost, summed over all processes.
        """

    def validate(self) -> Metrics:
        """Play the dev split. The metric `score` chooses the best policy."""

    def state_dict(self) -> Tensors:
        """The tensors that `resume` needs. Only those named `local.*` may differ between processes."""

    def export(self, folder: Path) -> None:
        """Write the policy into an empty folder: `policy.json`, one safetensors file, and files that never change."""

    def report(self, folder: Path) -> None:
        """Write the family's own records or pictures into the training folder, at each checkpoint."""

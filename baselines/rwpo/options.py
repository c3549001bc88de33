"""The options of RWPO, PO and POMO. The defaults suit a laptop; presets change them by problem."""

from typing import Literal

from agentbench.baselines.training.learner import Schedule
from agentbench.core.options import Options, option

OPERATIONAL = ("updates", "save_every")
"""Options that may change when a run resumes."""


class Architecture(Options):
    """What decides the shapes of the weights and their meaning. A policy's folder stores it."""

    layers: int = option(2, ge=1, le=64)
    """Of the encoder."""
    width: int = option(64, ge=1, le=4096)
    """Of a node's embedding."""
    heads: int = option(4, ge=1)
    """Of each attention."""
    feed_forward: int = option(128, ge=1, le=16384)
    """The width inside an encoder layer."""
    clip: float = option(10.0, gt=0, le=1000)
    """The pointer's logits are `clip * tanh(.)`."""
    hints: bool = True
    """Give the network distances and other figures that follow from its inputs. The paper's has none."""

    def __post_init__(self) -> None:
        if self.width % self.heads:
            raise ValueError(f"a width of {self.width} cannot be shared among {self.heads} heads; change one of them")


class RwpoOptions(Schedule, Architecture):
    """All three methods train with these."""

    validate_every: int = option(500, ge=1)
    save_every: int = option(500, ge=1)
    batch: int = option(64, ge=1)
    """Instances in one update, over all processes."""
    starts: int = option(10, ge=2)
    """Rollouts of each instance, one from each of the most probable first moves."""

    optimizer: Literal["muon", "adam"] = "muon"
    """`muon` takes Muon for the hidden matrices, and Adam for the rest."""
    learning_rate: float = option(6e-3, gt=0)
    """At its peak."""
    warm_up: int = option(20, ge=0)
    """The updates over which the rate rises from 0."""
    cool_down: float = option(0.7, ge=0, le=1)
    """The share of the budget, at its end, over which the rate falls to 0."""
    max_grad_norm: float = option(1.0, ge=0)
    """Gradients are clipped to this norm; 0 does not clip."""

    alpha: float = option(0.05, gt=0)
    """RWPO and PO: the inverse temperature of a preference."""
    beta: float = option(0.3, ge=0, le=1)
    """RWPO and PO: a log-likelihood is divided by the number of steps to this power."""
    gap_weight: float = option(0.5, ge=0)
    """RWPO: lambda, the weight of a pair's reward gap."""
    pairs: Literal["all", "ordered"] = "all"
    """RWPO: learn from both directions of every pair, or only from the better over the worse."""
    normalise: Literal["batch", "instance"] = "batch"
    """RWPO: where the mean reward gap is taken."""

    tilt: bool = False
    """Adapt the given model by tilted sampling, in place of the method's loss."""
    tilt_reward: float = option(1.0, ge=0)
    """Tilting: lambda_r, the weight of a rollout's reward."""
    tilt_reference: float = option(0.25, ge=0)
    """Tilting: lambda_p, the weight of its likelihood under the given model."""
    tilt_temperature: float = option(1.0, gt=0)
    """Tilting: T_w, the temperature of the weights."""

    dev_tasks: int = option(1000, ge=1)
    """How many dev instances choose the checkpoint. They are solved as `eval` solves them."""
    dev_starts: int | None = option(None, ge=1)
    """From how many first moves; left out, from all."""

    def architecture(self) -> Architecture:
        """Those of the options that describe the network."""
        return Architecture(**{name: getattr(self, name) for name in Architecture.defaults()})

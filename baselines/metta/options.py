"""The options of METTA and its baselines. The defaults suit the easy maze on a laptop; presets change them."""

from typing import Literal

from agentbench.baselines.training.learner import Schedule
from agentbench.core.errors import UsageError
from agentbench.core.options import Options, option

Method = Literal["metta", "rl2", "transformer", "memoryless"]

OWNERS: dict[str, tuple[Method, ...]] = {
    **dict.fromkeys(("chunk", "inner", "online", "summaries", "blend"), ("metta",)),
    "heads": ("metta", "transformer"),
}
"""The options that only some methods have."""


class Architecture(Options):
    """What decides the shapes of the weights and their meaning. A policy's folder stores it."""

    layers: int = option(1, ge=1, le=32)
    """Of the memory."""
    width: int = option(32, ge=1, le=2048)
    """Of a token's embedding."""
    heads: int = option(2, ge=1)
    """METTA and the transformer: of each memory or attention."""
    head_width: int = option(64, ge=1, le=4096)
    """Of the two hidden layers of the actor, and of the critic."""
    raw_state: bool = True
    """Give the actor and the critic the state beside the memory's output."""
    min_std: float = option(0.5, gt=0)
    """The least standard deviation of an action. It starts at 1, or at the nearest bound."""
    max_std: float = option(1.5, gt=0)
    """The largest."""

    chunk: int = option(64, ge=1, le=4096)
    """METTA: C, how many steps take their gradients at the same fast weights."""
    inner: Literal["mlp", "linear"] = "mlp"
    """METTA: the model whose weights are the memory."""
    online: bool = True
    """METTA: update the fast weights. Without, eta is 0."""
    summaries: Literal["attention", "average", "none"] = "attention"
    """METTA: how earlier attempts reach this one."""
    blend: float = option(0.5, ge=0, le=1)
    """METTA with averaged summaries: alpha, the weight of the earlier ones."""

    def __post_init__(self) -> None:
        if self.min_std > self.max_std:
            raise ValueError(f"min_std is above max_std, {self.max_std}; change one of them")


class MettaOptions(Schedule, Architecture):
    """All four methods train with these."""

    updates: int = option(150, ge=1)
    validate_every: int = option(25, ge=1)
    save_every: int = option(25, ge=1)
    trials: int = option(128, ge=1)
    """Trials in one update, over all processes."""
    minibatch: int = option(32, ge=1)
    """The most trials in one optimiser step, over all processes. The steps of a pass are as equal as can be."""
    epochs: int = option(3, ge=1)
    """Passes over an update's trials."""
    segment: Literal["trial", "attempt"] = "trial"
    """`attempt` steps after each attempt and recomputes all before it, as the paper; `trial` steps once."""

    optimizer: Literal["muon", "adam"] = "muon"
    """`muon` takes Muon for the hidden matrices, and Adam for the rest."""
    learning_rate: float = option(8e-3, gt=0)
    """Before the cool-down."""
    cool_down: float = option(0.5, ge=0, le=1)
    """The share of the budget, at its end, over which the rate falls to 0."""
    max_grad_norm: float = option(0.5, ge=0)
    """Gradients are clipped to this norm; 0 does not clip."""

    gamma: float = option(0.99, ge=0, le=1)
    """The discount. It runs across the ends of attempts."""
    gae_lambda: float = option(0.9, ge=0, le=1)
    """Of generalised advantage estimation."""
    clip: float = option(0.2, gt=0)
    """PPO's bound on the probability ratio."""
    value_weight: float = option(0.5, ge=0)
    """Of the critic's squared error."""
    entropy_weight: float = option(0.02, ge=0)
    """Of the entropy bonus."""
    normalise: Literal["batch", "family"] = "batch"
    """Where advantages are standardised: over all steps, or within each `task_type`."""

    dev_tasks: int = option(200, ge=1)
    """How many dev trials choose the checkpoint. They take the mean action, as `eval` does."""

    def architecture(self) -> Architecture:
        """Those of the options that describe the policy."""
        return Architecture(**{name: getattr(self, name) for name in Architecture.defaults()})


def check_heads(method: str, shape: Architecture) -> None:
    """Refuse a width that the method's heads cannot share. A norm over one number would erase it."""
    if method in OWNERS["heads"] and (shape.width % shape.heads or shape.width < 2 * shape.heads):
        raise UsageError(f"{shape.heads} heads need equal shares, of 2 or more, of the width {shape.width}; change one")

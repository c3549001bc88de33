"""The options of the credit benchmark."""

from agentbench.core.options import Options, option


class CreditOptions(Options):
    """How episodes are sampled, and how much work goes into the reference and the variance."""

    group_size: int = option(8, ge=2)
    """Episodes per task."""
    redraws: int = option(2, ge=0)
    """How often each task's first episode is estimated again, for the variance. 0 leaves the variance out."""
    warmup: int = option(4, ge=0)
    """Unscored batches for the methods that carry state from batch to batch."""
    max_nodes: int = option(20_000, ge=0)
    """A task with more states than this gets a Monte Carlo reference instead of an exact one."""
    rollouts: int = option(32, ge=2)
    """Rollouts from each state, for a Monte Carlo reference."""
    slack: float | None = option(None, ge=1)
    """An episode is given up after this many times the oracle's turns, rounded up. The default agent takes 1.5."""
    patience: int | None = option(None, ge=1)
    """An episode is given up after this many invalid turns in a row."""
    invalid_penalty: float = option(0.0, ge=0)
    """Taken off the reward of each invalid turn."""
    embedder: str = "hashed"
    """`hashed` or `hf:MODEL`."""

"""The options of the language trainer. The defaults suit a pretrained model; presets change them."""

from typing import Literal

from agentbench.baselines.models.policy import PolicyOptions
from agentbench.baselines.training.learner import Schedule
from agentbench.core.options import option

OPERATIONAL = ("updates", "save_every", "batch_size", "micro_batch_tokens", "gradient_checkpointing")
"""Options that may change when a run resumes: they decide its length, speed and memory, and not its mathematics."""


class LanguageOptions(Schedule, PolicyOptions):
    """Every method trains with these."""

    tasks: int = option(16, ge=1)
    """Tasks in one update, over all processes."""
    group_size: int = option(8, ge=1)
    """Episodes of each task."""
    temperature: float = option(1.0, gt=0)
    """Of the episodes that are trained on."""
    batch_size: int = option(32, ge=1)
    invalid_penalty: float = option(0.0, ge=0)
    """Taken off the reward of each invalid turn."""

    learning_rate: float = option(1e-6, gt=0)
    """Of Adam."""
    kl: float = option(0.001, ge=0)
    """The weight of the KL penalty to the starting policy."""
    clip_low: float = option(0.2, ge=0, le=1)
    """How far a token's probability ratio may fall below 1."""
    clip_high: float = option(0.2, ge=0)
    """How far it may rise above 1."""
    average: Literal["episode", "token"] = "episode"
    """Average the loss within each episode and then over episodes, or over all tokens at once."""
    epochs: int = option(1, ge=1)
    """Passes over one update's episodes."""
    minibatches: int = option(1, ge=1)
    """Optimiser steps in one pass."""
    max_grad_norm: float = option(1.0, ge=0)
    """Gradients are clipped to this norm; 0 does not clip."""

    lora_rank: int = option(0, ge=0)
    """Train LoRA adapters of this rank on every linear layer; 0 trains all weights."""
    gradient_checkpointing: bool = False
    """Recompute activations in the backward pass: slower, in less memory."""
    dtype: Literal["auto", "float32"] = "auto"
    """`auto` computes in bfloat16 on a GPU that has it. Trained weights are float32 either way."""
    revision: str | None = None
    """A branch, tag or commit of the model's repository."""

    embedder: str = "hashed"
    """For HPO: `hashed` or `hf:MODEL`."""
    teacher: str | None = None
    """For AgentOPSD: a model with the policy's vocabulary. Left out, the policy teaches itself."""

    dev_split: str = "dev"
    """The split that chooses the checkpoint."""
    dev_tasks: int = option(128, ge=1)
    """How many of its tasks are played."""
    dev_temperature: float = option(0.0, ge=0)
    """At which they are played."""

    warm_steps: int = option(1600, ge=1)
    """Without a model: the steps of the small model's warm start."""
    haste: float = option(0.6, ge=0, le=1)
    """Without a model: how often the demonstrator makes each of its mistakes."""

    def __post_init__(self) -> None:
        if self.top_p != 1:
            raise ValueError("training samples from the whole distribution, so top_p must be 1")
        if self.minibatches > self.tasks * self.group_size:
            raise ValueError(f"{self.tasks * self.group_size} episodes do not make {self.minibatches} minibatches")

    def policy(self) -> PolicyOptions:
        """Those of the options that decoding takes."""
        return PolicyOptions(**{name: getattr(self, name) for name in PolicyOptions.defaults()})

"""The clipped objective with a KL penalty, over the tokens that the policy sampled and no others."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from agentbench.baselines.credit.arrays import Floats
from agentbench.baselines.language.options import LanguageOptions
from agentbench.baselines.models.policy import sampled
from agentbench.baselines.samplers.prefix_cache import changing_shapes
from agentbench.baselines.samplers.scoring import Trace, micro_batches, pack
from agentbench.core.episode import Episode

Scorer = Callable[[Sequence[Trace]], Any]


class Example(NamedTuple):
    """An episode as the loss sees it."""

    traces: list[Trace]
    tokens: list[Floats]
    """For each trace, a column for each reply token: its advantage, its log-probability when sampled, its weight."""

    @property
    def weight(self) -> float:
        """Its share of the loss, before that is divided by the total."""
        return sum(float(columns[2].sum()) for columns in self.tokens)


def make_example(episode: Episode, advantages: Floats, average: str) -> Example:
    """All tokens of a turn share its advantage."""
    replies = sampled(episode)
    traces = pack((reply.prompt.ids, reply.ids) for reply in replies)
    logprobs = np.concatenate([reply.logprobs for reply in replies])
    weights = np.full(len(logprobs), 1 / len(logprobs) if average == "episode" else 1.0)
    columns = np.stack([np.repeat(advantages, [len(reply.ids) for reply in replies]), logprobs, weights])
    return Example(traces, np.split(columns, np.cumsum([sum(map(len, trace.spans)) for trace in traces])[:-1], axis=1))


def backward(
    examples: Sequence[Example], total: float, policy: Scorer, start: Scorer, options: LanguageOptions
) -> Counter[str]:
    """Add the gradient of these examples' loss, where all processes' weights sum to `total`. Gives their figures."""
    traces = [trace for example in examples for trace in example.traces]
    tokens = [columns for example in examples for columns in example.tokens]
    figures: Counter[str] = Counter()
    for numbers in micro_batches(traces, options.micro_batch_tokens):
        part = [traces[number] for number in numbers]
        # Before the policy's pass: with LoRA this switches the adapters, which the backward pass must find unchanged.
        with torch.no_grad():
            reference = start(part) if options.kl else None
        logprobs = policy(part)
        columns = np.concatenate([tokens[number] for number in numbers], axis=1)
        advantages, old, weights = torch.from_numpy(columns).float().to(logprobs.device)

        ratio = (logprobs - old).exp()
        clipped = ratio.clamp(1 - options.clip_low, 1 + options.clip_high)
        gain = torch.minimum(ratio * advantages, clipped * advantages)
        # Schulman's k3: never negative, and unbiased on sampled tokens. The bound keeps one rare token from ruling.
        gap = torch.zeros_like(old) if reference is None else (reference - logprobs).clamp(-20, 5)
        divergence = gap.exp() - gap - 1
        terms = {"loss": options.kl * divergence - gain, "kl": divergence, "clipped": gain < ratio * advantages}
        means = (torch.stack(list(terms.values())) * weights).sum(1) / total
        # Layers that are recomputed must take the kernels of their first pass.
        with changing_shapes():
            means[0].backward()
        figures.update(dict(zip(terms, means.tolist(), strict=True)))
    return figures

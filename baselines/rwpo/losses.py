"""The objectives: RWPO's and PO's preference loss, POMO's policy gradient, and tilted sampling.

Tensors are [B, M]: M rollouts of each of B instances. Rewards are negated costs. `valid` is False for a spare start,
which no mean counts. Where processes share a batch, `total` sums over them and each gets its own share of the loss.
Equation numbers are those of the RWPO paper.
"""

from collections.abc import Callable
from typing import Any

import torch

Total = Callable[[Any], Any]

_EPSILON = 1e-8


def _alone(tensor: Any) -> Any:
    return tensor


def length_adjusted(likelihood: Any, steps: Any, beta: float) -> Any:
    """Eq. 18: the summed log-probability of T actions, divided by T to the power of beta."""
    return likelihood * steps.clamp(min=1).to(likelihood.dtype) ** -beta


def preference_loss(
    adjusted: Any,
    reward: Any,
    valid: Any,
    *,
    alpha: float,
    gap_weight: float,
    ordered: bool = False,
    per_instance: bool = False,
    total: Total = _alone,
) -> Any:
    """Eq. 13, over all pairs, or if `ordered` Eq. 10, over those whose first is better.

    `gap_weight` is lambda. PO is the ordered form with lambda 0.
    """
    pairs = valid[:, :, None] & valid[:, None] & ~torch.eye(valid.shape[1], dtype=torch.bool, device=valid.device)
    gap = (reward[:, :, None] - reward[:, None]) * pairs
    if per_instance:
        mean_gap = gap.abs().sum((1, 2), keepdim=True) / pairs.sum((1, 2), keepdim=True).clamp(min=1)
    else:
        mean_gap = total(gap.abs().sum()) / total(pairs.sum()).clamp(min=1)
    weight = 1 + gap_weight * gap.clamp(min=0) / (mean_gap + _EPSILON)
    # Two orders of the same nodes add the same prizes up to different last bits. That is a tie.
    kept = gap > _ties(reward)[:, :, None] if ordered else pairs
    preference = torch.nn.functional.logsigmoid(alpha * (adjusted[:, :, None] - adjusted[:, None]))
    return -((weight * kept).to(adjusted.dtype) * preference).sum() / total(kept.sum()).clamp(min=1)


def pomo_loss(likelihood: Any, reward: Any, valid: Any, *, total: Total = _alone) -> Any:
    """REINFORCE, with the mean reward of an instance's rollouts as their baseline."""
    return -(_centred(reward, valid).to(likelihood.dtype) * likelihood).sum() / total(valid.sum()).clamp(min=1)


def tilt_weights(
    reward: Any, reference: Any, valid: Any, *, reward_weight: float, reference_weight: float, temperature: float
) -> Any:
    """Eqs. 14 and 15. `reference` is the log-likelihood under the frozen policy."""
    score = reward_weight * _standardised(reward, valid) + reference_weight * _standardised(reference, valid)
    return (score / temperature).masked_fill(~valid, torch.finfo(score.dtype).min).softmax(1) * valid


def tilt_loss(likelihood: Any, weights: Any, *, total: Total = _alone) -> Any:
    """Eq. 16: weighted behavioural cloning of the policy's own rollouts."""
    return -(weights.detach().to(likelihood.dtype) * likelihood).sum() / total(weights.any(1).sum()).clamp(min=1)


def _ties(values: Any) -> Any:
    return 1e-12 * values.abs().amax(1, keepdim=True)


def _mean(values: Any, valid: Any) -> Any:
    return (values * valid).sum(1, keepdim=True) / valid.sum(1, keepdim=True).clamp(min=1)


def _centred(values: Any, valid: Any) -> Any:
    return (values - _mean(values, valid)) * valid


def _standardised(values: Any, valid: Any) -> Any:
    centred = _centred(values.double(), valid)
    return centred / (_mean(centred**2, valid).sqrt() + _EPSILON)

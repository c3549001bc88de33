"""The objectives: RWPO's and PO's preference loss, POMO's policy gradient, and tilted sampling.

Tensors are [B, M]: M rollouts of each of B instances. Rewards are negated costs. `likelihood` is a rollout's summed
log-probability. `valid` is False for a spare rollout, which no mean counts. Where processes share a batch, `all_reduce`
sums over them, and each gets its own share of the loss. Equation numbers are those of the RWPO paper.
"""

import torch
from torch import Tensor

from agentbench.baselines.training.distributed import AllReduce

_EPSILON = 1e-8


def _one_process(tensor: Tensor) -> Tensor:
    return tensor


def length_adjusted(likelihood: Tensor, steps: Tensor, beta: float) -> Tensor:
    """The length-adjusted likelihood (Eq. 18): the log-probability of T actions, divided by T to the power of beta."""
    return likelihood * steps.clamp(min=1).to(likelihood.dtype) ** -beta


def preference_loss(
    adjusted: Tensor,
    reward: Tensor,
    valid: Tensor,
    *,
    alpha: float,
    gap_weight: float,
    ordered: bool = False,
    per_instance: bool = False,
    all_reduce: AllReduce = _one_process,
) -> Tensor:
    """The preference loss over all pairs (Eq. 13), or if `ordered` over those whose first is better (Eq. 10).

    `adjusted` is the result of `length_adjusted`, and `gap_weight` is lambda. PO is the ordered form with lambda 0.
    """
    pairs = valid[:, :, None] & valid[:, None] & ~torch.eye(valid.shape[1], dtype=torch.bool, device=valid.device)
    gap = (reward[:, :, None] - reward[:, None]) * pairs
    if per_instance:
        mean_gap = gap.abs().sum((1, 2), keepdim=True) / pairs.sum((1, 2), keepdim=True).clamp(min=1)
    else:
        mean_gap = all_reduce(gap.abs().sum()) / all_reduce(pairs.sum()).clamp(min=1)
    weight = 1 + gap_weight * gap.clamp(min=0) / (mean_gap + _EPSILON)
    # Two orders of the same nodes add the same prizes up to different last bits. That is a tie.
    kept = gap > _tie_tolerance(reward)[:, :, None] if ordered else pairs
    preference = torch.nn.functional.logsigmoid(alpha * (adjusted[:, :, None] - adjusted[:, None]))
    return -((weight * kept).to(adjusted.dtype) * preference).sum() / all_reduce(kept.sum()).clamp(min=1)


def pomo_loss(likelihood: Tensor, reward: Tensor, valid: Tensor, *, all_reduce: AllReduce = _one_process) -> Tensor:
    """POMO's loss: REINFORCE, with the mean reward of an instance's rollouts as their baseline."""
    return -(_centred(reward, valid).to(likelihood.dtype) * likelihood).sum() / all_reduce(valid.sum()).clamp(min=1)


def tilt_weights(
    reward: Tensor,
    reference: Tensor,
    valid: Tensor,
    *,
    reward_weight: float,
    reference_weight: float,
    temperature: float,
) -> Tensor:
    """The rollouts' weights in tilted sampling (Eqs. 14 and 15). `reference` is the frozen policy's likelihood."""
    score = reward_weight * _standardised(reward, valid) + reference_weight * _standardised(reference, valid)
    return (score / temperature).masked_fill(~valid, torch.finfo(score.dtype).min).softmax(1) * valid


def tilt_loss(likelihood: Tensor, weights: Tensor, *, all_reduce: AllReduce = _one_process) -> Tensor:
    """The loss of tilted sampling (Eq. 16): weighted behavioural cloning of the policy's own rollouts."""
    return -(weights.detach().to(likelihood.dtype) * likelihood).sum() / all_reduce(weights.any(1).sum()).clamp(min=1)


def _tie_tolerance(values: Tensor) -> Tensor:
    return 1e-12 * values.abs().amax(1, keepdim=True)


def _mean(values: Tensor, valid: Tensor) -> Tensor:
    return (values * valid).sum(1, keepdim=True) / valid.sum(1, keepdim=True).clamp(min=1)


def _centred(values: Tensor, valid: Tensor) -> Tensor:
    return (values - _mean(values, valid)) * valid


def _standardised(values: Tensor, valid: Tensor) -> Tensor:
    centred = _centred(values.double(), valid)
    return centred / (_mean(centred**2, valid).sqrt() + _EPSILON)

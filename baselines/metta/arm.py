"""The geometry of Meta-World's states: a view of them that carries over to new families, and scenes turned about."""

import math

import torch
from torch import Tensor

from agentbench.envs.meta.metaworld.env import GOAL, GRIPPER, HAND, OBJECT

RELATIVE_SIZE = 13

_NEAR = 0.05
"""The length, in metres, at which an offset is half way to its bound."""
_LARGEST_TURN = math.pi / 2
_OBJECT_NOISE, _GOAL_NOISE = 0.01, 0.03


def relative_view(states: Tensor) -> Tensor:
    """The gripper's opening, and the three offsets between the hand, the object and the goal, as [..., 13].

    Each offset and its length across the table is squashed into [-1, 1], so that centimetres count where it is short.
    Places and orientations are left out, since they tell the training families apart and say nothing about new ones.
    """
    hand, thing, goal = states[..., HAND], states[..., OBJECT], states[..., GOAL]
    offsets = torch.stack((thing - hand, goal - thing, goal - hand), -2)
    across = offsets[..., :2].norm(dim=-1)
    squashed = offsets / (offsets.norm(dim=-1, keepdim=True) + _NEAR)
    return torch.cat((states[..., GRIPPER], squashed.flatten(-2), across / (across + _NEAR)), -1)


def vary_scenes(states: Tensor, actions: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Turn and perhaps mirror each trial about the vertical, and blur where its object and goal are.

    Both tensors are [trials, length, size]. Only what `relative_view` reads is changed.
    """
    angle, side = torch.rand(2, len(states), generator=generator, dtype=states.dtype) * 2 - 1
    cos, sin, mirror = (angle * _LARGEST_TURN).cos(), (angle * _LARGEST_TURN).sin(), side.sign()
    turn = torch.stack((mirror * cos, mirror * sin, -sin, cos), -1).view(-1, 2, 2)
    states, actions = states.clone(), actions.clone()
    for place, noise in ((HAND, 0.0), (OBJECT, _OBJECT_NOISE), (GOAL, _GOAL_NOISE)):
        points = states[..., place]
        points[..., :2] = points[..., :2] @ turn
        points += noise * torch.randn(points.shape, generator=generator)
    actions[..., :2] = actions[..., :2] @ turn
    return states, actions

"""Bringing a file's nodes into the unit square, where the policy was trained."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from agentbench.envs.combinatorial.distances import Metric

_ROWS = 256


def unit_square(coords: Any, metrics: Sequence[Metric]) -> tuple[Any, Any, Any]:
    """Coordinates [B, N, 2], all distances [B, N, N] in their units, and the length of one unit in the file [B, 1]."""
    count, size, _ = coords.shape
    table, nodes = torch.empty(count, size, size), np.arange(size)
    placed, units = [], []
    for own, distances, metric in zip(coords.cpu().double(), table, metrics, strict=True):
        for first in range(0, size, _ROWS):
            distances[first : first + _ROWS] = torch.tensor(metric.between(nodes[first : first + _ROWS, None], nodes))
        points = own if (own != own[0]).any() else _layout(distances.double())
        points = points - points.amin(0)
        points = points / points.max().clamp(min=1e-300)
        # Geographic and pseudo-Euclidean distances are not in the units of their coordinates.
        straight = float((points - points[0]).norm(dim=1).sum())
        unit = (float(distances[0].sum()) / straight if straight else 0.0) or 1.0
        distances /= unit
        placed.append(points.float())
        units.append([unit])
    device = coords.device
    return torch.stack(placed).to(device), table.to(device), torch.tensor(units, dtype=torch.float64, device=device)


def _layout(distances: Any) -> Any:
    """Points in the plane that are about these distances apart, by classical multidimensional scaling."""
    squares = distances**2
    inner = squares.mean(0) + squares.mean(1, keepdim=True) - squares.mean() - squares
    values, vectors = torch.linalg.eigh(inner)
    points = vectors[:, -2:] * values[-2:].clamp(min=0).sqrt()
    # An eigenvector's sign is the library's choice.
    return (points * torch.where(points[0] > 0, -1, 1)).expand(-1, 2)

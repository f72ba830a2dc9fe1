"""Small statistics of masked values, which the prior's parts share."""

import torch
from torch import Tensor, nn

from ogive.nn.features import soft_clip

TINY = 1e-6


def mean(values: Tensor, weights: Tensor, dim: int = -1) -> Tensor:
    """With the dimension kept; 0 where there is no weight."""
    return (values * weights).sum(dim, keepdim=True) / (weights.sum(dim, keepdim=True) + TINY**2)


def squashed(values: Tensor) -> Tensor:
    """As they are near 0, then growing like a square root, and never beyond 4."""
    return soft_clip(values * torch.rsqrt((1 + values.square()).sqrt()), 4.0)


def log_ratio(size: Tensor, unit: Tensor, least: float = 0.02) -> Tensor:
    return 0.5 * (size / unit + least).log()


def perceptron(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.SiLU(), nn.Linear(hidden, outputs))

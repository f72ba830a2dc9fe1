"""Weights a model's unlike variants by how well their mix predicts held-out examples."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ogive.predict import grid
from ogive.predict.calibration import Sample

_JUDGED_AT = [grid.place(level) for level in (0.05, 0.2, 0.35, 0.5, 0.65, 0.8, 0.95)]
_PICKS = 12


def shares(samples: Sequence[Sample]) -> list[float]:
    """Each variant's share, from their predictions of the same examples.

    Greedy selection with replacement (Caruana and others 2004), starting from half a pick for each variant,
    so that a lucky one cannot take everything on thin evidence.
    """
    knots = torch.stack([sample.knots[..., _JUDGED_AT] for sample in samples])
    target, weight, lower, upper = (part.unsqueeze(-1) for part in samples[0][1:])
    levels = grid.LEVELS[_JUDGED_AT].float()

    def loss(counts: Tensor) -> float:
        error = target - torch.tensordot(counts / counts.sum(), knots, 1).clamp(lower, upper)
        return float((torch.maximum(levels * error, (levels - 1) * error) * weight).sum())

    counts = torch.full((len(samples),), 0.5)
    for _ in range(_PICKS):
        counts = min(counts + torch.eye(len(samples)), key=loss)
    return (counts / counts.sum()).tolist()

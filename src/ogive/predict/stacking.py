"""Weights a model's unlike variants by how well their mix predicts held-out examples."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ogive.predict import grid
from ogive.predict.calibration import Sample

JUDGED_AT = [grid.place(level) for level in (0.05, 0.2, 0.35, 0.5, 0.65, 0.8, 0.95)]
_PICKS = 12


def shares(predictions: Sequence[Tensor], loss: Callable[[Tensor], Tensor]) -> list[float]:
    """Each variant's share, from their predictions of the same examples.

    Greedy selection with replacement (Caruana and others 2004), starting from half a pick for each variant,
    so that a lucky one cannot take everything on thin evidence.
    """
    stacked, counts = torch.stack(list(predictions)), torch.full((len(predictions),), 0.5)
    for _ in range(_PICKS if len(counts) > 1 else 0):
        choices = counts + torch.eye(len(counts))
        counts = min(choices, key=lambda picks: float(loss(torch.tensordot(picks / picks.sum(), stacked, 1))))
    return (counts / counts.sum()).tolist()


def pinball(knots: Tensor, sample: Sample) -> Tensor:
    """The summed loss of `knots` [E, H, k] at the levels `JUDGED_AT`."""
    target, weight, lower, upper = (part.unsqueeze(-1) for part in sample[1:5])
    error, levels = target - knots.clamp(lower, upper), grid.LEVELS[JUDGED_AT].float()
    return (torch.maximum(levels * error, (levels - 1) * error) * weight).sum()

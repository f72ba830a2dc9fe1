"""Weights a model's unlike variants by how well their mix predicts held-out examples."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ogive.predict import grid
from ogive.predict.calibration import Sample

JUDGED_AT = [grid.place(level) for level in (0.05, 0.2, 0.35, 0.5, 0.65, 0.8, 0.95)]
_BODY = [grid.place(level) for level in (0.1, 0.5, 0.9)]
_PICKS = 12
_USUAL_PRIOR, _PULL, _THIN = 0.7, 0.15, 100  # see `prior_share`

Contest = tuple[Sequence[Tensor], Callable[[Tensor], Tensor]]  # predictions of the same examples, and a mix's loss


def shares(predictions: Sequence[Tensor], loss: Callable[[Tensor], Tensor], drops: bool = False) -> list[float]:
    """Each variant's share, from their predictions of the same examples.

    Greedy selection with replacement (Caruana and others 2004), starting from half a pick for each variant,
    so that a lucky one cannot take everything on thin evidence. With `drops`, one that is never picked gets nothing.
    """
    stacked, counts = torch.stack(list(predictions)), torch.full((len(predictions),), 0.5)
    for _ in range(_PICKS if len(counts) > 1 else 0):
        choices = counts + torch.eye(len(counts))
        counts = min(choices, key=lambda picks: float(loss(torch.tensordot(picks / picks.sum(), stacked, 1))))
    counts *= (counts >= 1) | (not drops)
    return (counts / counts.sum()).tolist()


def prior_share(predictions: Sequence[Tensor], loss: Callable[[Tensor], Tensor], examples: int) -> float:
    """Of the second of two predictions. A few stretches of time can mislead, so only a clear gain moves it far."""
    choices = torch.linspace(0.02, 0.98, 25)
    losses = torch.stack([loss(predictions[0].lerp(predictions[1], share)) for share in choices]).clamp(min=1e-30)
    return float(choices[(losses.log() + (_PULL + _THIN / examples) * (choices - _USUAL_PRIOR) ** 2).argmin()])


def blended(first: Tensor, second: Tensor, share: float) -> Tensor:
    """Their average [..., P], with that `share` of the second.

    Where their 80% intervals do not even meet, one of them is wrong, and the average would lie narrowly in between.
    So it gains the variance that a mixture has from the distance between them.
    """
    mixed = first + share * (second - first)
    if mixed.shape[-1] != len(grid.LEVELS):
        return mixed
    low, middle, high = (slice(at, at + 1) for at in _BODY)
    reach = (first[..., high] - first[..., low] + second[..., high] - second[..., low]) / 2
    excess = ((first[..., middle] - second[..., middle]).square() - reach.square()).clamp(min=0)
    away, scores = mixed - mixed[..., middle], grid.SCORES.to(mixed.device)
    wider = (away.square() + share * (1 - share) * excess * scores.square()).sqrt() * scores.sign()
    return torch.where(excess > 0, mixed[..., middle] + wider, mixed)


def pinball(knots: Tensor, sample: Sample) -> Tensor:
    """The summed loss of `knots` [E, H, k] at the levels `JUDGED_AT`."""
    target, weight, lower, upper = (part.unsqueeze(-1) for part in sample[1:5])
    error, levels = target - knots.clamp(lower, upper), grid.LEVELS[JUDGED_AT].float()
    return (torch.maximum(levels * error, (levels - 1) * error) * weight).sum()

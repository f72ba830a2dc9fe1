"""Weights unlike predictors by how well their mix predicts held-out examples, and mixes them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ogive.predict import grid
from ogive.predict.held_out import HeldOut

JUDGED_AT = [grid.place(level) for level in (0.05, 0.2, 0.35, 0.5, 0.65, 0.8, 0.95)]
_LOW, _MIDDLE, _HIGH = (slice(place, place + 1) for place in map(grid.place, (0.1, 0.5, 0.9)))
_PICKS = 12  # finer weights than twelfths would only follow the noise
_FIRST_PICK = 0.5  # that every candidate starts with, so that a lucky one cannot take everything on thin evidence


class Contest(NamedTuple):
    """Several candidates' predictions of the same examples, and the summed loss of any weighted average of them."""

    predictions: Sequence[Tensor]
    loss: Callable[[Tensor], Tensor]


def shares(contest: Contest, drops: bool = False) -> list[float]:
    """Each candidate's share, by greedy selection with replacement (Caruana and others 2004).

    With `drops`, a candidate that is never picked gets nothing.
    """
    if len(contest.predictions) == 1:
        return [1.0]
    stacked = torch.stack(list(contest.predictions))

    def loss_of(picks: Tensor) -> float:
        return float(contest.loss(torch.tensordot(picks / picks.sum(), stacked, 1)))

    picks = torch.full((len(stacked),), _FIRST_PICK)
    for _ in range(_PICKS):
        picks = min(picks + torch.eye(len(picks)), key=loss_of)
    if drops:
        picks = picks * (picks > _FIRST_PICK)
    return (picks / picks.sum()).tolist()


def best_share(contest: Contest, choices: Tensor, penalties: Tensor) -> float:
    """The share of the second of two candidates at which the logarithm of the loss, plus a penalty, is least."""
    first, second = contest.predictions
    losses = torch.stack([contest.loss(first.lerp(second, share)) for share in choices]).clamp(min=1e-30)
    return float(choices[(losses.log() + penalties).argmin()])


def blended(first: Tensor, second: Tensor, share: float) -> Tensor:
    """The average [..., P] of two predictions, with that `share` of the second.

    Where their 80% intervals do not even meet, one of them is wrong, and the average would lie narrowly in between.
    So it gains the variance that a mixture has from the distance between them.
    """
    mixed = first + share * (second - first)
    if mixed.shape[-1] != len(grid.LEVELS):
        return mixed
    reach = (first[..., _HIGH] - first[..., _LOW] + second[..., _HIGH] - second[..., _LOW]) / 2
    excess = ((first[..., _MIDDLE] - second[..., _MIDDLE]).square() - reach.square()).clamp(min=0)
    distances, scores = mixed - mixed[..., _MIDDLE], grid.SCORES.to(mixed.device)
    wider = (distances.square() + share * (1 - share) * excess * scores.square()).sqrt() * scores.sign()
    return torch.where(excess > 0, mixed[..., _MIDDLE] + wider, mixed)


def pinball(knots: Tensor, held_out: HeldOut) -> Tensor:
    """The summed loss of `knots` [E, H, k], which are at the levels `JUDGED_AT`."""
    target, weight, lower, upper = (
        part.unsqueeze(-1) for part in (held_out.target, held_out.weight, held_out.lower, held_out.upper)
    )
    error, levels = target - knots.clamp(lower, upper), grid.LEVELS[JUDGED_AT].float()
    return (torch.maximum(levels * error, (levels - 1) * error) * weight).sum()

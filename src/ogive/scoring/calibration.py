"""Corrects a model's spread from its out-of-fold predictions, for each step ahead."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ogive.scoring import grid

_FACTORS = torch.logspace(-1.3, 1.3, 151)
_JUDGED_AT = [grid.place(level) for level in (0.025, 0.05, 0.1)]  # and their mirror images
_CELLS_FOR_A_STEP = 2000  # with fewer, a step ahead borrows from its neighbours


class Sample(NamedTuple):
    """Predictions with their outcomes on the network's scale. H is 1 unless there are steps ahead."""

    knots: Tensor  # [E, H, K]
    target: Tensor  # [E, H]; this and the rest
    weight: Tensor
    lower: Tensor
    upper: Tensor


@dataclass(frozen=True)
class Calibration:
    """Stretches each side of the median by its own factor, and adds offsets. Neither can disorder quantiles."""

    below: Tensor  # [H, 1]
    above: Tensor  # [H, 1]
    offsets: Tensor  # [H, K]
    shares: Sequence[float] = (1.0,)  # of the members' variants in the average that this corrects

    @classmethod
    def none(cls) -> "Calibration":
        return cls(torch.ones(1, 1), torch.ones(1, 1), torch.zeros(1, len(grid.LEVELS)))

    @classmethod
    def fit(cls, sample: Sample) -> "Calibration":
        """A model with a spread of its own gets factors. One that predicts a point gets its residual quantiles."""
        if not sample.weight.any():
            return cls.none()
        mixing = _mixing(sample.weight)
        if has_spread(sample.knots):
            return cls(_factor(sample, mixing, -1), _factor(sample, mixing, 1), cls.none().offsets)
        residuals = sample.target - sample.knots[..., grid.MEDIAN]
        sizes = mixing @ (residuals.abs() * sample.weight).sum(0) / (mixing @ sample.weight.sum(0))
        sizes = sizes.clamp(min=1e-30)
        shape = grid.of_sample(residuals / sizes, sample.weight).float()
        return cls(torch.ones(1, 1), torch.ones(1, 1), sizes.unsqueeze(1) * shape)

    def __call__(self, knots: Tensor) -> Tensor:
        """[..., K] on the network's scale, where the dimension before K is the steps ahead if there are any."""
        below, above, offsets = (part.to(knots.device) for part in (self.below, self.above, self.offsets))
        median = knots[..., grid.MEDIAN : grid.MEDIAN + 1]
        away = knots - median
        return median + (away * torch.where(away < 0, below, above) + offsets)

    def to_json(self) -> dict[str, Any]:
        return {name: list(value) if name == "shares" else value.tolist() for name, value in vars(self).items()}

    @classmethod
    def from_json(cls, saved: dict[str, Any], horizon: int) -> "Calibration":
        parts = {name: torch.tensor(value, dtype=torch.float32) for name, value in saved.items()}
        shares = parts.pop("shares")
        if shares.dim() != 1 or not len(shares) or not (shares.isfinite() & (shares > 0)).all():
            raise ValueError("the calibration's shares are not positive numbers")
        for name, part in parts.items():
            width = len(grid.LEVELS) if name == "offsets" else 1
            if part.shape not in ((1, width), (horizon, width)) or not part.isfinite().all():
                raise ValueError(f"the calibration's {name} has the wrong shape or is not finite")
        return cls(**parts, shares=saved["shares"])


def has_spread(knots: Tensor) -> bool:
    return bool((knots[..., -1] > knots[..., 0]).any())


def _mixing(weight: Tensor) -> Tensor:
    """[H, H] how much each step ahead learns from each other one: a bell that widens as the evidence thins."""
    steps = torch.arange(weight.shape[1], dtype=torch.float32)
    per_step = float((weight > 0).sum()) / len(steps)
    width = max(_CELLS_FOR_A_STEP / per_step / 2, len(steps) / 12, 0.5)
    return torch.exp(-0.5 * ((steps.unsqueeze(1) - steps) / width).square()).clamp(min=1e-12)


def _factor(sample: Sample, mixing: Tensor, side: int) -> Tensor:
    """[H, 1] the factor with the least pinball loss in one tail.

    Each row's loss is in units of its own spread, so that rows count alike, as they do in coverage.
    The forecast is clamped first, so an outcome on a bound says only that the quantile lay beyond it.
    """
    places = _JUDGED_AT if side < 0 else [-1 - place for place in _JUDGED_AT]
    median = sample.knots[..., grid.MEDIAN].unsqueeze(-1)
    away, levels = sample.knots[..., places] - median, grid.LEVELS[places].float()
    spread = away.abs().mean(-1)
    weight = sample.weight / spread.clamp(min=1e-3 * float(spread.mean()) + 1e-20)
    target, lower, upper = (part.unsqueeze(-1) for part in (sample.target, sample.lower, sample.upper))

    def loss(factor: Tensor) -> Tensor:
        error = target - (median + factor * away).clamp(lower, upper)
        return (torch.maximum(levels * error, (levels - 1) * error).sum(-1).double() * weight).sum(0)

    losses = torch.stack([loss(factor) for factor in _FACTORS], 1)
    losses = mixing.double() @ (losses - losses.min(1, keepdim=True).values)
    # A faint pull towards 1 decides where the evidence does not, as when a whole tail lies beyond a bound.
    return _FACTORS[(losses + 0.3 * _FACTORS.log().square()).argmin(1)].unsqueeze(1)

"""Heads for counts and for yes or no. They take the outcome in its own units, and are trained by its likelihood."""

from abc import abstractmethod
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import softplus

from ogive.core import Spec, Windows
from ogive.heads import _counts
from ogive.heads._base import Head

NEVER = -30.0  # a logarithm or log-odds of nothing
_TIGHTEST, _WIDEST = -12.0, 5.0  # of the logarithm of the dispersion
_BEND_IN_SCALES, _BEND_IN_MEANS = 0.2, 0.02  # how far from zero a forecast's rate begins to bend


class Discrete(Head):
    """raw[..., 0] is the logarithm of the mean, or the log-odds. Ogive adds the usual level and any exposure to it."""

    own_units = True

    @abstractmethod
    def distribution(self, raw: Tensor) -> Tensor:
        """The numbers [..., P] that members average and calibration corrects."""

    def linked(self, output: Tensor, spec: Spec, inputs: Any) -> Tensor:
        """The log-odds or log-rate that a network's first `output` stands for."""
        intercept, slope = spec.link
        if not (spec.horizon and spec.outcome == "count"):
            return intercept + slope * output
        return _log_rate_of_forecast(output, spec, inputs)


def _log_rate_of_forecast(output: Tensor, spec: Spec, windows: Windows) -> Tensor:
    """A forecast starts from the window's own level, in its units. That is bent softly to stay above zero."""
    center, scale = windows.center.unsqueeze(-1), windows.scale.unsqueeze(-1)
    intercept, slope = spec.link
    usual = intercept if spec.revision == 1 else min(intercept, 1.0)  # large series must not lift a panel's small ones
    softness = _BEND_IN_SCALES * slope * scale + _BEND_IN_MEANS * usual
    rate = (intercept + slope * (center + scale * output)) / softness
    return (softness * (rate + (rate * rate + 1).sqrt()).clamp(min=1e-3) / 2).log()


class Bernoulli(Discrete):
    """Yes or no. Its one output is the log-odds of yes."""

    width = 1
    locations = (0,)
    outcomes = ("binary",)

    def distribution(self, raw: Tensor) -> Tensor:
        return raw

    def loss(self, raw: Tensor, target: Tensor) -> Tensor:
        return log_loss(raw[..., 0], target)

    def quantiles(self, raw: Tensor, levels: Tensor) -> Tensor:
        return (levels > (-raw).sigmoid()).to(raw.dtype)

    def mean(self, raw: Tensor) -> Tensor:
        return raw[..., 0].sigmoid()


class _Count(Discrete):
    """Its distribution is the three numbers of `_counts.log_mass`."""

    locations = (0,)
    outcomes = ("count",)

    def quantiles(self, raw: Tensor, levels: Tensor) -> Tensor:
        table = _counts.tabulated(self.distribution(raw).flatten(0, -2).cpu().double())  # MPS has no float64
        return table.quantiles(levels.cpu().double()).to(raw.dtype).to(raw.device).view(*raw.shape[:-1], -1)

    def mean(self, raw: Tensor) -> Tensor:
        return raw[..., 0].exp()


class Poisson(_Count):
    """Counts whose variance is their mean."""

    width = 1

    def distribution(self, raw: Tensor) -> Tensor:
        return torch.cat([raw, torch.full_like(raw, NEVER), torch.full_like(raw, NEVER)], -1)

    def loss(self, raw: Tensor, target: Tensor) -> Tensor:
        log_mean = raw[..., 0].clamp(max=_counts.LARGEST)
        return log_mean.exp() - target * log_mean + _counts.log_rising(torch.ones_like(target), target)


class NegBin(_Count):
    """Counts from a negative binomial, whose variance is mean + dispersion * mean ** 2.

    Args:
        extra_zeros: whether 0 has a further chance of its own.
    """

    def __init__(self, extra_zeros: bool = True) -> None:
        super().__init__()
        self.width = 2 + extra_zeros

    def distribution(self, raw: Tensor) -> Tensor:
        dispersion = (raw[..., 1] - 1.5).clamp(_TIGHTEST, _WIDEST)
        zeros = raw[..., 2] - 3 if self.width > 2 else torch.full_like(dispersion, NEVER)
        return torch.stack([raw[..., 0], dispersion, zeros], -1)

    def loss(self, raw: Tensor, target: Tensor) -> Tensor:
        return -_counts.log_mass(self.distribution(raw), target)


class Hurdle(Head):
    """Another head for the amount, and a last output for the log-odds that there is any. Ogive adds it as needed."""

    def __init__(self, amount: Head) -> None:
        super().__init__()
        self.amount, self.width = amount, amount.width + 1
        self.locations = amount.locations and (*amount.locations, amount.width)

    def loss(self, raw: Tensor, target: Tensor) -> Tensor:
        return self.amount.loss(raw[..., :-1], target)

    def censored_loss(self, raw: Tensor, target: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
        return self.amount.censored_loss(raw[..., :-1], target, lower, upper)

    def survival_loss(self, raw: Tensor, target: Tensor, censored: Tensor) -> Tensor:
        return self.amount.survival_loss(raw[..., :-1], target, censored)

    def quantiles(self, raw: Tensor, levels: Tensor) -> Tensor:
        return self.amount.quantiles(raw[..., :-1], levels)


def log_loss(log_odds: Tensor, happened: Tensor) -> Tensor:
    return softplus(log_odds) - happened * log_odds


def exposed_log_odds(log_rate: Tensor, exposure: Tensor) -> Tensor:
    """Of any event at all, when events come at that rate for each unit of exposure."""
    expected = (log_rate.clamp(max=30).exp() * exposure).clamp(1e-30, 60)
    return expected + torch.where(expected < 1e-3, expected * (1 - expected / 2), 1 - (-expected).exp()).log()

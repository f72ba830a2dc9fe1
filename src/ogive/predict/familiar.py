"""Keeps a forecast's covariates near those of training, and widens the forecast where they were not."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ogive.core import Windows
from ogive.encoding import Encoder
from ogive.predict import grid

_REACH = 0.5  # of a column's training range, is how far beyond that its effect is followed
_RATE_DOUBT = 0.1  # the relative spread that each unit of doubt adds to a count's rate


@dataclass(frozen=True)
class Familiar:
    """For each numeric slot of the `future` columns, its lowest and highest value in training, as it is encoded.

    A price that varied by a cent says nothing of a cut by a tenth, which lies hundreds of deviations away.
    """

    ranges: Sequence[tuple[float, float]]

    @classmethod
    def of(cls, encoder: Encoder) -> "Familiar | None":
        ranges = encoder.numeric_ranges()
        return cls(ranges) if ranges else None

    def held(self, inputs: Windows) -> tuple[Windows, Tensor]:
        """The inputs with their covariates pulled in, and the doubt [B, H', 1] about each step after the origin.

        The doubt is 0 unless a covariate was pulled in, and the window's own history has nothing like it.
        """
        numeric, lookback = inputs.future.numeric, inputs.target.shape[1]
        low, high = numeric.new_tensor(self.ranges).unbind(1)
        given, from_time = numeric[..., : len(self.ranges)], numeric[..., len(self.ranges) :]
        held = given.maximum(low - _REACH * (high - low)).minimum(high + _REACH * (high - low))
        excess = (given - held) / (high - low)
        steps_seen = inputs.observed.sum(1, keepdim=True).clamp(min=1)
        usual = (excess[:, :lookback] * inputs.observed.unsqueeze(-1)).sum(1) / steps_seen
        doubt = (1 + (excess[:, lookback:] - usual.unsqueeze(1)).abs().amax(-1, keepdim=True)).log()
        return inputs._replace(future=inputs.future._replace(numeric=torch.cat([held, from_time], -1))), doubt


def doubted(predicted: Tensor, doubt: Tensor) -> Tensor:
    """Forecasts [B, H, P] with their quantiles stretched, or a count's dispersion raised. A chance stays as it is."""
    doubt = doubt[:, -predicted.shape[1] :]
    if predicted.shape[-1] == len(grid.LEVELS):
        return predicted + doubt * (predicted - predicted[..., grid.MEDIAN : grid.MEDIAN + 1])
    if predicted.shape[-1] == 1:
        return predicted
    log_rate, log_dispersion, zeros = predicted.split(1, -1)
    return torch.cat([log_rate, (log_dispersion.exp() + (_RATE_DOUBT * doubt).square()).log(), zeros], -1)

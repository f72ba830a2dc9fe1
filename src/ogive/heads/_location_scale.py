"""Heads that shift and stretch one standard distribution, and are trained by its likelihood."""

import math
from abc import abstractmethod
from typing import Annotated

import numpy as np
import torch
from annotated_types import Interval
from torch import Tensor
from torch.nn.functional import softplus

from ogive.core.arguments import checked
from ogive.heads._base import CONTINUOUS, Head

_REACH, _PER_UNIT = 16, 50  # the standard quantiles are tabulated over these logits of the level
_LEVELS = (torch.arange(-_REACH * _PER_UNIT, 1, dtype=torch.float64) / _PER_UNIT).sigmoid()  # the lower half


class _LocationScale(Head):
    """raw[..., 0] is the centre, and softplus of raw[..., 1] the scale."""

    width = 2
    locations = (0,)
    outcomes = CONTINUOUS
    _standard: Tensor

    def __init__(self, lower_half: Tensor) -> None:
        super().__init__()
        self.register_buffer("_standard", torch.cat([lower_half, -lower_half.flip(0)[1:]]).float(), persistent=False)

    @abstractmethod
    def _log_density(self, score: Tensor) -> Tensor: ...

    @staticmethod
    def _scale(raw: Tensor) -> Tensor:
        return softplus(raw[..., 1]) + 1e-4

    def loss(self, raw: Tensor, target: Tensor) -> Tensor:
        return self._scale(raw).log() - self._log_density((target - raw[..., 0]) / self._scale(raw))

    def censored_loss(self, raw: Tensor, target: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
        """On a bound, the mass beyond it. The distribution is symmetric, so a lower bound is a mirrored upper one."""
        side = 1 - 2 * (target <= lower).to(raw.dtype)
        mirrored = torch.stack([side * raw[..., 0], raw[..., 1]], -1)
        beyond = self.survival_loss(mirrored, side * target, torch.ones_like(target))
        return torch.where((target <= lower) | (target >= upper), beyond, self.loss(raw, target))

    def quantiles(self, raw: Tensor, levels: Tensor) -> Tensor:
        levels = torch.as_tensor(levels, device=raw.device)
        place = (levels.log() - (1 - levels).log() + _REACH) * _PER_UNIT
        left = place.floor().clamp(0, 2 * _REACH * _PER_UNIT - 1)
        low, high = self._standard[left.long()], self._standard[left.long() + 1]
        return raw[..., :1] + self._scale(raw).unsqueeze(-1) * (low + (place - left) * (high - low)).to(raw.dtype)

    def mean(self, raw: Tensor) -> Tensor:
        return raw[..., 0]


class Normal(_LocationScale):
    """A normal distribution. For a positive outcome, whose logarithm the network learns, it is a log-normal one."""

    def __init__(self) -> None:
        super().__init__(torch.special.ndtri(_LEVELS))

    def _log_density(self, score: Tensor) -> Tensor:
        return -0.5 * (score * score + math.log(2 * math.pi))


class StudentT(_LocationScale):
    """Student's t, which outliers hardly move.

    Args:
        df: the degrees of freedom. Fewer give heavier tails.
    """

    def __init__(self, df: Annotated[float, Interval(gt=1, le=1000)] = 4.0) -> None:
        checked(StudentT, {"df": df}, "head.")
        # With t = -sqrt(df) cot(angle), the density of the angle is sin(angle) ** (df - 1).
        logs = np.linspace(-20, math.log(math.pi / 2), 100_001)
        density = np.sin(np.exp(logs)) ** (df - 1) * np.exp(logs)
        mass = np.cumsum(density) - density / 2
        angles = np.exp(np.interp(_LEVELS.numpy(), mass / mass[-1] / 2, logs))
        super().__init__(torch.from_numpy(-math.sqrt(df) / np.tan(angles)))
        self._df = df

    def _log_density(self, score: Tensor) -> Tensor:
        df = self._df
        constant = math.lgamma((df + 1) / 2) - math.lgamma(df / 2) - math.log(df * math.pi) / 2
        return constant - (df + 1) / 2 * torch.log1p(score * score / df)

"""Heads whose quantile function is a median plus a non-negative mix of rising curves, so quantiles never cross."""

import itertools
import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Annotated

import torch
from annotated_types import Interval
from torch import Tensor
from torch.nn import functional

from ogive.core import OgiveError
from ogive.core.arguments import Count, checked
from ogive.heads._base import CONTINUOUS, Head, survival_loss

Degree = Annotated[int, Interval(ge=1, le=60)]
_ANCHORS = (-5.0, -2.0, 0.0, 2.0, 5.0)  # logits of levels. Beyond them a lift is flat, so the tails keep their slopes


class _Rising(Head):
    """raw[..., 0] is the median; softplus of each other output weights one curve. Trained by pinball loss."""

    outcomes = CONTINUOUS
    locations: tuple[int, ...] = (0,)
    _levels: Tensor
    _shares: Tensor
    _basis: Tensor
    _last: tuple[Tensor, Tensor] | None = None  # the levels last asked for, and their basis

    def _train_at(self, levels: Tensor, shares: Tensor) -> None:
        basis = self._centred(levels)
        self.width = 1 + len(basis)
        for name, values in {"_levels": levels, "_shares": 2 * shares / shares.sum(), "_basis": basis}.items():
            self.register_buffer(name, values.float().contiguous(), persistent=False)

    @abstractmethod
    def _curves(self, levels: Tensor) -> Tensor:
        """[width - 1, K] rising functions of the levels [K]."""

    def _centred(self, levels: Tensor) -> Tensor:
        return self._curves(levels) - self._curves(levels.new_full((1,), 0.5))

    def _mix(self, raw: Tensor, basis: Tensor) -> Tensor:
        return raw[..., :1] + functional.softplus(raw[..., 1:]) @ basis.to(raw.dtype)

    def _pinball(self, quantiles: Tensor, target: Tensor) -> Tensor:
        """Twice the mean pinball loss, which approximates the CRPS."""
        error = target.unsqueeze(-1) - quantiles
        return (error * ((self._levels - (error < 0).to(error.dtype)) * self._shares)).sum(-1)

    def loss(self, raw: Tensor, target: Tensor) -> Tensor:
        return self._pinball(self._mix(raw, self._basis), target)

    def censored_loss(self, raw: Tensor, target: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
        return self._pinball(self._mix(raw, self._basis).clamp(lower.unsqueeze(-1), upper.unsqueeze(-1)), target)

    def survival_loss(self, raw: Tensor, target: Tensor, censored: Tensor) -> Tensor:
        logits = self._levels.log() - (1 - self._levels).log()
        return survival_loss(self._mix(raw, self._basis), logits, target, censored)

    def quantiles(self, raw: Tensor, levels: Tensor) -> Tensor:
        levels = torch.as_tensor(levels, device=raw.device)
        precise = levels if raw.device.type == "mps" else levels.double()  # in float32 a flat curve could dip
        is_traced = type(levels) is not Tensor or torch.compiler.is_exporting()
        if raw.device.type != "cpu" or is_traced or levels.requires_grad:
            return self._mix(raw, self._centred(precise))
        if self._last is None or not torch.equal(self._last[0], precise):  # it would double one row's latency
            self._last = precise.clone(), self._centred(precise)
        return self._mix(raw, self._last[1])


class Bernstein(_Rising):
    """A Bernstein polynomial with rising coefficients as the quantile function (Bremnes 2020).

    Args:
        degree: that of the polynomial. A higher one can follow a more intricate shape.
        tails: whether log(t) and -log(1 - t) are added, so that the distribution has no ends.
        levels: where it is trained: a list, or a count of Chebyshev nodes. Those reach far into the tails, and are
            weighted so that the loss is the CRPS.
    """

    def __init__(self, degree: Degree = 12, tails: bool = True, levels: Count | Sequence[float] = 32) -> None:
        super().__init__()
        checked(Bernstein, {"degree": degree, "tails": tails, "levels": levels}, "head.")
        self._degree, self._tails = degree, tails
        if isinstance(levels, int):
            angles = (torch.arange(levels, dtype=torch.float64) + 0.5) * math.pi / levels
            self._train_at((1 - angles.cos()) / 2, angles.sin())
        else:
            self._train_at(_valid(levels), torch.ones(len(levels)))

    def _curves(self, levels: Tensor) -> Tensor:
        degree = self._degree
        terms = [float(math.comb(degree, j)) * levels**j * (1 - levels) ** (degree - j) for j in range(degree, 0, -1)]
        # Raising coefficient j and all after it adds the sum of their terms. The gains make raw = 0 roughly normal.
        curves = [total * (2.5 / degree) for total in itertools.accumulate(terms)][::-1]
        if self._tails:
            curves += [0.4 * levels.log(), -0.4 * (1 - levels).log()]
        return torch.stack(curves)

    def mean(self, raw: Tensor) -> Tensor:
        degree = self._degree
        areas = [2.5 / degree * (degree + 1 - j) / (degree + 1) for j in range(1, degree + 1)]
        means = raw.new_tensor(areas + [-0.4, 0.4] * self._tails).unsqueeze(-1)
        return self._mix(raw, means - self._curves(raw.new_full((1,), 0.5))).squeeze(-1)


class Anchored(Bernstein):
    """A Bernstein head with five more outputs, each of which lifts the quantiles near one level.

    All quantiles rise in each of them. So a monotone column can change the spread and the shape through them, which
    it could not do through a weight that moves two quantiles apart. It takes the arguments of `Bernstein`.
    """

    locations = tuple(range(1 + len(_ANCHORS)))

    def _centred(self, levels: Tensor) -> Tensor:
        logits = levels.log() - (1 - levels).log()
        passed = [((logits - start) / (end - start)).clamp(0, 1) for start, end in itertools.pairwise(_ANCHORS)]
        nearness = torch.stack([torch.ones_like(logits), *passed]) - torch.stack([*passed, torch.zeros_like(logits)])
        return torch.cat([nearness, super()._centred(levels)])

    def _mix(self, raw: Tensor, basis: Tensor) -> Tensor:
        lifts, weights = raw[..., 1 : len(self.locations)], functional.softplus(raw[..., len(self.locations) :])
        return raw[..., :1] + torch.cat([lifts, weights], -1) @ basis.to(raw.dtype)

    def mean(self, raw: Tensor) -> Tensor:
        return Head.mean(self, raw)


class Quantile(_Rising):
    """One output for each of some quantiles. Between them it is linear in logit(t), which gives exponential tails.

    Args:
        levels: those of the quantiles, each between 0 and 1.
    """

    def __init__(self, levels: Sequence[float] = (0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99)) -> None:
        super().__init__()
        knots = _valid(levels)
        self._knots: list[float] = knots.logit().tolist()
        self._train_at(knots, torch.ones(len(knots)))

    def _curves(self, levels: Tensor) -> Tensor:
        position = levels.log() - (1 - levels).log()
        edges = [-math.inf, *self._knots[1:-1], math.inf]
        return 0.8 * torch.stack([position.clamp(start, stop) for start, stop in itertools.pairwise(edges)])


def _valid(levels: Sequence[float]) -> Tensor:
    if len(set(levels)) < max(len(levels), 2) or not all(0 < level < 1 for level in levels):
        raise OgiveError(f"head.levels must be two or more different numbers between 0 and 1, not {list(levels)}.")
    return torch.tensor(sorted(levels), dtype=torch.float64)

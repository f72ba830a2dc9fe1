"""The forms that a prediction takes, as float64 tensors with one distribution in each row.

`quantiles` and `mean` use only what ONNX has, so an exported model runs this very code.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from ogive.heads import count_below, log_mass, tabulated
from ogive.predict import grid

_ROWS_AT_ONCE = 2048  # of tabulated counts
_DRAWS_AT_ONCE = 60_000  # which stay in the processor's cache
_NO_EXPOSURE = -600  # a logarithm of the mean that only an exposure of 0 gives
_EVEN_LEVELS = (torch.arange(256, dtype=torch.float64) + 0.5) / 256
_ANGLES = (torch.arange(512, dtype=torch.float64) + 0.5) * math.pi / 512  # of Chebyshev's nodes, which reach the tails


class Form(ABC):
    """A distribution for each of n rows. `values` [n, P] are all that tells the rows apart."""

    values: Tensor

    @abstractmethod
    def quantiles(self, levels: Tensor) -> Tensor:
        """[n, k] at `levels` [k] or [n, k]."""

    @abstractmethod
    def cdf(self, points: Tensor) -> Tensor:
        """[n, k] P(y <= point), at `points` [n, k]."""

    @abstractmethod
    def mean(self) -> Tensor: ...

    def with_values(self, values: Tensor) -> Self:
        """The same kind of distribution for other rows."""
        return replace(self, values=values)  # type: ignore[type-var]

    def drawn(self, scores: Tensor) -> Tensor:
        """The quantiles at normal `scores` [n, k], for as many rows at a time as stay in the processor's cache."""
        values, size = torch.empty(scores.shape, dtype=torch.float64), max(1, _DRAWS_AT_ONCE // scores.shape[1])
        for rows in (slice(start, start + size) for start in range(0, len(scores), size)):
            values[rows] = self.with_values(self.values[rows]).at_scores(scores[rows])
        return values

    def at_scores(self, scores: Tensor) -> Tensor:
        return self.quantiles(torch.special.ndtr(scores.double()))

    def crps(self, truth: Tensor) -> Tensor:
        return _crps(self.quantiles(grid.LEVELS), grid.LEVELS, truth)

    def log_loss(self, truth: Tensor) -> Tensor | None:
        """Minus the logarithm of the outcome's chance, if outcomes are whole numbers."""
        return None

    def levels_of(self, truth: Tensor, censored: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The levels between which each outcome lies: the two ends of a point mass, or all above a censored value."""
        below, up_to = self.cdf(torch.stack([truth.nextafter(truth.new_tensor(-math.inf)), truth], 1)).unbind(1)
        return below, up_to if censored is None else up_to.where(censored == 0, 1.0)


def _crps(quantiles: Tensor, levels: Tensor, truth: Tensor) -> Tensor:
    error = truth.unsqueeze(-1) - quantiles
    return 2 * torch.maximum(levels * error, (levels - 1) * error) @ grid.WIDTHS


def _log_loss_of_mass(form: Form, truth: Tensor) -> Tensor:
    below, up_to = form.levels_of(truth)
    return -(up_to - below).clamp(min=1e-15).log()


@dataclass(frozen=True)
class _Bounded(Form):
    """What lies beyond a bound is a point mass on it."""

    values: Tensor
    lower: float | None = None
    upper: float | None = None

    def _clamped(self, values: Tensor) -> Tensor:
        for bound, nearer in ((self.lower, torch.maximum), (self.upper, torch.minimum)):
            values = values if bound is None else nearer(values, torch.tensor([bound], dtype=torch.float64))
        return values

    def _within(self, points: Tensor, levels: Tensor) -> Tensor:
        levels = levels if self.lower is None else torch.where(points < self.lower, 0.0, levels)
        return levels if self.upper is None else torch.where(points >= self.upper, 1.0, levels)


class Knots(_Bounded):
    """Quantiles at `grid.LEVELS`."""

    def quantiles(self, levels: Tensor) -> Tensor:
        return self._clamped(self.values if levels is grid.LEVELS else grid.interpolate(self.values, levels))

    def at_scores(self, scores: Tensor) -> Tensor:
        return self._clamped(grid.at_scores(self.values, scores))

    def cdf(self, points: Tensor) -> Tensor:
        return self._within(points, grid.invert(self.values, points))

    def mean(self) -> Tensor:
        knots = self._clamped(self.values)
        median = knots[:, grid.MEDIAN : grid.MEDIAN + 1]
        return self._clamped(median + (knots - median) @ grid.MEAN_WEIGHTS.unsqueeze(1))[:, 0]


class Rounded(Knots):
    """Quantiles at `grid.LEVELS`, rounded to the nearest whole number."""

    def quantiles(self, levels: Tensor) -> Tensor:
        return super().quantiles(levels).round()

    def at_scores(self, scores: Tensor) -> Tensor:
        return super().at_scores(scores).round()

    def cdf(self, points: Tensor) -> Tensor:
        return super().cdf(points.floor() + 0.5)

    def mean(self) -> Tensor:
        exact = super().quantiles(_EVEN_LEVELS)
        return self._clamped(super().mean() + (exact.round() - exact).sum(1) / len(_EVEN_LEVELS))

    def log_loss(self, truth: Tensor) -> Tensor:
        return _log_loss_of_mass(self, truth)


class SteadilyRounded(Rounded):
    """Its mean is an average of whole quantiles, and so never falls unless one of those does."""

    def mean(self) -> Tensor:
        return self.quantiles((1 - _ANGLES.cos()) / 2) @ (_ANGLES.sin() / _ANGLES.sin().sum())


@dataclass(frozen=True)
class WithZeros(Form):
    """An `amount` with the chance in the last of the `values`, and otherwise the `floor`."""

    values: Tensor
    amount: Knots
    floor: float

    @property
    def _chance(self) -> Tensor:
        """[n, 1] the chance of an amount above the floor."""
        return self.values[:, -1:]

    def with_values(self, values: Tensor) -> Self:
        return replace(self, values=values, amount=self.amount.with_values(values[:, :-1]))

    def quantiles(self, levels: Tensor) -> Tensor:
        inner = 1 - (1 - levels) / self._chance.clamp(min=1e-300)
        amounts = self.amount.quantiles(inner.clamp(1e-12, 1 - 1e-15))
        return torch.where(inner > 0, amounts, torch.full_like(amounts, self.floor))

    def cdf(self, points: Tensor) -> Tensor:
        return (1 - self._chance * (1 - self.amount.cdf(points))) * (points >= self.floor)

    def mean(self) -> Tensor:
        return self.floor + self._chance[:, 0] * (self.amount.mean() - self.floor)

    def crps(self, truth: Tensor) -> Tensor:
        chance, above = self._chance[:, 0], truth - self.floor
        of_amount = _crps(self.amount.quantiles(grid.LEVELS), 1 - self._chance * (1 - grid.LEVELS), truth)
        return (1 - chance) ** 2 * above + chance * of_amount

    def log_loss(self, truth: Tensor) -> Tensor | None:
        return _log_loss_of_mass(self, truth) if isinstance(self.amount, Rounded) else None


class Counts(_Bounded):
    """Negative binomials with a further chance of zero, as the three numbers that `heads.log_mass` takes."""

    @property
    def _log_mean(self) -> Tensor:
        return self.values[:, 0]

    @property
    def _is_unbounded(self) -> bool:
        return not self.lower and self.upper is None

    def _by_table(self, work: Callable[[Any, Tensor], Tensor], given: Tensor) -> Tensor:
        """Applies `work` to the table of these rows' chances and to their part of `given`, some rows at a time."""
        if torch.jit.is_tracing() or torch.compiler.is_exporting():
            return work(tabulated(self.values), given)
        parts = zip(
            self.values.split(_ROWS_AT_ONCE), given.expand(len(self.values), -1).split(_ROWS_AT_ONCE), strict=True
        )
        return torch.cat([work(tabulated(values), part) if len(part) else part for values, part in parts])

    def quantiles(self, levels: Tensor) -> Tensor:
        return self._clamped(self._by_table(lambda table, part: table.quantiles(part), levels))

    def cdf(self, points: Tensor) -> Tensor:
        return self._within(points, self._by_table(lambda table, part: table.cdf(part), points))

    def _sum(self, term: Callable[[Any, Tensor, Tensor], Tensor], given: Tensor) -> Tensor:
        """[n] the sum over the table's cells of `term`, which takes the table, the cells' middles and `given` [n]."""

        def work(table: Any, part: Tensor) -> Tensor:
            middles = (table.starts + table.ends + 1) / 2
            return term(table, middles, part).sum(1, keepdim=True)

        return self._by_table(work, given.unsqueeze(1))[:, 0]

    def mean(self) -> Tensor:
        if self._is_unbounded:
            return self._log_mean.exp() * (self._log_mean > _NO_EXPOSURE)
        lower = self.lower or 0.0

        def excess(table: Any, middles: Tensor, _: Tensor) -> Tensor:
            return (1 - table.zero) * table.mass * (self._clamped(middles) - lower)

        return lower + self._sum(excess, self._log_mean)

    def crps(self, truth: Tensor) -> Tensor:
        def term(table: Any, at: Tensor, truth: Tensor) -> Tensor:
            mass = torch.cat([table.zero, (1 - table.zero) * table.mass], 1)
            error = self._clamped(torch.cat([0 * table.zero, at], 1)) - truth
            return 2 * mass * error * ((error > 0).double() - mass.cumsum(1) + mass / 2)

        return self._sum(term, truth)

    def log_loss(self, truth: Tensor) -> Tensor:
        return -log_mass(self.values, truth) if self._is_unbounded else _log_loss_of_mass(self, truth)


@dataclass(frozen=True)
class YesNo(Form):
    """The chance [n, 1] of 1."""

    values: Tensor

    def quantiles(self, levels: Tensor) -> Tensor:
        return (levels > 1 - self.values).double()

    def cdf(self, points: Tensor) -> Tensor:
        return (1 - self.values * (points < 1)) * (points >= 0)

    def mean(self) -> Tensor:
        return self.values[:, 0]

    def crps(self, truth: Tensor) -> Tensor:
        return (self.mean() - truth) ** 2

    def log_loss(self, truth: Tensor) -> Tensor:
        return -torch.where(truth > 0, self.mean(), 1 - self.mean()).clamp(min=1e-15).log()


@dataclass(frozen=True)
class Classes(Form):
    """The chances [n, classes] of unordered classes. An outcome is its class's place, so quantiles serve for draws."""

    values: Tensor
    names: tuple[str, ...]

    def quantiles(self, levels: Tensor) -> Tensor:
        passed = self.values.cumsum(1)[:, :-1]
        return count_below(passed, levels + torch.zeros_like(passed[:, :1])).double()

    def cdf(self, points: Tensor) -> Tensor:
        places = (points.floor() + 1).clamp(0, len(self.names)).long()
        return torch.nn.functional.pad(self.values.cumsum(1), (1, 0)).gather(1, places)

    def mean(self) -> Tensor:
        """The chance of the likeliest class, which is the mean of whether that class is right."""
        return self.values.amax(1)

    def _chance_of(self, truth: Tensor) -> Tensor:
        return self.values.gather(1, truth.long().unsqueeze(1))[:, 0]

    def crps(self, truth: Tensor) -> Tensor:
        """The Brier score, summed over the classes."""
        return self.values.square().sum(1) - 2 * self._chance_of(truth) + 1

    def log_loss(self, truth: Tensor) -> Tensor:
        return -self._chance_of(truth).log()

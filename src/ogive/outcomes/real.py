"""Outcomes that are predicted by their quantiles: real numbers, positive amounts, and counts that are not rare."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ogive.data import Prepared, PreparedSeries, Source
from ogive.encoding import Examples
from ogive.heads import exposed_log_odds, log_loss
from ogive.outcomes.base import Calibrate, Outcome
from ogive.outcomes.discrete import Count
from ogive.predict import (
    Calibration,
    Form,
    Knots,
    Local,
    Rounded,
    Sample,
    WithZeros,
    grid,
    has_spread,
    linear_correction,
    stacking,
)
from ogive.scoring import Baselines, Chunks, Predictor, seasonal_naive

_K = len(grid.LEVELS)
_SMALL_SAMPLE, _AMPLE = 16, 400  # see `_margin`


class Real(Outcome):
    """Members' quantiles are averaged, and stretched about their median."""

    advice = "If the spread depends on the inputs, use head=bernstein. Otherwise add data, or check data.outcome."

    def restored(self, predicted: Tensor, source: Source, index: Tensor, exposure: Any) -> Tensor:
        return self.transform.restored(source.restore(index, predicted), exposure)

    def form(self, values: Tensor) -> Form:
        return Knots(values, self.codec.lower, self.codec.upper)

    def pooled(self, predicted: Tensor) -> Tensor:
        return grid.of_mixture(predicted, torch.ones(predicted.shape[:2]))

    def resembling(self, outcomes: Tensor, weights: Tensor) -> Tensor:
        return grid.of_samples(outcomes, weights)

    def contest(self, samples: Sequence[Sample]) -> stacking.Contest:
        sample = self._completed(samples[0], sum(each.knots for each in samples) / len(samples))
        return (
            [each.knots[..., stacking.JUDGED_AT] for each in samples],
            lambda knots: stacking.pinball(knots, sample),
        )

    def calibration(self, sample: Sample, how: Calibrate, evidence: float, pretrained: float = 0) -> Calibration:
        calibration = Calibration.none()
        if (not how or self._is_sparse(sample)) and has_spread(sample.knots):
            return calibration
        for _ in range(3 if self.transform.censored else 1):
            calibration = Calibration.fit(self._completed(sample, calibration(sample.knots)))
        if not how:
            return calibration
        if self.codec.spec.horizon:
            return calibration.widened(sample.weight, pretrained)
        if how == "overall" or not (counted := sample.weight > 0).any():
            return calibration
        knots, target = calibration(sample.knots)[counted].double(), sample.target[counted].double()
        low = target.where(target > sample.lower[counted], -math.inf)
        is_open = target >= sample.upper[counted]
        high = target.where(
            ~(is_open | (sample.marks[counted][:, 2] > 0) if self.transform.censored else is_open), math.inf
        )
        evidence *= sample.weight.shape[1] * float(counted.float().mean())
        local = Local.fit(knots, low, high, sample.weight[counted].double(), evidence)
        if local:  # with the rows made alike, their common shape shows
            knots = calibration(sample.knots)
            alike = self._completed(sample, local(knots))
            undone = {name: local.undone(knots, getattr(alike, name)) for name in ("target", "lower", "upper")}
            calibration = Calibration.fit(alike._replace(**undone))
        margin = _margin(evidence)  # on a log scale, all of it above the median would multiply the mean
        return replace(calibration, local=local).stretched(margin, margin**0.3 if self.transform.offset else None)

    def _is_sparse(self, sample: Sample) -> bool:
        """Whether most forecasts are of zeros. Their medians lie far below the bound, and a stretch ruins the mean."""
        is_zero = (sample.target <= sample.lower)[sample.weight > 0]
        return bool(self.codec.spec.horizon and self.transform.kind != "real" and is_zero.float().mean() > 0.5)

    def _completed(self, sample: Sample, predicted: Any) -> Sample:
        """With each censored target drawn from the part of its prediction that lies above it."""
        if not self.transform.censored:
            return sample
        knots, target = predicted[..., :_K].flatten(0, 1).double(), sample.target.reshape(-1, 1).double()
        draws = torch.rand(target.shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
        drawn = grid.interpolate(knots, (1 - draws * (1 - grid.invert(knots, target))).clamp(1e-9, 1 - 1e-9))
        drawn = drawn.maximum(target).float().view_as(sample.target)
        return sample._replace(target=torch.where(sample.marks[..., 2] > 0, drawn, sample.target))

    def baselines(self, data: Prepared, test: Examples) -> Iterator[Chunks]:
        """For a table, the target's own quantiles and a linear fit; for series, the seasonal naive forecast."""
        if isinstance(data, PreparedSeries):
            yield self.of_knots(seasonal_naive(data, grid.LEVELS))
        else:
            simple = Baselines(data)
            yield from (self.chunks(predict, test) for predict in self._simple(simple))

    def _simple(self, simple: Baselines) -> list[Predictor]:
        return [simple.marginal(), simple.linear()]


def _margin(evidence: float) -> float:
    """Few held-out rows seldom show the worst case, and they also chose the stopping step and the mix."""
    return 1 + _SMALL_SAMPLE * max(1 / max(evidence, 5) - 1 / _AMPLE, 0)


class Positive(Real):
    """Quantiles on a log scale, and where there are zeros, the log-odds of an amount above them."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.others = int(self.transform.hurdle is not None)

    def restored(self, predicted: Tensor, source: Source, index: Tensor, exposure: Any) -> Tensor:
        amounts = super().restored(predicted[..., :_K], source, index, exposure)
        if not self.others:
            return amounts
        odds = self._log_odds(predicted[..., _K:].double(), exposure).clamp(-100, 100).exp()
        return torch.cat([amounts, odds / (1 + odds)], -1)

    def _log_odds(self, predicted: Tensor, exposure: Any) -> Tensor:
        return exposed_log_odds(predicted, exposure) if self.transform.exposure else predicted

    def _hurdle_loss(self, predicted: Tensor, sample: Sample) -> Tensor:
        outcome, exposure, _ = sample.marks.unbind(-1)
        return (log_loss(self._log_odds(predicted, exposure), (outcome > 0).float()) * sample.weight).sum()

    def _least(self) -> float:
        """Of an amount, so that only the hurdle puts any mass on the floor."""
        floor, offset = self.transform.floor, self.transform.offset
        return floor + (1e-9 * (offset + abs(floor)) if offset else 0.0)

    def form(self, values: Tensor) -> Form:
        lower = self._least() if self.codec.lower is None else max(self._least(), self.codec.lower)
        amount = self._shape(values[:, :_K], lower, self.codec.upper)
        return WithZeros(values, amount, self.transform.floor) if self.others else amount

    def pooled(self, predicted: Tensor) -> Tensor:
        if not self.others:
            return super().pooled(predicted)
        chances = predicted[..., _K].sigmoid().clamp(1e-15, 1 - 1e-15)
        return torch.cat([grid.of_mixture(predicted[..., :_K], chances), chances.mean(1, keepdim=True).logit()], 1)

    def _amounts(self, sample: Sample) -> Sample:
        if not self.others:
            return sample
        return sample._replace(knots=sample.knots[..., :_K], weight=sample.weight * (sample.marks[..., 0] > 0))

    def contest(self, samples: Sequence[Sample]) -> stacking.Contest:
        if not self.others:
            return super().contest(samples)
        amounts = self._completed(self._amounts(samples[0]), sum(each.knots for each in samples) / len(samples))

        def loss(mixed: Tensor) -> Tensor:
            return stacking.pinball(mixed[..., :-1], amounts) / 3 + self._hurdle_loss(mixed[..., -1], samples[0])

        return ([each.knots[..., [*stacking.JUDGED_AT, _K]] for each in samples], loss)

    def calibration(self, sample: Sample, how: Calibrate, evidence: float, pretrained: float = 0) -> Calibration:
        amounts = self._amounts(sample)
        calibration = super().calibration(amounts, how, evidence, pretrained)
        seen = evidence * float((amounts.weight > 0).sum()) / len(sample.weight)
        tail: Any = (99 if seen > 3000 else 95 if seen > 600 else 90) * bool(
            how and self.transform.offset
        )  # as far as is seen
        calibration = replace(calibration, normal_tail=tail, intercepts=[0.0] * self.others)
        if not (how and self.others):
            return calibration
        log_odds = sample.knots[..., _K].reshape(-1, 1).double()
        slope, intercepts = linear_correction(
            log_odds, lambda moved: self._hurdle_loss(moved.view_as(sample.weight), sample)
        )
        return replace(calibration, slope=slope, intercepts=intercepts)

    def _simple(self, simple: Baselines) -> list[Predictor]:
        if not self.others:
            return super()._simple(simple)
        chance = simple.logistic()
        return [lambda rows, of=of: torch.cat([of(rows), chance(rows)], 1) for of in super()._simple(simple)]  # type: ignore[misc]


class RoundedCount(Positive):
    """A positive amount to the nearest whole number. Unlike a count's likelihood, it can take any shape."""

    _shape = Rounded

    def _least(self) -> float:
        return float(self.others)

    def baselines(self, data: Prepared, test: Examples) -> Iterator[Chunks]:
        yield from super().baselines(data, test)
        yield from Count(self.codec).baselines(data, test)

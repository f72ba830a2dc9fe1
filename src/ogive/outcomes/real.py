"""Outcomes that are predicted by their quantiles: real numbers, positive amounts, and counts that are not rare."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from ogive.data import Prepared, PreparedSeries, task_of
from ogive.encoding import Codec, Examples
from ogive.heads import exposed_log_odds, log_loss
from ogive.outcomes.base import GROWTH, Calibrate, Outcome, Presentation
from ogive.outcomes.discrete import OF_COUNTS, CountOutcome
from ogive.predict import (
    Calibration,
    Form,
    HeldOut,
    Knots,
    Limits,
    LinkCorrection,
    Local,
    Rounded,
    Units,
    WithZeros,
    grid,
    has_spread,
    stacking,
)
from ogive.scoring import Baselines, Chunks, Predictor, uncensored_weights
from ogive.scoring.regression import ANY_EVENT, LOGIT, Response

_ADVICE = (
    "If the spread depends on the inputs, use the bernstein model or head. Otherwise add data, or check data.outcome."
)
_RANGES = 100  # times the range of training's outcomes, is as far as a straight line is followed
_CENSORED_ROUNDS = 3  # of drawing censored outcomes and calibrating on them, after which little changes

# Few held-out rows seldom show the worst case, and they also chose the stopping step and the mix. So intervals are
# widened by `_MARGIN` over the number of rows, less what that would come to at `_AMPLE_ROWS`.
_MARGIN, _AMPLE_ROWS, _FEWEST_ROWS = 16, 400, 5
_UPPER_MARGIN_POWER = 0.3  # on a log scale, the whole margin above the median would multiply the mean

_DEVIATIONS_IN_80 = 2.563  # the width of a normal distribution's 80% interval
_LEAST_EVENT_FACTOR = 0.1  # a smaller one is a closure, and has no noise to add
_PINBALL_PER_LOG_LOSS = 3  # the summed pinball loss of an amount that counts as much as a unit of its hurdle's loss
_ROWS_TO_SEE: dict[Literal[95, 99], int] = {99: 3000, 95: 600}  # held-out amounts that show the tail to a percentile


class RealOutcome(Outcome):
    """Components' quantiles are averaged, and stretched about their median."""

    presentation = Presentation(advice=_ADVICE)

    def restored(self, predicted: Tensor, units: Units) -> Tensor:
        return self.transform.restored(units.restore(predicted), units.exposure)

    def form(self, values: Tensor) -> Form:
        return Knots(values, self.lower, self.upper)

    def pooled(self, predicted: Tensor) -> Tensor:
        return grid.of_mixture(predicted, torch.ones(predicted.shape[:2]))

    def resembling(self, outcomes: Tensor, weights: Tensor) -> Tensor:
        return grid.of_samples(outcomes, weights)

    def contest(self, held_out: HeldOut, candidates: Sequence[Tensor]) -> stacking.Contest:
        completed = self._completed(held_out, torch.stack(list(candidates)).mean(0))
        judged = [predicted[..., stacking.JUDGED_AT] for predicted in candidates]
        return stacking.Contest(judged, lambda knots: stacking.pinball(knots, completed))

    def calibration(self, held_out: HeldOut, how: Calibrate, evidence: float, pretrained: float = 0) -> Calibration:
        calibration = Calibration.none()
        if (not how or self._is_sparse(held_out)) and has_spread(held_out.predicted):
            return calibration
        for _ in range(_CENSORED_ROUNDS if self.transform.censored else 1):
            calibration = Calibration.fit(self._completed(held_out, calibration(held_out.predicted)))
        if not how:
            return calibration
        if task_of(self.codec.spec).forecasts:
            return calibration.widened(held_out.weight, pretrained)
        if how == "overall" or not (held_out.weight > 0).any():
            return calibration
        evidence *= float((held_out.weight > 0).float().mean())
        margin = 1 + _MARGIN * max(1 / max(evidence, _FEWEST_ROWS) - 1 / _AMPLE_ROWS, 0)
        upper_margin = margin**_UPPER_MARGIN_POWER if self.transform.offset else margin
        return self._with_local(calibration, held_out, evidence).stretched(margin, upper_margin)

    def _with_local(self, overall: Calibration, held_out: HeldOut, evidence: float) -> Calibration:
        """The calibration with a correction that follows the predicted value, if the evidence asks for one."""
        knots, counted = overall(held_out.predicted), held_out.weight > 0
        target = held_out.target[counted].double()
        is_open_below = target <= held_out.lower[counted]
        is_open_above = (target >= held_out.upper[counted]) | (held_out.censored[counted] > 0)
        low, high = target.where(~is_open_below, -math.inf), target.where(~is_open_above, math.inf)
        local = Local.fit(knots[counted].double(), low, high, held_out.weight[counted].double(), evidence)
        if not local:
            return overall
        # With the rows made alike, their common shape shows. So the overall factors are fitted again.
        completed = self._completed(held_out, local(knots))
        made_alike = replace(
            completed,
            target=local.undone(knots, completed.target),
            lower=local.undone(knots, completed.lower),
            upper=local.undone(knots, completed.upper),
        )
        return replace(Calibration.fit(made_alike), local=local)

    def _is_sparse(self, held_out: HeldOut) -> bool:
        """Whether a stretch would ruin the mean. Only amounts can be so."""
        return False

    def _completed(self, held_out: HeldOut, predicted: Tensor) -> HeldOut:
        """With each censored target drawn from the part of its prediction that lies above it."""
        if not self.transform.censored:
            return held_out
        knots, target = self.quantiles_of(predicted).flatten(0, 1).double(), held_out.target.reshape(-1, 1).double()
        draws = torch.rand(target.shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
        levels = 1 - draws * (1 - grid.invert(knots, target))
        drawn = grid.interpolate(knots, levels.clamp(1e-9, 1 - 1e-9)).maximum(target).float().view_as(held_out.target)
        return replace(held_out, target=torch.where(held_out.censored > 0, drawn, held_out.target))

    def limits(self, outcomes: dict[str, Tensor]) -> Limits | None:
        seen = outcomes["target"][outcomes["weight"] > 0]
        low, high = float(seen.min()), float(seen.max())
        reach = _RANGES * max(high - low, 1)
        if (offset := self.transform.offset) is None:
            return Limits(low - reach, high + reach, high + 2 * reach)
        scaling = self.codec.scaling
        largest = math.exp(scaling.restore(high)) - offset
        highest, ceiling = scaling.encode(np.log(max(largest, 0) * np.array([GROWTH, GROWTH**2]) + offset)).tolist()
        return Limits(low - reach, highest, ceiling)

    def responses(self, outcomes: dict[str, Tensor]) -> list[Response]:
        target, weight = outcomes["target"], outcomes["weight"]
        if self.transform.censored:  # rows that have an outcome stand in for those that have none
            masses = uncensored_weights(target.numpy(), outcomes["censored"].numpy(), weight.numpy())
            weight = torch.from_numpy(masses) + 1e-9 * weight
        return [Response(target, weight)]

    @property
    def loadings(self) -> Tensor:
        return torch.block_diag(torch.ones(1, len(grid.LEVELS)), torch.eye(len(self.parameters)))

    def around_lines(self, outcomes: dict[str, Tensor], lines: list[Tensor], usual: Tensor) -> Tensor:
        """The residuals' quantiles lie about the first line, unless the members predict only points."""
        response, shape = self.responses(outcomes)[0], torch.zeros(self.width, dtype=torch.float64)
        if has_spread(self.quantiles_of(usual)) and response.weight.any():
            self.quantiles_of(shape).copy_(grid.of_sample(response.values - lines[0], response.weight))
        return shape

    def baselines(self, data: Prepared, test: Examples) -> Iterator[Chunks]:
        """For a table, the target's own quantiles and a linear fit; for series, the seasonal naive forecast."""
        if isinstance(data, PreparedSeries):
            yield self.of_knots(data.baseline(grid.LEVELS))
        else:
            yield from (self.chunks(predict, test) for predict in self._simple_models(Baselines(data)))

    def _simple_models(self, baselines: Baselines) -> list[Predictor]:
        return [baselines.marginal(), baselines.linear()]


class PositiveOutcome(RealOutcome):
    """Quantiles on a log scale. Where there are zeros, a hurdle gives the log-odds of an amount above them."""

    presentation = Presentation(advice=_ADVICE, further_plots=("reliability",), checks_total=True)

    def __init__(self, codec: Codec) -> None:
        super().__init__(codec)
        self._has_hurdle = self.transform.hurdle is not None
        self.parameters = ("hurdle",) if self._has_hurdle else ()

    def restored(self, predicted: Tensor, units: Units) -> Tensor:
        amounts = super().restored(self.quantiles_of(predicted), units)
        if not self._has_hurdle:
            return amounts
        odds = self._log_odds(self.parameter("hurdle", predicted).double(), units.exposure).clamp(-100, 100).exp()
        chance = odds / (1 + odds)
        return torch.cat([amounts, chance * (units.exposure > 0) if self.transform.exposure else chance], -1)

    def form(self, values: Tensor) -> Form:
        least = self._least_amount()
        lower = least if self.lower is None else max(least, self.lower)
        amount = self._knots_form(self.quantiles_of(values), lower, self.upper)
        return WithZeros(values, amount, self.transform.floor) if self._has_hurdle else amount

    def pooled(self, predicted: Tensor) -> Tensor:
        if not self._has_hurdle:
            return super().pooled(predicted)
        chances = self.parameter("hurdle", predicted).squeeze(-1).sigmoid().clamp(1e-15, 1 - 1e-15)
        amounts = grid.of_mixture(self.quantiles_of(predicted), chances)
        return torch.cat([amounts, chances.mean(1, keepdim=True).logit()], 1)

    def contest(self, held_out: HeldOut, candidates: Sequence[Tensor]) -> stacking.Contest:
        if not self._has_hurdle:
            return super().contest(held_out, candidates)
        amounts = super().contest(self._amounts(held_out), candidates)

        def loss(mixed: Tensor) -> Tensor:
            knots, hurdle = mixed[..., :-1], mixed[..., -1]
            return amounts.loss(knots) / _PINBALL_PER_LOG_LOSS + self._hurdle_loss(hurdle, held_out)

        pairs = zip(amounts.predictions, candidates, strict=True)
        return stacking.Contest(
            [torch.cat([knots, self.parameter("hurdle", whole)], -1) for knots, whole in pairs], loss
        )

    def calibration(self, held_out: HeldOut, how: Calibrate, evidence: float, pretrained: float = 0) -> Calibration:
        amounts = self._amounts(held_out)
        calibration = super().calibration(amounts, how, evidence, pretrained)
        if how and self.transform.offset:  # the tail is taken as it is only as far as it was seen
            seen = evidence * float((amounts.weight > 0).sum()) / len(held_out.weight)
            percentile: Any = next((level for level, rows in _ROWS_TO_SEE.items() if seen > rows), 90)
            calibration = replace(calibration, normal_tail=percentile)
            if not task_of(
                self.codec.spec
            ).forecasts:  # a few amounts cannot justify a stretch that multiplies the mean
                calibration = replace(calibration, above=calibration.above.clamp(max=max(seen, 1) ** 0.5))
        link = LinkCorrection.none(len(self.parameters))
        if how and self._has_hurdle:
            hurdle = self.parameter("hurdle", held_out.predicted).reshape(-1, 1).double()
            link = LinkCorrection.fit(hurdle, lambda moved: self._hurdle_loss(moved.view_as(held_out.weight), held_out))
        return replace(calibration, link=link)

    def responses(self, outcomes: dict[str, Tensor]) -> list[Response]:
        if not self._has_hurdle:
            return super().responses(outcomes)
        is_any, weight = (outcomes["amount"] > 0).double(), outcomes["weight"]
        (amounts,) = super().responses(outcomes | {"weight": weight * is_any})
        link = ANY_EVENT if self.transform.exposure else LOGIT
        return [amounts, Response(is_any, weight, link, outcomes["exposure"].clamp(min=1e-20).log())]

    def _is_sparse(self, held_out: HeldOut) -> bool:
        """Whether most forecasts are of zeros. Their medians lie far below the bound, and a stretch ruins the mean."""
        is_zero = (held_out.target <= held_out.lower)[held_out.weight > 0]
        return bool(task_of(self.codec.spec).forecasts and is_zero.float().mean() > 0.5)

    def _amounts(self, held_out: HeldOut) -> HeldOut:
        """The evidence on the quantiles alone, in which zeros have no say."""
        if not self._has_hurdle:
            return held_out
        weight = held_out.weight * (held_out.amount > 0)
        return replace(held_out, predicted=self.quantiles_of(held_out.predicted), weight=weight)

    def _log_odds(self, hurdle: Tensor, exposure: Any) -> Tensor:
        return exposed_log_odds(hurdle, exposure) if self.transform.exposure else hurdle

    def _hurdle_loss(self, hurdle: Tensor, held_out: HeldOut) -> Tensor:
        is_any = (held_out.amount > 0).float()
        return (log_loss(self._log_odds(hurdle, held_out.exposure), is_any) * held_out.weight).sum()

    def _least_amount(self) -> float:
        """Just above the floor, so that only the hurdle puts any mass on that."""
        floor, offset = self.transform.floor, self.transform.offset
        is_exposed_alone = self.transform.exposure and not self._has_hurdle  # then no exposure gives exactly nothing
        return floor + (1e-9 * (offset + abs(floor)) if offset and not is_exposed_alone else 0.0)

    def _simple_models(self, baselines: Baselines) -> list[Predictor]:
        of_amounts = super()._simple_models(baselines)
        if not self._has_hurdle:
            return of_amounts
        hurdle = baselines.logistic()

        def with_hurdle(amount: Predictor) -> Predictor:
            return lambda rows: torch.cat([amount(rows), hurdle(rows)], 1)

        return list(map(with_hurdle, of_amounts))


class RoundedCountOutcome(PositiveOutcome):
    """A positive amount to the nearest whole number. Unlike a count's likelihood, it can take any shape."""

    presentation = replace(OF_COUNTS, advice=_ADVICE)
    _knots_form = Rounded

    def _least_amount(self) -> float:
        return 1.0 if self._has_hurdle else 0.0

    def restored(self, predicted: Tensor, units: Units) -> Tensor:
        """Where an event quarters a count, the noise of counting only halves. So its quantiles are spread out again."""
        values = super().restored(predicted, units)
        if not self.transform.has_events or self.transform.exposure:
            return values
        knots, factor = self.quantiles_of(values), units.exposure.clamp(_LEAST_EVENT_FACTOR, 1)
        low, median, high = (knots[..., place : place + 1] for place in map(grid.place, (0.1, 0.5, 0.9)))
        variance = ((high - low) / _DEVIATIONS_IN_80).square().clamp(min=1e-12)
        by_counting = (median * factor / variance).clamp(0, 1)  # the share of the variance
        stretch = (1 + by_counting * (1 / factor - 1)).sqrt()
        return torch.cat([median + stretch * (knots - median), values[..., knots.shape[-1] :]], -1)

    def baselines(self, data: Prepared, test: Examples) -> Iterator[Chunks]:
        yield from super().baselines(data, test)
        yield from CountOutcome(self.codec).baselines(data, test)

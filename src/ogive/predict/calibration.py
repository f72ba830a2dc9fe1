"""Corrects a model's predictions from its out-of-fold ones: the spread of its quantiles, and the level of its rates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, Literal

import torch
from pydantic import GetPydanticSchema
from pydantic_core import core_schema
from torch import Tensor

from ogive.core.arguments import NonNegative
from ogive.predict import grid
from ogive.predict.familiar import Familiar
from ogive.predict.held_out import HeldOut
from ogive.predict.local import Local

_FACTORS = torch.logspace(-1.3, 1.3, 151)  # the stretches that are tried: from a twentieth to twenty times
_BEND = grid.place(0.05)  # beyond this level and its mirror image, a tail has a factor of its own
_BODY_PLACES = [grid.place(level) for level in (0.05, 0.1)]  # the levels whose loss sets the body's factor
_TAIL_PLACES = [grid.place(level) for level in (0.005, 0.01, 0.025)]
_BODY_PULL, _TAIL_PULL = 0.3, 1.5  # towards a factor of 1, in rows' worth of loss; a tail has fewer rows to go by
_CELLS_FOR_A_STEP = 2000  # with fewer, a step ahead borrows from its neighbours
_MOST_BANDS = 12  # a horizon's factors vary in no more stretches than this, however much evidence there is

# A normal tail begins at the second of these levels, and takes its width from the distance between the two.
_NORMAL_TAIL_LEVELS = {90: (0.5, 0.9), 95: (0.7, 0.95), 99: (0.95, 0.99)}
_NORMAL_TAIL_PLACES = {start: tuple(map(grid.place, levels)) for start, levels in _NORMAL_TAIL_LEVELS.items()}

_ROUNDING = 1e-5  # of float32, with room to spare
_NARROWING_POWER = 0.3  # a forecast's factor below 1 is raised to this, since a calm stretch says little of the next
_FORECAST_MARGIN = 1.5  # over the root of the number of held-out forecasts, is the share that intervals are widened by
_FEWEST_FORECASTS = 4  # that are counted there, which keeps the margin below 75%

_SLOPE_DEVIATION, _INTERCEPT_DEVIATION = 0.25, 0.5  # what a link's correction is expected to be, before any evidence
_FADING = 0.5  # of the distance beyond what was seen; below 1, so that a higher prediction stays higher
_FARTHEST_LOGIT = 100.0  # at which a quantile is read; only knots that are all but flat would ask for more


def _matrix_schema(_: Any, handler: Any) -> Any:
    as_lists = core_schema.plain_serializer_function_ser_schema(Tensor.tolist)
    return core_schema.no_info_after_validator_function(
        torch.tensor, handler(list[list[float]]), serialization=as_lists
    )


Matrix = Annotated[Tensor, GetPydanticSchema(_matrix_schema)]  # saved as lists


@dataclass(frozen=True)
class LinkCorrection:
    """Corrects the parameters of a prediction, which are its numbers that are no quantiles (Platt 1999).

    The first parameter is a log-odds or a log-rate, and gets a slope. Every parameter gets an intercept. Beyond the
    range that the held-out examples have `seen`, nothing is known of the first one's errors, and its correction fades.
    """

    slope: float = 1.0
    intercepts: Sequence[float] = ()
    seen: tuple[float, float] | None = None

    @classmethod
    def none(cls, count: int) -> "LinkCorrection":
        """The identity, for so many parameters."""
        return cls(1.0, [0.0] * count)

    @classmethod
    def fit(cls, parameters: Tensor, loss: Callable[[Tensor], Tensor]) -> "LinkCorrection":
        """The correction of `parameters` [n, P] with the least summed `loss`, pulled towards none."""
        rows, count = parameters.shape
        center = parameters[:, 0].mean()

        def corrected_loss(tilt: Tensor, shifts: Tensor) -> Tensor:
            tilted = torch.nn.functional.pad(tilt * (parameters[:, :1] - center), (0, count - 1))
            return loss(parameters + shifts + tilted)

        tilt, first_shift, *other_shifts = _best_tilt_and_shifts(corrected_loss, rows, count)
        tilt = max(tilt, -1.0)  # a slope below 0 would turn the predictions upside down
        low, high = parameters[:, 0].aminmax()
        return cls(1 + tilt, [first_shift - tilt * float(center), *other_shifts], (float(low), float(high)))

    def __call__(self, parameters: Tensor) -> Tensor:
        first, others = parameters[..., :1], parameters[..., 1:]
        nearest_seen = first.clamp(*self.seen) if self.seen else first
        correction = (self.slope - 1) * nearest_seen + self.intercepts[0]
        faded = correction.sign() * (correction.abs() - _FADING * (first - nearest_seen).abs()).clamp(min=0)
        return torch.cat([first + faded, others + others.new_tensor(self.intercepts[1:])], -1)


def _best_tilt_and_shifts(loss: Callable[[Tensor, Tensor], Tensor], rows: int, count: int) -> list[float]:
    """The change of slope and the `count` intercepts with the least loss, summed over `rows` and pulled towards 0."""
    unit = max(rows, 1) ** -0.5  # about a standard error, which makes the search's steps the right size
    unknowns = torch.zeros(1 + count, dtype=torch.float64, requires_grad=True)
    search = torch.optim.LBFGS([unknowns], max_iter=25, tolerance_change=1e-3, line_search_fn="strong_wolfe")

    def objective() -> Tensor:
        search.zero_grad()
        tilt, shifts = unit * unknowns[0], unit * unknowns[1:]
        penalty = (tilt / _SLOPE_DEVIATION) ** 2 + (shifts / _INTERCEPT_DEVIATION).square().sum()
        total = loss(tilt, shifts) + penalty / 2
        total.backward()
        return total.detach()

    with torch.enable_grad():
        search.step(objective)
    return (unit * unknowns.detach()).nan_to_num(0, 0, 0).tolist()


@dataclass(frozen=True)
class Limits:
    """How far a prediction may go on the network's scale, whatever the networks say."""

    lowest: float  # for the median, or for the first parameter if there are no quantiles
    highest: float
    ceiling: float  # for every quantile

    def of_knots(self, knots: Tensor) -> Tensor:
        """A prediction that has gone too far is moved back whole, so that it keeps its spread."""
        median = _median(knots)
        return (knots - median + median.clamp(self.lowest, self.highest)).clamp(max=self.ceiling)

    def of_parameters(self, parameters: Tensor) -> Tensor:
        return torch.cat([parameters[..., :1].clamp(self.lowest, self.highest), parameters[..., 1:]], -1)


@dataclass(frozen=True)
class Calibration:
    """Stretches each side of the median by its own factors, and adds offsets. Neither can disorder quantiles.

    Each matrix has one row, or one for each step ahead.
    """

    below: Matrix  # [H, 2] the factor for the body, and that for the tail
    above: Matrix  # [H, 2]
    offsets: Matrix  # [H, K]
    local: Local | None = None
    normal_tail: Literal[0, 90, 95, 99] = 0  # the percentile at which `_with_normal_tail` begins, if it does
    link: LinkCorrection = LinkCorrection()
    limits: Limits | None = None
    familiar: Familiar | None = None  # the ensemble applies it, as it needs the inputs
    sharpness: NonNegative = 1.0  # the factor on the log-chances of classes: 1 over their temperature
    logits: Sequence[float] | None = None  # of the level at which each quantile is read, in place of its own

    @classmethod
    def none(cls) -> "Calibration":
        """The identity, for a prediction that has only quantiles."""
        return cls(torch.ones(1, 2), torch.ones(1, 2), torch.zeros(1, len(grid.LEVELS)))

    @classmethod
    def fit(cls, held_out: HeldOut) -> "Calibration":
        """A model with a spread of its own gets factors. One that predicts a point gets its residual quantiles."""
        identity, weight = cls.none(), held_out.weight
        if not weight.any():
            return identity
        borrowing = _borrowing(weight)
        if has_spread(held_out.predicted):
            below, above = (_factors(held_out, borrowing, side) for side in ("below", "above"))
            return replace(identity, below=below, above=above)
        residuals = held_out.target - held_out.predicted[..., grid.MEDIAN]
        sizes = borrowing @ (residuals.abs() * weight).sum(0) / (borrowing @ weight.sum(0))
        sizes = sizes.clamp(min=1e-30)
        shape = grid.of_sample(residuals / sizes, weight).float()
        return replace(identity, offsets=sizes.unsqueeze(1) * shape)

    @classmethod
    def of_classes(cls, log_chances: Tensor, loss: Callable[[Tensor], Tensor]) -> "Calibration":
        """The sharpness and the intercepts that give `log_chances` [n, classes] the least summed `loss`."""
        center = log_chances.mean(0)  # so that a change of sharpness leaves the classes' shares much as they were
        tilt, *shifts = _best_tilt_and_shifts(
            lambda tilt, shifts: loss(log_chances + tilt * (log_chances - center) + shifts), *log_chances.shape
        )
        tilt = max(tilt, -1.0)
        intercepts = (torch.tensor(shifts) - tilt * center).tolist()
        return replace(cls.none(), link=LinkCorrection(1.0, intercepts), sharpness=1 + tilt)

    def as_levels(self, typical: Tensor) -> "Calibration":
        """The change of levels that does to the `typical` knots [K] what this calibration does."""
        stretched = self._of_knots(typical.unsqueeze(0))[0]
        logits = grid.logits_at(typical.double(), stretched.double()).clamp(-_FARTHEST_LOGIT, _FARTHEST_LOGIT)
        return replace(self.none(), link=self.link, logits=logits.tolist())

    @cached_property
    def _reading(self) -> Tensor | None:
        return None if self.logits is None else grid.reading_at(torch.tensor(self.logits, dtype=torch.float64))

    def widened(self, weight: Tensor, pretrained: float = 0) -> "Calibration":
        """For forecasts, whose held-out `weight` [E, H] is from a few stretches of time that say little about the next.

        Narrowing is mostly undone, and everything is widened by a share that falls with the number of whole forecasts.
        The `pretrained` share of a forecast has learned its spread from far more, so it needs no such margin, and
        one outlier among them must not stretch it far.
        """
        largest = float(_FACTORS[-1]) ** (1 - 0.8 * pretrained)

        def tempered(factors: Tensor) -> Tensor:
            widening, narrowing = factors ** (1 - pretrained / 2), factors**_NARROWING_POWER
            return widening.maximum(narrowing).clamp(max=largest)

        forecasts = float((weight > 0).sum()) / weight.shape[1]
        margin = 1 + (1 - pretrained) * _FORECAST_MARGIN / max(forecasts, _FEWEST_FORECASTS) ** 0.5
        return replace(self, below=tempered(self.below), above=tempered(self.above)).stretched(margin, margin)

    def followed_by(self, further: "Calibration", share: float) -> "Calibration":
        """With that share of a `further` correction, which was fitted on predictions that have this one already."""
        below, above = (
            float(factors[:, 0].log().mean().mul(share).exp()) for factors in (further.below, further.above)
        )
        slope, sharpness = 1 + share * (further.link.slope - 1), 1 + share * (further.sharpness - 1)
        pairs = zip(self.link.intercepts, further.link.intercepts, strict=True)
        factors = [slope * sharpness] + [sharpness] * len(self.link.intercepts)
        intercepts = [factor * own + share * more for factor, (own, more) in zip(factors, pairs, strict=False)]
        link = replace(self.link, slope=slope * self.link.slope, intercepts=intercepts)
        result = replace(self, link=link, sharpness=sharpness * self.sharpness)
        if self.logits is None:
            return result.stretched(below, above)
        return replace(result, logits=[logit * (below if logit < 0 else above) for logit in self.logits])

    def stretched(self, below: float, above: float) -> "Calibration":
        """With each side of the median wider by that factor."""
        median = _median(self.offsets)
        distances = self.offsets - median
        offsets = median + torch.where(distances < 0, below, above) * distances
        return replace(self, below=below * self.below, above=above * self.above, offsets=offsets)

    def __call__(self, predicted: Tensor) -> Tensor:
        """Corrects [..., P] on the network's scale. The dimension before P is the steps ahead, if there are any."""
        count = len(self.link.intercepts)
        if not count:
            return self._of_knots(predicted)
        if predicted.shape[-1] == count:
            linked = self.link(self.sharpness * predicted)
            return self.limits.of_parameters(linked) if self.limits else linked
        return torch.cat([self._of_knots(predicted[..., :-count]), self.link(predicted[..., -count:])], -1)

    def _of_knots(self, knots: Tensor) -> Tensor:
        below, above, offsets = (part.to(knots.device) for part in (self.below, self.above, self.offsets))
        if self._reading is not None:
            knots = knots @ self._reading.to(knots)
        median = _median(knots)
        distances = knots - median
        lower_bend, upper_bend = distances[..., _BEND : _BEND + 1], distances[..., -_BEND - 1 : -_BEND]
        in_body = distances.maximum(lower_bend).minimum(upper_bend)
        in_tail = distances - in_body
        is_below = distances < 0
        body = in_body * torch.where(is_below, below[:, :1], above[:, :1])
        tail = in_tail * torch.where(is_below, below[:, 1:], above[:, 1:])
        knots = median + (body + tail + offsets)
        if self.local:
            knots = self.local(knots)
        if self.normal_tail:
            knots = _with_normal_tail(knots, self.normal_tail)
        return self.limits.of_knots(knots) if self.limits else knots

    def check(self, horizon: int, parameters: int) -> None:
        """Raises a `ValueError` unless this suits a model with that horizon and that many parameters."""
        if len(self.link.intercepts) != parameters:
            raise ValueError("the calibration does not match the outcome")
        if self._reading is not None and self._reading.shape[1] != len(grid.LEVELS):
            raise ValueError("the calibration has the wrong number of levels")
        for part, width in ((self.below, 2), (self.above, 2), (self.offsets, len(grid.LEVELS))):
            if part.shape not in ((1, width), (horizon, width)) or not part.isfinite().all():
                raise ValueError("the calibration has the wrong shape or is not finite")


def has_spread(knots: Tensor) -> bool:
    """Whether any of these predictions is more than a point. Averaging equal numbers can part them in the last bit."""
    return bool((knots[..., -1] - knots[..., 0] > _ROUNDING * (1 + knots[..., 0].abs())).any())


def _median(knots: Tensor) -> Tensor:
    return knots[..., grid.MEDIAN : grid.MEDIAN + 1]


def _with_normal_tail(knots: Tensor, percentile: int) -> Tensor:
    """Beyond that percentile, no heavier than a normal's. An exponential tail on a log scale would swamp the mean."""
    inner, outer = _NORMAL_TAIL_PLACES[percentile]
    start, end = knots[..., inner : inner + 1], knots[..., outer : outer + 1]
    beyond = (grid.SCORES[outer + 1 :] - grid.SCORES[outer]) / (grid.SCORES[outer] - grid.SCORES[inner])
    normal = end + (end - start) * beyond.to(knots.device)
    return torch.cat([knots[..., : outer + 1], torch.minimum(knots[..., outer + 1 :], normal)], -1)


def _borrowing(weight: Tensor) -> Tensor:
    """[H, H] how much each step ahead learns from each other one: a bell that widens as the evidence thins."""
    steps = torch.arange(weight.shape[1], dtype=torch.float32)
    cells_per_step = float((weight > 0).sum()) / len(steps)
    width = max(_CELLS_FOR_A_STEP / cells_per_step / 2, len(steps) / _MOST_BANDS, 0.5)
    return torch.exp(-0.5 * ((steps.unsqueeze(1) - steps) / width).square()).clamp(min=1e-12)


def _factors(held_out: HeldOut, borrowing: Tensor, side: Literal["below", "above"]) -> Tensor:
    """[H, 2] the factors with the least pinball loss on one side. The tail's is one multiple of the body's."""
    body_places, tail_places = (
        [place if side == "below" else -1 - place for place in places] for places in (_BODY_PLACES, _TAIL_PLACES)
    )
    median = _median(held_out.predicted)
    in_body = held_out.predicted[..., body_places] - median
    bend = held_out.predicted[..., body_places[:1]]
    beyond_bend = held_out.predicted[..., tail_places] - bend

    # Each row's loss is in units of its own spread, so that rows count alike, as they do in coverage.
    spread = in_body.abs().mean(-1)
    held_out = replace(held_out, weight=held_out.weight / spread.clamp(min=1e-3 * float(spread.mean()) + 1e-20))

    body = _best_factor(held_out, median, in_body, body_places, borrowing, _BODY_PULL)
    stretched_bend, all_steps = median + body * (bend - median), torch.ones(1, len(borrowing))
    tail = _best_factor(held_out, stretched_bend, body * beyond_bend, tail_places, all_steps, _TAIL_PULL)
    return torch.cat([body, body * tail], 1)


def _best_factor(
    held_out: HeldOut, start: Tensor, distances: Tensor, places: list[int], borrowing: Tensor, pull: float
) -> Tensor:
    """For each row of `borrowing`, the best factor on the `distances` [E, H, k] of the quantiles at those `places`.

    The forecast is clamped first, so an outcome on a bound says only that the quantile lay beyond it. A faint
    `pull` towards 1 decides where the evidence does not, as when a whole tail lies beyond a bound.
    """
    levels = grid.LEVELS[places].float()
    target, lower, upper = (part.unsqueeze(-1) for part in (held_out.target, held_out.lower, held_out.upper))

    def loss_at_each_step(factor: Tensor) -> Tensor:
        error = target - (start + factor * distances).clamp(lower, upper)
        return (torch.maximum(levels * error, (levels - 1) * error).sum(-1).double() * held_out.weight).sum(0)

    losses = torch.stack([loss_at_each_step(factor) for factor in _FACTORS], 1)
    regrets = borrowing.double() @ (losses - losses.min(1, keepdim=True).values)
    return _FACTORS[(regrets + pull * _FACTORS.log().square()).argmin(1)].unsqueeze(1)

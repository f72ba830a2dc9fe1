"""Corrects a model's spread from its out-of-fold predictions, for each step ahead."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, NamedTuple

import torch
from annotated_types import Interval, MinLen
from pydantic import GetPydanticSchema
from pydantic_core import core_schema
from torch import Tensor

from ogive.core.arguments import Positive
from ogive.predict import grid
from ogive.predict.local import Local

_FACTORS = torch.logspace(-1.3, 1.3, 151)
_BEND = grid.place(0.05)  # beyond this level and its mirror image, a tail has a factor of its own
_BODY, _TAIL = ([grid.place(level) for level in levels] for levels in [(0.05, 0.1), (0.005, 0.01, 0.025)])
_INNER = {end: (grid.place(start), grid.place(end)) for start, end in ((0.5, 0.9), (0.7, 0.95), (0.95, 0.99))}
_NARROWING, _MARGIN = 0.3, 1.5  # see `Calibration.widened`
_CELLS_FOR_A_STEP = 2000  # with fewer, a step ahead borrows from its neighbours


def _matrix_schema(_: Any, handler: Any) -> Any:
    as_lists = core_schema.plain_serializer_function_ser_schema(Tensor.tolist)
    return core_schema.no_info_after_validator_function(
        torch.tensor, handler(list[list[float]]), serialization=as_lists
    )


Matrix = Annotated[Tensor, GetPydanticSchema(_matrix_schema)]  # saved as lists


class Sample(NamedTuple):
    """Predictions with their outcomes on the network's scale. H is 1 unless there are steps ahead."""

    knots: Tensor  # [E, H, P] quantiles, or what else the members predict
    target: Tensor  # [E, H]; this and the rest
    weight: Tensor
    lower: Tensor
    upper: Tensor
    marks: Any = None  # [E, H, 3] as in `MarkedBatch`


@dataclass(frozen=True)
class Calibration:
    """Stretches each side of the median by its own factors, and adds offsets. Neither can disorder quantiles."""

    below: Matrix  # [H, 2] for the body, and for the tail
    above: Matrix  # [H, 2]
    offsets: Matrix  # [H, K]
    shares: Annotated[Sequence[Positive], MinLen(1)] = (
        1.0,
    )  # of the members' variants in the average that this corrects
    prior_share: Annotated[float, Interval(ge=0, le=1)] = 0.0  # of a prior, beside that average
    local: Local | None = None
    normal_tail: Literal[0, 90, 95, 99] = 0  # the percentile at which `_with_normal_tail` begins, if it does
    slope: float = 1.0  # on a log-odds or log-rate: the first number that is no quantile
    intercepts: Sequence[float] = ()  # for each number that is no quantile

    @classmethod
    def none(cls) -> "Calibration":
        return cls(torch.ones(1, 2), torch.ones(1, 2), torch.zeros(1, len(grid.LEVELS)))

    @classmethod
    def fit(cls, sample: Sample) -> "Calibration":
        """A model with a spread of its own gets factors. One that predicts a point gets its residual quantiles."""
        if not sample.weight.any():
            return cls.none()
        mixing = _mixing(sample.weight)
        if has_spread(sample.knots):
            return cls(_factors(sample, mixing, -1), _factors(sample, mixing, 1), cls.none().offsets)
        residuals = sample.target - sample.knots[..., grid.MEDIAN]
        sizes = mixing @ (residuals.abs() * sample.weight).sum(0) / (mixing @ sample.weight.sum(0))
        sizes = sizes.clamp(min=1e-30)
        shape = grid.of_sample(residuals / sizes, sample.weight).float()
        return cls(torch.ones(1, 2), torch.ones(1, 2), sizes.unsqueeze(1) * shape)

    def widened(self, weight: Tensor, pretrained: float = 0) -> "Calibration":
        """For forecasts, whose held-out `weight` [E, H] is from a few stretches of time that say little about the next.

        Narrowing is mostly undone, and everything is widened by a share that falls with the number of whole forecasts.
        The `pretrained` share of a forecast has learned its spread from far more, so it needs no such margin, and
        one outlier among them must not stretch it far.
        """
        below, above = ((each ** (1 - pretrained / 2)).maximum(each**_NARROWING) for each in (self.below, self.above))
        below, above = (each.clamp(max=float(_FACTORS[-1]) ** (1 - 0.8 * pretrained)) for each in (below, above))
        margin = 1 + (1 - pretrained) * _MARGIN / max(float((weight > 0).sum()) / weight.shape[1], 4) ** 0.5
        return replace(self, below=below, above=above).stretched(margin)

    def stretched(self, margin: float, upper: float | None = None) -> "Calibration":
        """By `margin`, or above the median by `upper` if that is given."""
        upper = upper or margin
        below, above = margin * self.below, upper * self.above
        away = self.offsets - (median := self.offsets[:, grid.MEDIAN : grid.MEDIAN + 1])
        return replace(self, below=below, above=above, offsets=median + torch.where(away < 0, margin, upper) * away)

    def __call__(self, predicted: Tensor) -> Tensor:
        """[..., P] on the network's scale, where the dimension before P is the steps ahead if there are any."""
        if not self.intercepts:
            return self._of_knots(predicted)
        count = len(self.intercepts)
        others = predicted[..., -count:] * predicted.new_tensor([self.slope, 1, 1][:count]) + predicted.new_tensor(
            self.intercepts
        )
        return (
            others if predicted.shape[-1] == count else torch.cat([self._of_knots(predicted[..., :-count]), others], -1)
        )

    def _of_knots(self, knots: Tensor) -> Tensor:
        below, above, offsets = (part.to(knots.device) for part in (self.below, self.above, self.offsets))
        median = knots[..., grid.MEDIAN : grid.MEDIAN + 1]
        away = knots - median
        body = away.maximum(away[..., _BEND : _BEND + 1]).minimum(away[..., -_BEND - 1 : -_BEND])
        tail = away - body
        stretched = body * torch.where(away < 0, below[:, :1], above[:, :1])
        knots = median + (stretched + tail * torch.where(away < 0, below[:, 1:], above[:, 1:]) + offsets)
        knots = self.local(knots) if self.local else knots
        return _with_normal_tail(knots, self.normal_tail / 100) if self.normal_tail else knots

    def check(self, horizon: int, others: int) -> None:
        """`others` is how many of the predicted numbers are no quantiles."""
        if len(self.intercepts) != others:
            raise ValueError("the calibration does not match the outcome")
        for part, width in ((self.below, 2), (self.above, 2), (self.offsets, len(grid.LEVELS))):
            if part.shape not in ((1, width), (horizon, width)) or not part.isfinite().all():
                raise ValueError("the calibration has the wrong shape or is not finite")


def _with_normal_tail(knots: Tensor, level: float) -> Tensor:
    """Beyond that level, no heavier than a normal's. An exponential tail on a log scale would swamp the mean."""
    inner, outer = _INNER[level]
    start, end = knots[..., inner : inner + 1], knots[..., outer : outer + 1]
    beyond = (grid.SCORES[outer + 1 :] - grid.SCORES[outer]) / (grid.SCORES[outer] - grid.SCORES[inner])
    normal = end + (end - start) * beyond.to(knots.device)
    return torch.cat([knots[..., : outer + 1], torch.minimum(knots[..., outer + 1 :], normal)], -1)


def linear_correction(numbers: Tensor, loss: Callable[[Tensor], Tensor]) -> tuple[float, list[float]]:
    """The slope on the first of `numbers` [n, P] and the intercepts of least summed `loss`, pulled towards none."""
    center, unit = numbers[:, 0].mean(), max(len(numbers), 1) ** -0.5
    free = torch.zeros(1 + numbers.shape[1], dtype=torch.float64, requires_grad=True)
    search = torch.optim.LBFGS([free], max_iter=25, tolerance_change=1e-3, line_search_fn="strong_wolfe")

    def objective() -> Tensor:
        search.zero_grad()
        slope, intercepts = unit * free[0], unit * free[1:]
        moved = (
            numbers + intercepts + torch.nn.functional.pad(slope * (numbers[:, :1] - center), (0, numbers.shape[1] - 1))
        )
        total = loss(moved) + ((slope / 0.25) ** 2 + (intercepts / 0.5).square().sum()) / 2
        total.backward()
        return total.detach()

    with torch.enable_grad():
        search.step(objective)
    slope, first, *rest = (unit * free.detach()).nan_to_num(0, 0, 0).tolist()
    slope = max(slope, -1.0)
    return 1 + slope, [first - slope * float(center), *rest]


def has_spread(knots: Tensor) -> bool:
    return bool((knots[..., -1] > knots[..., 0]).any())


def _mixing(weight: Tensor) -> Tensor:
    """[H, H] how much each step ahead learns from each other one: a bell that widens as the evidence thins."""
    steps = torch.arange(weight.shape[1], dtype=torch.float32)
    per_step = float((weight > 0).sum()) / len(steps)
    width = max(_CELLS_FOR_A_STEP / per_step / 2, len(steps) / 12, 0.5)
    return torch.exp(-0.5 * ((steps.unsqueeze(1) - steps) / width).square()).clamp(min=1e-12)


def _factors(sample: Sample, mixing: Tensor, side: int) -> Tensor:
    """[H, 2] the factors with the least pinball loss on one side. The tail's is one multiple of the body's."""
    places = [place if side < 0 else -1 - place for place in (*_BODY, *_TAIL)]
    knots, levels, count = sample.knots[..., places], grid.LEVELS[places].float(), len(_BODY)
    median, bend = sample.knots[..., grid.MEDIAN].unsqueeze(-1), knots[..., :1]
    spread = (knots[..., :count] - median).abs().mean(-1)
    # Each row's loss is in units of its own spread, so that rows count alike, as they do in coverage.
    sample = sample._replace(weight=sample.weight / spread.clamp(min=1e-3 * float(spread.mean()) + 1e-20))
    body = _least_loss(sample, median, knots[..., :count] - median, levels[:count], mixing, pull=0.3)
    start, away = median + body * (bend - median), body * (knots[..., count:] - bend)
    tail = _least_loss(sample, start, away, levels[count:], torch.ones(1, len(mixing)), pull=1.5)
    return torch.cat([body, body * tail], 1)


def _least_loss(sample: Sample, start: Tensor, away: Tensor, levels: Tensor, mixing: Tensor, pull: float) -> Tensor:
    """The best factor on `away` [E, H, k] for each row of `mixing`.

    The forecast is clamped first, so an outcome on a bound says only that the quantile lay beyond it. A faint
    `pull` towards 1 decides where the evidence does not, as when a whole tail lies beyond a bound.
    """
    target, lower, upper = (part.unsqueeze(-1) for part in (sample.target, sample.lower, sample.upper))

    def loss(factor: Tensor) -> Tensor:
        error = target - (start + factor * away).clamp(lower, upper)
        return (torch.maximum(levels * error, (levels - 1) * error).sum(-1).double() * sample.weight).sum(0)

    losses = torch.stack([loss(factor) for factor in _FACTORS], 1)
    losses = mixing.double() @ (losses - losses.min(1, keepdim=True).values)
    return _FACTORS[(losses + pull * _FACTORS.log().square()).argmin(1)].unsqueeze(1)

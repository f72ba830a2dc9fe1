"""What every kind of outcome must say, and the work that they share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from ogive.core import MarkedBatch, Windows
from ogive.data import Prepared, Source, task_of
from ogive.encoding import Codec, Examples
from ogive.outcomes.backend import TorchBackend
from ogive.predict import Calibration, Form, HeldOut, Knots, Limits, Units, grid, stacking
from ogive.scoring import Chunks, Judgement, Predictor, judge
from ogive.scoring.regression import Response

Calibrate = bool | Literal["overall"]  # the key of that name
GROWTH = 10  # times the largest amount or rate of training, is as far as an exponential is followed
_ROWS_AT_ONCE = 65_536
_ON_A_BOUND = 1e-6  # the relative distance within which float32 may have taken an outcome off a bound


@dataclass(frozen=True)
class Presentation:
    """How a kind of outcome is scored and drawn, and what the user is warned of."""

    advice: str = "Add data, or check the columns' roles."  # for a model that is miscalibrated
    error_name: str = "CRPS"
    scores: tuple[str, ...] | None = None  # that a report shows, if not all
    baseline: str | None = None  # in words, if it is not the task's own
    is_chance: bool = False  # then the mean says all, and there are no intervals to draw or to check
    chance_of: str = "yes"  # what that chance is of: of yes, or of the likeliest class being right
    leading_plot: Literal["scatter", "reliability"] = "scatter"
    further_plots: tuple[Literal["reliability", "rootogram"], ...] = ()
    checks_total: bool = False  # whether the predictions should add up to the outcomes


class Outcome(ABC):
    """How one kind of target is predicted, mixed, calibrated, judged and shown.

    A prediction is P numbers for each row or step: the quantiles at `grid.LEVELS`, if it has any, and then its named
    `parameters`. Components give them on the network's scale. `restored` takes them to values in the target's units,
    which `form` reads as distributions.
    """

    has_quantiles = True
    parameters: tuple[str, ...] = ()
    presentation = Presentation()
    _knots_form: type[Knots] = Knots

    def __init__(self, codec: Codec) -> None:
        self.codec, self.transform = codec, codec.transform
        seen_lower, seen_upper = self.transform.seen_bounds
        self.lower = seen_lower if codec.lower is None else codec.lower
        self.upper = seen_upper if codec.upper is None else codec.upper

    @abstractmethod
    def restored(self, predicted: Tensor, units: Units) -> Tensor:
        """The float64 values [B, ..., P] of predictions of that shape."""

    @abstractmethod
    def form(self, values: Tensor) -> Form:
        """The distributions that `values` [n, P] stand for."""

    @abstractmethod
    def pooled(self, predicted: Tensor) -> Tensor:
        """[n, P] for the even mixture of [n, D, P]."""

    @abstractmethod
    def resembling(self, outcomes: Tensor, weights: Tensor) -> Tensor:
        """Values [n, P] whose distributions are like samples [n, S] of outcomes. Each one's `weights` sum to 1."""

    @abstractmethod
    def contest(self, held_out: HeldOut, candidates: Sequence[Tensor]) -> stacking.Contest:
        """How to judge a mix of these predictions of the held-out examples."""

    @abstractmethod
    def calibration(self, held_out: HeldOut, how: Calibrate, evidence: float, pretrained: float = 0) -> Calibration:
        """From held-out predictions that are worth `evidence` independent ones, and are in that share pretrained."""

    @abstractmethod
    def baselines(self, data: Prepared, test: Examples) -> Iterator[Chunks]:
        """The predictions of the test examples by each of the simple models that a network has to beat."""

    @abstractmethod
    def responses(self, outcomes: dict[str, Tensor]) -> list[Response]:
        """What a linear model must fit of a table's `outcomes_of`, as float64. Each gives it one linear predictor."""

    @property
    @abstractmethod
    def loadings(self) -> Tensor:
        """[R, P] how far each linear predictor of the `responses` moves each number of a prediction."""

    @property
    def readings(self) -> Tensor:
        """[P, R] the way back, from a prediction to its linear predictors. That of quantiles is their mean."""
        readings = self.loadings.T.clone()
        if self.has_quantiles:
            readings[: len(grid.LEVELS), 0] = grid.MEAN_WEIGHTS
        return readings

    @abstractmethod
    def around_lines(self, outcomes: dict[str, Tensor], lines: list[Tensor], usual: Tensor) -> Tensor:
        """The `shape` [P] that makes `shape + lines @ loadings` a prediction.

        `lines` are the fitted predictors of the `responses`, and `usual` some of the members' predictions [n, P].
        """

    def correction(self, held_out: HeldOut) -> Calibration:
        """What calibrated predictions still lack, with none of the margins that their calibration has already."""
        return self.calibration(held_out, "overall", len(held_out.index), pretrained=1)

    def facts(self) -> dict[str, Any]:
        """What `metrics.json` says of the outcome."""
        bounds = self.transform.bounds_in_words
        return {"outcome": self.transform.kind} | ({"outcome/bounds": bounds} if bounds else {})

    def limits(self, outcomes: dict[str, Tensor]) -> Limits | None:
        """How far predictions may go, given training's `outcomes_of`. None if they cannot become absurd."""
        return None

    @property
    def width(self) -> int:
        """P, the count of numbers in a prediction."""
        return len(grid.LEVELS) * self.has_quantiles + len(self.parameters)

    def quantiles_of(self, predicted: Tensor) -> Tensor:
        """[..., K] the quantiles among a prediction's numbers."""
        return predicted[..., : len(grid.LEVELS)]

    def parameter(self, name: str, predicted: Tensor) -> Tensor:
        """[..., 1] the parameter of that name among a prediction's numbers."""
        place = self.width - len(self.parameters) + self.parameters.index(name)
        return predicted[..., place : place + 1]

    def chunks(self, predict: Predictor, examples: Examples) -> Chunks:
        """The distributions that a predictor gives the examples."""
        return TorchBackend(self, predict).forms(examples)

    def of_knots(self, knots: Tensor) -> Chunks:
        """Quantiles [rows, K] in the target's units, as far as this kind of outcome can take them."""
        lower, upper = self.transform.rules.support(self.lower, self.upper)
        for rows in np.array_split(np.arange(len(knots)), len(knots) // _ROWS_AT_ONCE + 1):
            yield rows, self._knots_form(knots[rows], lower, upper)

    def baseline(self, data: Prepared, test: Examples) -> Judgement:
        """How the best of the simple models scores."""
        judgements = (judge(chunks, test) for chunks in self.baselines(data, test))
        return min(judgements, key=lambda judgement: judgement.scores["crps"])

    def held_out(self, predicted: Tensor, source: Source, index: Tensor) -> HeldOut:
        """Predictions [examples, ..., P] of stored examples, beside their outcomes."""
        steps = task_of(self.codec.spec).steps_ahead
        parts = [self.outcomes_of(source, part) for part in index.split(source.chunk)]
        outcomes = {name: torch.cat([part[name] for part in parts]).reshape(-1, steps) for name in parts[0]}
        units = Units(partial(source.restore, index), outcomes["exposure"].double().reshape(len(index), -1, 1))
        return HeldOut(predicted.reshape(-1, steps, predicted.shape[-1]), index=index, units=units, **outcomes)

    def units(self, source: Source, index: Tensor) -> Units:
        """The way from predictions of stored examples to the target's units."""
        exposure: Any = 1.0
        if self.transform.is_exposed:
            exposure = self.outcomes_of(source, index)["exposure"].double().unsqueeze(-1)
        return Units(partial(source.restore, index), exposure)

    def values(self, held_out: HeldOut) -> Tensor:
        """[outputs, P] the held-out predictions in the target's units."""
        by_example = held_out.predicted.reshape(len(held_out.index), -1, self.width)
        return self.restored(by_example, held_out.units).flatten(0, 1)

    def judgement(self, held_out: HeldOut) -> Judgement | None:
        """How the held-out predictions score, if any of them has an outcome."""
        has_outcome = held_out.weight.flatten() > 0
        if not has_outcome.any():
            return None

        def scored(field: Tensor) -> np.ndarray:
            return field.flatten()[has_outcome].double().numpy()

        examples = Examples(
            {},
            held_out.index.numpy(),
            truth=scored(held_out.truth),
            weight=scored(held_out.weight),
            exposure=scored(held_out.exposure),
            censored=scored(held_out.censored) if self.transform.censored else None,
        )
        form = self.form(self.values(held_out)[has_outcome])
        return judge([(np.arange(len(form.values)), form)], examples)

    def outcomes_of(self, source: Source, index: Tensor) -> dict[str, Tensor]:
        """What is known of stored examples' outcomes: those fields of `HeldOut`, each shaped like the target."""
        batch: Any = source.gather(index)
        if isinstance(batch, MarkedBatch):
            amount, exposure, censored = batch.marks.unbind(-1)
            truth = amount.double() + self.transform.floor
        else:
            truth = source.restore(index, batch.target)
            amount, exposure, censored = truth.float(), torch.ones_like(batch.target), torch.zeros_like(batch.target)
        unit = self.codec.scaling.scale if self.transform.is_plain else 0.0
        for bound in (self.lower, self.upper):
            if bound is not None:  # rounding must not take an outcome off its point mass
                truth[(truth - bound).abs() <= _ON_A_BOUND * (abs(bound) + unit)] = bound
        lower, upper = (bound.expand_as(batch.target) for bound in self._scaled_bounds(batch.inputs))
        on_network_scale = {"target": batch.target, "lower": lower, "upper": upper, "weight": batch.weight}
        return on_network_scale | {"truth": truth, "amount": amount, "exposure": exposure, "censored": censored}

    def _scaled_bounds(self, inputs: Any) -> tuple[Tensor, Tensor]:
        if isinstance(inputs, Windows):
            return inputs.lower.unsqueeze(-1), inputs.upper.unsqueeze(-1)
        spec = self.codec.spec
        lower, upper = -math.inf if spec.lower is None else spec.lower, math.inf if spec.upper is None else spec.upper
        return torch.tensor(lower), torch.tensor(upper)

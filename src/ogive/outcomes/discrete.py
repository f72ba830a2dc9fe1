"""Outcomes that are predicted by a likelihood: yes or no, and rare counts."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ogive.data import Prepared, Source
from ogive.encoding import Examples
from ogive.heads import NEVER, log_loss, log_mass
from ogive.outcomes.base import Calibrate, Outcome
from ogive.predict import Calibration, Counts, Form, Rounded, Sample, YesNo, linear_correction, stacking
from ogive.scoring import Baselines, Chunks


class _Likelihood(Outcome):
    """Members' log-odds or log-rates are averaged, and corrected by a slope and an intercept (Platt 1999)."""

    _shape = Rounded

    @abstractmethod
    def _losses(self, predicted: Tensor, outcome: Tensor, exposure: Tensor) -> Tensor: ...

    def _loss(self, predicted: Tensor, sample: Sample) -> Tensor:
        outcome, exposure, _ = sample.marks.to(predicted.dtype).unbind(-1)
        return (self._losses(predicted.view_as(sample.knots), outcome, exposure) * sample.weight).sum()

    def contest(self, samples: Sequence[Sample]) -> stacking.Contest:
        return ([each.knots for each in samples], lambda mixed: self._loss(mixed.double(), samples[0]))

    def calibration(self, sample: Sample, how: Calibrate, evidence: float, pretrained: float = 0) -> Calibration:
        slope, intercepts = 1.0, [0.0] * self.others
        if how:
            slope, intercepts = linear_correction(
                sample.knots.flatten(0, 1).double(), lambda moved: self._loss(moved, sample)
            )
        return replace(Calibration.none(), slope=slope, intercepts=intercepts)


class Binary(_Likelihood):
    others = 1

    def restored(self, predicted: Tensor, source: Source, index: Tensor, exposure: Any) -> Tensor:
        return 1 / (1 + (-predicted.double().clamp(-30, 30)).exp())

    def form(self, values: Tensor) -> Form:
        return YesNo(values)

    def pooled(self, predicted: Tensor) -> Tensor:
        return predicted.sigmoid().mean(1).logit(1e-15)

    def resembling(self, outcomes: Tensor, weights: Tensor) -> Tensor:
        return (outcomes * weights).sum(1, keepdim=True).clamp(0.005, 0.995)  # no sample of peers proves more

    def _losses(self, predicted: Tensor, outcome: Tensor, exposure: Tensor) -> Tensor:
        return log_loss(predicted[..., 0], outcome)

    def baselines(self, data: Prepared, test: Examples) -> Iterator[Chunks]:
        yield self.chunks(Baselines(data).logistic(), test)


class Count(_Likelihood):
    others = 3
    advice = "These counts may not be negative binomial. head=bernstein takes any shape."

    def restored(self, predicted: Tensor, source: Source, index: Tensor, exposure: Any) -> Tensor:
        return _exposed(predicted.double(), exposure)

    def form(self, values: Tensor) -> Form:
        return Counts(values, self.codec.lower, self.codec.upper)

    def pooled(self, predicted: Tensor) -> Tensor:
        """With the mixture's mean and variance."""
        means, dispersions, zeros = predicted.exp().unbind(-1)
        dispersion = (means**2 * (1 + dispersions)).mean(1) / means.mean(1) ** 2 - 1
        return torch.stack([means.mean(1), dispersion.clamp(min=1e-12), zeros.mean(1)], 1).log()

    def resembling(self, outcomes: Tensor, weights: Tensor) -> Tensor:
        """With the samples' mean and variance."""
        mean = (outcomes * weights).sum(1).clamp(min=1e-3)
        dispersion = (((outcomes**2 * weights).sum(1) - mean) / mean**2 - 1).clamp(min=1e-3)
        return torch.stack([mean.log(), dispersion.log(), torch.full_like(mean, NEVER)], 1)

    def _losses(self, predicted: Tensor, outcome: Tensor, exposure: Tensor) -> Tensor:
        return -log_mass(_exposed(predicted, exposure.unsqueeze(-1)), outcome)

    def baselines(self, data: Prepared, test: Examples) -> Iterator[Chunks]:
        log_rate = Baselines(data).poisson()
        yield self.chunks(lambda inputs: torch.nn.functional.pad(log_rate(inputs), (0, 2), value=NEVER), test)


def _exposed(predicted: Tensor, exposure: Any) -> Tensor:
    log_rate = predicted[..., :1].clamp(max=35)
    log_mean = log_rate + exposure.clamp(min=1e-300).log() if isinstance(exposure, Tensor) else log_rate
    return torch.cat([log_mean, predicted[..., 1:]], -1)

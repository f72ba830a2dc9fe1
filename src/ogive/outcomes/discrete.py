"""Outcomes that are predicted by a likelihood: yes or no, and rare counts."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ogive.data import Prepared
from ogive.encoding import Examples
from ogive.heads import NEVER, log_loss, log_mass
from ogive.outcomes.base import GROWTH, Calibrate, Outcome, Presentation
from ogive.predict import Calibration, Counts, Form, HeldOut, Limits, LinkCorrection, Rounded, Units, YesNo, stacking
from ogive.scoring import Baselines, Chunks
from ogive.scoring.regression import LOG, LOGIT, Response

_SUREST_LOG_ODDS = 30  # beyond it, float64 could no longer tell a chance from 1
_SUREST_OF_PEERS = 0.995  # no sample of a new series' peers proves more
_LARGEST_LOG_RATE = 35  # whole numbers beyond it are not exact in float64
_LEAST_OF_PEERS = 1e-3  # for the mean and the dispersion of a new series' peers, which may all be 0

OF_COUNTS = Presentation(
    baseline="the best of a Poisson regression and simpler forecasts",
    leading_plot="reliability",
    further_plots=("rootogram",),
    checks_total=True,
)


class LikelihoodOutcome(Outcome):
    """Components' log-odds or log-rates are averaged, and corrected by a slope and an intercept."""

    has_quantiles = False
    _knots_form = Rounded

    @abstractmethod
    def _losses(self, predicted: Tensor, amount: Tensor, exposure: Tensor) -> Tensor:
        """Each outcome's negative log-likelihood."""

    def _summed_loss(self, predicted: Tensor, held_out: HeldOut) -> Tensor:
        predicted = predicted.double().view_as(held_out.predicted)
        return (self._losses(predicted, held_out.amount.double(), held_out.exposure.double()) * held_out.weight).sum()

    def contest(self, held_out: HeldOut, candidates: Sequence[Tensor]) -> stacking.Contest:
        return stacking.Contest(candidates, lambda mixed: self._summed_loss(mixed, held_out))

    def calibration(self, held_out: HeldOut, how: Calibrate, evidence: float, pretrained: float = 0) -> Calibration:
        link = LinkCorrection.none(len(self.parameters))
        if how:
            parameters = held_out.predicted.flatten(0, 1).double()
            repeats = held_out.weight.shape[1]  # forecasts overlap, and meet each outcome once for each step ahead
            link = LinkCorrection.fit(parameters, lambda corrected: self._summed_loss(corrected, held_out) / repeats)
        return replace(Calibration.none(), link=link)

    @property
    def loadings(self) -> Tensor:
        return torch.eye(1, self.width)

    def around_lines(self, outcomes: dict[str, Tensor], lines: list[Tensor], usual: Tensor) -> Tensor:
        """Any parameters that no line gives are as the members usually have them."""
        return usual.mean(0) * (1 - self.loadings.sum(0))


class BinaryOutcome(LikelihoodOutcome):
    """Yes or no. Its value is the chance of yes."""

    parameters = ("log_odds",)
    presentation = Presentation(
        error_name="Brier score",
        scores=("log_loss", "brier", "auc"),
        baseline="a logistic regression",
        is_chance=True,
        leading_plot="reliability",
    )

    def restored(self, predicted: Tensor, units: Units) -> Tensor:
        return 1 / (1 + (-predicted.double().clamp(-_SUREST_LOG_ODDS, _SUREST_LOG_ODDS)).exp())

    def form(self, values: Tensor) -> Form:
        return YesNo(values)

    def pooled(self, predicted: Tensor) -> Tensor:
        return predicted.sigmoid().mean(1).logit(1e-15)

    def resembling(self, outcomes: Tensor, weights: Tensor) -> Tensor:
        return (outcomes * weights).sum(1, keepdim=True).clamp(1 - _SUREST_OF_PEERS, _SUREST_OF_PEERS)

    def _losses(self, predicted: Tensor, amount: Tensor, exposure: Tensor) -> Tensor:
        return log_loss(self.parameter("log_odds", predicted).squeeze(-1), amount)

    def baselines(self, data: Prepared, test: Examples) -> Iterator[Chunks]:
        yield self.chunks(Baselines(data).logistic(), test)

    def responses(self, outcomes: dict[str, Tensor]) -> list[Response]:
        return [Response(outcomes["amount"], outcomes["weight"], LOGIT)]

    def facts(self) -> dict[str, Any]:
        _, yes = self.transform.labels or ("0", "1")
        return super().facts() | {"outcome/yes": yes}


class CountOutcome(LikelihoodOutcome):
    """A negative binomial, with a further chance of zero. In its values, the exposure has made the rate a mean."""

    parameters = ("log_rate", "log_dispersion", "log_odds_of_zero")
    presentation = replace(
        OF_COUNTS, advice="These counts may not be negative binomial. head=bernstein takes any shape."
    )

    def restored(self, predicted: Tensor, units: Units) -> Tensor:
        return self._exposed(predicted.double(), units.exposure)

    def form(self, values: Tensor) -> Form:
        return Counts(values, self.lower, self.upper)

    def pooled(self, predicted: Tensor) -> Tensor:
        """The count with the mixture's mean and variance."""
        means, dispersions, zeros = predicted.exp().unbind(-1)
        dispersion = (means**2 * (1 + dispersions)).mean(1) / means.mean(1) ** 2 - 1
        return torch.stack([means.mean(1), dispersion.clamp(min=1e-12), zeros.mean(1)], 1).log()

    def resembling(self, outcomes: Tensor, weights: Tensor) -> Tensor:
        """The counts with the samples' means and variances."""
        mean = (outcomes * weights).sum(1).clamp(min=_LEAST_OF_PEERS)
        dispersion = (((outcomes**2 * weights).sum(1) - mean) / mean**2 - 1).clamp(min=_LEAST_OF_PEERS)
        return torch.stack([mean.log(), dispersion.log(), torch.full_like(mean, NEVER)], 1)

    def _losses(self, predicted: Tensor, amount: Tensor, exposure: Tensor) -> Tensor:
        return -log_mass(self._exposed(predicted, exposure.unsqueeze(-1)), amount)

    def responses(self, outcomes: dict[str, Tensor]) -> list[Response]:
        return [Response(outcomes["amount"], outcomes["weight"], LOG, outcomes["exposure"].clamp(min=1e-20).log())]

    def around_lines(self, outcomes: dict[str, Tensor], lines: list[Tensor], usual: Tensor) -> Tensor:
        """A line explains less than the members, who may even know their rows by heart, so it needs more dispersion."""
        shape, weight = super().around_lines(outcomes, lines, usual), outcomes["weight"]
        mean = lines[0].clamp(max=_LARGEST_LOG_RATE).exp() * outcomes["exposure"]
        excess = (weight * ((outcomes["amount"] - mean) ** 2 - mean)).sum() / (weight * mean**2).sum()
        log_dispersion, log_odds_of_zero = (self.parameter(name, shape) for name in self.parameters[1:])
        dispersion = (1 + excess) / (1 + log_odds_of_zero.exp()) - 1  # less what the extra zeros account for
        is_poisson = log_dispersion < NEVER + 1
        if not is_poisson and log_dispersion.exp() < dispersion < math.inf:
            log_dispersion.copy_(dispersion.log())
        return shape

    def limits(self, outcomes: dict[str, Tensor]) -> Limits | None:
        has_outcome = outcomes["weight"] > 0
        rates = outcomes["amount"][has_outcome].clamp(min=1) / outcomes["exposure"][has_outcome]
        highest = math.log(GROWTH * float(rates.max()))
        return Limits(NEVER - _LARGEST_LOG_RATE, highest, highest)

    def _exposed(self, predicted: Tensor, exposure: Any) -> Tensor:
        log_mean = self.parameter("log_rate", predicted).clamp(max=_LARGEST_LOG_RATE)
        if isinstance(exposure, Tensor):
            log_mean = log_mean + exposure.clamp(min=1e-300).log()
        shape = [self.parameter(name, predicted) for name in ("log_dispersion", "log_odds_of_zero")]
        return torch.cat([log_mean, *shape], -1)

    def baselines(self, data: Prepared, test: Examples) -> Iterator[Chunks]:
        log_rate = Baselines(data).poisson()
        yield self.chunks(lambda inputs: torch.nn.functional.pad(log_rate(inputs), (0, 2), value=NEVER), test)

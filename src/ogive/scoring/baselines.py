"""The simple models that a network has to beat. Each predicts as a member does, from a batch's inputs."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ogive.core import MarkedBatch
from ogive.data import Prepared
from ogive.predict import grid
from ogive.scoring.censoring import uncensored_weights

Predictor = Callable[[Any], Tensor]
_MOST_ROWS = 20_000  # that the baselines are fitted on; more would not change so few slopes
_NUMBER_RIDGE = 1e-3  # only keeps the equations solvable; a level's ridge is 1, as if it had one more row at 0
_NEWTON_RIDGE = 0.1  # the least for a chance or a rate, whose slopes grow without end if the outcomes are separable
_MOST_NEWTON_STEPS, _NEWTON_TOLERANCE = 30, 1e-3  # the second is a step's RMS change in the log-odds or log-rate
_LARGEST_LOG_RATE = 30  # keeps an early step from overflowing
_LEAST_UNEXPLAINED = (
    0.01  # of a row's own outcome; it bounds the leave-one-out residual of a row with a level to itself
)


class Baselines:
    """Regressions on the terms that the task gives, fitted on a sample of the training examples."""

    def __init__(self, data: Prepared) -> None:
        self._spec, self._regressors = data.task.spec, data.task.regressors
        batch: Any = data.source.gather(data.baseline_examples(_MOST_ROWS))
        self._terms = self._regressors(batch.inputs).flatten(0, -2)
        self._target, self._weight = batch.target.double().flatten(), batch.weight.double().flatten()
        self._ridge = torch.ones(self._terms.shape[1], dtype=torch.float64)
        self._ridge[: 1 + self._spec.numeric] = _NUMBER_RIDGE
        marks = batch.marks.flatten(0, -2) if isinstance(batch, MarkedBatch) else torch.ones(len(self._target), 3)
        self._outcome, self._exposure, censored = marks.double().unbind(1)
        if self._spec.censored:
            masses = uncensored_weights(self._outcome.numpy(), censored.numpy(), self._weight.numpy())
            self._weight = torch.from_numpy(masses) + 1e-9 * self._weight  # in case every row is censored

    def _amount_weight(self) -> Tensor:
        """Give the rows' weights, with none on zeros if those have a chance of their own."""
        return self._weight if self._spec.hurdle is None else self._weight * (self._outcome > 0)

    def marginal(self) -> Predictor:
        """Predict the target's own quantiles, whatever the inputs."""
        knots = grid.of_sample(self._target, self._amount_weight())
        return lambda rows: knots.expand(len(rows.numeric), -1)

    def linear(self) -> Predictor:
        """Predict by a lightly ridged least-squares fit, with the quantiles of its leave-one-out residuals."""
        terms, weight = self._terms, self._amount_weight()
        inverse = torch.linalg.pinv(_gram(terms, weight, self._ridge), hermitian=True)
        slopes = inverse @ (terms.T @ (self._target * weight))
        leverage = (terms @ inverse).mul_(terms).sum(1) * weight
        residuals = (self._target - terms @ slopes) / (1 - leverage).clamp(min=_LEAST_UNEXPLAINED)
        spread = grid.of_sample(residuals, weight)
        return lambda rows: (self._regressors(rows) @ slopes).unsqueeze(1) + spread

    def logistic(self) -> Predictor:
        """Predict the log-odds [..., 1] of an outcome above 0; with an exposure, the log-rate of events behind it."""
        is_any = (self._outcome > 0).double()
        if self._spec.exposure:
            return self._regression(is_any, _chance_of_any, _slope_of_any)
        return self._regression(is_any, torch.sigmoid, lambda chance: chance * (1 - chance))

    def poisson(self) -> Predictor:
        """Predict a count's log-rate [..., 1]."""
        return self._regression(self._outcome, lambda log: log.clamp(max=_LARGEST_LOG_RATE).exp(), lambda mean: mean)

    def dispersion(self) -> float:
        """Give a count's variance about a linear fit, over its mean, raised by as much as chance allows.

        Well below 1, no Poisson or negative binomial can fit.
        """
        terms, outcome, weight = self._terms * self._exposure.unsqueeze(1), self._outcome, self._weight
        slopes = torch.linalg.solve(_gram(terms, weight, self._ridge), terms.T @ (outcome * weight))
        rows = float((weight * self._exposure > 0).sum())
        freedom = max(rows - terms.shape[1], 1)
        ratio = float(weight @ (outcome - terms @ slopes) ** 2 / (weight @ outcome + 1e-9)) * rows / freedom
        standard_error = (2 / freedom) ** 0.5
        return ratio * (1 + 3 * standard_error)

    def _regression(
        self, outcome: Tensor, mean_of: Callable[[Tensor], Tensor], slope_at: Callable[[Tensor], Tensor]
    ) -> Predictor:
        """Fit a generalised linear model with the exposure as its offset, by damped Newton steps.

        `mean_of` is the inverse link, and `slope_at` gives its derivative from its value.
        """
        terms, weight, offset = self._terms, self._weight, self._exposure.clamp(min=1e-20).log()
        ridge, slopes = self._ridge.clamp(min=_NEWTON_RIDGE), torch.zeros(terms.shape[1], dtype=torch.float64)
        ridge[0] = 1e-6  # the intercept is free, and starts at the overall rate
        slopes[0] = ((weight @ outcome + 0.5) / (weight @ offset.exp() + 1)).log()
        for _ in range(_MOST_NEWTON_STEPS):
            mean = mean_of(terms @ slopes + offset)
            gradient = terms.T @ (weight * (outcome - mean)) - ridge * slopes
            step = torch.linalg.solve(_gram(terms, weight * slope_at(mean), ridge), gradient)
            size = float((terms @ step).square().mean().sqrt())
            slopes += step / max(size, 1)
            if size < _NEWTON_TOLERANCE:
                break
        return lambda inputs: (self._regressors(inputs) @ slopes).unsqueeze(-1)


def _gram(terms: Tensor, weight: Tensor, ridge: Tensor) -> Tensor:
    """Give the matrix of a weighted ridge regression's normal equations."""
    return terms.T @ (terms * weight.unsqueeze(1)) + ridge.diag()


def _chance_of_any(log_rate: Tensor) -> Tensor:
    """Give the chance of at least one event of a Poisson process."""
    return 1 - (-log_rate.exp()).exp()


def _slope_of_any(chance: Tensor) -> Tensor:
    """Give the derivative of `_chance_of_any` where it has that value."""
    return (chance - 1) * (1 - chance + 1e-12).log().clamp(max=0)

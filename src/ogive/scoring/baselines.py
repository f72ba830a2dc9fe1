"""The simple models that a network has to beat. Each predicts as a member does, from a batch's inputs."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ogive.core import MarkedBatch
from ogive.data import Prepared
from ogive.predict import grid
from ogive.scoring.censoring import uncensored_weights
from ogive.scoring.regression import ANY_EVENT, LOG, LOGIT, SOFTMAX, Link, Response, gram, slopes_of

Predictor = Callable[[Any], Tensor]
_MOST_ROWS = 20_000  # that the baselines are fitted on; more would not change so few slopes
_NUMBER_RIDGE = 1e-3  # only keeps the equations solvable; a level's ridge is 1, as if it had one more row at 0
_NEWTON_RIDGE = 0.1  # the least for a chance or a rate, whose slopes grow without end if the outcomes are separable
_LEAST_UNEXPLAINED = 0.01  # of a row's own outcome; it bounds the residual of a row with a level to itself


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
        inverse = torch.linalg.pinv(gram(terms, weight, self._ridge), hermitian=True)
        slopes = inverse @ (terms.T @ (self._target * weight))
        leverage = (terms @ inverse).mul_(terms).sum(1) * weight
        residuals = (self._target - terms @ slopes) / (1 - leverage).clamp(min=_LEAST_UNEXPLAINED)
        spread = grid.of_sample(residuals, weight)
        return lambda rows: (self._regressors(rows) @ slopes).unsqueeze(1) + spread

    def logistic(self) -> Predictor:
        """Predict the log-odds [..., 1] of an outcome above 0; with an exposure, the log-rate of events behind it."""
        is_any = (self._outcome > 0).double()
        return self._regression(is_any, ANY_EVENT if self._spec.exposure else LOGIT)

    def poisson(self) -> Predictor:
        """Predict a count's log-rate [..., 1]."""
        return self._regression(self._outcome, LOG)

    def multinomial(self) -> Predictor:
        """Predict the log-chances [..., classes], up to a constant."""
        is_class = self._outcome.unsqueeze(1) == torch.arange(len(self._spec.shares))
        slopes = slopes_of(
            self._terms, Response(is_class.double(), self._weight, SOFTMAX), torch.ones_like(self._ridge)
        )
        return lambda inputs: self._regressors(inputs) @ slopes

    def dispersion(self) -> float:
        """Give a count's variance about a linear fit, over its mean, raised by as much as chance allows.

        Well below 1, no Poisson or negative binomial can fit.
        """
        relative_exposure = (self._exposure / self._exposure.mean()).unsqueeze(1)  # so that its unit has no say
        terms, outcome, weight = self._terms * relative_exposure, self._outcome, self._weight
        slopes = torch.linalg.solve(gram(terms, weight, self._ridge), terms.T @ (outcome * weight))
        rows = float((weight * self._exposure > 0).sum())
        freedom = max(rows - terms.shape[1], 1)
        ratio = float(weight @ (outcome - terms @ slopes) ** 2 / (weight @ outcome + 1e-9)) * rows / freedom
        standard_error = (2 / freedom) ** 0.5
        return ratio * (1 + 3 * standard_error)

    def _regression(self, outcome: Tensor, link: Link) -> Predictor:
        """Fit a generalised linear model with the exposure as its offset."""
        ridge = self._ridge.clamp(min=_NEWTON_RIDGE)
        ridge[0] = 1e-6  # the intercept is free
        slopes = slopes_of(
            self._terms, Response(outcome, self._weight, link, self._exposure.clamp(min=1e-20).log()), ridge
        )
        return lambda inputs: (self._regressors(inputs) @ slopes).unsqueeze(-1)

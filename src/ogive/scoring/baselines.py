"""The simple models that a network has to beat. Each predicts as a member does, from a batch's inputs."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ogive.data import Prepared
from ogive.predict import grid
from ogive.scoring.scores import uncensored_weights

Predictor = Callable[[Any], Tensor]
_MOST_ROWS = 20_000  # that the baselines are fitted on


class Baselines:
    """Fitted on a sample of the training examples."""

    def __init__(self, data: Prepared) -> None:
        self._spec = spec = data.codec.spec
        self._design = data.task.regressors
        batch: Any = data.source.gather(data.baseline_examples(_MOST_ROWS))
        self._x, self._y, self._weight = (
            self._design(batch.inputs).flatten(0, -2),
            batch.target.double().flatten(),
            batch.weight.double().flatten(),
        )
        self._ridge = torch.ones(self._x.shape[1], dtype=torch.float64)
        self._ridge[: 1 + spec.numeric] = 1e-3
        self._marks = batch.marks.double().flatten(0, -2) if len(batch) > 3 else torch.ones(len(self._y), 3)
        if spec.censored:
            parts = (part.numpy() for part in (self._marks[:, 0], self._marks[:, 2], self._weight))
            self._weight = torch.from_numpy(uncensored_weights(*parts)) + 1e-9 * self._weight

    def _of_amounts(self) -> Tensor:
        return self._weight if self._spec.hurdle is None else self._weight * (self._marks[:, 0] > 0)

    def marginal(self) -> Predictor:
        """The target's own quantiles."""
        knots = grid.of_sample(self._y, self._of_amounts())
        return lambda rows: knots.expand(len(rows.numeric), -1)

    def linear(self) -> Predictor:
        """A lightly ridged least-squares fit, with the quantiles of its leave-one-out residuals."""
        x, y, w = self._x, self._y, self._of_amounts()
        inverse = torch.linalg.pinv(x.T @ (x * w.unsqueeze(1)) + self._ridge.diag(), hermitian=True)
        slopes = inverse @ (x.T @ (y * w))
        leverage = (x @ inverse).mul_(x).sum(1) * w
        residuals = grid.of_sample((y - x @ slopes) / (1 - leverage).clamp(min=0.01), w)
        return lambda rows: (self._design(rows) @ slopes).unsqueeze(1) + residuals

    def logistic(self) -> Predictor:
        """The log-odds [..., 1] of an outcome above 0; with an exposure, the log-rate of the events behind it."""
        if self._spec.exposure:
            is_any = (self._marks[:, 0] > 0).double()
            return self._regression(
                is_any, lambda x: 1 - (-x.exp()).exp(), lambda p: (p - 1) * (1 - p + 1e-12).log().clamp(max=0)
            )
        return self._regression((self._marks[:, 0] > 0).double(), torch.sigmoid, lambda mean: mean * (1 - mean))

    def poisson(self) -> Predictor:
        """The log-rate [..., 1]."""
        return self._regression(self._marks[:, 0], lambda linear: linear.clamp(max=30).exp(), lambda mean: mean)

    def dispersion(self) -> float:
        """The variance about a linear fit, over the mean. Well below 1, no Poisson or negative binomial can fit."""
        x, (y, exposure, _), w = self._x * self._marks[:, 1:2], self._marks.unbind(1), self._weight
        slopes = torch.linalg.solve(x.T @ (x * w.unsqueeze(1)) + self._ridge.diag(), x.T @ (y * w))
        count = float((w * exposure > 0).sum())
        found = float(w @ (y - x @ slopes) ** 2 / (w @ y + 1e-9)) * count / max(count - x.shape[1], 1)
        return found * (1 + 3 * (2 / max(count - x.shape[1], 1)) ** 0.5)  # as much as chance allows

    def _regression(
        self, y: Tensor, mean_of: Callable[[Tensor], Tensor], variance_of: Callable[[Tensor], Tensor]
    ) -> Predictor:
        """A generalised linear model with the exposure as its offset, by damped Newton steps."""
        x, w, offset = self._x, self._weight, self._marks[:, 1].clamp(min=1e-20).log()
        ridge, slopes = self._ridge.clamp(min=0.1), torch.zeros(x.shape[1], dtype=torch.float64)
        ridge[0], slopes[0] = 1e-6, ((w @ y + 0.5) / (w @ offset.exp() + 1)).log()
        for _ in range(30):
            mean = mean_of(x @ slopes + offset)
            curvature = x.T @ (x * (w * variance_of(mean)).unsqueeze(1)) + ridge.diag()
            step = torch.linalg.solve(curvature, x.T @ (w * (y - mean)) - ridge * slopes)
            size = float((x @ step).square().mean().sqrt())
            slopes += step / max(size, 1)
            if size < 1e-3:
                break
        return lambda inputs: (self._design(inputs) @ slopes).unsqueeze(-1)

"""Kernel ridge regression as a component. It answers from a row's neighbours, so it serves where rows repeat."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ogive.core import Spec
from ogive.ensemble.centres import CentreLearner, CentreModule
from ogive.ensemble.component import TrainedRun
from ogive.nn import soft_clip
from ogive.scoring import regression

_MOST_ANCHORS = 3000  # rows that are kept; the work grows with their cube
_ROWS_PER_COLUMN = 8  # at the least, or the columns' scales would be fitted to the held-out rows' noise
_MOST_PREDICTORS = 20
_MOST_TUNING_STEPS, _STEPS_PER_TUNING_STEP, _TUNING_ROWS, _TUNING_RATE = 25, 100, 500, 0.15
_SCALE_PULL = 0.5  # of each column's log-scale towards the common one
_LEAST_NOISE = 1e-3
_BLUNTING = 1e-3  # is added to squared distances, whose rounding the kernel's sharp tip would magnify


def _kernel(first: Tensor, second: Tensor) -> Tensor:
    """The Laplace kernel [n, m] between points [n, F] and [m, F]."""
    squares = first.square().sum(1, keepdim=True) + second.square().sum(1) - 2 * first @ second.T
    return (-(squares.clamp(min=0) + _BLUNTING).sqrt()).exp()


class _Neighbours(CentreModule):
    constant: Tensor  # [R]
    scales: Tensor  # [F]
    anchors: Tensor  # [size, F] training rows, scaled
    coefficients: Tensor  # [size, R]

    def __init__(self, spec: Spec, width: int, predictors: int, size: int) -> None:
        super().__init__(spec, width, predictors)
        self.register_buffer("constant", torch.zeros(predictors))
        self.register_buffer("scales", torch.zeros(self.feature_count))
        self.register_buffer("anchors", torch.zeros(size, self.feature_count))
        self.register_buffer("coefficients", torch.zeros(size, predictors))

    def forward(self, features: Tensor) -> Tensor:
        return self.constant + _kernel(soft_clip(features) * self.scales, self.anchors) @ self.coefficients


class Kernel(CentreLearner):
    """A constant's residuals are smoothed over the training rows, and a regression on that gives the predictors."""

    kind, key = "kernel", "kernel_ridge"
    most_rows, module_type = 10_000, _Neighbours

    @classmethod
    def _learn(
        cls,
        features: Tensor,
        responses: list[regression.Response],
        held: Sequence[Tensor],
        empty: CentreModule,
        run: TrainedRun,
    ) -> list[dict[str, Tensor]] | None:
        _, slots = empty.slots.unique(return_inverse=True)
        column_of = torch.cat([torch.arange(empty.numbers), empty.numbers + slots])  # a category's levels share a scale
        if run.data.independent < _ROWS_PER_COLUMN * (column_of.max() + 1) or len(empty.loadings) > _MOST_PREDICTORS:
            return None
        rows = torch.linspace(0, len(features) - 1, min(len(features), _MOST_ANCHORS)).round().long()
        points, targets = soft_clip(features[rows]), torch.cat(list(map(_residuals, responses)), 1)[rows]
        if not targets.any():
            return None
        steps = min(run.trained_for[0] // _STEPS_PER_TUNING_STEP, _MOST_TUNING_STEPS)
        scales, noise = _tuned(points, targets, column_of, steps)
        anchors = points * scales
        inverse = _inverse(_kernel(anchors, anchors), noise)
        coefficients = inverse @ targets

        # Leaving rows out has a closed form (Pahikkala and others 2006), for each fold and for each row alone.
        by_fold, unseen = [], targets - coefficients / inverse.diagonal().unsqueeze(1)
        for is_held in (mask[rows] for mask in held):
            misses = torch.linalg.solve(inverse[is_held][:, is_held], coefficients[is_held])
            by_fold.append(coefficients - inverse[:, is_held] @ misses)
            unseen[is_held] = targets[is_held] - misses
        terms = torch.cat([torch.ones(len(rows), 1), unseen], 1).double()
        ridge = torch.tensor([1e-6] + [0.1] * unseen.shape[1], dtype=torch.float64)
        fits = [regression.slopes_of(terms, response.of_rows(rows), ridge) for response in responses]
        slopes = torch.column_stack(fits).float()
        shared = {"constant": slopes[0], "scales": scales, "anchors": anchors}
        return [shared | {"coefficients": each @ slopes[1:]} for each in (*by_fold, coefficients)]

    @classmethod
    def _size_of(cls, tensors: dict[str, Tensor]) -> int:
        return len(tensors["anchors"])


def _residuals(response: regression.Response) -> Tensor:
    """[rows, K] what a constant leaves, in units of its typical size. A row with no weight leaves nothing."""
    values, line = response.values.view(len(response.weight), -1), regression.constant_of(response)
    residuals = values - response.link.mean_of(line + torch.as_tensor(response.offset).view(-1, 1))
    residuals = residuals * (response.weight > 1e-6).unsqueeze(1)
    return (residuals / residuals.square().mean().sqrt().clamp(min=1e-6)).float()


def _inverse(kernel: Tensor, noise: Tensor) -> Tensor:
    return torch.cholesky_inverse(torch.linalg.cholesky(kernel + noise * torch.eye(len(kernel))))


@torch.enable_grad()
def _tuned(points: Tensor, targets: Tensor, column_of: Tensor, steps: int) -> tuple[Tensor, Tensor]:
    """Give each feature's scale and the noise, by the marginal likelihood of a Gaussian process on samples of rows."""
    columns = int(column_of.max()) + 1
    by_column = torch.zeros(columns, requires_grad=True)
    overall = torch.tensor([-(math.log(2 * columns) + 1) / 2, -1.5], requires_grad=True)  # the log-scale and log-noise
    optimizer, random = (
        torch.optim.Adam([by_column, overall], _TUNING_RATE, (0.8, 0.95)),
        torch.Generator().manual_seed(0),
    )

    def scales_and_noise() -> tuple[Tensor, Tensor]:
        return (by_column + overall[0]).exp()[column_of], overall[1].exp() + _LEAST_NOISE

    for _ in range(steps):
        some, (scales, noise) = torch.randperm(len(points), generator=random)[:_TUNING_ROWS], scales_and_noise()
        kernel = _kernel(points[some] * scales, points[some] * scales)
        with torch.no_grad():  # the likelihood's gradient by the covariance, with the overall size at its best
            inverse = _inverse(kernel, noise)
            weights = inverse @ targets[some]
            size = (weights * targets[some]).mean().clamp(min=1e-12)
            gradient = targets.shape[1] * inverse - weights @ weights.T / size
        optimizer.zero_grad()
        ((gradient * kernel).sum() + noise * gradient.trace() + _SCALE_PULL * by_column.square().sum()).backward()
        optimizer.step()
    scales, noise = scales_and_noise()
    return scales.detach(), noise.detach()

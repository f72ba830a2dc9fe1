"""Scores of quantile forecasts, as torchmetrics metrics. Each takes optional row weights, and adds up in float64."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric


class _Ratio(Metric):
    """A weighted sum of row scores over a weighted sum of row sizes, which are 1 unless a subclass says otherwise."""

    full_state_update = False
    higher_is_better: bool | None = False
    total: Tensor
    size: Tensor

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        for name in ("total", "size"):
            self.add_state(name, torch.zeros((), dtype=torch.float64), dist_reduce_fx="sum")

    @abstractmethod
    def row_scores(self, prediction: Tensor, target: Tensor) -> Tensor:
        """Give the score [...] of each prediction of its target."""

    def _sizes(self, target: Tensor) -> Tensor:
        return torch.ones_like(target)

    def update(self, prediction: Tensor, target: Tensor, weight: Tensor | None = None) -> None:
        """Add some rows to the score.

        Args:
            prediction: a number [...] for each row, or for a score of quantiles [..., K].
            target: the outcomes [...].
            weight: the rows' weights [...].
        """
        prediction, target = prediction.double(), target.double()
        weights = 1.0 if weight is None else weight
        self.total += (self.row_scores(prediction, target) * weights).sum()
        self.size += (self._sizes(target) * weights).sum()

    def local(self) -> Tensor:
        """Give the score of what this process has seen. `compute` first waits for every other process."""
        return self.total / self.size

    def compute(self) -> Tensor:
        """Give the score of all the rows so far."""
        return self.local()


class MAE(_Ratio):
    """Mean absolute error of point predictions."""

    def row_scores(self, prediction: Tensor, target: Tensor) -> Tensor:
        return (prediction - target).abs()


class RMSE(_Ratio):
    """Root mean squared error of point predictions."""

    def row_scores(self, prediction: Tensor, target: Tensor) -> Tensor:
        return (prediction - target).square()

    def local(self) -> Tensor:
        return super().local().sqrt()


class MASE(MAE):
    """Mean absolute error in units of `scale`, each row's naive in-sample error. Rows with no scale do not count."""

    def update(self, prediction: Tensor, target: Tensor, scale: Tensor, weight: Tensor | None = None) -> None:  # type: ignore[override]
        """Add some rows to the score.

        Args:
            prediction: a number [...] for each row.
            target: the outcomes [...].
            scale: the naive forecast's mean absolute error [...] on each row's series, in training.
            weight: the rows' weights [...].
        """
        has_scale = scale > 0
        weight = None if weight is None else weight[has_scale]
        super().update((prediction / scale)[has_scale], (target / scale)[has_scale], weight)


class _OfQuantiles(_Ratio):
    """A score of predictions that are quantiles [..., K] at rising `levels`."""

    levels: Tensor

    def __init__(self, levels: Sequence[float] | Tensor, **options: Any) -> None:
        super().__init__(**options)
        self.register_buffer("levels", torch.as_tensor(levels, dtype=torch.float64), persistent=False)

    def _pinball(self, prediction: Tensor, target: Tensor) -> Tensor:
        error = target.unsqueeze(-1) - prediction
        return torch.maximum(self.levels * error, (self.levels - 1) * error)

    def _edges(self) -> Tensor:
        return torch.cat([self.levels.new_zeros(1), self.levels, self.levels.new_ones(1)])


class Pinball(_OfQuantiles):
    """The pinball loss, averaged over the levels.

    Args:
        levels: the rising levels [K] of the quantiles [..., K] that `update` will get.
        options: those of `torchmetrics.Metric`.
    """

    def row_scores(self, prediction: Tensor, target: Tensor) -> Tensor:
        return self._pinball(prediction, target).mean(-1)


class WeightedQuantileLoss(Pinball):
    """Twice the pinball loss over the mean absolute target.

    Args:
        levels: the rising levels [K] of the quantiles [..., K] that `update` will get.
        options: those of `torchmetrics.Metric`.
    """

    def _sizes(self, target: Tensor) -> Tensor:
        return target.abs() / 2


class CRPS(_OfQuantiles):
    """Twice the pinball loss integrated over all levels. Each level stands for those nearer to it than to another.

    Args:
        levels: the rising levels [K] of the quantiles [..., K] that `update` will get.
        options: those of `torchmetrics.Metric`.

    Example:
        >>> crps = ogive.metrics.CRPS([0.25, 0.75])
        >>> crps(torch.tensor([[1.0, 3.0]]), torch.tensor([2.0])).item()
        0.5
    """

    def row_scores(self, prediction: Tensor, target: Tensor) -> Tensor:
        between = (self.levels[1:] + self.levels[:-1]) / 2
        widths = torch.cat([between.new_zeros(1), between, between.new_ones(1)]).diff()
        return 2 * self._pinball(prediction, target) @ widths


class Coverage(_OfQuantiles):
    """The share of outcomes in the central `interval`, whose ends should be among the levels.

    An outcome that ties with quantiles, as at a point mass, is spread evenly over the levels that they span.

    Args:
        levels: the rising levels [K] of the quantiles [..., K] that `update` will get.
        interval: the share of outcomes that the interval is meant to hold.
        options: those of `torchmetrics.Metric`.
    """

    higher_is_better = None

    def __init__(self, levels: Sequence[float] | Tensor, interval: float = 0.9, **options: Any) -> None:
        super().__init__(levels, **options)
        self.interval = interval

    def row_scores(self, prediction: Tensor, target: Tensor) -> Tensor:
        edges, outcome, tail = self._edges(), target.unsqueeze(-1), (1 - self.interval) / 2
        start = edges[(prediction < outcome).sum(-1)]
        stop = edges[(prediction <= outcome).sum(-1) + 1]
        return (stop.clamp(tail, 1 - tail) - start.clamp(tail, 1 - tail)) / (stop - start)

"""The baselines of series, which each task defines."""

import numpy as np
import torch
from torch import Tensor

from ogive.data import ForecastTask, PreparedSeries
from ogive.encoding import History, SeriesCodec, SeriesExamples


def seasonal_naive(data: PreparedSeries, levels: Tensor) -> Tensor:
    """Give the quantiles [test rows, K] of the baseline of a run's task, as float64 in the target's units."""
    if data.test is None:
        return torch.empty(0, len(levels), dtype=torch.float64)
    return data.task.baseline(data.codec, data.history, data.cuts.tested, data.test, levels)


def repeated(codec: SeriesCodec, history: History, ends: np.ndarray, test: SeriesExamples, levels: Tensor) -> Tensor:
    """Give the seasonal naive forecast's quantiles, fitted on each series of `history` up to its place in `ends`."""
    return ForecastTask(codec.spec).baseline(codec, history, ends, test, levels)

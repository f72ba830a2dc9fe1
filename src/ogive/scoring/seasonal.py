"""The baseline for series: the seasonal naive forecast, with the quantiles of its own past errors."""

import numpy as np
import torch
from torch import Tensor

from ogive.data import PreparedSeries
from ogive.encoding import History, SeriesCodec, SeriesExamples, stages

_MOST_ROWS = 100_000  # to fit on
_MOST_CYCLES = 8  # how far back to look for the same point of a cycle, past gaps


def seasonal_naive(data: PreparedSeries, levels: Tensor) -> Tensor:
    """[test rows, K] float64 quantiles in the target's units.

    It repeats the cycle that did best in training. With a label at every step there is no cycle to repeat, and
    the baseline is a linear fit to the step's own covariates.
    """
    if data.test is None:
        return torch.empty(0, len(levels), dtype=torch.float64)
    if data.codec.horizon:
        return repeated(data.codec, data.history, data.cuts.tested, data.test, levels)
    return _exposed(data.codec, data.test, _linear(data, data.test, levels.double().numpy()))


def _exposed(codec: SeriesCodec, test: SeriesExamples, quantiles: np.ndarray) -> Tensor:
    if (exposure := test.history.outcomes.exposure) is not None:
        quantiles = quantiles * exposure[test.positions, None]
    return torch.from_numpy(np.clip(quantiles, codec.lower, codec.upper))


def repeated(codec: SeriesCodec, history: History, known: np.ndarray, test: SeriesExamples, levels: Tensor) -> Tensor:
    """The same for forecasts, fitted on each series of `history` up to its position in `known`."""
    errors = {season: history.naive_error(season, known) for season in (*codec.seasons, 1)}
    seasonal = [season for season in codec.seasons if not np.isnan(errors[season]).all()]
    season = min(seasonal, key=lambda season: np.nanmean(errors[season]), default=1)

    # Errors are pooled over series in units of each one's mean error, and widen as a random walk's do.
    training = _thinned(history.between(history.extent[0] + season, known))
    unit = errors[season][history.panel.owner[training]]
    residuals = (history.values[training] - history.values[training - season]) / np.where(unit > 0, unit, np.nan)
    residuals = residuals[np.isfinite(residuals)]
    shape = np.quantile(np.r_[residuals, -residuals], levels.numpy()) if len(residuals) else np.zeros(len(levels))

    owner = test.history.panel.owner[test.positions]
    origins = stages.anchor_of(test.index[np.asarray(test.cells) // codec.horizon])
    point = _same_point(test.history, test.positions, origins, season)
    begins = np.full(test.history.panel.count, test.history.panel.size)
    np.minimum.at(begins, owner, origins + 1)
    unit = test.history.naive_error(season, begins)
    unit = np.nan_to_num(np.where(np.isnan(unit), test.history.naive_error(1, begins), unit))
    width = unit[owner] * np.sqrt(np.ceil((test.positions - origins) / season))
    return _exposed(codec, test, point[:, None] + width[:, None] * shape)


def _same_point(history: History, positions: np.ndarray, origins: np.ndarray, season: int) -> np.ndarray:
    """The latest value at the same point of the cycle, up to each origin; failing that, the latest of all."""
    latest = np.maximum.accumulate(np.where(history.observed, np.arange(history.panel.size), 0))
    point = history.values[latest[origins]]
    nearest = positions + (origins - positions) // season * season
    starts = history.panel.starts[history.panel.owner[positions]]
    for cycles in reversed(range(_MOST_CYCLES)):
        at = nearest - cycles * season
        at = np.where(at >= starts, at, 0)
        point = np.where(history.observed[at], history.values[at], point)
    return point


def _linear(data: PreparedSeries, test: SeriesExamples, levels: np.ndarray) -> np.ndarray:
    def inputs(history: History, positions: np.ndarray) -> np.ndarray:
        arrays = data.codec.covariates.encode(history.table, history.panel, hiding=0, warn=False)
        places = {"static": history.panel.owner[positions], "past": positions, "future": positions}
        parts = [arrays[f"{kind}_numeric"][at] for kind, at in places.items() if f"{kind}_numeric" in arrays]
        return np.column_stack([np.ones(len(positions)), *parts])

    history = data.history
    training = _thinned(history.between(history.panel.starts[:-1], data.cuts.tested))
    known, truth = inputs(history, training), history.values[training]
    coefficients = np.linalg.lstsq(known, truth - truth.mean())[0]
    residuals = np.quantile(truth - known @ coefficients, levels)
    return (inputs(test.history, test.positions) @ coefficients)[:, None] + residuals


def _thinned(positions: np.ndarray) -> np.ndarray:
    if len(positions) <= _MOST_ROWS:
        return positions
    return np.random.default_rng(0).choice(positions, _MOST_ROWS, replace=False)

"""The baseline of a forecast: repeat the last cycle, and spread it by the errors that this made in the past."""

import numpy as np

from ogive.core import Spec
from ogive.data.tasks.series import thinned
from ogive.encoding import History, SeriesExamples, stages

_MOST_CYCLES = 8  # how far back to look for the same point of a cycle, past gaps


def naive_quantiles(
    spec: Spec, history: History, ends: np.ndarray, test: SeriesExamples, levels: np.ndarray
) -> np.ndarray:
    """Give quantiles [test rows, K] by the cycle that did best in `history` before each series' position in `ends`."""
    errors = {season: history.naive_error(season, ends) for season in (*spec.seasons, 1)}
    measured = [season for season in spec.seasons if not np.isnan(errors[season]).all()]
    season = min(measured, key=lambda season: np.nanmean(errors[season]), default=1)
    shape = _error_quantiles(history, ends, season, errors[season], levels)

    anchors = stages.anchor_of(test.index[np.asarray(test.cells) // spec.horizon])
    point = _same_point(test.history, test.positions, anchors, season)
    cycles_ahead = np.ceil((test.positions - anchors) / season)
    width = _error_so_far(test, anchors, season) * np.sqrt(cycles_ahead)  # as a random walk's errors widen
    return point[:, None] + width[:, None] * shape


def _error_quantiles(
    history: History, ends: np.ndarray, season: int, mean_errors: np.ndarray, levels: np.ndarray
) -> np.ndarray:
    """Pool the errors of all series, made symmetric and in units of each one's mean error."""
    positions = thinned(history.between(history.extent[0] + season, ends))
    unit = mean_errors[history.panel.owner[positions]]
    errors = (history.values[positions] - history.values[positions - season]) / np.where(unit > 0, unit, np.nan)
    errors = errors[np.isfinite(errors)]
    return np.quantile(np.r_[errors, -errors], levels) if len(errors) else np.zeros(len(levels))


def _error_so_far(test: SeriesExamples, anchors: np.ndarray, season: int) -> np.ndarray:
    """Give each test row its series' mean naive error before that series' first forecast."""
    history = test.history
    series = history.panel.owner[test.positions]
    first_origins = np.full(history.panel.count, history.panel.size)
    np.minimum.at(first_origins, series, anchors + 1)
    seasonal, stepwise = history.naive_error(season, first_origins), history.naive_error(1, first_origins)
    return np.nan_to_num(np.where(np.isnan(seasonal), stepwise, seasonal))[series]


def _same_point(history: History, positions: np.ndarray, anchors: np.ndarray, season: int) -> np.ndarray:
    """Give the latest value at the same point of the cycle, up to each anchor; failing that, the latest of all."""
    last_observed = np.maximum.accumulate(np.where(history.observed, np.arange(history.panel.size), 0))
    point = history.values[last_observed[anchors]]
    nearest = positions + (anchors - positions) // season * season
    starts = history.panel.starts[history.panel.owner[positions]]
    for cycles in reversed(range(_MOST_CYCLES)):
        at = nearest - cycles * season
        at = np.where(at >= starts, at, 0)
        point = np.where(history.observed[at], history.values[at], point)
    return point

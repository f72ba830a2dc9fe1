"""Predicting the steps ahead of a series, from its past and from covariates."""

import numpy as np
import torch
from torch import Tensor

from ogive.core import Windows
from ogive.data.series.windows import ForecastSource
from ogive.data.tasks.base import Fan, Wording
from ogive.data.tasks.series import SeriesTask, fan_title, thinned
from ogive.encoding import Examples, History, SeriesCodec, SeriesExamples, stages

_RECENT = 0.3  # a window's extra odds for being recent fall by a factor of e over this share of all windows
_OLDEST_ODDS = 0.2  # beside the newest window's extra 1, so that the distant past is still learned
_RECENT_STEPS = 8  # that a baseline's regression averages, beside the last step and the whole lookback
_LOG_OFFSET = 0.2  # of the mean count; it gives a level of zero a logarithm
_MOST_CYCLES = 8  # how far back the baseline looks for the same point of a cycle, past gaps
_FORECASTS_DRAWN, _FEWEST_DRAWN = 3, 24  # a report's history is long enough to show its pattern
_HORIZONS_PLOTTED = 4  # of history, so that the forecast takes a fifth of a plot's width


class ForecastTask(SeriesTask):
    """A window's anchor is its last step before the origin. Its baseline is the seasonal naive forecast."""

    forecasts = True
    wording = Wording(
        examples="windows",
        outputs="steps",
        baseline="the seasonal naive forecast",
        fan_axis="steps from the last one seen",
        fan_caption="Each forecast was made from what was known at step 0.",
    )

    @property
    def aim(self) -> str:
        return f"{self.spec.horizon:,} ahead"

    def source(self, codec: SeriesCodec, tensors: dict[str, Tensor]) -> ForecastSource:
        return ForecastSource(tensors, self.spec, codec.scaling if codec.window_scale else None)

    def anchors(self, history: History, begins: np.ndarray, ends: np.ndarray) -> np.ndarray:
        panel, positions = history.panel, np.arange(history.panel.size)
        has_target = self._with_target(history, begins, ends, range(1 + self.spec.gap, 1 + self.reach))
        last_observed = np.maximum.accumulate(np.where(history.observed, positions, 0))
        sees_value = (last_observed >= panel.starts[panel.owner]) & (last_observed > positions - self.spec.lookback)
        return np.flatnonzero(has_target & sees_value)

    def held_out_anchors(self, history: History, begins: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Give the forecasts that begin within each series' stretch."""
        anchors = self.anchors(history, begins, ends)
        return anchors[anchors + 1 + self.spec.gap >= begins[history.panel.owner[anchors]]]

    def odds(self, history: History, anchors: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Recent windows are drawn more often, and those that are mostly padding less."""
        series = history.panel.owner[anchors]
        age = ends[series] - anchors
        share_newer = np.searchsorted(np.sort(age), age) / max(len(age), 1)
        steps_seen = anchors + 1 - history.extent[0][series]
        return (_OLDEST_ODDS + np.exp(-share_newer / _RECENT)) * np.minimum(steps_seen / self.spec.lookback, 1) ** 0.5

    def donors(self, examples: Examples) -> np.ndarray:
        """Scored forecasts start a horizon apart, perhaps always at one hour, so the windows between them join in."""
        assert isinstance(examples, SeriesExamples)
        anchors, owner = examples.positions - self.reach, examples.history.panel.owner
        is_in_series = (anchors > 0) & (owner[anchors.clip(0)] == owner[examples.positions])
        return np.union1d(examples.index, stages.index_of(anchors[is_in_series], stages.ALL))

    def _baseline_rates(
        self, codec: SeriesCodec, history: History, ends: np.ndarray, test: SeriesExamples, levels: np.ndarray
    ) -> np.ndarray:
        """Repeat the cycle that did best in `history`, and spread it by the errors that this made there."""
        errors = {season: history.naive_error(season, ends) for season in (*self.spec.seasons, 1)}
        measured = [season for season in self.spec.seasons if not np.isnan(errors[season]).all()]
        season = min(measured, key=lambda season: np.nanmean(errors[season]), default=1)
        shape = _error_quantiles(history, ends, season, errors[season], levels)

        anchors = stages.anchor_of(test.index[np.asarray(test.cells) // self.spec.horizon])
        point = _same_point(test.history, test.positions, anchors, season)
        cycles_ahead = np.ceil((test.positions - anchors) / season)
        width = _error_so_far(test, anchors, season) * np.sqrt(cycles_ahead)  # as a random walk's errors widen
        return point[:, None] + width[:, None] * shape

    def regressors(self, inputs: Windows) -> Tensor:
        """Beside the future covariates, they are the target's mean over three recent spans; for counts, its log."""
        is_count, (intercept, slope) = self.spec.outcome == "count", self.spec.link
        values = inputs.target.double()
        if is_count:
            values = (intercept + slope * (inputs.center.unsqueeze(1) + inputs.scale.unsqueeze(1) * values)).clamp(0)
        terms = [self._future_terms(inputs)]
        for span in (1, _RECENT_STEPS, self.spec.lookback):
            observed = inputs.observed[:, -span:]
            level = (values[:, -span:] * observed).sum(1) / observed.sum(1).clamp(min=1)
            if is_count:
                level = (level + min(_LOG_OFFSET * intercept, 1)).log()
            terms.append(level.view(-1, 1, 1).expand(-1, self.outputs, 1))
        return torch.cat(terms, -1)

    def _fan(self, history: History, anchor: int, observed: np.ndarray, quantiles: np.ndarray) -> Fan:
        panel = history.panel
        available = anchor + 1 - panel.starts[panel.owner[anchor]]
        back = min(self.spec.lookback, max(_FORECASTS_DRAWN * self.reach, _FEWEST_DRAWN), available)
        values = np.r_[history.values[anchor + 1 - back : anchor + 1], np.full(self.spec.gap, np.nan), observed]
        return Fan(fan_title(panel, anchor), np.arange(len(values)) + 1 - back, values, quantiles)

    def history_drawn(self, most: int) -> int:
        return max(min(_HORIZONS_PLOTTED * self.spec.horizon, most), self.spec.gap + self.spec.horizon)

    def first_drawn(self, has_value: np.ndarray, most: int) -> int:
        return int(has_value.argmax())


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

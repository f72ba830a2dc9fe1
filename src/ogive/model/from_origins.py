"""Scores one target's forecasts from many past origins, beside the baseline's and the user's own."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np
import polars as pl

from ogive.core import OgiveError
from ogive.data import series_task_of
from ogive.encoding import Examples, SeriesCodec, SeriesExamples, numbers, stages
from ogive.files import Table
from ogive.model.fitted import BY_ROW, Fitted
from ogive.model.scored_rows import ScoredRows, outcome_rows, scored
from ogive.predict import Form, grid
from ogive.runtime import Columns
from ogive.scoring import Chunks, Judgement, difference, judge, trust
from ogive.system import console

_ROWS_AT_ONCE = 250_000  # forecast steps whose whole distributions are in memory together


class Service(NamedTuple):
    """A model, and the origins that it forecasts from until the next refit."""

    model: Fitted
    ticks: np.ndarray
    steps_to_come: int = 0  # how many of a forecast's steps may lie beyond the last outcome


def score_from_origins(services: Sequence[Service], table: Table, compare: str | None, columns: Columns) -> ScoredRows:
    """Forecast every series of `table` from each origin, and score that. `compare` is a column of point forecasts."""
    codec = cast(SeriesCodec, services[0].model.codec)
    keys, rows = _keys_and_outcomes(codec, services, table, compare)
    by_row: dict[str, Any] = {name: rows[name].to_numpy(writable=True) for name in BY_ROW if name in rows}
    outcomes = Examples(arrays={}, index=np.empty(0), **by_row)
    baseline = judge(_chunks(services, table, _seasonal_chunks), outcomes)
    judged, results = scored(_chunks(services, table, Fitted.chunks), outcomes, baseline, columns, codec)
    rows = rows.with_columns(*results)

    metrics = {f"test/{name}": score for name, score in judged.scores.items()}
    metrics |= {f"baseline/{name}": score for name, score in baseline.scores.items()}
    if compare:
        rows = rows.with_columns(compare_mae=(rows["compared"] - rows["truth"]).abs())
        metrics |= _point_scores(compare, rows["compare_mae"].to_numpy(), rows["weight"].to_numpy())
    forecasts = ScoredRows(codec, rows, keys, metrics, compare)
    overlap = _overlap(forecasts)
    differences = _differences(forecasts, overlap)
    _warn_if_untrusted(codec, judged, baseline, overlap)
    return replace(forecasts, metrics=metrics | differences).of_series(services[0].model.dependence)


def _pieces(services: Sequence[Service], table: Table) -> Iterator[tuple[Fitted, SeriesExamples, np.ndarray]]:
    """Give each piece's model, its examples, and its rows' origins, which are counted over the whole schedule.

    Each pass encodes the pieces anew, as all of them would not fit in memory.
    """
    earlier_origins = 0
    for model, ticks, steps_to_come in services:
        codec = cast(SeriesCodec, model.codec)
        history = codec.history(table, weighted=True, panel=codec.panel(table, steps_to_come))
        history.warn_of_wild(codec.target)
        origins_at_once = max(1, _ROWS_AT_ONCE // (history.panel.count * codec.horizon))
        for start in range(0, len(ticks), origins_at_once):
            if encoded := codec.from_origins(
                history, ticks[start : start + origins_at_once], codec.horizon - steps_to_come
            ):
                examples, origin = encoded
                yield model, examples, earlier_origins + start + origin
        earlier_origins += len(ticks)


def _chunks(
    services: Sequence[Service], table: Table, forecast: Callable[[Fitted, SeriesExamples], Chunks]
) -> Iterator[tuple[np.ndarray, Form]]:
    """Make the forecasts of all the pieces, with their rows numbered throughout."""
    earlier_rows = 0
    for model, examples, origin in _pieces(services, table):
        for rows, form in forecast(model, examples):
            yield earlier_rows + rows, form
        earlier_rows += len(origin)


def _seasonal_chunks(model: Fitted, examples: SeriesExamples) -> Chunks:
    """Make the seasonal naive forecast of the examples, with the spread that it had in the training data."""
    codec, history = cast(SeriesCodec, model.codec), examples.history
    training_ends = history.panel.after(cast(int, codec.trained_until))
    return model.outcome.of_knots(
        series_task_of(codec.spec).baseline(codec, history, training_ends, examples, grid.LEVELS)
    )


def _keys_and_outcomes(
    codec: SeriesCodec, services: Sequence[Service], table: Table, compare: str | None
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Give the `keys` of `ScoredRows`, and those columns of its `frame` that need no forecast."""
    each_keys, each_rows, series_count = [], [], 0
    for _, examples, origin in _pieces(services, table):
        panel = examples.history.panel
        series_count = panel.count
        windows = np.asarray(examples.cells) // codec.horizon
        origin_time = panel.clock.single(panel.stamps(stages.anchor_of(examples.index[windows])))
        each_keys.append(cast(pl.DataFrame, examples.keys))
        compared = {"compared": numbers(panel.table, compare)[examples.rows]} if compare else {}
        rows = outcome_rows(examples).with_columns(series=examples.owner, origin=origin, origin_time=origin_time)
        each_rows.append(rows.with_columns(**compared))
    if not each_rows:
        raise OgiveError(f'no series has a whole horizon of "{codec.target}" after any origin. Start earlier.')

    rows = pl.concat(each_rows)
    if unscored := series_count - rows["series"].n_unique():
        console.warn(
            f'{unscored:,} of {series_count:,} series have no whole horizon of "{codec.target}" after an origin, and '
            "are not scored."
        )
    return pl.concat(each_keys), rows


def _overlap(forecasts: ScoredRows) -> float:
    """Return how many origins lie within one horizon, and so forecast some of the same steps."""
    origin, origin_steps = forecasts["origin"], forecasts.steps() - forecasts["step"]
    span_in_steps = abs(origin_steps[origin.argmax()] - origin_steps[origin.argmin()])
    return float(forecasts.codec.spec.horizon * np.ptp(origin) / max(span_in_steps, 1))


def _point_scores(column: str, errors: np.ndarray, weight: np.ndarray) -> dict[str, float]:
    """Score the user's forecasts from their absolute errors, which are NaN where there is no forecast."""
    is_blank = np.isnan(errors)
    if is_blank.all():
        raise OgiveError(f'column "{column}" (compare) has no value in any of the steps that were forecast.')
    if is_blank.any():
        console.warn(
            f'"{column}" is blank in {is_blank.sum():,} of {len(errors):,} forecast steps. Its scores, and the '
            "difference from them, are of the others."
        )
    errors, weight = errors[~is_blank], weight[~is_blank]
    mae = float(np.average(errors, weights=weight))
    rmse = float(np.average(errors**2, weights=weight)) ** 0.5
    return {"compare/crps": mae, "compare/mae": mae, "compare/rmse": rmse}  # a point forecast's CRPS is its MAE


def _differences(forecasts: ScoredRows, overlap: float) -> dict[str, float]:
    """Return the model's mean error less each rival's, with a 95% interval where there are origins enough."""
    weight, origin = forecasts["weight"], forecasts["origin"]
    gaps = {"baseline/crps": forecasts["crps"] - forecasts["baseline_crps"]}
    if forecasts.compared:
        gaps["compare/mae"] = forecasts["mae"] - forecasts["compare_mae"]

    metrics: dict[str, float] = {}
    for key, gap in gaps.items():
        has_both = ~np.isnan(gap)
        mean, low, high = difference(gap[has_both], weight[has_both], origin[has_both], overlap)
        metrics |= {f"{key}_difference": mean, f"{key}_difference_low": low, f"{key}_difference_high": high}
    metrics = {key: value for key, value in metrics.items() if math.isfinite(value)}
    return metrics


def _warn_if_untrusted(codec: SeriesCodec, judged: Judgement, baseline: Judgement, overlap: float) -> None:
    # The steps of a forecast share their luck, and so do forecasts that overlap.
    independent_share = 1 / (codec.horizon * max(overlap, 1))
    trust.warn_if_beaten(codec.target, judged, baseline, independent_share)
    if np.ptp(judged.truth):
        trust.warn_of_miscalibration(codec.target, judged, "the backtest", independent_share, "Refitting may help.")

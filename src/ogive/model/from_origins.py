"""Scores one target's forecasts from many past origins, beside the baseline's and the user's own."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
import polars as pl

from ogive.core import OgiveError
from ogive.data import series_task_of
from ogive.encoding import Examples, SeriesCodec, SeriesExamples, numbers, stages
from ogive.files import Table
from ogive.model.fitted import BY_ROW, Fitted
from ogive.model.scored_rows import (
    Compared,
    ForecastTimes,
    Grouping,
    ScoredRows,
    errors_of,
    judge_and_summarise,
    series_ids,
)
from ogive.model.summary import Summary, beside
from ogive.predict import Form, grid
from ogive.scoring import Chunks, Judgement, difference, judge, scorable, trust
from ogive.system import console

_ROWS_AT_ONCE = 250_000  # forecast steps whose whole distributions are in memory together


class Service(NamedTuple):
    """A model, and the origins that it forecasts from until the next refit."""

    model: Fitted
    ticks: np.ndarray


class ScoredForecasts(NamedTuple):
    """The scored rows, and the columns that say which each is: series id, time, origin and step."""

    keys: pl.DataFrame
    rows: ScoredRows


class _Piece(NamedTuple):
    """One model's forecasts from a few origins, encoded but not yet made."""

    model: Fitted
    examples: SeriesExamples
    origin: np.ndarray  # [rows] counted over the whole schedule


class _Layout(NamedTuple):
    """All about the rows that can be said without forecasting them."""

    keys: pl.DataFrame  # series id and time
    series: np.ndarray
    origin_time: pl.Series
    times: ForecastTimes
    outcomes: Examples  # with no inputs
    compared: Compared | None


def score_from_origins(
    services: Sequence[Service], table: Table, compare: str | None, summary: Summary
) -> ScoredForecasts:
    """Forecast every series of `table` from each origin, and score that. `compare` is a column of point forecasts."""
    layout = _layout(services, table, compare)
    codec, outcomes = layout.times.codec, layout.outcomes
    judged, predicted = judge_and_summarise(_chunks(services, table, Fitted.chunks), outcomes, summary)
    baseline = judge(_chunks(services, table, _seasonal_chunks), outcomes)
    _, _, weight = scorable(judged.truth, outcomes.censored, judged.weight)

    errors = errors_of(judged, baseline)
    metrics = {f"test/{name}": score for name, score in judged.scores.items()}
    metrics |= {f"baseline/{name}": score for name, score in baseline.scores.items()}
    if layout.compared:
        errors["compare_mae"] = np.abs(layout.compared.values - judged.truth)
        metrics |= _point_scores(layout.compared.column, errors["compare_mae"], weight)
    overlap = _overlap(layout)
    metrics |= _differences(errors, weight, layout.times.origin, overlap)
    _warn_if_untrusted(codec, judged, baseline, overlap)

    when = pl.DataFrame({"origin": layout.origin_time, "step": outcomes.step})
    groupings = {
        "step": Grouping(np.asarray(outcomes.step), when.select("step")),
        "series": Grouping(layout.series, series_ids(codec, layout.keys)),
        "origin": Grouping(layout.times.origin, when.select("origin")),
    }
    rows = ScoredRows(
        target=codec.target,
        truth=judged.truth,
        weight=weight,
        predicted=predicted,
        errors=errors,
        groupings=groupings,
        metrics=metrics,
        times=layout.times,
        compared=layout.compared,
    )
    return ScoredForecasts(beside(layout.keys, when), rows)


def _pieces(services: Sequence[Service], table: Table) -> Iterator[_Piece]:
    """Encode the forecasts a piece at a time. Each pass does so anew, as all of them would not fit in memory."""
    earlier_origins = 0
    for model, ticks in services:
        codec = cast(SeriesCodec, model.codec)
        history = codec.history(table, weighted=True)
        history.warn_of_wild(codec.target)
        origins_at_once = max(1, _ROWS_AT_ONCE // (history.panel.count * codec.horizon))
        for start in range(0, len(ticks), origins_at_once):
            if encoded := codec.from_origins(history, ticks[start : start + origins_at_once]):
                examples, origin = encoded
                yield _Piece(model, examples, earlier_origins + start + origin)
        earlier_origins += len(ticks)


def _chunks(
    services: Sequence[Service], table: Table, forecast: Callable[[Fitted, SeriesExamples], Chunks]
) -> Iterator[tuple[np.ndarray, Form]]:
    """Make the forecasts of all the pieces, with their rows numbered throughout."""
    earlier_rows = 0
    for piece in _pieces(services, table):
        for rows, form in forecast(piece.model, piece.examples):
            yield earlier_rows + rows, form
        earlier_rows += len(piece.origin)


def _seasonal_chunks(model: Fitted, examples: SeriesExamples) -> Chunks:
    """Make the seasonal naive forecast of the examples, with the spread that it had in the training data."""
    codec, history = cast(SeriesCodec, model.codec), examples.history
    training_ends = history.panel.after(cast(int, codec.trained_until))
    return model.outcome.of_knots(
        series_task_of(codec.spec).baseline(codec, history, training_ends, examples, grid.LEVELS)
    )


def _layout(services: Sequence[Service], table: Table, compare: str | None) -> _Layout:
    codec = cast(SeriesCodec, services[0].model.codec)
    parts, series_count = [], 0
    for piece in _pieces(services, table):
        parts.append(_layout_of_piece(codec, piece, compare))
        series_count = piece.examples.history.panel.count
    if not parts:
        raise OgiveError(f'no series has a whole horizon of "{codec.target}" after any origin. Start earlier.')

    layout = _joined(parts)
    if unscored := series_count - len(np.unique(layout.series)):
        console.warn(
            f'{unscored:,} of {series_count:,} series have no whole horizon of "{codec.target}" after an origin, and '
            "are not scored."
        )
    return layout


def _layout_of_piece(codec: SeriesCodec, piece: _Piece, compare: str | None) -> _Layout:
    examples, panel = piece.examples, piece.examples.history.panel
    windows = np.asarray(examples.cells) // codec.horizon
    origin_positions = stages.anchor_of(examples.index[windows])
    return _Layout(
        keys=cast(pl.DataFrame, examples.keys),
        series=examples.owner,
        origin_time=panel.clock.single(panel.stamps(origin_positions)),
        times=ForecastTimes(codec, piece.origin, panel.stamps(examples.positions)),
        outcomes=_outcomes([examples]),
        compared=Compared(compare, numbers(panel.table, compare)[examples.rows]) if compare else None,
    )


def _joined(parts: Sequence[_Layout]) -> _Layout:
    first = parts[0]
    origin = np.concatenate([part.times.origin for part in parts])
    stamps = pl.concat([part.times.stamps for part in parts])
    compared_values = [part.compared.values for part in parts if part.compared]
    return _Layout(
        keys=pl.concat([part.keys for part in parts]),
        series=np.concatenate([part.series for part in parts]),
        origin_time=pl.concat([part.origin_time for part in parts]),
        times=ForecastTimes(first.times.codec, origin, stamps),
        outcomes=_outcomes([part.outcomes for part in parts]),
        compared=Compared(first.compared.column, np.concatenate(compared_values)) if first.compared else None,
    )


def _outcomes(parts: Sequence[Examples]) -> Examples:
    """Join examples, keeping only what is needed to score them."""
    present = [name for name in BY_ROW if getattr(parts[0], name) is not None]
    fields: dict[str, Any] = {name: np.concatenate([getattr(part, name) for part in parts]) for name in present}
    return Examples(arrays={}, index=np.empty(0), **fields)


def _overlap(layout: _Layout) -> float:
    """Return how many origins lie within one horizon, and so forecast some of the same steps."""
    origin = layout.times.origin
    origin_steps = layout.times.steps() - np.asarray(layout.outcomes.step)
    span_in_steps = abs(origin_steps[origin.argmax()] - origin_steps[origin.argmin()])
    return float(layout.times.codec.horizon * np.ptp(origin) / max(span_in_steps, 1))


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


def _differences(
    errors: dict[str, np.ndarray], weight: np.ndarray, origin: np.ndarray, overlap: float
) -> dict[str, float]:
    """Return the model's mean error less each rival's, with a 95% interval where there are origins enough."""
    gaps = {"baseline/crps": errors["crps"] - errors["baseline_crps"]}
    if "compare_mae" in errors:
        gaps["compare/mae"] = errors["mae"] - errors["compare_mae"]

    metrics: dict[str, float] = {}
    for key, gap in gaps.items():
        has_both = ~np.isnan(gap)
        mean, low, high = difference(gap[has_both], weight[has_both], origin[has_both], overlap)
        metrics |= {f"{key}_difference": mean, f"{key}_difference_low": low, f"{key}_difference_high": high}
    metrics = {key: value for key, value in metrics.items() if math.isfinite(value)}
    if "baseline/crps_difference_low" not in metrics:
        console.warn("the origins span under two horizons, too little for an interval on a difference. Start earlier.")
    return metrics


def _warn_if_untrusted(codec: SeriesCodec, judged: Judgement, baseline: Judgement, overlap: float) -> None:
    # The steps of a forecast share their luck, and so do forecasts that overlap.
    independent_share = 1 / (codec.horizon * max(overlap, 1))
    trust.warn_if_beaten(codec.target, judged, baseline, independent_share)
    if np.ptp(judged.truth):
        trust.warn_of_miscalibration(codec.target, judged, "the backtest", independent_share, "Refitting may help.")

"""Chooses which steps of a history are scored, and gives their examples the true outcomes."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from ogive import files
from ogive.core import OgiveError
from ogive.encoding.encoder import Arrays
from ogive.encoding.series import origins
from ogive.encoding.series.covariates import GROUPS
from ogive.encoding.series.encoder import SeriesEncoder
from ogive.encoding.series.examples import SeriesExamples, back_to_back, forecasts, labelling
from ogive.encoding.series.frequency import is_offset
from ogive.encoding.series.history import History
from ogive.system import console


def after_training(encoder: SeriesEncoder, table: files.Table) -> SeriesExamples:
    """Score what comes after the training period, or everything if nothing does."""
    history = encoder.history(table, weighted=True)
    history.warn_of_wild(encoder.target)
    begins, ends = history.extent
    if encoder.trained_until is not None:
        later = np.maximum(history.panel.after(encoder.trained_until), begins)
        if (later < ends).any():
            begins = later
        elif history.extent.is_any.any():
            console.warn(f"{table.name} ends within the training period, so its scores may flatter the model.")
    examples = stretches(encoder, history, encoder.encode(history), begins, ends)
    if examples is None:
        needs = " after some history" if encoder.horizon else ""
        raise OgiveError(f'{table.name} has no value of "{encoder.target}" to score{needs}.')
    return examples


def stretches(
    encoder: SeriesEncoder, history: History, arrays: Arrays, begins: np.ndarray, ends: np.ndarray
) -> SeriesExamples | None:
    """Score each step of each series' stretch once. Gives `None` if no step counts."""
    if encoder.horizon:  # a series with nothing before its stretch gives up to half of itself as history
        first = history.extent.first
        warm_up = np.minimum(encoder.lookback, (ends - first) // 2)
        begins = np.where(begins > first, begins, first + warm_up)
        begins = np.maximum(begins, first + 1 + encoder.gap)
    positions = history.between(begins, ends)
    if not len(positions):
        return None
    if encoder.horizon:
        return _with_truth(encoder, back_to_back(encoder, history, arrays, positions, begins), begins)
    return _with_truth(encoder, labelling(encoder, history, arrays, positions), begins)


def from_origins(
    encoder: SeriesEncoder, history: History, ticks: np.ndarray
) -> tuple[SeriesExamples, np.ndarray] | None:
    """Score each series' whole forecasts from those ticks. Also gives the place in `ticks` of each output row."""
    panel, gap, horizon = history.panel, encoder.gap, encoder.horizon
    places, anchors = origins.windows(
        panel, history.observed, history.extent.end, ticks, encoder.lookback, gap + horizon
    )
    positions = (anchors[:, None] + 1 + gap + np.arange(horizon)).ravel()
    cells = np.flatnonzero(history.counted[positions])
    if not len(cells):
        return None
    examples = forecasts(encoder, history, encoder.encode(history), positions[cells], anchors, cells)
    return _with_truth(encoder, examples, panel.after(int(ticks[0]))), places[cells // horizon]


def continued(encoder: SeriesEncoder, history: History, later: files.Table) -> SeriesExamples | None:
    """Score the table `later`, which carries on from the last observed targets of `history`."""
    is_observed_yet = history.panel.before(history.extent.end)
    earlier = history.table.take(np.flatnonzero(is_observed_yet[history.panel.positions]))
    whole = encoder.history(_joined(encoder, earlier, later), weighted=True)
    panel = whole.panel
    is_later = panel.spread(np.arange(whole.table.height) >= earlier.height, False)
    tested, trained = panel.extent(is_later), panel.extent(panel.has_row & ~is_later)
    if (tested.is_any & (trained.end > tested.first)).any():
        raise OgiveError(f"data.test_path must come after the training data, but {later.name} goes back into it.")
    whole.warn_of_wild(encoder.target, since=np.where(tested.is_any, tested.first, panel.size))
    return stretches(encoder, whole, encoder.encode(whole), tested.first, tested.end)


def _joined(encoder: SeriesEncoder, earlier: files.Table, later: files.Table) -> files.Table:
    """Put one table after the other. Each is read by itself first, since they may be written differently."""
    head, tail, time = _model_columns(encoder, earlier), _model_columns(encoder, later), encoder.time
    if time and head[time].dtype.is_temporal() and tail[time].dtype.is_temporal():
        if is_offset(encoder.frequency.zone):  # a bare offset gives way to whatever zone the later times have
            head = head.with_columns(origins.comparable(head[time], tail[time].dtype))
        else:
            tail = tail.with_columns(origins.comparable(tail[time], head[time].dtype))
    encoder.history(later, weighted=True)  # so that a fault in it is shown with the numbers of its rows
    joined = files.read(pl.concat([head, tail], how="vertical_relaxed"))
    joined.name = f"{earlier.name} followed by {later.name}"
    return joined


def _model_columns(encoder: SeriesEncoder, table: files.Table) -> pl.DataFrame:
    """Read every column that the model uses, under the model's name for it."""
    transform = encoder.transform
    read_as: dict[str | None, Any] = {
        encoder.time: "time",
        encoder.weight: "number",
        transform.exposure: "number",
        encoder.target: "text" if transform.labels else "number",
        transform.censored: "text",
    } | dict.fromkeys(encoder.series, "text")
    columns = {name: table.column(table.require(name, "scoring"), kind) for name, kind in read_as.items() if name}
    for group in GROUPS:
        for name, kind in encoder.covariates.read_as(group).items():
            columns[name] = table.column(table.require(name, "the model"), kind)
    return pl.DataFrame(columns)


def _with_truth(encoder: SeriesEncoder, examples: SeriesExamples, begins: np.ndarray) -> SeriesExamples:
    """Add all that scores need. The naive forecast's error is measured before each series `begins` to be scored."""
    history, positions = examples.history, examples.positions
    outcomes, naive_error = history.outcomes[positions], None
    if encoder.horizon:
        seasonal_error = history.naive_error(encoder.seasons[0] if encoder.seasons else 1, begins)
        naive_error = np.where(seasonal_error > 0, seasonal_error, history.naive_error(1, begins))[examples.owner]
        if outcomes.exposure is not None:
            naive_error *= outcomes.exposure
    return replace(
        examples,
        truth=history.recorded[positions],
        weight=None if history.weights is None else history.weights[positions],
        censored=outcomes.censored,
        exposure=outcomes.exposure,
        rows=history.panel.row[positions],
        naive_error=naive_error,
    )

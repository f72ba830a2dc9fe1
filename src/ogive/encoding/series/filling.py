"""`data.fill`: rows for the times that have none."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from ogive import files
from ogive.core import OgiveError
from ogive.encoding.observing import is_in_words, word_for
from ogive.encoding.series.panel import MOST_FILLED, Panel


def filled(
    panel: Panel,
    targets: Mapping[str, tuple[str, str] | None],
    value: float,
    carried: Sequence[str | None],
    censored: str | None,
    until: int | None,
) -> files.Table:
    """Returns the panel's table with a row at every step, whose targets hold `value` if it is new.

    Each series is filled from its first row to the last time that has a target in any series, or to the tick `until`.
    The `carried` columns keep the value of the row before, `censored` is false, and the others are blank.
    Each of the `targets` comes with its words for no and yes, if it is known to have any.
    """
    table = panel.table
    labels = {column: words for name, words in targets.items() if (column := table.find(name))}
    outcomes = {
        name: table.column(name, "text") if is_in_words(table, name) else table.column(name, "number").cast(pl.Float64)
        for name in labels
    }
    has_target = np.zeros(table.height, bool)
    for values in outcomes.values():
        has_target |= values.is_not_null().to_numpy()
    if not has_target.any():
        return table
    last_tick = panel.ticks(panel.positions[has_target]).max() if until is None else until
    series, ticks, rows_before = _absent_steps(panel, last_tick)

    longer = table.repeating(rows_before, [*panel.ids.columns, *filter(None, carried)])
    for name, values in outcomes.items():
        cell = word_for(table, name, value, labels[name]) if values.dtype == pl.String else value
        longer = longer.replacing(name, values.extend_constant(cell, len(rows_before)))
    if censored and (flags := table.find(censored)):
        longer = longer.replacing(flags, table.column(flags, "text").extend_constant("false", len(rows_before)))
    new_stamps = panel.stamps_at(series, ticks)
    old_stamps = table.column(panel.time, "time").cast(new_stamps.dtype).alias(new_stamps.name)
    return longer.replacing(table.require(panel.time, "data.time"), pl.concat([old_stamps, new_stamps]))


def _absent_steps(panel: Panel, last_tick: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the series, the tick and the table's row before it, for each step up to `last_tick` that has no row."""
    stride = panel.frequency.stride
    counts = ((last_tick - panel.first_tick) // stride + 1).clip(0)
    if counts.sum(dtype=np.float64) > MOST_FILLED + panel.table.height:
        raise OgiveError(
            f"data.fill would make {counts.sum():,} rows; the limit is {MOST_FILLED:,}. Check the first and last times."
        )
    series = np.arange(panel.count).repeat(counts)
    steps = np.arange(len(series)) - (counts.cumsum() - counts)[series]
    last_positions = panel.starts[series + 1] - 1
    is_after_end = panel.starts[series] + steps > last_positions
    positions = np.minimum(panel.starts[series] + steps, last_positions)
    is_absent = is_after_end | ~panel.has_row[positions]

    series, steps, positions = series[is_absent], steps[is_absent], positions[is_absent]
    latest_with_row = np.maximum.accumulate(np.where(panel.has_row, np.arange(panel.size), 0))
    return series, panel.first_tick[series] + steps * stride, panel.row[latest_with_row[positions]]

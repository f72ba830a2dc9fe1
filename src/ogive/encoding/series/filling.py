"""`data.fill`: rows for the times that have none."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from ogive import files
from ogive.core import OgiveError
from ogive.encoding.series.panel import MOST_FILLED, Panel


def filled(
    panel: Panel, targets: Sequence[str], value: float, carried: Sequence[str | None], until: int | None
) -> files.Table:
    """The panel's table with more rows, from each series' first to the last time with a target, or the tick `until`.

    The `carried` columns keep the value of the row before, and the others are blank.
    """
    table, stride = panel.table, panel.frequency.stride
    known = {name: table.column(name, "number").cast(pl.Float64) for name in filter(None, map(table.find, targets))}
    labelled = (
        panel.positions[np.any([values.is_not_null().to_numpy() for values in known.values()], 0)] if known else []
    )
    if not len(labelled):
        return table
    last = panel.ticks(np.asarray(labelled)).max() if until is None else until
    counts = ((last - panel.first_tick) // stride + 1).clip(0)
    if counts.sum(dtype=np.float64) > MOST_FILLED + table.height:
        raise OgiveError(
            f"data.fill would make {counts.sum():,} rows; the limit is {MOST_FILLED:,}. Check the first and last times."
        )
    series = np.arange(panel.count).repeat(counts)
    steps = np.arange(len(series)) - (counts.cumsum() - counts)[series]
    positions = np.minimum(panel.starts[series] + steps, panel.starts[series + 1] - 1)
    is_absent = ~panel.has_row[positions] | (positions - panel.starts[series] < steps)
    before = panel.row[np.maximum.accumulate(np.where(panel.has_row, np.arange(panel.size), 0))[positions[is_absent]]]
    longer = table.repeating(before, [*panel.ids.columns, *filter(None, carried)])
    for name, values in known.items():
        longer = longer.replacing(name, values.extend_constant(value, len(before)))
    stamps = panel.stamps_at(series[is_absent], (panel.first_tick[series] + steps * stride)[is_absent])
    return longer.replacing(
        table.require(panel.time, "data.time"),
        pl.concat([table.column(panel.time, "time").cast(stamps.dtype).alias(stamps.name), stamps]),
    )

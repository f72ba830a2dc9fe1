"""Forecasts from a time of the user's choosing: what was known then, and nothing later."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from ogive import files
from ogive.core import OgiveError
from ogive.encoding.series.frequency import Frequency, in_zone
from ogive.encoding.series.panel import Panel


def moment(value: Any, key: str, column: str, dtype: pl.DataType, habits: Mapping[str, str]) -> pl.Series:
    """One time, as Python holds it, in ISO form or as the `column` spells it, made comparable with that column."""
    wanted = "a date or time, such as 2024-03-31 or '2024-03-31 10:00'" if dtype.is_temporal() else "a number"
    for known in ({}, habits)[:: -1 if isinstance(value, str) else 1]:
        try:
            stamp = files.read(pl.DataFrame({column: [str(value)]}), files.ReadOptions(), known).column(column, "time")
        except OgiveError:
            continue
        if stamp.dtype.is_temporal() == dtype.is_temporal() and not stamp.has_nulls():
            break
    else:
        raise OgiveError(f'{key} must be {wanted}, as the times of "{column}" are, not {value}.')
    if not dtype.is_temporal():
        return stamp
    zone = getattr(dtype, "time_zone", None)
    if getattr(stamp.dtype, "time_zone", None):
        return stamp.dt.convert_time_zone(zone) if zone else stamp.dt.replace_time_zone(None)
    return in_zone(stamp.cast(pl.Datetime("us")), zone) if zone else stamp.cast(pl.Datetime("us"))


def is_up_to(stamps: pl.Series, last: pl.Series) -> np.ndarray:
    """Whether each is no later than that moment. A blank is kept, for `Panel` to refuse."""
    if stamps.dtype.is_temporal():
        stamps, last = stamps.dt.epoch("us"), last.dt.epoch("us")
    return (stamps <= last[0]).fill_null(True).to_numpy()


def last_tick(frequency: Frequency, last: pl.Series) -> int:
    """The latest tick that is no later than that moment."""
    ticks = frequency.ticks(last)
    return int(ticks[0]) - (not is_up_to(frequency.stamps(ticks, last.dtype), last)[0])


def as_of(table: files.Table, panel: Panel, tick: int, gap: int, horizon: int, unknown: Sequence[str], static: Sequence[str]) -> files.Table:
    """The rows that forecasts from `tick` read. Later ones lose the `unknown` columns, and the `static` if they can."""
    ticks, owner, stride = panel.ticks(panel.positions), panel.owner[panel.positions], panel.frequency.stride
    is_kept = (ticks <= tick + (gap + horizon) * stride) & (panel.first_tick[owner] <= tick + (gap + 1) * stride)
    is_known = ticks <= tick
    table = table.only(unknown, is_known).only(static, is_known | (is_kept & (panel.first_tick[owner] > tick)))
    return table.take(is_kept)


def windows(panel: Panel, observed: np.ndarray, end: np.ndarray, ticks: np.ndarray, lookback: int, ahead: int) -> tuple[np.ndarray, np.ndarray]:
    """Of the forecasts from `ticks` that have some history and end before their series' `end`: places and positions."""
    latest = np.maximum.accumulate(np.where(observed, np.arange(panel.size), 0))
    anchors = np.stack([panel.after(tick) - 1 for tick in ticks.tolist()])
    is_whole = (anchors + ahead < end) & (latest[anchors] >= np.maximum(panel.starts[:-1], anchors + 1 - lookback))
    return is_whole.nonzero()[0], anchors[is_whole]

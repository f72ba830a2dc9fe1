"""Forecasts from a time of the user's choosing: what was known then, and nothing later."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from ogive import files
from ogive.core import OgiveError
from ogive.core.arguments import Count, converted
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
    return (stamps <= last.rename(stamps.name)).fill_null(True).to_numpy()


def last_ticks(frequency: Frequency, moments: pl.Series) -> np.ndarray:
    """The latest that are no later than those moments."""
    ticks = frequency.ticks(moments)
    return ticks - ~is_up_to(frequency.stamps(ticks, moments.dtype), moments)


def schedule(frequency: Frequency, dtype: pl.DataType, first: int, last: int, every: Any) -> np.ndarray:
    """Ticks from `first`, none a whole step after `last`. They are `every` steps apart, or a span such as 1d."""
    if not isinstance(every, str):
        return np.arange(first, last + frequency.stride, converted(every, Count, "every") * frequency.stride)
    if not (dtype.is_temporal() and re.fullmatch(r"[1-9]\d{0,5}(s|m|h|d|w|mo|q|y)", every)):
        raise OgiveError(
            f"every must be a number of steps, or for dated series a span such as 1d, 1w or 1mo, not {every}."
        )
    begin, end = frequency.stamps(
        np.array([first, max(first, last)]), pl.Datetime("us", getattr(dtype, "time_zone", None))
    )
    ticks = last_ticks(frequency, pl.datetime_range(begin, end, every, eager=True))
    return np.unique(ticks - (ticks - first) % frequency.stride * (frequency.tick != "elapsed"))


def as_of(
    table: files.Table, panel: Panel, tick: int, gap: int, horizon: int, unknown: Sequence[str], static: Sequence[str]
) -> files.Table:
    """The rows that forecasts from `tick` read. Later ones lose the `unknown` columns, and the `static` if they can."""
    ticks, owner, stride = panel.ticks(panel.positions), panel.owner[panel.positions], panel.frequency.stride
    is_kept = (ticks <= tick + (gap + horizon) * stride) & (panel.first_tick[owner] <= tick + (gap + 1) * stride)
    is_known = ticks <= tick
    table = table.only(unknown, is_known).only(static, is_known | (is_kept & (panel.first_tick[owner] > tick)))
    return table.take(is_kept)


def windows(
    panel: Panel, observed: np.ndarray, end: np.ndarray, ticks: np.ndarray, lookback: int, ahead: int
) -> tuple[np.ndarray, np.ndarray]:
    """Of the forecasts from `ticks` that have some history and end before their series' `end`: places and positions."""
    latest = np.maximum.accumulate(np.where(observed, np.arange(panel.size), 0))
    anchors = np.stack([panel.after(tick) - 1 for tick in ticks.tolist()])
    is_whole = (anchors + ahead < end) & (latest[anchors] >= np.maximum(panel.starts[:-1], anchors + 1 - lookback))
    return is_whole.nonzero()[0], anchors[is_whole]

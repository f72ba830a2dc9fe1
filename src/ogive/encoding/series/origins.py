"""Forecasts from a time of the user's choosing: what was known then, and nothing later."""

import re
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

import numpy as np
import polars as pl

from ogive import files
from ogive.core import OgiveError
from ogive.core.arguments import Count, converted
from ogive.encoding.series.clock import Clock
from ogive.encoding.series.frequency import Frequency, in_zone
from ogive.encoding.series.panel import Panel
from ogive.encoding.series.snapping import DAY
from ogive.encoding.series.wording import Stated


def moment(value: Any, key: str, clock: Clock, dtype: pl.DataType, habits: Mapping[str, str]) -> pl.Series:
    """One time, as Python holds it, in ISO form or as the time column spells it, made comparable with that column."""
    wanted = "a date or time, such as 2024-03-31 or '2024-03-31 10:00'" if dtype.is_temporal() else "a number"
    fix = (
        " Write it year first." if dtype.is_temporal() else " If those are dates, describe them with data.date_format."
    )
    for known in ({}, habits)[:: -1 if isinstance(value, str) else 1]:
        try:
            table = files.read(pl.DataFrame({clock.name: [str(clock.given(value))]}), files.ReadOptions(), known)
            stamp = table.column(clock.name, "time") if dtype.is_temporal() else table.column(clock.name, "number")
        except OgiveError:
            continue
        if stamp.dtype.is_temporal() == dtype.is_temporal() and not stamp.has_nulls():
            return (
                comparable(stamp.cast(pl.Datetime("us")) if stamp.dtype == pl.Date else stamp, dtype)
                if dtype.is_temporal()
                else stamp.floor().cast(pl.Int64)
            )
    raise OgiveError(f'{key} must be {wanted}, as the times of "{clock.name}" are, not {value}.{fix}')


def comparable(stamps: pl.Series, dtype: pl.DataType) -> pl.Series:
    """In the zone of `dtype`, or in none."""
    zone = getattr(dtype, "time_zone", None)
    if getattr(stamps.dtype, "time_zone", None):
        return stamps.dt.convert_time_zone(zone) if zone else stamps.dt.replace_time_zone(None)
    return in_zone(stamps.cast(pl.Datetime("us")), zone) if zone else stamps


def tick_at(panel: Panel, moment: pl.Series) -> int:
    """The latest whose slot, or whose row in any series, is no later than that moment."""
    tick = int(last_ticks(panel.frequency, moment)[0])
    if panel.own_stamps is None and panel.days is None:
        return tick
    return int(panel.ticks(panel.positions[is_up_to(panel.stamps(panel.positions), moment)]).max(initial=tick))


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
    if isinstance(every, timedelta):
        every = f"{every.days}d" if every == timedelta(every.days) else f"{every.total_seconds():.0f}s"
    if not isinstance(every, str) or every.isdecimal():
        steps = converted(int(every) if isinstance(every, str) else every, Count, "every")
        return np.arange(first, last + frequency.stride, steps * frequency.stride)
    if not (dtype.is_temporal() and re.fullmatch(r"[1-9]\d{0,7}(s|m|h|d|w|mo|q|y)", every)):
        raise OgiveError(
            f"every must be a number of steps, or for dated series a span such as 1d, 1w or 1mo, not {every}."
        )
    kind, span, *_ = Stated.of(every)
    if (
        kind == "span"
        and span < (27 * DAY / len(frequency.of_month[0]) if frequency.tick == "month" else 1) * frequency.unit
    ):
        raise OgiveError(f"every={every} is shorter than a step of these series. A month is 1mo, and a minute 1m.")
    precise = pl.Datetime("us", getattr(dtype, "time_zone", None))
    begin, end = frequency.stamps(np.array([first, max(first, last) + frequency.stride]), precise)
    moments = pl.datetime_range(begin, end, every, eager=True)
    ticks = frequency.ticks(moments) if frequency.tick == "month" else last_ticks(frequency, moments)
    return np.unique(ticks[ticks < last + frequency.stride])


def as_of(
    panel: Panel, moment: pl.Series, gap: int, horizon: int, unknown: Sequence[str], static: Sequence[str]
) -> files.Table:
    """The rows that forecasts made then read. Later ones lose the `unknown` columns, and the `static` if they can."""
    ticks, owner, stride = panel.ticks(panel.positions), panel.owner[panel.positions], panel.frequency.stride
    tick, is_known = tick_at(panel, moment), is_up_to(panel.stamps(panel.positions), moment)
    is_kept = (ticks <= tick + (gap + horizon) * stride) & (panel.first_tick[owner] <= tick + (gap + 1) * stride)
    is_new = np.bincount(owner, is_known)[owner] == 0
    return panel.table.only(unknown, is_known).only(static, is_known | (is_kept & is_new)).take(is_kept)


def windows(
    panel: Panel, observed: np.ndarray, end: np.ndarray, ticks: np.ndarray, lookback: int, ahead: int
) -> tuple[np.ndarray, np.ndarray]:
    """Of the forecasts from `ticks` that have some history and end before their series' `end`: places and positions."""
    latest = np.maximum.accumulate(np.where(observed, np.arange(panel.size), 0))
    anchors = np.stack([panel.after(tick) - 1 for tick in ticks.tolist()])
    is_whole = (anchors + ahead < end) & (latest[anchors] >= np.maximum(panel.starts[:-1], anchors + 1 - lookback))
    return is_whole.nonzero()[0], anchors[is_whole]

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
from ogive.encoding.series.stated import Stated
from ogive.system import console

_UNDER_A_MONTH = 27 * DAY  # a span of four weeks is as good as a monthly step


def moment(value: Any, key: str, clock: Clock, dtype: pl.DataType, habits: Mapping[str, str]) -> pl.Series:
    """Reads one time, so that it can be compared with a time column of that `dtype`.

    It may be as Python holds it, in ISO form, or as the column spells it. `habits` are how the column's file was read,
    and `key` names the time in an error.
    """
    is_dated = dtype.is_temporal()
    # Text is most likely spelled as the file is, while Python's dates become ISO text.
    for spelling in (habits, {}) if isinstance(value, str) else ({}, habits):
        try:
            table = files.read(pl.DataFrame({clock.name: [str(clock.given(value))]}), files.ReadOptions(), spelling)
            with console.silenced():  # its warnings would be about a column, and this is one argument
                stamp = table.column(clock.name, "time" if is_dated else "number")
        except OgiveError:
            continue
        if stamp.dtype.is_temporal() != is_dated or stamp.has_nulls():
            continue
        if not is_dated:
            return stamp.floor().cast(pl.Int64)
        if getattr(stamp.dtype, "time_zone", None) and not getattr(dtype, "time_zone", None):
            raise OgiveError(
                f'{key} is {value}, with a time zone or UTC offset, but the times of "{clock.name}" have none, so the '
                "two cannot be compared. Write it without one, as their clock showed it."
            )
        return comparable(stamp.cast(pl.Datetime("us")) if stamp.dtype == pl.Date else stamp, dtype)
    wanted = "a date or time, such as 2024-03-31 or '2024-03-31 10:00'" if is_dated else "a number"
    advice = "Write it year first." if is_dated else "If those are dates, describe them with data.date_format."
    raise OgiveError(f'{key} must be {wanted}, as the times of "{clock.name}" are, not {value}. {advice}')


def comparable(stamps: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Returns the stamps in the zone of `dtype`, or in none if it has none."""
    zone = getattr(dtype, "time_zone", None)
    if getattr(stamps.dtype, "time_zone", None):
        return stamps.dt.convert_time_zone(zone) if zone else stamps.dt.replace_time_zone(None)
    return in_zone(stamps.cast(pl.Datetime("us")), zone) if zone else stamps


def tick_at(panel: Panel, moment: pl.Series) -> int:
    """Returns the latest tick whose slot, or whose row in any series, is no later than that moment."""
    tick = int(last_ticks(panel.frequency, moment)[0])
    if panel.own_stamps is None and panel.days is None:
        return tick
    past_positions = panel.positions[is_up_to(panel.stamps(panel.positions), moment)]
    return int(panel.ticks(past_positions).max(initial=tick))


def is_up_to(stamps: pl.Series, last: pl.Series) -> np.ndarray:
    """Tells which stamps are no later than the moment `last`. A blank is kept, for `Panel` to refuse."""
    if stamps.dtype.is_temporal():
        stamps, last = stamps.dt.epoch("us"), last.dt.epoch("us")
    return (stamps <= last.rename(stamps.name)).fill_null(True).to_numpy()


def last_ticks(frequency: Frequency, moments: pl.Series) -> np.ndarray:
    """Returns for each moment the latest tick that is no later."""
    ticks = frequency.ticks(moments)
    is_early_enough = is_up_to(frequency.stamps(ticks, moments.dtype), moments)
    return np.where(is_early_enough, ticks, ticks - 1)


def schedule(frequency: Frequency, dtype: pl.DataType, first: int, last: int, every: Any) -> np.ndarray:
    """Returns ticks from `first` to under a step after `last`, apart by `every`: some steps, or a span such as 1d."""
    if isinstance(every, timedelta):
        every = f"{every.days}d" if every == timedelta(every.days) else f"{every.total_seconds():.0f}s"
    if not isinstance(every, str) or every.isdecimal():
        steps = converted(int(every) if isinstance(every, str) else every, Count, "every")
        return np.arange(first, last + frequency.stride, steps * frequency.stride)
    if not (dtype.is_temporal() and re.fullmatch(r"[1-9]\d{0,7}(s|m|h|d|w|mo|q|y)", every)):
        raise OgiveError(
            f"every must be a number of steps, or for dated series a span such as 1d, 1w or 1mo, not {every}."
        )
    stated, step_span = Stated.of(every), float(frequency.unit)
    if frequency.tick == "month":
        step_span *= _UNDER_A_MONTH / len(frequency.month_days.days)
    if stated.kind == "span" and stated.step < step_span:
        raise OgiveError(f"every={every} is shorter than a step of these series. A month is 1mo, and a minute 1m.")
    precise = pl.Datetime("us", getattr(dtype, "time_zone", None))
    begin, end = frequency.stamps(np.array([first, max(first, last) + frequency.stride]), precise)
    moments = pl.datetime_range(begin, end, every, eager=True)
    ticks = frequency.ticks(moments) if frequency.tick == "month" else last_ticks(frequency, moments)
    return np.unique(ticks[ticks < last + frequency.stride])


def as_of(
    panel: Panel, moment: pl.Series, gap: int, horizon: int, unknown: Sequence[str], static: Sequence[str]
) -> files.Table:
    """Returns the rows that forecasts made at that moment read.

    Later rows lose the `unknown` columns. They lose the `static` ones too, unless their series has no earlier row.
    """
    ticks, owner, stride = panel.ticks(panel.positions), panel.owner[panel.positions], panel.frequency.stride
    origin, is_past = tick_at(panel, moment), is_up_to(panel.stamps(panel.positions), moment)
    first_forecast, last_forecast = origin + (gap + 1) * stride, origin + (gap + horizon) * stride
    is_kept = (ticks <= last_forecast) & (panel.first_tick[owner] <= first_forecast)
    is_new_series = np.bincount(owner, is_past)[owner] == 0
    return panel.table.only(unknown, is_past).only(static, is_past | (is_kept & is_new_series)).take(is_kept)

"""A series' calendar: stamps to whole numbers of steps, and back."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
import polars as pl
from annotated_types import Interval, Len

from ogive.core import OgiveError
from ogive.encoding.columns import SERIAL_DATES, Zone
from ogive.encoding.series.pattern import Pattern
from ogive.encoding.series.snapping import DAY, MONDAY, ROUND_NUMBERS, ROUND_SPANS, WEEK, snapped

EVERY_DAY, WEEKDAYS = "1111111", "1111100"  # from Monday
LAST = 31  # as a day of the month
_MONTH = 28 * DAY  # the shortest


class Placed(NamedTuple):
    """Rows on a calendar."""

    ticks: np.ndarray
    off: np.ndarray  # how far each lay from its slot, as a share of the shortest step
    days: np.ndarray | None  # its series' own day of the month, or 0 for the calendar's


@dataclass(frozen=True)
class Frequency:
    """A clock, and which of its readings are slots. A stamp is a whole number of ticks, and a step `stride` ticks.

    The clock counts microseconds (elapsed, or on the wall), certain days of each month, or plain numbers. With no
    `pattern`, a tick is one of those, and each series may have its own phase. With one, ticks number its open slots.
    """

    tick: Literal["number", "elapsed", "wall", "business day", "month"] = "number"  # the fourth is short for a pattern
    stride: Annotated[int, Interval(ge=1, lt=2**63)] = 1
    zone: Zone | None = None
    time_of_day: Annotated[int, Interval(ge=0, lt=DAY)] = 0  # in microseconds, for business days and months
    day: Annotated[int, Interval(ge=-1, le=LAST)] = 1  # of the month; 0 and -1 are its first and last business day
    days: Annotated[list[Annotated[int, Interval(ge=-31, le=31)]], Len(0, 8)] = field(
        default_factory=list
    )  # in its place
    counted: Annotated[str, Len(7, 7)] = EVERY_DAY  # the weekdays that `days` count, from the month's start or end
    pattern: Pattern | None = None

    @cached_property
    def slots(self) -> Pattern | None:
        return Pattern(DAY, MONDAY + self.time_of_day, 7, [(0, 5)]) if self.tick == "business day" else self.pattern

    @cached_property
    def of_month(self) -> tuple[list[int], str]:
        if self.days:
            return self.days, self.counted
        return ([self.day], EVERY_DAY) if self.day > 0 else ([self.day or 1], WEEKDAYS)

    @property
    def unit(self) -> int:
        """The shortest step, on the clock."""
        return self.slots.unit if self.slots else self.stride

    def ticks(self, stamps: pl.Series) -> np.ndarray:
        """The nearest tick of each stamp."""
        times = self.readings(stamps)
        clock = self._nearest_day(times) if self.tick == "month" else times
        return self.slots.nearest(clock) if self.slots else clock

    def place(self, stamps: pl.Series, owner: np.ndarray) -> Placed:
        """Of stamps that are in order of their series, the `owner`, and of time."""
        times, is_monthly = self.readings(stamps), self.tick == "month"
        days = self._own_days(times, owner) if is_monthly else None
        clock = self._nearest_day(times, days) if is_monthly else times
        if self.slots:
            ticks = self.slots.nearest(clock)
            off = clock - self.slots.times(ticks)
        else:
            sizes = [] if is_monthly else ROUND_NUMBERS if self.tick == "number" else ROUND_SPANS
            ticks, off = snapped(clock, owner, self.stride, sizes)
        within = (times - self._day_times(clock, days)) * len(self.of_month[0]) / (1.2 * _MONTH) if is_monthly else 0
        return Placed(ticks, (off + within) / self.unit, days)

    def slot_times(self, ticks: np.ndarray, days: np.ndarray | None = None) -> np.ndarray:
        """Returns the clock's readings at those ticks. `days` are as in `Placed`."""
        clock = self.slots.times(ticks) if self.slots else ticks
        return self._day_times(clock, days) if self.tick == "month" else clock

    def stamps(self, ticks: np.ndarray, dtype: Any, days: np.ndarray | None = None) -> pl.Series:
        """The stamps of `ticks`, of the type and in the zone of `dtype`."""
        times = self.slot_times(ticks, days)
        if self.tick == "number":
            return pl.Series(times)
        stamps = pl.Series(times).cast(pl.Datetime("us"))
        zone = getattr(dtype, "time_zone", None)
        if self.tick == "elapsed" and self.zone:
            stamps = stamps.dt.replace_time_zone("UTC").dt.convert_time_zone(zone or self.zone)
            stamps = stamps if zone else stamps.dt.replace_time_zone(None)
        elif zone:
            stamps = in_zone(stamps, self._wall(zone)).dt.convert_time_zone(zone)
        is_too_coarse = dtype == pl.Date and self.tick != "month" and self.unit % DAY != 0
        return stamps if is_too_coarse else stamps.cast(dtype)

    def seasons(self) -> tuple[int, ...]:
        """The calendar's cycles that are whole numbers of steps, shortest first."""
        if self.tick == "month":
            cycles = [len(self.of_month[0]), 12 * len(self.of_month[0])]
        else:  # a year is taken as 52 weeks, which keeps the weekday
            cycles = [] if self.tick == "number" else [WEEK, 52 * WEEK] if self.unit >= DAY else [DAY, WEEK]
        if not (pattern := self.slots):
            return tuple(cycle // self.stride for cycle in cycles if cycle > self.stride and cycle % self.stride == 0)
        period, count = pattern.period * pattern.unit, len(pattern.slots)
        found = {count, *(cycle // period * count for cycle in cycles if cycle % period == 0)}
        if DAY in cycles and period == WEEK:
            each = np.unique(pattern.times(np.arange(count)) // DAY, return_counts=True)[1]
            found |= {int(each[0])} if not np.ptp(each) else set()
        return tuple(sorted(found - {1}))

    def readings(self, stamps: pl.Series) -> np.ndarray:
        """Plain numbers, or microseconds since 1970. Stamps with no zone are taken to be in the training data's."""
        if stamps.dtype.is_temporal() == (self.tick == "number"):
            now, then = ("dates", "plain numbers")[:: 1 if self.tick == "number" else -1]
            fix = "" if self.tick == "number" else f" {SERIAL_DATES}"
            raise OgiveError(f'column "{stamps.name}" holds {now}, but held {then} in training.{fix}')
        if self.tick == "number":
            return stamps.cast(pl.Int64).to_numpy()
        zone = getattr(stamps.dtype, "time_zone", None)
        if self.tick == "elapsed" and self.zone:
            stamps = stamps if zone else in_zone(stamps.cast(pl.Datetime("us")), self.zone)
        elif zone:
            stamps = stamps.dt.convert_time_zone(self._wall(zone)).dt.replace_time_zone(None)
        return stamps.dt.epoch("us").to_numpy()

    def _wall(self, zone: str) -> str:
        """The zone whose clock counts, for stamps in `zone`."""
        return zone if is_offset(self.zone) and zone != "UTC" else self.zone or zone

    def _day_times(self, clock: np.ndarray, own: np.ndarray | None = None) -> np.ndarray:
        """The times of the months' slots, which `clock` numbers from 1970. No slot leaves its month."""
        days, counted = self.of_month
        months, which = np.divmod(clock, len(days))
        first, last, nth = first_days(months), first_days(months + 1) - 1, np.array(days)[which]
        forward = np.minimum(np.busday_offset(first, nth - 1, "forward", counted), last)
        found = np.where(nth > 0, forward, np.maximum(np.busday_offset(last, nth + 1, "backward", counted), first))
        found = found if own is None else np.where(own > 0, np.minimum(first + (own - 1), last), found)
        return found.astype(np.int64) * DAY + self.time_of_day

    def _nearest_day(self, times: np.ndarray, own: np.ndarray | None = None) -> np.ndarray:
        if not len(times):
            return times
        count, months = len(self.of_month[0]), months_of(np.array([times.min(), times.max()]))
        clock = np.arange((months[0] - 1) * count, (months[1] + 2) * count)
        slots = self._day_times(clock)
        nearest = clock[np.searchsorted(slots[:-1] + np.diff(slots) // 2, times)]
        return nearest if own is None else np.where(own > 0, months_of(times), nearest)

    def _own_days(self, times: np.ndarray, owner: np.ndarray) -> np.ndarray | None:
        """For a series that is mostly off the calendar's day, the one that it keeps to."""
        heads = np.flatnonzero(np.diff(owner, prepend=-1))
        sizes = np.diff(heads, append=len(owner))

        def share(is_kept: np.ndarray) -> np.ndarray:
            return np.add.reduceat(is_kept, heads, dtype=np.int64) / sizes

        if len(self.of_month[0]) > 1:
            return None
        kept = share(np.abs(self._day_times(self._nearest_day(times)) - times) < DAY / 2)
        if (kept > 0.5).all():
            return None
        months, dates = months_of(times), (times // DAY).astype("datetime64[D]")
        of_month, is_last = (dates - first_days(months)).astype(np.int64) + 1, dates + 1 == first_days(months + 1)
        usual = (
            pl.DataFrame({"of": owner, "day": of_month})
            .group_by("of", maintain_order=True)
            .agg(pl.col("day").mode().max())
        )
        own = np.where(share(is_last) > 0.6, LAST, usual["day"].to_numpy())
        fits = share((of_month == own.repeat(sizes)) | (is_last & (of_month < own.repeat(sizes))))
        is_far = share(np.abs(self._day_times(self._nearest_day(times)) - times) > 7 * DAY) > 0.5
        return np.where((kept <= 0.5) & ((fits > 0.6) & (sizes > 1) | is_far), own, 0).repeat(sizes)


def strays(placed: Placed, owner: np.ndarray) -> np.ndarray:
    """Rows that are near no slot, or near one to which a neighbour is nearer."""
    far, shares = np.abs(placed.off), (np.diff(placed.ticks) == 0) & (np.diff(owner) == 0)
    found = far > 0.5
    found[1:] |= shares & (far[1:] >= far[:-1])
    found[:-1] |= shares & (far[1:] < far[:-1])
    return found


def is_offset(zone: str | None) -> bool:
    """Such a zone may be just one season of the true one, so later times count as they are written."""
    return bool(zone and zone.startswith("Etc/GMT"))


def months_of(times: np.ndarray) -> np.ndarray:
    return (times // DAY).astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)


def first_days(months: np.ndarray) -> np.ndarray:
    return months.astype("datetime64[M]").astype("datetime64[D]")


def in_zone(stamps: pl.Series, zone: str) -> pl.Series:
    """A wall clock's stamps in a zone. One that the clock skipped moves on by an hour."""
    placed, later = (
        naive.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
        for naive in (stamps, stamps.dt.offset_by("1h"))
    )
    return placed.zip_with(placed.is_not_null(), later)

"""A series' calendar: stamps to whole numbers of steps, and back."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
import polars as pl
from annotated_types import Interval, Len

from ogive.core import OgiveError
from ogive.encoding.columns import SERIAL_DATES, Zone
from ogive.encoding.series.month_days import EVERY_DAY, LAST, WEEKDAYS, MonthDays
from ogive.encoding.series.pattern import SlotPattern
from ogive.encoding.series.snapping import DAY, MONDAY, ROUND_NUMBERS, ROUND_SPANS, WEEK, snapped

_MONTH = 1.2 * 28 * DAY  # to measure offsets by; over the longest month, so that every date is within half a step
_MOST_DAYS = 8  # of a month

_DaysOfMonth = Annotated[list[Annotated[int, Interval(ge=-31, le=31)]], Len(0, _MOST_DAYS)]


class Placed(NamedTuple):
    """Where some rows lie on a calendar."""

    ticks: np.ndarray
    off: np.ndarray  # how far each lay from its slot, as a share of the shortest step
    days: np.ndarray | None  # the day of the month that each one's series keeps to, or 0 for the calendar's


@dataclass(frozen=True)
class Frequency:
    """A clock, and which of its readings are slots. A stamp is a whole number of ticks, and a step `stride` ticks.

    The clock counts microseconds (elapsed, or on the wall), certain days of each month, or plain numbers. With no
    `pattern`, a tick is one of those, and each series may have its own phase. With one, ticks number its open slots.
    "business day" is short for the wall clock with a pattern of Monday to Friday.
    """

    tick: Literal["number", "elapsed", "wall", "business day", "month"] = "number"
    stride: Annotated[int, Interval(ge=1, lt=2**63)] = 1
    zone: Zone | None = None
    time_of_day: Annotated[int, Interval(ge=0, lt=DAY)] = 0  # in microseconds, for business days and months
    day: Annotated[int, Interval(ge=-1, le=LAST)] = 1  # of the month; 0 and -1 are its first and last business day
    days: _DaysOfMonth = field(default_factory=list)  # in place of `day`; a negative one counts from the month's end
    counted: Annotated[str, Len(7, 7)] = EVERY_DAY  # the weekdays that `days` count
    pattern: SlotPattern | None = None

    @cached_property
    def slots(self) -> SlotPattern | None:
        """The open slots, or None if all are open."""
        if self.tick == "business day":
            return SlotPattern(DAY, MONDAY + self.time_of_day, period=7, open=[(0, 5)])
        return self.pattern

    @cached_property
    def month_days(self) -> MonthDays:
        """The days that a monthly clock counts, whether `day` or `days` spells them."""
        if self.days:
            return MonthDays(self.days, self.counted, self.time_of_day)
        if self.day > 0:
            return MonthDays([self.day], EVERY_DAY, self.time_of_day)
        return MonthDays([1 if self.day == 0 else -1], WEEKDAYS, self.time_of_day)

    @property
    def unit(self) -> int:
        """The shortest step, on the clock."""
        return self.slots.unit if self.slots else self.stride

    def ticks(self, stamps: pl.Series) -> np.ndarray:
        """Returns the nearest tick of each stamp."""
        times = self.readings(stamps)
        clock = self.month_days.nearest(times) if self.tick == "month" else times
        return self.slots.nearest(clock) if self.slots else clock

    def place(self, stamps: pl.Series, owner: np.ndarray) -> Placed:
        """Finds the slots of stamps that are in order of their series, the `owner`, and of time."""
        times = self.readings(stamps)
        if self.tick != "month":
            ticks, offsets = self._on_slots(times, owner, ROUND_NUMBERS if self.tick == "number" else ROUND_SPANS)
            return Placed(ticks, offsets / self.unit, None)
        series_days = self.month_days.series_days(times, owner)
        clock = self.month_days.nearest(times, series_days)
        ticks, offsets = self._on_slots(clock, owner, round_sizes=[])
        from_day = (times - self.month_days.times(clock, series_days)) * len(self.month_days.days) / _MONTH
        return Placed(ticks, (offsets + from_day) / self.unit, series_days)

    def slot_times(self, ticks: np.ndarray, days: np.ndarray | None = None) -> np.ndarray:
        """Returns what `readings` would give at those ticks. `days` are as in `Placed`."""
        clock = self.slots.times(ticks) if self.slots else ticks
        return self.month_days.times(clock, days) if self.tick == "month" else clock

    def stamps(self, ticks: np.ndarray, dtype: Any, days: np.ndarray | None = None) -> pl.Series:
        """Returns the stamps of those ticks, of the type and in the zone of `dtype`."""
        times = pl.Series(self.slot_times(ticks, days))
        if self.tick == "number":
            return times
        stamps, zone = times.cast(pl.Datetime("us")), getattr(dtype, "time_zone", None)
        if self.tick == "elapsed" and self.zone:
            stamps = stamps.dt.replace_time_zone("UTC").dt.convert_time_zone(zone or self.zone)
            stamps = stamps if zone else stamps.dt.replace_time_zone(None)
        elif zone:
            stamps = in_zone(stamps, self._wall_zone(zone)).dt.convert_time_zone(zone)
        is_too_coarse = dtype == pl.Date and self.tick != "month" and self.unit % DAY != 0
        return stamps if is_too_coarse else stamps.cast(dtype)

    def seasons(self) -> tuple[int, ...]:
        """Returns the calendar's cycles that are whole numbers of steps, shortest first."""
        cycles, pattern = self._cycles(), self.slots
        if not pattern:
            return tuple(cycle // self.stride for cycle in cycles if cycle > self.stride and cycle % self.stride == 0)
        open_count = len(pattern.slots)
        seasons = {open_count, *(cycle // pattern.span * open_count for cycle in cycles if cycle % pattern.span == 0)}
        if DAY in cycles and pattern.span == WEEK:  # a day is a cycle too if all open days are equally long
            _, slots_by_day = np.unique(pattern.times(np.arange(open_count)) // DAY, return_counts=True)
            if slots_by_day.min() == slots_by_day.max():
                seasons.add(int(slots_by_day[0]))
        return tuple(sorted(seasons - {1}))

    def readings(self, stamps: pl.Series) -> np.ndarray:
        """Returns the stamps as plain numbers, or as microseconds since 1970 on this clock.

        Stamps with no zone are taken to be in the training data's.
        """
        if self.tick == "number":
            if stamps.dtype.is_temporal():
                raise OgiveError(f'column "{stamps.name}" holds dates, but held plain numbers in training.')
            return stamps.cast(pl.Int64).to_numpy()
        if not stamps.dtype.is_temporal():
            raise OgiveError(f'column "{stamps.name}" holds plain numbers, but held dates in training. {SERIAL_DATES}')
        zone = getattr(stamps.dtype, "time_zone", None)
        if self.tick == "elapsed" and self.zone:
            stamps = stamps if zone else in_zone(stamps.cast(pl.Datetime("us")), self.zone)
        elif zone:
            stamps = stamps.dt.convert_time_zone(self._wall_zone(zone)).dt.replace_time_zone(None)
        return stamps.dt.epoch("us").to_numpy()

    def _on_slots(self, clock: np.ndarray, owner: np.ndarray, round_sizes: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """Returns the tick of each of the clock's counts, and its offset from that tick's slot."""
        if not self.slots:
            return snapped(clock, owner, self.stride, round_sizes)
        ticks = self.slots.nearest(clock)
        return ticks, clock - self.slots.times(ticks)

    def _cycles(self) -> list[int]:
        """Returns the two cycles that matter at this size of step, on the clock."""
        if self.tick == "number":
            return []
        if self.tick == "month":
            return [len(self.month_days.days), 12 * len(self.month_days.days)]
        return [WEEK, 52 * WEEK] if self.unit >= DAY else [DAY, WEEK]  # a year of 52 weeks keeps the weekday

    def _wall_zone(self, zone: str) -> str:
        """Returns the zone whose clock counts, for stamps in `zone`."""
        return zone if is_offset(self.zone) and zone != "UTC" else self.zone or zone


def strays(placed: Placed, owner: np.ndarray) -> np.ndarray:
    """Tells which rows are near no slot, or near one to which a neighbour in their series is nearer."""
    distances = np.abs(placed.off)
    shares_a_slot = (np.diff(placed.ticks) == 0) & (np.diff(owner) == 0)
    is_later_nearer = distances[1:] < distances[:-1]
    is_stray = distances > 0.5
    is_stray[:-1] |= shares_a_slot & is_later_nearer
    is_stray[1:] |= shares_a_slot & ~is_later_nearer
    return is_stray


def is_offset(zone: str | None) -> bool:
    """Tells whether a zone is only a fixed offset.

    That may be just one season of the true zone, so later times count as they are written.
    """
    return bool(zone and zone.startswith("Etc/GMT"))


def in_zone(stamps: pl.Series, zone: str) -> pl.Series:
    """Gives a wall clock's stamps a zone. One that the clock skipped moves on by an hour."""
    placed, later = (
        naive.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
        for naive in (stamps, stamps.dt.offset_by("1h"))
    )
    return placed.zip_with(placed.is_not_null(), later)

"""How often a series is observed: stamps to whole numbers of steps, and back."""

from dataclasses import dataclass, replace
from typing import Annotated, Literal

import numpy as np
import polars as pl
from annotated_types import Interval

from ogive.core import OgiveError
from ogive.encoding.columns import SERIAL_DATES, Zone

_SECOND = 1_000_000
_DAY = 86_400 * _SECOND
_SPANS = {"week": 7 * _DAY, "day": _DAY, "hour": 3_600 * _SECOND, "minute": 60 * _SECOND, "second": _SECOND}
_MONDAY = np.datetime64("1970-01-05")
_FIRST_BUSINESS_DAY, _LAST_BUSINESS_DAY = 0, -1
_RAREST_STEP = 0.05  # a shorter step than the usual one is a stray stamp, unless this share of all steps is as short


@dataclass(frozen=True)
class Frequency:
    """A stamp is a whole number of ticks, and a step is `stride` ticks. Each series may have its own phase.

    A tick is a microsecond of elapsed time or of the wall clock, a business day, a month, or 1 for plain numbers.
    """

    tick: Literal["number", "elapsed", "wall", "business day", "month"] = "number"
    stride: Annotated[int, Interval(ge=1, lt=2**63)] = 1
    zone: Zone | None = None
    time_of_day: Annotated[int, Interval(ge=0, lt=_DAY)] = 0  # in microseconds, for business days and months
    day: Annotated[int, Interval(ge=-1, le=31)] = 1  # of the month; 31 is any month's last

    @classmethod
    def infer(cls, stamps: pl.Series, follows: np.ndarray) -> "Frequency":
        """From stamps in order within each series; `follows[i]` says that stamp i + 1 is of the same series as i."""
        if not stamps.dtype.is_temporal():
            return cls().strided(stamps, follows)
        zone = getattr(stamps.dtype, "time_zone", None)
        elapsed, wall = (cls(tick, zone=zone).strided(stamps, follows) for tick in ("elapsed", "wall"))
        if elapsed.fits(stamps, follows) and not wall.fits(stamps, follows):
            return elapsed
        if wall.stride % _DAY == 0:
            return _on_calendar(wall, stamps, follows)
        is_better = wall.stride > elapsed.stride or not elapsed.fits(stamps, follows)
        return wall if is_better and wall.fits(stamps, follows) else elapsed

    def ticks(self, stamps: pl.Series) -> np.ndarray:
        """The nearest tick of each stamp. `stamps(ticks)` differs from a stamp that lies off the calendar."""
        if stamps.dtype.is_temporal() == (self.tick == "number"):
            now, then = ("dates", "plain numbers")[:: 1 if self.tick == "number" else -1]
            fix = "" if self.tick == "number" else f" {SERIAL_DATES}"
            raise OgiveError(f'column "{stamps.name}" holds {now}, but held {then} in training.{fix}')
        if self.tick == "number":
            return stamps.cast(pl.Int64).to_numpy()
        micros = self._microseconds(stamps)
        if self.tick in ("elapsed", "wall"):
            return micros
        days = (micros // _DAY).astype("datetime64[D]")
        return days.astype("datetime64[M]").astype(np.int64) if self.tick == "month" else np.busday_count(_MONDAY, days)

    def stamps(self, ticks: np.ndarray, dtype: pl.DataType) -> pl.Series:
        """The stamps of `ticks`, of the type and in the zone of `dtype`."""
        if self.tick == "number":
            return pl.Series(ticks)
        stamps = pl.Series(self._to_microseconds(ticks)).cast(pl.Datetime("us"))
        zone = getattr(dtype, "time_zone", None)
        if self.tick == "elapsed" and self.zone:
            stamps = stamps.dt.replace_time_zone("UTC").dt.convert_time_zone(zone or self.zone)
            stamps = stamps if zone else stamps.dt.replace_time_zone(None)
        elif zone:
            stamps = in_zone(stamps, self.zone or zone).dt.convert_time_zone(zone)
        return stamps if dtype == pl.Date and self.tick == "elapsed" else stamps.cast(dtype)

    def off_calendar(self, stamps: pl.Series, ticks: np.ndarray) -> np.ndarray:
        """Which stamps fall between two ticks."""
        if self.tick == "number":
            return np.zeros(len(ticks), bool)
        return self._microseconds(stamps) != self._to_microseconds(ticks)

    def seasons(self) -> tuple[int, ...]:
        """The calendar's cycles that are whole numbers of steps, shortest first."""
        if self.tick == "number":
            return ()
        cycles = {"month": [12], "business day": [5, 260]}.get(self.tick)
        if cycles is None:  # a year is taken as 52 weeks, which keeps the weekday
            cycles = [7 * _DAY, 364 * _DAY] if self.stride >= _DAY else [_DAY, 7 * _DAY]
        return tuple(cycle // self.stride for cycle in cycles if cycle > self.stride and cycle % self.stride == 0)

    def __str__(self) -> str:
        if self.tick == "number":
            return f"{self.stride:,}"
        count, name = float(self.stride), str(self.tick)
        if self.tick in ("elapsed", "wall"):
            name = next((name for name, span in _SPANS.items() if self.stride % span == 0), "second")
            count = self.stride / _SPANS[name]
        return f"{count:.10g} {name}{'' if count == 1 else 's'}"

    def _microseconds(self, stamps: pl.Series) -> np.ndarray:
        """Since 1970, in UTC or on the wall clock. Stamps with no zone are taken to be in the training data's."""
        zone = getattr(stamps.dtype, "time_zone", None)
        if self.tick == "elapsed" and self.zone:
            stamps = stamps if zone else in_zone(stamps.cast(pl.Datetime("us")), self.zone)
        elif zone:
            stamps = stamps.dt.convert_time_zone(self.zone or zone).dt.replace_time_zone(None)
        return stamps.dt.epoch("us").to_numpy()

    def _to_microseconds(self, ticks: np.ndarray) -> np.ndarray:
        if self.tick in ("elapsed", "wall"):
            return ticks
        if self.tick == "business day":
            days = np.busday_offset(_MONDAY, ticks)
        else:
            first, after = ((ticks + ahead).astype("datetime64[M]").astype("datetime64[D]") for ahead in (0, 1))
            if self.day == _FIRST_BUSINESS_DAY:
                days = np.busday_offset(first, 0, roll="forward")
            elif self.day == _LAST_BUSINESS_DAY:
                days = np.busday_offset(after - 1, 0, roll="backward")
            else:
                days = np.minimum(first + (self.day - 1), after - 1)
        return days.astype(np.int64) * _DAY + self.time_of_day

    def strided(self, stamps: pl.Series, follows: np.ndarray) -> "Frequency":
        steps = np.diff(self.ticks(stamps))[follows]
        sizes, counts = np.unique(steps[steps > 0], return_counts=True)
        if not len(sizes):
            return self
        common = sizes[counts >= min(_RAREST_STEP * counts.sum(), counts.max())]
        stride = int(np.gcd.reduce(common))
        # Steps of 2 and 3 lie on a grid of 1, but steps of 3,599 and 3,600 seconds do not lie on a grid of seconds.
        return replace(self, stride=stride if 4 * stride >= common[0] else int(sizes[counts.argmax()]))

    def fits(self, stamps: pl.Series, follows: np.ndarray) -> bool:
        ticks = self.ticks(stamps)
        steps = np.diff(ticks)[follows]
        return not ((steps % self.stride != 0) | (steps <= 0)).any() and not self.off_calendar(stamps, ticks).any()


def in_zone(stamps: pl.Series, zone: str) -> pl.Series:
    """A wall clock's stamps in a zone. One that the clock skipped moves on by an hour."""
    placed, later = (
        naive.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
        for naive in (stamps, stamps.dt.offset_by("1h"))
    )
    return placed.zip_with(placed.is_not_null(), later)


def _on_calendar(wall: Frequency, stamps: pl.Series, follows: np.ndarray) -> Frequency:
    """Months or business days where they explain stamps that are whole days apart; otherwise `wall` itself."""
    micros = wall.ticks(stamps)
    days = (micros // _DAY).astype("datetime64[D]")
    base = replace(wall, time_of_day=int(micros[0] % _DAY))
    if np.median(np.diff(days)[follows].astype(np.int64)) >= 28:
        of_month = (days - days.astype("datetime64[M]")).astype(np.int64) + 1
        for day in (31, int(of_month.max()), _FIRST_BUSINESS_DAY, _LAST_BUSINESS_DAY):
            monthly = replace(base, tick="month", day=day).strided(stamps, follows)
            if not monthly.off_calendar(stamps, monthly.ticks(stamps)).any():
                return monthly
        if not wall.fits(stamps, follows):  # so that the error shows the stray stamp
            return replace(base, tick="month", day=int(np.bincount(of_month).argmax())).strided(stamps, follows)
    elif wall.stride == _DAY and np.is_busday(days).all() and np.ptp(days) >= np.timedelta64(7, "D"):
        return replace(base, tick="business day", stride=1)
    return wall

"""A column of dates or times."""

import math
from dataclasses import dataclass, field, replace
from typing import Annotated, ClassVar, Literal

import numpy as np
import polars as pl
from pydantic import AfterValidator

from ogive.core import OgiveError
from ogive.core.arguments import Positive
from ogive.encoding.columns.base import Candidate, Column, Encoded, Seen, usual_values
from ogive.encoding.columns.number import FAR_IN_TIME, Number
from ogive.encoding.columns.values import center_and_scale, scaled
from ogive.files import Kind, Table
from ogive.system import console

SERIAL_DATES = "If they are a spreadsheet's day numbers, add date_format=excel."

_Cycle = Literal["day", "half day", "year"]
_DAY = 86_400  # seconds
_PERIODS: dict[_Cycle, float] = {"day": _DAY, "half day": _DAY / 2, "year": 365.2425 * _DAY}
_MOST_OF_A_YEAR = 0.9 * _PERIODS["year"]  # the span that shows the yearly cycle; a shorter one leaves a season unseen
_FEWEST_DAYS = 14  # to see each weekday twice
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_FIRST_WEEKDAY = _WEEKDAYS.index("thursday")  # of 1970
_FAR = 0.5  # of the training range's width; new rows are often a little later than the last
_CRITICAL_F = 2.4  # about the 5% point of the F distribution, for seven weekdays and a few weeks


def _valid_zone(zone: str) -> str:
    pl.Series([0]).cast(pl.Datetime).dt.convert_time_zone(zone)  # raises for any other
    return zone


Zone = Annotated[str, AfterValidator(_valid_zone)]


@dataclass(frozen=True)
class Calendar(Column):
    """A point in time becomes a trend, sines and cosines of the cycles that the data shows, and weekday flags."""

    role: Literal["calendar"] = field(default="calendar", kw_only=True)
    name: str
    zone: Zone | None  # cycles follow the wall clock of this zone
    cycles: list[_Cycle]
    weekdays: bool
    trend: tuple[float, Positive] | None  # centre and scale, in seconds
    indicator: bool
    seen: Seen | None = None  # its usual values and range are seconds

    read_as: ClassVar[Kind] = "time"

    @classmethod
    def applies(cls, candidate: Candidate) -> bool:
        return candidate.values.dtype.is_temporal()

    @classmethod
    def fit(cls, candidate: Candidate) -> "Calendar":
        return cls.of(candidate.name, candidate.values)

    @classmethod
    def of(cls, name: str, stamps: pl.Series, with_trend: bool = True) -> "Calendar":
        """Fit on stamps that need not be a column of any table."""
        zone = getattr(stamps.dtype, "time_zone", None)
        seconds = _wall_seconds(stamps.drop_nulls(), zone)
        cycles: list[_Cycle] = []
        if np.ptp(seconds % _DAY) > 0:
            cycles += ["day", "half day"]
        if np.ptp(seconds) >= _MOST_OF_A_YEAR:
            cycles.append("year")
        days = np.unique(seconds // _DAY)
        has_weekdays = bool(len(days) >= _FEWEST_DAYS and np.diff(days).min() == 1)
        trend = center_and_scale(seconds) if with_trend else None
        first, last = float(seconds.min()), float(seconds.max())
        seen = Seen(len(seconds), stamps.has_nulls(), usual_values(seconds).tolist(), first, last)
        return cls(name, zone, cycles, has_weekdays, trend, stamps.has_nulls(), seen)

    @property
    def flags_blanks(self) -> bool:
        return self.indicator

    def value_names(self) -> list[str]:
        names = [] if self.trend is None else ["trend"]
        names += [f"{cycle} {wave}" for cycle in self.cycles for wave in ("sin", "cos")]
        return [*names, *_WEEKDAYS] if self.weekdays else names

    def encode(self, table: Table) -> Encoded:
        name = self.name_in(table)
        stamps = table.column(name, "time")
        if stamps.dtype.is_numeric() and stamps.null_count() < len(stamps):
            raise OgiveError(
                f'column "{name}" of {table.name} holds plain numbers, but held dates in training. {SERIAL_DATES}'
            )
        seconds = _wall_seconds(stamps, self.zone)
        return Encoded(self._outputs(seconds), np.isnan(seconds), seconds)

    def warn(self, encoded: Encoded, is_time: bool) -> None:
        if not self.seen or self.seen.low == self.seen.high:  # earlier models saved no range
            return
        seconds, low, high = encoded.values, self.seen.low, self.seen.high
        margin = (FAR_IN_TIME if is_time else _FAR) * (high - low)
        if len(far := seconds[(seconds < low - margin) | (seconds > high + margin)]):
            unit = "m" if "day" in self.cycles else "D"
            first, last, example = np.array([low, high, far[0]]).astype("datetime64[s]").astype(f"datetime64[{unit}]")
            console.warn(
                f'column "{self.name}": {len(far):,} of {len(seconds):,} rows lie outside the training range of '
                f"{first} to {last}, such as {example}, so their predictions may be far off. Check those dates, or "
                "train on data nearer to them."
            )

    def usual_outputs(self, usual: np.ndarray) -> list[np.ndarray]:
        return self._outputs(usual)

    def _outputs(self, seconds: np.ndarray) -> list[np.ndarray]:
        blank = np.isnan(seconds)
        outputs = [] if self.trend is None else [scaled(seconds, *self.trend)]
        for cycle in self.cycles:
            angle = 2 * math.pi * (seconds / _PERIODS[cycle] % 1)
            outputs += [np.where(blank, 0.0, wave(angle)) for wave in (np.sin, np.cos)]
        if self.weekdays:
            weekday = (seconds // _DAY + _FIRST_WEEKDAY) % 7
            outputs += [weekday == day for day in range(7)]
        return outputs


def _wall_seconds(stamps: pl.Series, zone: str | None) -> np.ndarray:
    """Count seconds since 1970 on the wall clock, with NaN for a blank. Stamps with no zone are already on it."""
    if getattr(stamps.dtype, "time_zone", None):
        local = stamps.dt.convert_time_zone(zone) if zone else stamps
        stamps = local.dt.replace_time_zone(None)
    return stamps.cast(pl.Datetime("ms")).cast(pl.Int64).to_numpy() / 1000


def clock(table: Table, name: str, target: np.ndarray, scale: bool) -> Column:
    """Fit the encoder of a table's `data.time`, which is more sparing than that of other dates.

    Rows of one day share their luck, so over a short span a calendar lets a network learn days by heart.
    And the trend will be extrapolated, though in less than a year a trend is mostly season.
    """
    stamps = table.column(name, "time")
    if not stamps.dtype.is_temporal():
        return Number.fit(Candidate(table, name, table.column(name, "number"), scale=scale))
    calendar = Calendar.of(name, stamps)
    if "year" in calendar.cycles:
        return calendar
    weekdays = calendar.weekdays and _weekdays_differ(_wall_seconds(stamps, calendar.zone) // _DAY, target)
    return replace(calendar, trend=None, weekdays=weekdays)


def _weekdays_differ(days: np.ndarray, target: np.ndarray) -> bool:
    """Test whether the daily means differ by weekday within weeks, by an analysis of variance."""
    week, weekday, mean = pl.col("day") // 7, pl.col("day") % 7, pl.col("y")
    daily = pl.DataFrame({"day": days, "y": target}).group_by("day").mean().sort("day")
    daily = daily.with_columns(mean - mean.mean().over(week))
    daily = daily.with_columns(effect=mean.mean().over(weekday))
    explained = float((daily["effect"] ** 2).sum())
    unexplained = float(((daily["y"] - daily["effect"]) ** 2).sum())
    weekday_freedom = len(_WEEKDAYS) - 1
    remaining_freedom = len(daily) - (daily["day"] // 7).n_unique() - weekday_freedom
    return explained / weekday_freedom * remaining_freedom > _CRITICAL_F * unexplained

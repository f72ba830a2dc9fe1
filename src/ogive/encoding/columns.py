"""Fitted encoders for one column each: a number, a category or a point in time."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any, Literal

import numpy as np
import polars as pl
from annotated_types import Len
from pydantic import AfterValidator, Discriminator

from ogive.core import OgiveError, listing
from ogive.core.arguments import Count, Positive
from ogive.files import Table
from ogive.system import console

USUAL = 20  # values that stand for a column
_FARTHEST = 1e6  # in scaled units; keeps float32 arithmetic finite whatever the input
_SAMPLE = 200_000
_AT_ONCE = 2**15  # values; their float64 copy stays in the cache
_LONG = 5000  # rows, from which a quicker way is worth trying
_DAY = 86_400
_YEAR = 365.2425 * _DAY
SERIAL_DATES = "If they are a spreadsheet's day numbers, add date_format=excel."


def _known_zone(zone: str) -> str:
    pl.Series([0]).cast(pl.Datetime).dt.convert_time_zone(zone)  # raises for any other
    return zone


def _distinct(levels: list[str]) -> list[str]:
    if len(set(levels)) < len(levels):
        raise ValueError("a level is repeated")
    return levels


Zone = Annotated[str, AfterValidator(_known_zone)]


def numbers(table: Table, name: str, read: pl.Series | None = None) -> np.ndarray:
    """A column, which may be `read` already, as float64 with NaN for missing values. An infinite value is an error."""
    values = np.asarray((table.column(name, "number") if read is None else read).to_numpy(), np.float64)
    refuse(table, name, values, np.isinf(values), "must be finite", "Correct it, or leave the cell empty.")
    return values


def refuse(table: Table, name: str, values: np.ndarray, bad: np.ndarray, rule: str, fix: str) -> None:
    """Raise an error that shows the first of the `bad` rows, if there is any."""
    if bad.any():
        row, count = int(bad.argmax()), int(bad.sum())
        held = "nothing" if np.isnan(values[row]) else f"{values[row]:g}"
        others = f" ({count:,} such rows)" if count > 1 else ""
        raise OgiveError(f'column "{name}" of {table.name} {rule}: {table.where(row)} holds {held}{others}. {fix}')


def center_and_scale(values: np.ndarray) -> tuple[float, float]:
    """Mean and standard deviation after pulling in the outer 1% on each side, so that outliers flatten nothing."""
    sample = values[:: max(1, len(values) // _SAMPLE)]
    pulled = sample.clip(np.quantile(sample, 0.01, method="higher"), np.quantile(sample, 0.99, method="lower"))
    for candidate in (pulled, values):
        if candidate.min() < candidate.max():
            unit = np.abs(candidate).max()  # squares of very large or small numbers must not leave float64
            return float((candidate / unit).mean() * unit), float((candidate / unit).std() * unit)
    return float(values[0]), 1.0


def scaled(values: np.ndarray, center: float, scale: float) -> np.ndarray:
    """Centred in float64, and cast once. Missing values become 0, the centre."""
    result = np.empty(values.shape, np.float32)
    for start in range(0, len(values), _AT_ONCE):
        part = values[start : start + _AT_ONCE] - center
        part /= scale
        part[np.isnan(part)] = 0.0
        result[start : start + _AT_ONCE] = part.clip(-_FARTHEST, _FARTHEST, out=part)
    return result


@dataclass(frozen=True)
class Seen:
    """What training saw of a column, by which new rows are known for unfamiliar."""

    rows: Count
    blanks: bool
    usual: Annotated[list[float], Len(USUAL, USUAL)]  # encoded values, evenly spaced in their order
    low: float = 0.0  # a number's range, in its own units
    high: float = 0.0

    def warn_of_range(self, name: str, values: np.ndarray) -> None:
        """By chance, 2 in every `rows` + 1 new values lie outside the range, and few of those far outside."""
        if not len(outside := values[(values < self.low) | (values > self.high)]):
            return
        distance = np.maximum(self.low - outside, outside - self.high)
        count, far, total = len(outside), (distance > (self.high - self.low) / 4).sum(), len(values)
        expected = 2 * total / (self.rows + 1)
        is_absurd = (distance > 20 * (self.high - self.low)).any()
        if is_absurd or count > min(6 * expected + 5, 0.7 * total + 2) or far > min(20 * expected, total / 2):
            console.warn(
                f'column "{name}": {count:,} of {total:,} rows lie outside the training range of {self.low:.6g} to '
                f"{self.high:.6g}, so their predictions may be far off. Check that its units are the same."
            )


def _usual(values: np.ndarray) -> np.ndarray:
    return np.quantile(values[:: max(1, len(values) // _SAMPLE)], (np.arange(USUAL) + 0.5) / USUAL, method="nearest")


@dataclass(frozen=True)
class Number:
    """Centred and scaled. If training had gaps, a second output says where they are."""

    role: Literal["numeric"] = field(default="numeric", kw_only=True)
    name: str
    center: float
    scale: Positive
    indicator: bool
    seen: Seen | None = None

    @classmethod
    def fit(cls, table: Table, name: str, scale: bool = True, read: pl.Series | None = None) -> "Number":
        values = numbers(table, name, read)
        present = values[~blank] if (blank := np.isnan(values)).any() else values
        center, spread = center_and_scale(present) if scale else (0.0, 1.0)
        usual, blanks = scaled(_usual(present), center, spread).tolist(), len(present) < len(values)
        return cls(
            name, center, spread, blanks, Seen(len(present), blanks, usual, float(present.min()), float(present.max()))
        )

    @property
    def width(self) -> int:
        return 1 + self.indicator

    def encode(self, table: Table, name: str) -> tuple[list[np.ndarray], np.ndarray]:
        """The outputs but for the indicator, and the values as they were read."""
        values = numbers(table, name)
        return [scaled(values, self.center, self.scale)], values


@dataclass(frozen=True)
class Category:
    """Level i of `levels` has code i + 1. Code 0 stands for unknown and missing levels."""

    role: Literal["categorical"] = field(default="categorical", kw_only=True)
    name: str
    levels: Annotated[list[str], AfterValidator(_distinct)]
    support: float  # training rows per level
    seen: Seen | None = None

    @classmethod
    def fit(cls, table: Table, name: str, read: pl.Series | None = None) -> "Category":
        values = _level_names(table.column(name, "text") if read is None else read).drop_nulls()
        counts = values.alias("level").value_counts().sort("level")
        usual = np.searchsorted(counts["count"].cum_sum(), (np.arange(USUAL) + 0.5) / USUAL * len(values)) + 1.0
        seen = Seen(len(values), len(values) < table.height, usual.tolist())
        return cls(name, counts["level"].to_list(), len(values) / len(counts), seen)

    def encode(self, table: Table, name: str, warn: bool = True) -> tuple[np.ndarray, np.ndarray]:
        """The codes, and which rows are blank."""
        is_long = table.height > max(_LONG, 4 * len(self.levels)) and self._levels_are_tidy
        if (values := table.among(name, self._type) if is_long else None) is None:
            values = _level_names(table.column(name, "text"))
        codes = values.cast(self._type, strict=False).to_physical().cast(pl.Int32)
        if warn and (count := codes.null_count() - values.null_count()):
            unseen = values.filter(codes.is_null()).drop_nulls().unique(maintain_order=True).head(4)
            console.warn(
                f'column "{self.name}": {count:,} of {len(values):,} rows hold a level not seen in training '
                f"(such as {listing(unseen)}); they are treated as unknown."
            )
        return codes.fill_null(-1).to_numpy() + 1, values.is_null().to_numpy()

    @cached_property
    def _levels_are_tidy(self) -> bool:
        return _level_names(pl.Series(self.levels, dtype=pl.String)).to_list() == self.levels

    @cached_property
    def _type(self) -> pl.Enum:
        return pl.Enum(self.levels)


def _level_names(values: pl.Series) -> pl.Series:
    """10.0 names the level 10, since a column of ids turns into floats as soon as one is missing.

    Texts that look the same are the same level: a no-break space is a space, and an accent has one form.
    """
    values = values.cast(pl.String)
    if (values.str.len_bytes() != values.str.len_chars()).any():
        values = values.str.replace_all("[\u00a0\u202f]", " ").str.normalize("NFC")
    return values.str.replace(r"^(-?\d+)\.0+$", "${1}") if values.str.ends_with(".0").any() else values


# name: (period in seconds, the span of data needed to learn it)
_CYCLES: dict[Any, tuple[float, float]] = {
    "day": (_DAY, 0.0),
    "half day": (_DAY / 2, 0.0),
    "year": (_YEAR, 0.9 * _YEAR),
}


@dataclass(frozen=True)
class Calendar:
    """A point in time as a trend, sines and cosines of the cycles that the data shows, and weekday flags."""

    role: Literal["calendar"] = field(default="calendar", kw_only=True)
    name: str
    zone: Zone | None  # cycles follow the wall clock of this zone
    cycles: list[Literal["day", "half day", "year"]]
    weekdays: bool
    trend: tuple[float, Positive] | None  # centre and scale, in seconds
    indicator: bool
    seen: Seen | None = None  # its usual values are seconds

    @classmethod
    def fit(cls, table: Table, name: str, trend: bool = True, read: pl.Series | None = None) -> "Calendar":
        stamps = table.column(name, "time") if read is None else read
        zone = getattr(stamps.dtype, "time_zone", None)
        seconds = _wall_seconds(stamps.drop_nulls(), zone)
        span = float(np.ptp(seconds))
        moves = {"year": True} | dict.fromkeys(["day", "half day"], np.ptp(seconds % _DAY) > 0)
        cycles = [cycle for cycle, (_, needed) in _CYCLES.items() if moves[cycle] and span >= needed]
        days = np.unique(seconds // _DAY)
        weekdays = len(days) >= 14 and np.diff(days).min() == 1
        seen = Seen(len(seconds), stamps.has_nulls(), _usual(seconds).tolist())
        line = center_and_scale(seconds) if trend else None
        return cls(name, zone, cycles, bool(weekdays), line, stamps.has_nulls(), seen)

    @property
    def width(self) -> int:
        return 2 * len(self.cycles) + 7 * self.weekdays + (self.trend is not None) + self.indicator

    def encode(self, table: Table, name: str) -> tuple[list[np.ndarray], np.ndarray]:
        stamps = table.column(name, "time")
        if stamps.dtype.is_numeric() and stamps.null_count() < len(stamps):
            raise OgiveError(
                f'column "{name}" of {table.name} holds plain numbers, but held dates in training. {SERIAL_DATES}'
            )
        seconds = _wall_seconds(stamps, self.zone)
        return self.outputs(seconds), seconds

    def outputs(self, seconds: np.ndarray) -> list[np.ndarray]:
        outputs, blank = [] if self.trend is None else [scaled(seconds, *self.trend)], np.isnan(seconds)
        for cycle in self.cycles:
            angle = 2 * math.pi * (seconds / _CYCLES[cycle][0] % 1)
            outputs += [np.where(blank, 0.0, wave(angle)) for wave in (np.sin, np.cos)]
        if self.weekdays:
            weekday = (seconds // _DAY + 3) % 7  # 1970 began on a Thursday
            outputs += [weekday == day for day in range(7)]
        return outputs


def _wall_seconds(stamps: pl.Series, zone: str | None) -> np.ndarray:
    """Seconds since 1970 on the wall clock, NaN where missing. Stamps with no zone are already on it."""
    if getattr(stamps.dtype, "time_zone", None):
        stamps = (stamps.dt.convert_time_zone(zone) if zone else stamps).dt.replace_time_zone(None)
    return stamps.cast(pl.Datetime("ms")).cast(pl.Int64).to_numpy() / 1000


def clock(table: Table, name: str, target: np.ndarray, scale: bool) -> Calendar | Number:
    """The encoder of a table's `data.time`, which is more sparing than that of other dates.

    Rows of one day share their luck, so over a short span a calendar lets a network learn days by heart.
    And the trend will be extrapolated, though in less than a year a trend is mostly season.
    """
    stamps = table.column(name, "time")
    if not stamps.dtype.is_temporal():
        return Number.fit(table, name, scale)
    calendar = Calendar.fit(table, name)
    if "year" in calendar.cycles:
        return calendar
    weekdays = calendar.weekdays and _weekdays_differ(_wall_seconds(stamps, calendar.zone) // _DAY, target)
    return replace(calendar, trend=None, weekdays=weekdays)


def _weekdays_differ(days: np.ndarray, target: np.ndarray) -> bool:
    """An analysis of variance of the daily means by weekday, within weeks, at about the 5% level."""
    means = pl.DataFrame({"day": days, "y": target}).group_by("day").mean().sort("day")
    in_week = pl.col("y") - pl.col("y").mean().over(pl.col("day") // 7)
    means = means.with_columns(in_week).with_columns(effect=pl.col("y").mean().over(pl.col("day") % 7))
    explained, left = (means["effect"] ** 2).sum(), ((means["y"] - means["effect"]) ** 2).sum()
    freedom = len(means) - (means["day"] // 7).n_unique() - 6
    return bool(float(explained) / 6 * freedom > 2.4 * float(left))


Column = Annotated[Number | Category | Calendar, Discriminator("role")]

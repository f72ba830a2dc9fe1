"""How a user writes times, where that is not plain dates or whole numbers: read into those, and written back."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import polars as pl

from ogive import files
from ogive.core import OgiveError
from ogive.core.arguments import Positive
from ogive.encoding.columns import numbers
from ogive.encoding.series import time_parts
from ogive.encoding.series.frequency import Frequency
from ogive.encoding.series.snapping import SECOND
from ogive.encoding.series.stated import Stated
from ogive.encoding.series.time_parts import Part
from ogive.encoding.series.wording import described
from ogive.system import console

_FIRST_ROWS, _SPREAD_ROWS = 1000, 2000  # that are read to see how the times are spelled
_FRACTION = r"^-?\d*[.,]\d*[1-9]\d*$"
_LEAST_FRACTIONS = 0.3  # of the times; in steps of 0.5, only half of them show a fraction
_QUARTER_FIRST = r"^[1-4][-/]\d{4}$"
_WEEK_NUMBERS = (190_001, 219_953)  # the ISO weeks from 1900 to 2199
_STEP_PRECISION = 1000  # whole numbers to a fractional step, so that rounded times are only slight jitter
_OLD_FROM = 40  # times whose first two-digit year is this or later begin in the 1900s
_LAST_TWO_DIGIT_YEAR = 2068  # the date parser reads 69 as 1969


@dataclass(frozen=True)
class Clock:
    """The spelling of a time column. `name` is the column, which for time in `parts` is made from them."""

    name: str
    kind: Literal["plain", "parts", "weeks", "quarters", "fraction", "duration"] = "plain"
    parts: dict[Part, str] = field(default_factory=dict)
    scale: Positive = 1.0  # whole numbers to a fraction's unit
    last_year: int | None = None  # where years have two digits: any later one is a century earlier
    unit: Literal["ms", "us", "ns"] = "us"  # of a duration

    @classmethod
    def of(cls, table: files.Table, time: str | Sequence[str], date_format: str | None) -> "Clock":
        """Finds how the column or columns of data.time are spelled."""
        names = [time] if isinstance(time, str) else list(time)
        columns = [table.require(name, "data.time") for name in names]
        if len(columns) > 1:
            return cls(", ".join(names), "parts", time_parts.identify(table, columns))
        name = columns[0]
        dtype = table.stored_type(name)
        if isinstance(dtype, pl.Duration):
            return cls(name, "duration", unit=dtype.time_unit)
        if (dtype.is_temporal() and dtype != pl.Time) or not table.height:
            return cls(name)
        return cls._of_text(table, name, date_format)

    @classmethod
    def _of_text(cls, table: files.Table, name: str, date_format: str | None) -> "Clock":
        spread_rows = np.linspace(0, table.height - 1, _SPREAD_ROWS).astype(int)
        rows = np.union1d(spread_rows, np.arange(min(_FIRST_ROWS, table.height)))
        texts = table.take(rows).written(name).drop_nulls()
        if texts.is_empty():
            return cls(name)
        if not date_format and texts.str.contains(_FRACTION).to_numpy().mean() > _LEAST_FRACTIONS:
            return cls(name, "fraction", scale=_fraction_scale(numbers(table, name)))
        if not date_format and texts.str.contains(_QUARTER_FIRST).all() and texts.n_unique() > 4:
            separator = texts[0][1]
            console.warn(
                f'"{name}" is taken as quarters. If it is the months 1 to 4, add data.date_format=%m{separator}%Y.'
            )
            return cls(name, "quarters")
        stamps = table.column(name, "time").drop_nulls()
        if not stamps.dtype.is_temporal():
            is_weeks = stamps.is_between(*_WEEK_NUMBERS).all() and not _mondays(stamps.unique()).has_nulls()
            return cls(name, "weeks" if is_weeks else "plain")
        has_full_years = texts.str.contains(r"\d{4}").any() and "%y" not in (date_format or "")
        return cls(name, last_year=None if has_full_years else _last_year(stamps))

    def applied(self, table: files.Table) -> files.Table:
        """Returns the table with plain times in the column `name`."""
        if self.kind == "parts":
            columns = [table.require(name, "data.time") for name in self.parts.values()]
            return table.without(columns).replacing(self.name, time_parts.join(table, self.parts))
        name = table.require(self.name, "the model's time")
        stamps = self._plain_times(table, name)
        if self.kind != "plain":
            unread_rows = (stamps.is_null() & table.column(name, "text").is_not_null()).arg_true()
            if len(unread_rows):
                row = unread_rows[0]
                raise OgiveError(
                    f'column "{name}" of {table.name} held {self.kind} in training, but {table.where(row)} holds '
                    f"{table.written(name)[row]}. Write it as the others are."
                )
        return table.replacing(name, stamps)

    def given(self, value: Any) -> Any:
        """Returns one time, such as an origin, made plain if it is spelled this way, and otherwise as it is."""
        if self.kind == "plain" and not self.last_year:
            return value
        if self.kind == "duration" and isinstance(value, str) and re.fullmatch(r"(\d+[a-z]{1,2})+", value):
            return Stated.of(value).step
        if self.parts and isinstance(value, str):
            cells = re.split(r", ?", value.strip("[]()"))
        else:
            cells = list(value) if isinstance(value, list | tuple) else [value]
        columns = list(self.parts.values()) or [self.name]
        try:
            frame = pl.DataFrame({name: [cell] for name, cell in zip(columns, cells, strict=True)})
            plain = self.applied(files.read(frame)).column(self.name, "time")[0]
        except (ValueError, TypeError, pl.exceptions.PolarsError):
            return value
        return value if plain is None else plain

    def written(self, stamps: pl.Series) -> list[pl.Series]:
        """Returns the column or columns in which the user would write those plain times."""
        if self.kind == "parts":
            return time_parts.split(stamps, self.parts)
        if self.kind == "weeks":
            stamps = stamps.dt.iso_year().cast(pl.Int64) * 100 + stamps.dt.week()
        elif self.kind == "fraction":
            stamps = pl.Series(stamps.to_numpy() / self.scale)
        elif self.kind == "duration":
            stamps = stamps.cast(pl.Duration("us")).cast(pl.Duration(self.unit))
        return [stamps.alias(self.name)]

    def stated(self, frequency: str | None) -> str | None:
        """Returns data.frequency as it applies to the plain times."""
        if not frequency or self.kind not in ("fraction", "duration"):
            return frequency
        stated = Stated.of(frequency)
        return str(round(stated.step if stated.kind == "span" else stated.step * self._plain_per_unit))

    def described(self, frequency: Frequency) -> str:
        """Returns the calendar in words, in the user's units."""
        if self.kind == "duration" and not frequency.slots:
            return described(replace(frequency, tick="elapsed"))
        return f"in steps of {frequency.unit / self.scale:.6g}" if self.kind == "fraction" else described(frequency)

    def single(self, stamps: pl.Series) -> pl.Series:
        """Returns the times as the user writes them, but in one column, so that time in parts stays a date."""
        return stamps if self.parts else self.written(stamps)[0]

    def shown(self, stamp: pl.Series) -> str:
        """Returns one time for a message, as `given` takes it. A duration is in seconds."""
        return str(stamp[0] / SECOND if self.kind == "duration" else self.single(stamp)[0])

    @property
    def _plain_per_unit(self) -> float:
        """How many plain whole numbers make a duration's second, or a fraction's 1."""
        return float(SECOND) if self.kind == "duration" else self.scale

    def _plain_times(self, table: files.Table, name: str) -> pl.Series:
        """Reads one column as dates or whole numbers, with a blank for each cell that is spelled otherwise."""
        if self.kind == "plain" or table.stored_type(name) in (pl.Date, pl.Datetime):
            stamps = table.local_times(name)
            if not self.last_year or not stamps.dtype.is_temporal():
                return stamps
            has_full_years = table.written(name).str.contains(r"\d{4}\D|\D\d{4}").any()
            if has_full_years:
                return stamps
            return stamps.zip_with(stamps.dt.year() <= self.last_year, stamps.dt.offset_by("-100y"))
        if self.kind == "quarters":
            return files.read_format(table.column(name, "text").str.replace("/", "-"), "%q-%Y")
        if self.kind == "weeks":
            return _mondays(table.column(name, "number"))
        return (table.column(name, "number") * self._plain_per_unit).round().cast(pl.Int64, strict=False)


def _mondays(weeks: pl.Series) -> pl.Series:
    """Returns the first days of ISO weeks that are written as 202152 is."""
    return files.read_format(weeks.cast(pl.Int64, strict=False).cast(pl.String), "%G%V")


def _last_year(stamps: pl.Series) -> int:
    """Returns the end of the hundred years in which two-digit years are read.

    The data's years run without a break, so they begin after the longest unused stretch of the hundred. A quarter of
    that stretch is left for earlier rows, and the rest for later ones.
    """
    years = np.unique(stamps.dt.year().to_numpy() % 100)
    unused = np.diff(years, append=years[0] + 100)
    first, last = years[(unused.argmax() + 1) % len(years)], years[unused.argmax()]
    begins_in_1900s = first >= _OLD_FROM or last < first or 2000 + last > _LAST_TWO_DIGIT_YEAR
    first_year = (1900 if begins_in_1900s else 2000) + first
    return int(min(first_year + 99 - unused.max() // 4, _LAST_TWO_DIGIT_YEAR))


def _fraction_scale(values: np.ndarray) -> float:
    """Returns the factor that makes fractional times whole numbers.

    A step that is one over a whole number, as a month is of a year, becomes exactly `_STEP_PRECISION`. Any other
    becomes at least that, by a power of ten.
    """
    distinct = np.unique(values[~np.isnan(values)].round(9))
    steps = np.diff(distinct) if len(distinct) > 1 else np.ones(1)
    median = np.sort(steps)[len(steps) // 2]
    step = float(steps[np.abs(steps / median - 1) < 0.5].mean())  # the mean of the single steps undoes their rounding
    steps_per_unit = round(1 / step)
    if step < 1 and abs(steps_per_unit * step - 1) < 1 / _STEP_PRECISION:
        return float(_STEP_PRECISION * steps_per_unit)
    return 10.0 ** np.ceil(np.log10(_STEP_PRECISION) - np.log10(step))

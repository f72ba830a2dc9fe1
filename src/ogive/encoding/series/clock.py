"""How a user writes times, where that is not plain dates or whole numbers: read into those, and written back."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import polars as pl

from ogive import files
from ogive.core import OgiveError, listing
from ogive.core.arguments import Positive
from ogive.encoding.columns import numbers, refuse
from ogive.encoding.series.wording import Stated
from ogive.system import console

Part = Literal["year", "quarter", "month", "week", "day", "hour", "minute", "second"]
_LARGEST: dict[Part, int] = {"year": 9999, "quarter": 4, "month": 12, "week": 53, "day": 366, "hour": 24}
_LARGEST |= {"minute": 59, "second": 59}
_NAMES: dict[Part, str] = {"quarter": "q|trim", "week": "w|kw|iso.?w|epi.?w|sem", "minute": "min", "month": "m"}
_NAMES |= {"day": "d|tag|j[ou]", "hour": "h|st", "second": "sec"}
_TWO_DIGITS = 40  # a two-digit year from this on is of the 1900s, unless the times run up to it from the 2000s


@dataclass(frozen=True)
class Clock:
    """`name` is the column, which for time in `parts` is made from them."""

    name: str
    kind: Literal["plain", "parts", "weeks", "quarters", "fraction", "duration"] = "plain"
    parts: dict[Part, str] = field(default_factory=dict)
    scale: Positive = 1.0  # whole numbers to a fraction's unit
    last_year: int | None = None  # where years have two digits: any later one is a century earlier
    unit: Literal["ms", "us", "ns"] = "us"  # of a duration

    @classmethod
    def of(cls, table: files.Table, time: str | Sequence[str], stated: str | None) -> "Clock":
        """`stated` is data.date_format."""
        if not isinstance(time, str) and len(time) > 1:
            columns = [table.require(name, "data.time") for name in time]
            return cls(", ".join(time), "parts", _parts(table, columns))
        clock = cls(name := table.require(time if isinstance(time, str) else time[0], "data.time"))
        if isinstance(dtype := table.stored_type(name), pl.Duration):
            return replace(clock, kind="duration", unit=dtype.time_unit)
        if dtype.is_temporal() and dtype != pl.Time:
            return clock
        some = (
            table.take(
                np.unique(np.r_[np.linspace(0, table.height - 1, 2000), :1000].astype(int).clip(0, table.height - 1))
            )
            if table.height
            else table
        )
        texts = some.written(name).drop_nulls()
        if texts.is_empty():
            return clock
        if not stated and texts.str.contains(r"^-?\d*[.,]\d*[1-9]\d*$").mean() > 0.3:  # type: ignore[operator]
            return replace(clock, kind="fraction", scale=_scale(numbers(table, name)))
        if not stated and texts.str.contains(r"^[1-4][-/]\d{4}$").all() and texts.n_unique() > 4:
            console.warn(
                f'"{name}" is taken as quarters. If it is the months 1 to 4, add data.date_format=%m{texts[0][1]}%Y.'
            )
            return replace(clock, kind="quarters")
        stamps = table.column(name, "time").drop_nulls()
        if not stamps.dtype.is_temporal():
            is_weeks = stamps.is_between(190_001, 219_953).all() and not _weeks(stamps.unique()).has_nulls()
            return replace(clock, kind="weeks") if is_weeks else clock
        if texts.str.contains(r"\d{4}").any() and "%y" not in (stated or ""):
            return clock
        years = np.unique(stamps.dt.year().to_numpy() % 100)
        gaps = np.diff(years, append=years[0] + 100)
        first, last = years[(gaps.argmax() + 1) % len(years)], years[gaps.argmax()]
        is_old = first >= _TWO_DIGITS or last < first or last >= 69
        return replace(clock, last_year=int(min(1900 + 100 * (not is_old) + first + 99 - gaps.max() // 4, 2068)))

    def applied(self, table: files.Table) -> files.Table:
        """With plain times in the column `name`."""
        if self.kind == "parts":
            parts = [table.require(name, "data.time") for name in self.parts.values()]
            return table.without(parts).replacing(self.name, self._joined(table))
        name = table.require(self.name, "the model's time")
        if self.kind == "plain" or table.stored_type(name) in (pl.Date, pl.Datetime):
            stamps = table.local_times(name)
            if (
                self.last_year
                and stamps.dtype.is_temporal()
                and not table.written(name).str.contains(r"\d{4}\D|\D\d{4}").any()
            ):
                stamps = stamps.zip_with(stamps.dt.year() <= self.last_year, stamps.dt.offset_by("-100y"))
        elif self.kind == "quarters":
            stamps = files.read_format(table.column(name, "text").str.replace("/", "-"), "%q-%Y")
        elif self.kind == "weeks":
            stamps = _weeks(table.column(name, "number"))
        else:
            stamps = (
                (table.column(name, "number") * (1e6 if self.kind == "duration" else self.scale))
                .round()
                .cast(pl.Int64, strict=False)
            )
        if self.kind != "plain" and len(
            wrong := (stamps.is_null() & table.column(name, "text").is_not_null()).arg_true()
        ):
            raise OgiveError(
                f'column "{name}" of {table.name} held {self.kind} in training, but {table.where(wrong[0])} holds '
                f"{table.written(name)[wrong[0]]}. Write it as the others are."
            )
        return table.replacing(name, stamps)

    def given(self, value: Any) -> Any:
        """One time, such as an origin, made plain if it is written this way."""
        cells = list(value) if isinstance(value, list | tuple) else [value]
        if self.kind == "duration" and isinstance(value, str):
            cells = pl.Series([value]).cast(pl.Float64, strict=False).to_list()
        columns = list(self.parts.values()) or [self.name]
        try:
            frame = pl.DataFrame({name: [cell] for name, cell in zip(columns, cells, strict=True)})
            plain = self.applied(files.read(frame)).column(self.name, "time")[0]
        except (ValueError, TypeError, pl.exceptions.PolarsError):
            plain = None
        return value if plain is None or (self.kind == "plain" and not self.last_year) else plain

    def written(self, stamps: pl.Series) -> list[pl.Series]:
        if self.kind == "parts":
            return [_part(stamps, part, self.parts).cast(pl.Int64).alias(name) for part, name in self.parts.items()]
        if self.kind == "weeks":
            stamps = stamps.dt.iso_year().cast(pl.Int64) * 100 + stamps.dt.week()
        elif self.kind == "fraction":
            stamps = pl.Series(stamps.to_numpy() / self.scale)
        elif self.kind == "duration":
            stamps = stamps.cast(pl.Duration("us")).cast(pl.Duration(self.unit))
        return [stamps.alias(self.name)]

    def stated(self, frequency: str | None) -> str | None:
        """`data.frequency`, for the plain times."""
        if not frequency or self.kind not in ("fraction", "duration"):
            return frequency
        kind, step, *_ = Stated.of(frequency)
        return str(round(step * (1 if kind == "span" else 1e6 if self.kind == "duration" else self.scale)))

    def single(self, stamps: pl.Series) -> pl.Series:
        """As `written`, but time in parts is a date."""
        return stamps if self.parts else self.written(stamps)[0]

    def shown(self, stamp: pl.Series) -> str:
        """One time for a message, as `given` takes it. A duration is in seconds."""
        return str(stamp[0] / 1e6 if self.kind == "duration" else self.single(stamp)[0])

    def _joined(self, table: files.Table) -> pl.Series:
        own = {part: _numbered(table, table.require(name, "data.time"), part) for part, name in self.parts.items()}
        frame, col = pl.DataFrame(own), pl.col
        if "week" in own:
            date = pl.format("{}-{}-{}", "year", "week", col("day") if "day" in own else pl.lit(1)).str.to_date(
                "%G-%V-%u", strict=False
            )
        elif own.keys() & {"month", "quarter"} or "day" not in own:
            month = col("month") if "month" in own else col("quarter") * 3 - 2
            date = pl.format("{}-{}-{}", "year", month, col("day") if "day" in own else pl.lit(1)).str.to_date(
                "%Y-%m-%d", strict=False
            )
        else:
            date = pl.format("{}-{}", "year", "day").str.to_date("%Y-%j", strict=False)
        within: dict[str, Any] = {f"{part}s": col(part) for part in ("hour", "minute", "second") if part in own}
        stamps = frame.select(date.cast(pl.Datetime("us")) + pl.duration(**within) if within else date).to_series()
        if len(
            wrong := (stamps.is_null() & frame.select(pl.all_horizontal(pl.all().is_not_null())).to_series()).arg_true()
        ):
            told = listing(f"{part} {value}" for part, value in frame.row(wrong[0], named=True).items())
            weeks = " Weeks are ISO weeks; for others, give each one's first day as a date." * ("week" in own)
            raise OgiveError(f"{table.where(wrong[0])} of {table.name} is no time: {told}. Correct it.{weeks}")
        return stamps


def _parts(table: files.Table, columns: list[str]) -> dict[Part, str]:
    """The year comes first. The others are known by their names, or else by their range and order."""
    found: dict[Part, str] = {}
    for name in columns:
        named = [
            part for part, start in _NAMES.items() if re.match(f"(?i)(\\w+_)?({start})", name) and part not in found
        ]
        values = table.column(name, "text").cast(pl.Float64, strict=False)
        largest, coarser = (
            values.drop_nulls().to_numpy().max(initial=0),
            list(_LARGEST).index([*found, "year"][len(found) - 1]),
        )
        finer = [part for part in list(_LARGEST)[max(coarser + 1, 4 * (len(found) > 1)) :] if largest <= _LARGEST[part]]
        if largest > 999 and "year" not in found:
            found["year"] = name
        elif choices := [part for part in named if largest <= _LARGEST[part] + 1] or (finer if largest else ["month"]):
            found[choices[0]] = name
    if len(found) < len(columns) or "year" not in found or not found.keys() & {"quarter", "month", "week", "day"}:
        raise OgiveError(
            f"data.time=[{listing(columns)}] must be a year of four digits, then a quarter, month or ISO week, and on "
            "to day, hour and minute. For a date with its hour, use data.time and data.hour."
        )
    return found


def _numbered(table: files.Table, name: str, part: Part) -> pl.Series:
    """Months may have names, and quarters and weeks a letter."""
    values = table.column(name, "text")
    found = values.str.extract(r"(?i)^(?:[a-z]{1,7} ?)?(\d+)$").cast(pl.Int64, strict=False)
    if part == "month" and found.null_count() > values.null_count():
        found = found.fill_null(files.read_months(values))
    known = found.cast(pl.Float64).to_numpy()
    is_wrong = (np.isnan(known) & values.is_not_null().to_numpy()) | (known > _LARGEST[part])
    refuse(
        table, name, known, is_wrong, f"must hold the {part}, as a whole number up to {_LARGEST[part]}", "Correct it."
    )
    return found


def _part(stamps: pl.Series, part: Part, parts: dict[Part, str]) -> pl.Series:
    if "week" in parts and part in ("year", "day"):
        return stamps.dt.iso_year() if part == "year" else stamps.dt.weekday()
    return stamps.dt.ordinal_day() if part == "day" and "month" not in parts else getattr(stamps.dt, part)()


def _weeks(digits: pl.Series) -> pl.Series:
    return files.read_format(digits.cast(pl.Int64, strict=False).cast(pl.String), "%G%V")


def _scale(values: np.ndarray) -> float:
    """A thousand to the step, if that is one over a whole number, as a month is of a year; else a power of ten."""
    distinct = np.unique(values[~np.isnan(values)].round(9))
    steps = np.diff(distinct) if len(distinct) > 1 else np.ones(1)
    step = float(steps[np.abs(steps / np.sort(steps)[len(steps) // 2] - 1) < 0.5].mean())
    if step < 1 and abs(round(1 / step) * step - 1) < 1e-3:
        return 1000.0 * round(1 / step)
    return 10.0 ** np.ceil(3 - np.log10(step))

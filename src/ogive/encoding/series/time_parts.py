"""Time that is spread over several columns, such as a year and a month."""

import re
from typing import Any, Literal

import numpy as np
import polars as pl

from ogive import files
from ogive.core import OgiveError, listing
from ogive.encoding.columns import refuse

Part = Literal["year", "quarter", "month", "week", "day", "hour", "minute", "second"]
_LARGEST: dict[Part, int] = {"year": 9999, "quarter": 4, "month": 12, "week": 53, "day": 366, "hour": 24}
_LARGEST |= {"minute": 59, "second": 59}
_COARSE_TO_FINE = list(_LARGEST)
# How a column's name may begin, in several languages. A minute is tried before a month, which needs only an "m".
_NAME_STARTS: dict[Part, str] = {"quarter": "q|trim", "week": "w|kw|iso.?w|epi.?w|sema", "minute": "min", "month": "m"}
_NAME_STARTS |= {"day": "d|tag|j[ou]", "hour": "h|st", "second": "sec"}
_FIRST_YEAR = 1000  # a year has four digits


def identify(table: files.Table, columns: list[str]) -> dict[Part, str]:
    """Returns the column of each part. The year has four digits; the others go by their names, or range and order."""
    parts: dict[Part, str] = {}
    for name in columns:
        largest = table.column(name, "text").cast(pl.Float64, strict=False).drop_nulls().to_numpy().max(initial=0)
        if largest >= _FIRST_YEAR and "year" not in parts:
            parts["year"] = name
        elif part := _by_name(name, largest, list(parts)) or _by_range(largest, list(parts)):
            parts[part] = name
    if len(parts) < len(columns) or "year" not in parts or not parts.keys() & {"quarter", "month", "week", "day"}:
        raise OgiveError(
            f"data.time=[{listing(columns)}] must be a year of four digits, then a quarter, month or ISO week, and on "
            "to day, hour and minute. For a date with its hour, use data.time and data.hour."
        )
    return parts


def join(table: files.Table, parts: dict[Part, str]) -> pl.Series:
    """Returns the dates or times that the parts' columns spell, and refuses a row that spells none."""
    values = pl.DataFrame(
        {part: _numbers(table, table.require(name, "data.time"), part) for part, name in parts.items()}
    )
    stamp = _date(parts)
    time_of_day: dict[str, Any] = {f"{part}s": pl.col(part) for part in ("hour", "minute", "second") if part in parts}
    if time_of_day:
        stamp = stamp.cast(pl.Datetime("us")) + pl.duration(**time_of_day)
    stamps = values.select(stamp).to_series()

    is_complete = values.select(pl.all_horizontal(pl.all().is_not_null())).to_series()
    if len(wrong_rows := (stamps.is_null() & is_complete).arg_true()):
        row = wrong_rows[0]
        cells = listing(f"{part} {value}" for part, value in values.row(row, named=True).items())
        advice = " Weeks are ISO weeks; for others, give each one's first day as a date." if "week" in parts else ""
        raise OgiveError(f"{table.where(row)} of {table.name} is no time: {cells}. Correct it.{advice}")
    return stamps


def split(stamps: pl.Series, parts: dict[Part, str]) -> list[pl.Series]:
    """Returns the parts' columns for those stamps, which is the reverse of `join`."""
    methods: dict[Part, str] = {}  # of Polars, where the part's name is not the one
    if "week" in parts:
        methods = {"year": "iso_year", "day": "weekday"}
    elif "month" not in parts:
        methods = {"day": "ordinal_day"}
    return [getattr(stamps.dt, methods.get(part, part))().cast(pl.Int64).alias(name) for part, name in parts.items()]


def _by_name(name: str, largest: float, taken: list[Part]) -> Part | None:
    """Returns the first free part that the name suggests, and whose range the values exceed by one at most."""
    for part, start in _NAME_STARTS.items():
        if part not in taken and largest <= _LARGEST[part] + 1 and re.match(rf"(?i)(\w+_)?({start})", name):
            return part
    return None


def _by_range(largest: float, taken: list[Part]) -> Part | None:
    """Returns the coarsest part that can follow those `taken` and hold the values."""
    if not largest:  # a column with no numbers holds the names of months
        return "month"
    start = _COARSE_TO_FINE.index(taken[-1] if taken else "year") + 1
    if len(taken) > 1:
        finer = _COARSE_TO_FINE[max(start, _COARSE_TO_FINE.index("day")) :]
        return next((part for part in finer if largest <= _LARGEST[part]), None)
    # Next to the year, only a full range says which part it is: 13 periods are no weeks. Most years lack week 53.
    for part in _COARSE_TO_FINE[start:]:
        if 0 <= _LARGEST[part] - largest <= (1 if part == "week" else 0):
            return part
    return None


def _date(parts: dict[Part, str]) -> pl.Expr:
    """Returns an expression for the date, from columns that are named after their parts."""
    day = pl.col("day") if "day" in parts else pl.lit(1)
    if "week" in parts:
        return pl.format("{}-{}-{}", "year", "week", day).str.to_date("%G-%V-%u", strict=False)
    if "day" in parts and not parts.keys() & {"month", "quarter"}:
        return pl.format("{}-{}", "year", day).str.to_date("%Y-%j", strict=False)
    month = pl.col("month") if "month" in parts else pl.col("quarter") * 3 - 2
    return pl.format("{}-{}-{}", "year", month, day).str.to_date("%Y-%m-%d", strict=False)


def _numbers(table: files.Table, name: str, part: Part) -> pl.Series:
    """Reads a part's column as whole numbers. Months may have names, and quarters and weeks a prefix such as Q."""
    texts = table.column(name, "text")
    numbers = texts.str.extract(r"(?i)^(?:[a-z]{1,7} ?)?(\d+)$").cast(pl.Int64, strict=False)
    if part == "month" and numbers.null_count() > texts.null_count():
        numbers = numbers.fill_null(files.read_months(texts))
    values = numbers.cast(pl.Float64).to_numpy()
    is_unread = np.isnan(values) & texts.is_not_null().to_numpy()
    rule = f"must hold the {part}, as a whole number up to {_LARGEST[part]}"
    refuse(table, name, values, is_unread | (values > _LARGEST[part]), rule, "Correct it.")
    return numbers

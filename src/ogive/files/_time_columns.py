"""A column as times: the order of its day and month, and numbers that stand for dates."""

import re
from typing import cast

import polars as pl

from ogive.core import OgiveError
from ogive.files import _text, _times
from ogive.files._cells import Cells
from ogive.files._context import sample
from ogive.files._number_columns import to_numbers
from ogive.system import console

_DESCRIBE = "otherwise correct it, or describe the dates with data.date_format, as in %d/%m/%Y"
_DATE_CODES = (
    "0001-01-01",
    "1753-01-01",
    "1899-12-30",
    "1899-12-31",
    "1900-01-01",
    "2099-12-31",
    "2262-04-11",
    "2999-12-31",
)
_PER_YEAR = {"d": 365, "ms": 365 * 864e5, "us": 365 * 864e8, "ns": 365 * 864e11}
_DATE_NAME = re.compile(r"(?i)(?<![a-z])(date|datum|fecha|datetime|timestamp)(?![a-z])")


def to_times(cells: Cells) -> pl.Series:
    """Dates, times, or whole numbers that count steps."""
    times, form = _to_times(cells), cells.context.options.date_format
    if form and times.count() and not (times.dtype.is_temporal() or cells.context.old_habits):
        first = _text.as_text(cells.values.drop_nulls())[0]
        raise OgiveError(
            f'data.date_format={form} does not fit {cells.title}, which begins with "{first}". Correct it, or leave it '
            "out."
        )
    return without_codes(cells, times)


def without_codes(cells: Cells, times: pl.Series) -> pl.Series:
    """Less the dates of data.na_values, however either is spelled. A customary code that is not listed is named."""
    if not (times.dtype.is_temporal() and times.count()):
        return times
    for code in cells.context.text_codes:
        found = list(readings(pl.Series([code]), None).values())
        if found[0][0] is not None and all(other.equals(found[0]) for other in found):
            own = (
                times.dt.date()
                if found[0].dtype == pl.Date
                else times.cast(pl.Datetime("us"))
                if times.dtype == pl.Date
                else times
            )
            times = times.set((own.dt.epoch("us") == found[0].dt.epoch("us")[0]).fill_null(False), None)
    ticks, per_year = times.cast(pl.Int64), _PER_YEAR[getattr(times.dtype, "time_unit", "d")]
    if -69 * per_year < cast(int, ticks.min()) and cast(int, ticks.max()) < 129 * per_year:  # no code lies between
        return times
    for day in (
        times.gather([times.arg_min() or 0, times.arg_max() or 0]).dt.date().drop_nulls().unique().cast(pl.String)
    ):
        if day.startswith("9999") or (
            day in _DATE_CODES
            and (times.dt.year() - int(day[:4])).abs().is_between(1, 10).sum() == 0
            and times.n_unique() > 9
        ):
            console.warn(
                f"{day} in {cells.title} looks like a code for no date. If it is one, add data.na_values=[{day}]."
            )
    return times


def _to_times(cells: Cells) -> pl.Series:
    if cells.values.dtype != pl.String:
        return _from_numbers(cells)
    if cells.values.head(20).str.contains(r"^\s|\s$").any():
        cells = Cells(cells.context, cells.name, _text.stripped(cells.values))
    if _fits_format(cells):
        return _from_written(cells)
    if cells.plain is not None:
        return _from_numbers(cells)
    iso = _times.read_iso(cells.values, cells.values.drop_nulls()[0])
    return _from_written(cells) if iso is None else iso


def are_day_numbers(cells: Cells, numbers: pl.Series) -> bool:
    """Whether a column is named as dates, and holds a spreadsheet's day numbers for the years 1954 to 2091."""
    return bool(_DATE_NAME.search(cells.name) and numbers.count() and numbers.is_between(20_000, 70_000).all())


def are_formatted(cells: Cells, numbers: pl.Series) -> bool:
    """Whether digits are dates by data.date_format: all of them fit, and the column is named so or they are long."""
    form = cells.context.options.date_format
    if not (form and re.fullmatch(r"(%\w){2,}", form) and numbers.count()):
        return False
    digits = _text.as_text(sample(cells.values))
    is_likely = _DATE_NAME.search(cells.name) or (len(digits) > 20 and (digits.str.len_bytes() >= 5).all())
    return bool(is_likely) and not _times.read_format(digits, form).has_nulls()


def readings(cells: pl.Series, form: str | None) -> dict[str, pl.Series]:
    """As `read_times`, but by the user's format where it fits. Failing that, its order of day and month holds."""
    if form is None:
        return _times.read_times(cells)
    formatted, order = _times.read_format(cells, form), _times.order_of(form)
    if formatted.has_nulls():
        others = _times.read_times(cells, order)
        if max(times.count() for times in others.values()) > formatted.count():
            return others
    return {order or "": formatted}


def _format(cells: Cells) -> str | None:
    """data.date_format, or else the format that the model was fitted with, if it fits every cell."""
    if given := cells.context.options.date_format:
        return given
    known = cells.habit("time") or ""
    is_format = "%" in known or known == "excel"
    return known if is_format and not _times.read_format(cells.distinct, known).has_nulls() else None


def _fits_format(cells: Cells) -> bool:
    form = _format(cells)
    return form is not None and _times.read_format(sample(cells.values), form).count() > 0


def _from_numbers(cells: Cells) -> pl.Series:
    """Digits that spell dates, as 20240131 does; otherwise whole numbers."""
    numbers = to_numbers(cells)
    if not numbers.count():
        return cells.nulls(pl.Date)
    some = Cells(cells.context, cells.name, _text.as_text(sample(numbers)))
    is_dated = _fits_format(some)
    if not is_dated and (numbers.cast(pl.Float64) >= 180_001).all():
        dated = max(times.count() for times in _times.read_times(some.values).values())
        is_dated = dated >= (0.9 if len(some.values[0]) >= 8 else 1) * len(some.values)
    if not is_dated and numbers.dtype.is_integer():
        return numbers.cast(pl.Int64, wrap_numerical=True)
    digits = Cells(cells.context, cells.name, _text.as_text(numbers))
    if is_dated:
        return _from_written(digits)
    return digits.spread(digits.distinct.cast(pl.Int64, strict=False), "a date or a whole number of steps", _DESCRIBE)


def _from_written(cells: Cells) -> pl.Series:
    if cells.distinct.is_empty():
        return cells.nulls(pl.Date)
    form = _format(cells)
    by_order = readings(cells.distinct, form)
    order, times = next(iter(by_order.items()))
    doubtful = pl.concat([times.ne_missing(other).arg_true() for other in by_order.values()])
    if len(doubtful):
        order = _settle_order(cells, list(by_order), cells.distinct[doubtful[0]])
    if form and _fits_format(cells):
        cells.remember("time", form)
    elif order and (len(by_order) == 1 or len(doubtful)):
        cells.remember("time", order)
    has_zone = getattr(times.dtype, "time_zone", None)
    otherwise = "otherwise give it as a time with an offset from UTC, as in the other rows" if has_zone else _DESCRIBE
    return cells.spread(by_order[order], "a date", otherwise)


def _settle_order(cells: Cells, orders: list[str], example: str) -> str:
    known = cells.habit("time") or ""
    for order in (cells.context.file_order, known, _times.order_of(known)):
        if order in orders:
            return order
    choices = " or ".join(f"data.date_format={_times.format_for(example, order)} ({order})" for order in orders)
    raise OgiveError(
        f"{cells.title} is ambiguous: {cells.located(example)} is a date in more than one order. Add {choices}."
    )

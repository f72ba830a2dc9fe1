"""A column as numbers: its decimal mark, its unit, and its codes for a missing value."""

import polars as pl

from ogive.core import OgiveError
from ogive.files import _numbers, _text
from ogive.files._cells import Cells, listed
from ogive.files._raw import shown
from ogive.system import console

_HIGH_CODES = frozenset([999, 999.9, 9999, 9999.9, 99999, 999999, 9999999])
_LOW_CODES = frozenset([-99, -99.9, -99.99, -200, -999.25, -999.99, -32767, -32768, *(-code for code in _HIGH_CODES)])


def to_numbers(cells: Cells) -> pl.Series:
    """Numbers from text or from a stored type, with null for the codes of data.na_values."""
    numbers = _from_text(cells) if cells.values.dtype == pl.String else _from_stored(cells.values)
    for code in cells.context.number_codes:
        is_code = numbers == (code if numbers.dtype.is_float() else pl.Series([code]))
        numbers = numbers.set(is_code.fill_null(False), None) if is_code.any() else numbers
    return numbers


def _from_stored(values: pl.Series) -> pl.Series:
    dtype = values.dtype
    if dtype.is_float():
        return _text.without_nan(values if dtype in (pl.Float32, pl.Float64) else values.cast(pl.Float32))
    if isinstance(dtype, pl.Duration):
        return values.to_physical() / {"ms": 1e3, "us": 1e6, "ns": 1e9}[dtype.time_unit]
    if dtype == pl.Time:
        return values.to_physical() / 3.6e12
    if dtype == pl.Boolean:
        return values.cast(pl.Int64)
    return values.cast(pl.Float64) if dtype.is_decimal() or dtype == pl.Int128 else values


def _from_text(cells: Cells) -> pl.Series:
    if cells.plain is not None:
        numbers, rest = cells.plain
        if not (numbers.dtype.is_float() and _point_is_in_doubt(cells)):
            _warn_of_errors(cells, rest)
            cells.remember("number", ". " if numbers.dtype.is_float() else f"{cells.context.options.decimal or '?'} ")
            return numbers
    _warn_of_errors(cells, cells.spellings["written"])
    return cells.nulls(pl.Float64) if cells.distinct.is_empty() else _from_written(cells)


def _point_is_in_doubt(cells: Cells) -> bool:
    """Whether every point could set off thousands, as in 1.234."""
    if not cells.context.source.untyped and cells.context.options.decimal != ",":
        return False
    parts = (cells.values.head(20), cells.values)
    return not any(part.str.contains(r"\.(?:[0-9]{0,2}|[0-9]{4,})$|^-?0?\.").any() for part in parts)


def _from_written(cells: Cells) -> pl.Series:
    distinct, otherwise = cells.distinct, f"if the column holds categories, add data.categorical={listed(cells.name)}"
    readings = _numbers.read_numbers(distinct)
    if readings.count() < len(distinct) and (hours := _numbers.read_hours(distinct)).count() > readings.count():
        return cells.spread(hours, "a time of day", otherwise)
    mark = readings.evident_mark()
    if len(doubtful := readings.disagreements()):
        mark = cells.context.options.decimal or mark or _settle_mark(cells, distinct[doubtful[0]])
    unit = _settle_unit(cells, readings.units)
    numbers = readings.by_mark[mark or "."].set(~readings.units.is_in(["", unit]), None)
    cells.remember("number", f"{mark or '?'} {unit}")
    if not distinct.str.contains(f"(?i)[{mark or '.'}∞]|[0-9]e|inf|[0-9]{{16}}").any():
        numbers = numbers.cast(pl.Int64, strict=False)
    return cells.spread(numbers, "numeric", otherwise)


def _settle_mark(cells: Cells, example: str) -> str:
    """The decimal mark of a column that is all like 1,234 or all like 1.234."""
    shown_by_file, separator = cells.context.file_mark, cells.context.source.separator
    known = (cells.habit("number") or "")[:1]
    known = known if known in (".", ",") else ""
    if "." in example and separator != ";":
        if shown_by_file != "," and (known != "," or separator in (",", None)):
            return "."
        shown_by_file = None
    if mark := shown_by_file or known:
        return mark
    raise OgiveError(
        f"{cells.title} is ambiguous: in {cells.located(example)} the mark may set off thousands or decimals. "
        "Name the decimal mark: data.decimal=point or data.decimal=comma."
    )


def _settle_unit(cells: Cells, units: pl.Series) -> str:
    """The one unit that may stand beside the numbers. A word counts as a unit only if most numbers have it."""
    unit = str(units.filter(units != "").mode().sort().first() or "")
    is_word = any(letter.isalpha() for letter in unit)
    known = cells.habit("number")
    if known is not None and (is_word or known[2:]):
        return known[2:]
    return "" if is_word and (units == unit).sum() <= len(units) / 2 else unit


def _warn_of_errors(cells: Cells, written: pl.Series) -> None:
    if len(written) and len(errors := written.filter(written.str.contains(_text.SPREADSHEET_ERROR))):
        console.warn(f"{cells.title} holds spreadsheet errors such as {shown(errors.min())}; they count as missing.")


def warn_of_codes(cells: Cells, numbers: pl.Series) -> None:
    """Point out a customary code for a missing value, such as -999, that lies far from the other values."""
    if len(numbers) < 4:
        return
    for extreme, codes in ((pl.Series.min, _LOW_CODES), (pl.Series.max, _HIGH_CODES)):
        value = extreme(numbers)
        if not isinstance(value, int | float) or (code := round(value, 2)) not in codes - cells.context.codes_warned_of:
            continue
        others = numbers.filter(numbers != value)
        nearest = extreme(others)
        if isinstance(nearest, int | float) and nearest / code < 0.4 and others.n_unique() > 2:
            cells.context.codes_warned_of.add(code)
            console.warn(
                f"{code:.10g} in {cells.title} looks like a missing-value code: it lies far from the other values. "
                f"If it is one, add data.na_values=[{code:.10g}]."
            )

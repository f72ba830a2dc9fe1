"""Cells as text: one spelling for each level, and the spellings of a missing value."""

import math
import re
import unicodedata
from collections.abc import Collection

import polars as pl

SPREADSHEET_ERROR = r"#(?:DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!|WERT!|ZAHL!)"
# Among numbers or times. Python and Polars both read this pattern.
MISSING = (
    r"(?i:|[-+]?nan|na|nat|n/a|n\.a\.?|n/d|null|none|nil|missing|<na>|\\N|\(null\)|\(blank\)|#n/?a|#nv|k\.a\.|"
    rf"[-\u2013\u2014]+|\*+|\?+|\.{{1,3}}|\u2026|:|0000-00-00(?: 00:00:00)?|{SPREADSHEET_ERROR})"
)
# Among words, where "None", "-" and "?" may well be levels.
_MISSING_LEVELS = frozenset(["", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>", "\\N"])
_PADDING = " \t\n\r\x0b\x0c\0\xa0\u2007\u2009\u202f\u3000\u200b\ufeff"
_WHOLE = r"-?(?:0|[1-9][0-9]*)\.0+"
_IRREGULAR = rf"[^ -~]|^[ =]| $|^(?:{_WHOLE}|(?i:true|false))$"


def stripped(cells: pl.Series) -> pl.Series:
    return cells.str.strip_chars(_PADDING)


def without_missing(cells: pl.Series, codes: Collection[str]) -> pl.Series:
    """Strip cells that should be numbers or times, and make each spelling of a missing value null."""
    cell = pl.first().str.strip_chars(_PADDING)
    is_missing = cell.str.contains(f"^{MISSING}$")
    if codes:
        is_missing |= cell.is_in(list(codes))
    return cells.to_frame().select(pl.when(~is_missing).then(cell)).to_series()


def without_nan(numbers: pl.Series) -> pl.Series:
    """Make each NaN null. A sum shows whether there is any, and on a short column costs far less than `is_nan`."""
    may_have_nan = numbers.dtype.is_float() and math.isnan(numbers.sum())
    return numbers.fill_nan(None) if may_have_nan else numbers


def as_text(values: pl.Series) -> pl.Series:
    """Typed values as a text file would hold them."""
    if values.dtype.is_float() or values.dtype.is_decimal():
        floats = values if values.dtype.is_float() else values.cast(pl.Float64)
        whole = floats.cast(pl.Int64, strict=False)
        return whole.cast(pl.String).zip_with((whole == floats).fill_null(False), floats.fill_nan(None).cast(pl.String))
    if isinstance(values.dtype, pl.Datetime):
        return values.dt.to_string("%Y-%m-%d %H:%M:%S%.f" + ("%:z" if values.dtype.time_zone else ""))
    if isinstance(values.dtype, pl.Duration):
        return values.dt.to_string("iso")
    if values.dtype.is_nested() or values.dtype == pl.Object:
        return pl.Series(values.name, [None if item is None else str(item) for item in values.to_list()], pl.String)
    if values.dtype == pl.Binary:
        decoded = [None if item is None else item.decode(errors="replace") for item in values]
        return pl.Series(values.name, decoded, pl.String)
    return values.cast(pl.String)


def to_levels(cells: pl.Series, codes: Collection[str], na_is_level: bool) -> tuple[pl.Series, bool]:
    """Spell each level one way, and say whether "NA" is a level: by default it is, among codes such as "EU"."""
    distinct = suspects = cells
    if len(cells) > 100:
        suspects = suspect_levels(distinct := cells.unique(), codes)
    spelling = {cell: _level(cell) for cell in suspects.to_list() if cell is not None}
    if not na_is_level:
        na_is_level = "NA" in spelling.values() and _are_codes(distinct)
    missing = {*_MISSING_LEVELS, *codes, *([] if na_is_level else ["NA"])}
    changes = {cell: None if level in missing else level for cell, level in spelling.items()}
    changes = {cell: level for cell, level in changes.items() if level != cell}
    return (cells.replace(changes) if changes else cells), na_is_level


def suspect_levels(cells: pl.Series, codes: Collection[str]) -> pl.Series:
    """Those that `to_levels` might change."""
    return cells.filter(cells.str.contains(_IRREGULAR) | cells.is_in([*_MISSING_LEVELS, "NA", *codes]))


def is_own_level(cell: str, codes: Collection[str]) -> bool:
    """Whether `to_levels` leaves it as it is, whatever the other cells."""
    return cell != "NA" and cell not in _MISSING_LEVELS and cell not in codes and _level(cell) == cell


def _level(cell: str) -> str:
    level = unicodedata.normalize("NFC", cell.strip(_PADDING))
    if len(level) > 2 and level.startswith('="') and level.endswith('"'):  # how exports keep Excel off an id's zeros
        level = level[2:-1]
    if level.lower() in ("true", "false"):
        return level.lower()
    return level.partition(".")[0] if re.fullmatch(_WHOLE, level) else level


def _are_codes(distinct: pl.Series) -> bool:
    others = without_missing(distinct, ()).drop_nulls()
    return len(others) > 0 and bool(others.str.contains("^[A-Z]{2,5}$").all())

"""Giving a column the kind that is asked for, or the one that it seems to have."""

import polars as pl

from ogive.core import OgiveError
from ogive.files import _numbers, _text, _times
from ogive.files._cells import Cells, listed
from ogive.files._context import sample
from ogive.files._number_columns import to_numbers, warn_of_codes
from ogive.files._options import Kind
from ogive.files._raw import shown
from ogive.files._time_columns import are_day_numbers, are_formatted, readings, to_times, without_codes
from ogive.system import console

_MOST = 0.8  # past this share of numbers or dates, the other cells are faults
# A scale such as "<1", "2"... ">20" has this share of words at least, few levels, and several rows for each.
_WORDS_IN_SCALE, _MOST_LEVELS_IN_SCALE, _ROWS_PER_LEVEL = 0.1, 100, 5
_OPEN_END = r"(?i) (?:plus|more|less|over|under|up)$"  # as in "50 plus", which is no unit
_IDENTIFIER = r"^\s*(?:0[0-9]+|[0-9]{19,})\s*$"


def read_column(cells: Cells, kind: Kind | None) -> pl.Series:
    values, dtype = cells.values, cells.values.dtype
    if dtype.is_nested() and kind != "text":
        raise OgiveError(f"{cells.title} holds lists or records. Leave it out with data.drop={listed(cells.name)}.")
    if dtype in (pl.Date, pl.Datetime) and kind in ("time", None):
        return without_codes(cells, values)
    if values.null_count() == len(values):
        return cells.nulls(pl.String if kind == "text" else pl.Date if kind == "time" else pl.Float64)
    if kind == "text" or (kind is None and dtype in (pl.Categorical, pl.Enum)):
        return _to_levels(cells)
    if dtype in (pl.Date, pl.Datetime):
        raise OgiveError(f"{cells.title} holds dates, and numbers are needed.")
    if not (dtype == pl.String or dtype.is_numeric() or dtype in (pl.Boolean, pl.Duration, pl.Time)):
        return read_column(Cells(cells.context, cells.name, _text.as_text(values)), kind)

    settled = kind or (_infer(cells) if dtype == pl.String else "number")
    if settled != "number":
        return _to_levels(cells) if settled == "text" else to_times(cells)
    numbers = to_numbers(cells)
    if kind is None and are_formatted(cells, numbers):
        return to_times(cells)
    if kind is None and are_day_numbers(cells, numbers):
        if cells.context.options.date_format == "excel":
            return to_times(cells)
        console.warn(f"{cells.title} seems to hold a spreadsheet's day numbers. If so, add data.date_format=excel.")
    warn_of_codes(cells, numbers)
    return numbers


def _to_levels(cells: Cells) -> pl.Series:
    texts = cells.values if cells.values.dtype == pl.String else _text.as_text(cells.values)
    if cells.values.dtype.is_numeric() and not cells.context.text_codes:
        return texts
    levels, na_is_level = _text.to_levels(texts, cells.context.text_codes, cells.habit("text") == "NA")
    if na_is_level:
        cells.remember("text", "NA")
    return levels


def _infer(cells: Cells) -> Kind:
    """The kind of a column of text, from a sample. Converting the whole column then reports any fault."""
    if cells.plain is not None:
        numbers = cells.plain[0]
        is_whole = numbers.dtype.is_integer() or (numbers == numbers.floor()).all()
        return "text" if is_whole and cells.values.str.contains(_IDENTIFIER).any() else "number"
    some = _text.without_missing(sample(cells.values), cells.context.text_codes).drop_nulls()
    some = some if len(some) else sample(cells.distinct)
    if some.is_empty():
        return "number"
    if not some.str.contains(r"\d").any():
        is_flag = "(?i)^(?:true|false)$"
        return "number" if some.str.contains(is_flag).all() and cells.distinct.str.contains(is_flag).all() else "text"
    numeric, form = _numbers.read_numbers(some).count(), cells.context.options.date_format
    if numeric < len(some):
        dated = 0
        if form or some.str.contains(_times.MAYBE_TIME).any():
            dated = max(times.count() for times in readings(some, form).values())
        hours = _numbers.read_hours(some).count()
        if hours > dated and hours >= _MOST * len(some):
            return "number"
        if dated > numeric and dated >= _MOST * len(some):
            return "time"
        if dated > numeric and dated >= len(some) / 2:
            console.warn(f"{cells.title} mixes dates with other text, and is read as categories.")
            return "text"
    return _numbers_or_levels(cells, some) if numeric else "text"


def _numbers_or_levels(cells: Cells, some: pl.Series) -> Kind:
    """Numbers with stray words are numbers, and so an error. Codes and scales that hold some numbers are levels."""
    has_fractions = some.str.contains(r"^-?[0-9]*[.,][0-9]*[1-9]").any()
    if not has_fractions and cells.values.str.contains(_IDENTIFIER).any():
        return "text"
    numbers, words = _numbers_and_words(some)
    share, may_be_scale = len(numbers) / len(some), False
    if some.n_unique() <= _MOST_LEVELS_IN_SCALE and len(cells.distinct) <= _MOST_LEVELS_IN_SCALE:
        numbers, words = _numbers_and_words(cells.distinct)
        is_word = cells.by_row(cells.distinct.is_in(words.to_list())).drop_nulls()
        may_be_scale = is_word.sum() / len(is_word) >= _WORDS_IN_SCALE
        if may_be_scale and len(is_word) >= _ROWS_PER_LEVEL * len(cells.distinct):
            return "text"
    has_bands = may_be_scale and not has_fractions and words.str.contains("[0-9]").all()  # "50plus" is no stray word
    if not has_bands and words.n_unique() <= numbers.n_unique() and share >= (0.5 if words.n_unique() <= 3 else _MOST):
        return "number"
    if share >= 0.3 or numbers.n_unique() > words.n_unique():
        console.warn(
            f"{cells.title} mixes numbers with text such as {shown(words[0])}, and is read as categories. "
            f"If that is right, add data.categorical={listed(cells.name)}; "
            f"if the text means missing, add data.na_values={listed(words[0])}."
        )
    return "text"


def _numbers_and_words(cells: pl.Series) -> tuple[pl.Series, pl.Series]:
    read = _numbers.read_numbers(cells)
    is_number = read.by_mark["."].is_not_null() | read.by_mark[","].is_not_null()
    is_number &= read.units.is_in(["", read.units.filter(read.units != "").mode().sort().first()])
    is_number &= ~cells.str.contains(_OPEN_END)
    return cells.filter(is_number), cells.filter(~is_number)

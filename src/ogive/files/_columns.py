"""Giving one column its type. What the column leaves open is settled by the options, the file, or a model's habits."""

import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property

import polars as pl

from ogive import _console
from ogive._errors import OgiveError
from ogive.files import _numbers, _text, _times
from ogive.files._options import Kind, ReadOptions
from ogive.files._source import Source, loose_name, shown

_SAMPLE = 500
_NEIGHBOURS = 100


class Context:
    """What the columns of one source share."""

    def __init__(self, source: Source, options: ReadOptions, habits: Mapping[str, str]) -> None:
        self.source, self.options = source, options
        self.old_habits = {loose_name(name): habit for name, habit in habits.items()}
        self.habits: dict[str, str] = {}
        self.codes_warned_of: set[float] = set()
        self.text_codes = {str(code).strip() for code in options.na_values}
        self.number_codes: list[float] = []
        for code in list(self.text_codes):
            with suppress(ValueError):
                self.number_codes.append(float(code.replace(",", ".")))
                self.text_codes.add(code.removesuffix(".0"))

    @cached_property
    def _samples(self) -> list[pl.Series]:
        """Some cells of each column of a text file."""
        if self.source.separator is None:
            return []
        columns = (self.source.fetch(place) for place in range(min(len(self.source.columns), _NEIGHBOURS)))
        return [_text.without_missing(_sample(column), self.text_codes).drop_nulls() for column in columns]

    @cached_property
    def file_mark(self) -> str | None:
        """The decimal mark that the file's columns show, if they agree."""
        readings = [(_numbers.read_numbers(cells), len(cells)) for cells in self._samples]
        return _only({numbers.evident_mark() for numbers, count in readings if numbers.count() == count})

    @cached_property
    def file_order(self) -> str | None:
        """The order of day and month that the file's columns show, if they agree."""
        dated = [cells for cells in self._samples if cells.str.contains("[-/].*[-/]").any()]
        return _only({_only(set(_times.read_times(cells))) for cells in dated})


def _only(found: set[str | None] | set[str]) -> str | None:
    choices = [choice for choice in found if choice]
    return choices[0] if len(choices) == 1 else None


def _sample(cells: pl.Series) -> pl.Series:
    present = cells.drop_nulls()
    return present.gather_every(1 + len(present) // _SAMPLE) if len(present) > _SAMPLE else present


class Column:
    """One column of a source. A habit is "number MARK UNIT", "time ORDER" or "text NA"."""

    def __init__(self, context: Context, place: int) -> None:
        self.context, self.source, self.options = context, context.source, context.options
        self.name = self.source.columns[place]
        self.title = f"column {shown(self.name)} of {self.source.name}"
        self.values = self.source.fetch(place)

    def read(self, kind: Kind | None) -> pl.Series:
        dtype = self.values.dtype
        if dtype.is_nested() and kind != "text":
            raise OgiveError(f"{self.title} holds lists or records. Leave it out with data.drop={self._listed}.")
        if self.values.null_count() == len(self.values):
            return self._all_missing(kind)
        if kind == "text" or (kind is None and dtype in (pl.Categorical, pl.Enum)):
            return self._levels()
        if dtype in (pl.Date, pl.Datetime):
            if kind == "number":
                raise OgiveError(f"{self.title} holds dates, such as {self.values.drop_nulls()[0]}, and not numbers.")
            return self.values
        if dtype.is_numeric() or dtype in (pl.Boolean, pl.Duration, pl.Time):
            numbers = self._without_codes(_typed_numbers(self.values))
            return self._numbers_as_times(numbers) if kind == "time" else self._checked(numbers)
        if dtype != pl.String:
            self.values = _text.as_text(self.values)
        return self._infer() if kind is None else self._numbers() if kind == "number" else self._times()

    def _all_missing(self, kind: Kind | None) -> pl.Series:
        stored = self.values.dtype
        if kind in ("time", None) and stored in (pl.Date, pl.Datetime):
            return self.values.clear(len(self.values))
        dtype = pl.String if kind == "text" else pl.Date if kind == "time" else pl.Float64
        return pl.Series(dtype=dtype).clear(len(self.values))

    def _infer(self) -> pl.Series:
        plain = self._plain_numbers
        if plain is not None:
            is_whole = plain.dtype.is_integer() or (plain == plain.floor()).all()
            return self._levels() if is_whole and self._has_identifiers() else self._numbers()
        sample = _text.without_missing(_sample(self.values), self.context.text_codes).drop_nulls()
        if sample.is_empty():
            sample = _sample(self._cells)
        if sample.is_empty():
            return self._all_missing(None)
        if not sample.str.contains(r"(?i)\d|^(?:true|false)$").any():
            return self._levels()
        numbers = _numbers.read_numbers(sample)
        share = numbers.count() / len(sample)
        if share < 1 and (self.options.date_format or sample.str.contains(_times.MAYBE_TIME).any()):
            dated = max(times.count() for times in self._time_readings(sample).values()) / len(sample)
            hours = _numbers.read_hours(sample).count() / len(sample)
            if hours > dated and hours >= 0.8:
                return self._numbers()
            if dated >= 0.8 and dated > share:
                return self._times()
            if dated >= 0.5 and dated > share:
                _console.warn(f"{self.title} mixes dates with other text, and is read as categories.")
                return self._levels()
        elif share < 1 and _numbers.read_hours(sample).count() >= 0.8 * len(sample):
            return self._numbers()
        return self._numbers_or_levels(sample, numbers)

    def _numbers_or_levels(self, sample: pl.Series, numbers: _numbers.Readings) -> pl.Series:
        """Numbers with a few stray words are an error. Codes, of which some are digits alone, are categories."""
        if self._has_identifiers():
            return self._levels()
        is_number = numbers.by_mark["."].is_not_null() | numbers.by_mark[","].is_not_null()
        is_number &= numbers.units == numbers.units.mode().sort()[0]
        share, words = is_number.sum() / len(sample), sample.filter(~is_number)
        if share >= 0.8 or (share >= 0.5 and words.n_unique() <= min(3, sample.filter(is_number).n_unique())):
            return self._numbers()
        if len(words) and (numbers.count() >= 0.3 * len(sample) or words.n_unique() < sample.n_unique() / 2):
            _console.warn(
                f"{self.title} mixes numbers with text such as {shown(words[0])}, and is read as categories. "
                f"If that text means missing, add data.na_values=[{_quoted(words[0])}]."
            )
        return self._levels()

    def _has_identifiers(self) -> bool:
        found = self.values.filter(self.values.str.contains(_numbers.IDENTIFIER))
        return len(found) > 0 and not self.values.str.contains(r"^\s*-?[0-9]*[.,][0-9]*[1-9]").any()

    def _levels(self) -> pl.Series:
        cells = self.values if self.values.dtype == pl.String else _text.as_text(self.values)
        if self.values.dtype.is_numeric() and not self.context.text_codes:
            return cells
        known = self._habit("text")
        levels, na_is_level = _text.to_levels(cells, self.context.text_codes, True if known == "NA" else None)
        if na_is_level:
            self.context.habits[self.name] = "text NA"
        return levels

    @cached_property
    def _cells(self) -> pl.Series:
        """The distinct cells that are not missing, stripped, in order of appearance."""
        return self._spellings["cell"].drop_nulls()

    @cached_property
    def _spellings(self) -> pl.DataFrame:
        written = self.values.unique(maintain_order=True).drop_nulls()
        return pl.DataFrame({"written": written, "cell": _text.without_missing(written, self.context.text_codes)})

    def _spread(self, read: pl.Series) -> pl.Series:
        """From one value for each of `_cells` to one for each row."""
        written = self._spellings.drop_nulls()["written"]
        if len(written) == len(self.values):
            return read
        return self.values.replace_strict(written, read, default=None, return_dtype=read.dtype)

    @cached_property
    def _plain_numbers(self) -> pl.Series | None:
        """The quick way, for a column of nothing but numbers as programs write them, and missing values."""
        head = self.values.head(20)
        if head.cast(pl.Float64, strict=False).count() < head.count() / 2:
            return None
        is_whole = head.cast(pl.Int64, strict=False).count() == head.cast(pl.Float64, strict=False).count()
        for dtype in (pl.Int64, pl.Float64) if is_whole else (pl.Float64,):
            numbers = self.values.cast(dtype, strict=False)
            if numbers.null_count() == self.values.null_count():
                return numbers.fill_nan(None) if dtype == pl.Float64 else numbers
            rest = self.values.filter(numbers.is_null() & self.values.is_not_null())
            if not _text.without_missing(rest.head(100), self.context.text_codes).count():
                rest = rest.unique()
                if not _text.without_missing(rest, self.context.text_codes).count():
                    self._warn_of_errors(rest)
                    return numbers.fill_nan(None) if dtype == pl.Float64 else numbers
        return None

    def _numbers(self) -> pl.Series:
        numbers = self._plain_numbers
        if numbers is None or (numbers.dtype.is_float() and self._point_is_in_doubt()):
            numbers = self._written_numbers()
        else:
            self.context.habits[self.name] = "number . " if numbers.dtype.is_float() else "number ? "
        return self._checked(self._without_codes(numbers))

    def _point_is_in_doubt(self) -> bool:
        if self.source.separator is None and self.options.decimal != ",":
            return False
        parts = (self.values.head(20), self.values)
        return not any(part.str.contains(r"\.(?:[0-9]{0,2}|[0-9]{4,})$|^-?0?\.").any() for part in parts)

    def _written_numbers(self) -> pl.Series:
        cells = self._cells
        if cells.is_empty():
            return self._all_missing("number")
        self._warn_of_errors(self._spellings["written"])
        readings = _numbers.read_numbers(cells)
        if readings.count() < len(cells) and (hours := _numbers.read_hours(cells)).count() > readings.count():
            return self._complete(hours, "a time of day")
        mark = readings.evident_mark()
        if len(doubtful := readings.disagreements()):
            mark = self.options.decimal or mark or self._settle_mark(cells[doubtful[0]])
        numbers = readings.by_mark[mark or "."]

        # One unit may stand beside the numbers. A word counts as one only if every number has it.
        unit = readings.units.filter(readings.units != "").mode().sort().first() or ""
        known = self._habit("number")
        is_word = any(letter.isalpha() for letter in str(unit))
        if known is not None and (is_word or known[2:]):
            unit = known[2:]
        elif is_word and (readings.units == unit).sum() <= len(cells) / 2:
            unit = ""
        numbers = numbers.set(~readings.units.is_in(["", unit]), None)
        self.context.habits[self.name] = f"number {mark or '?'} {unit!s}"
        if not cells.str.contains(f"(?i)[{mark or '.'}∞]|[0-9]e|inf|[0-9]{{16}}").any():
            numbers = numbers.cast(pl.Int64, strict=False)
        return self._complete(numbers, "numeric")

    def _settle_mark(self, example: str) -> str:
        """The decimal mark of a column that is all like 1,234 or all like 1.234."""
        shown_by_file, separator = self.context.file_mark, self.source.separator
        known = (self._habit("number") or "?")[0].strip("?")
        if "." in example and separator != ";":
            if shown_by_file != "," and (known != "," or separator in (",", None)):
                return "."
            shown_by_file = None
        if mark := shown_by_file or known:
            return mark
        raise OgiveError(
            f"{self.title} is ambiguous: in {shown(example)} ({self._where(example)}) the mark may set off thousands "
            "or decimals. Name the decimal mark: data.decimal=point or data.decimal=comma."
        )

    def _without_codes(self, numbers: pl.Series) -> pl.Series:
        for code in self.context.number_codes:
            is_code = numbers == (code if numbers.dtype.is_float() else pl.Series([code]))
            numbers = numbers.set(is_code.fill_null(False), None) if is_code.any() else numbers
        return numbers

    def _checked(self, numbers: pl.Series) -> pl.Series:
        code = _numbers.likely_code(numbers)
        if code is not None and code not in self.context.codes_warned_of:
            self.context.codes_warned_of.add(code)
            _console.warn(
                f"{code:.10g} in {self.title} looks like a missing-value code: it lies far from the other values. "
                f"If it is one, add data.na_values=[{code:.10g}]."
            )
        return numbers

    def _warn_of_errors(self, cells: pl.Series) -> None:
        if len(errors := cells.filter(cells.str.contains(_text.SPREADSHEET_ERROR))):
            _console.warn(f"{self.title} holds spreadsheet errors such as {shown(errors[0])}; they count as missing.")

    def _numbers_as_times(self, numbers: pl.Series) -> pl.Series:
        """Digits that spell dates, as 20240131 does; otherwise whole numbers, which count steps."""
        self.values = _text.as_text(numbers)
        for stale in ("_cells", "_spellings"):
            self.__dict__.pop(stale, None)
        if not numbers.count():
            return self._all_missing("time")
        if self.options.date_format or (numbers >= 180_001).all():
            dated = max(times.count() for times in self._time_readings(_sample(self.values)).values())
            is_format = self.options.date_format and _times.read_format(self._cells, self.options.date_format).count()
            has_day = (numbers >= 10**7).all()
            if is_format or (dated >= (0.9 if has_day else 1) * len(_sample(self.values))):
                return self._written_times()
        return self._complete(self._cells.cast(pl.Int64, strict=False), "a date or a whole number of steps")

    def _times(self) -> pl.Series:
        padded = _text.stripped(self.values) if self.values.head(20).str.contains(r"^\s|\s$").any() else None
        self.values = self.values if padded is None else padded
        form = self.options.date_format
        has_format = form and _times.read_format(_sample(self.values), form).count()
        if not has_format and self._plain_numbers is not None and self._plain_numbers.count():
            return self._numbers_as_times(self._without_codes(self._plain_numbers))
        iso = None if has_format else _times.read_iso(self.values, self.values.drop_nulls()[0])
        return self._written_times() if iso is None else iso

    def _time_readings(self, cells: pl.Series) -> dict[str, pl.Series]:
        """By data.date_format where it fits. Failing that, its order of day and month still holds."""
        form = self.options.date_format
        if form is None:
            return _times.read_times(cells)
        formatted, order = _times.read_format(cells, form), _times.order_of(form)
        if not formatted.has_nulls():
            return {order or "": formatted}
        readings = _times.read_times(cells, order)
        is_better = max(times.count() for times in readings.values()) > formatted.count()
        return readings if is_better else {order or "": formatted}

    def _written_times(self) -> pl.Series:
        if self._cells.is_empty():
            return self._all_missing("time")
        readings = self._time_readings(self._cells)
        order, times = next(iter(readings.items()))
        differ = [(times != other).fill_null(False) for other in readings.values()]
        if (doubtful := next((rows.arg_true() for rows in differ if rows.any()), None)) is not None:
            order = self._settle_order(list(readings), self._cells[doubtful[0]])
        if order and (len(readings) == 1 or doubtful is not None):
            self.context.habits[self.name] = f"time {order}"
        return self._complete(readings[order], "a date")

    def _settle_order(self, orders: list[str], example: str) -> str:
        sources: list[Callable[[], str | None]] = [lambda: self.context.file_order, lambda: self._habit("time")]
        for source in sources:
            if (order := source()) in orders:
                return str(order)
        choices = " or ".join(f"data.date_format={_times.format_for(example, order)} ({order})" for order in orders)
        raise OgiveError(
            f"{self.title} is ambiguous: {shown(example)} ({self._where(example)}) is a date in more than one order. "
            f"Add {choices}."
        )

    def _complete(self, read: pl.Series, expected: str) -> pl.Series:
        """Spread what was read of `_cells` over the rows, or name the first cell that could not be read."""
        if not read.has_nulls():
            return self._spread(read)
        rows = self._spread(read.is_null()).arg_true()
        value = _text.stripped(self.values.gather(rows[:1]))[0]
        fix = f"If that means missing, add data.na_values=[{_quoted(value)}]"
        if "date" not in expected:
            fix += f"; if the column holds categories, add data.categorical={self._listed}"
        elif isinstance(read.dtype, pl.Datetime) and read.dtype.time_zone and re.search(r"\d:\d\d$", value):
            fix = "Other rows have an offset from UTC; give one in every row or in none"
        else:
            fix += "; otherwise correct it, or describe the dates with data.date_format, as in %d/%m/%Y"
        count = f" ({len(rows):,} such rows)" if len(rows) > 1 else ""
        raise OgiveError(
            f"{self.title} is not {expected}: {self.source.where(rows[0])} holds {shown(value)}{count}. {fix}."
        )

    def _where(self, cell: str) -> str:
        return self.source.where((_text.stripped(self.values) == cell).arg_true()[0])

    def _habit(self, kind: Kind) -> str | None:
        known, _, habit = str(self.context.old_habits.get(loose_name(self.name), "")).partition(" ")
        return habit if known == kind else None

    @property
    def _listed(self) -> str:
        return f"[{_quoted(self.name)}]"


def _quoted(text: str) -> str:
    return json.dumps(text[:60], ensure_ascii=False)


def _typed_numbers(values: pl.Series) -> pl.Series:
    dtype = values.dtype
    if dtype.is_float():
        values = values if dtype in (pl.Float32, pl.Float64) else values.cast(pl.Float32)
        return values.fill_nan(None) if values.is_nan().any() else values
    if isinstance(dtype, pl.Duration):
        return values.to_physical() / {"ms": 1e3, "us": 1e6, "ns": 1e9}[dtype.time_unit]
    if dtype == pl.Time:
        return values.to_physical() / 3.6e12
    if dtype == pl.Boolean:
        return values.cast(pl.Int64)
    return values.cast(pl.Float64) if dtype.is_decimal() or dtype == pl.Int128 else values

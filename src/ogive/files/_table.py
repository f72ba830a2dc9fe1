"""A table whose columns get their types one at a time, when they are asked for."""

import copy
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import polars as pl

from ogive.core import OgiveError, suggestion
from ogive.files._cells import Cells
from ogive.files._columns import read_column
from ogive.files._context import Context
from ogive.files._options import Kind, ReadOptions
from ogive.files._raw import RawTable, loose_name, shown, tidy_name
from ogive.files._text import as_text, is_own_level, suspect_levels, without_missing
from ogive.files._time_columns import readings
from ogive.files._zones import as_written


class Table:
    """What `read` returns. A fault in a column is reported only if that column is used."""

    def __init__(self, source: RawTable, options: ReadOptions, habits: Mapping[str, str]) -> None:
        self.name = source.name
        self.columns = list(source.columns)
        self.height = source.height
        self._source = source
        self._context = Context(source, options, habits)
        self._places = {name: place for place, name in enumerate(source.columns)}
        self._parsed: dict[tuple[str, Kind | None], pl.Series] = {}
        self._hours: dict[str, str] = {}
        self._hidden: dict[str, np.ndarray] = {}  # of a column, the source's rows that count as blank
        self.positions: np.ndarray | None = None  # of these rows in the source, after `take`

    def find(self, name: object) -> str | None:
        """The column of that name, or the only one that differs just in case, padding or Unicode form."""
        if (exact := str(name)) in self._places or (exact := tidy_name(exact)) in self._places:
            return exact
        matches = self._by_loose_name.get(loose_name(str(name)), [])
        return matches[0] if len(matches) == 1 else None

    @cached_property
    def _by_loose_name(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for name in self.columns:
            names.setdefault(loose_name(name), []).append(name)
        return names

    def require(self, name: object, key: str) -> str:
        """As `find`, for a column that must be there. `key` is the config key or the reason that asks for it."""
        if (found := self.find(name)) is not None:
            return found
        advice = suggestion(str(name), (shown(column)[1:-1] for column in self.columns))
        for number, row in enumerate(self._source.top_rows, 1):
            if str(name) in row and not advice.startswith("Did"):
                advice += f" If row {number} is the header, add data.header_row={number}."
                break
        raise OgiveError(f"{self.name} has no column {shown(name)} ({key}). {advice}")

    def add_hours(self, dates: str, hours: str) -> None:
        """From now on, the column `dates` includes the hour or time of day that the column `hours` holds."""
        dates, hours = self.require(dates, "data.time"), self.require(hours, "data.hour")
        self._hours[dates] = hours
        self.columns = [name for name in self.columns if name != hours]

    def column(self, name: str, kind: Kind | None = None) -> pl.Series:
        """A column as numbers, text or times, or as whichever of them it holds. Missing values are null."""
        name = self.require(name, "asked for by name")
        if name in self._hours:
            return self._summed(self._typed(name, "time"), self._typed(self._hours[name], "number"))
        return self._typed(name, kind)

    def among(self, name: str, levels: pl.Enum) -> pl.Series | None:
        """The text that `column` would give, as those levels, if every cell is stored as one of them. One pass."""
        codes = self._context.text_codes
        if self._source.untyped or not all(is_own_level(x, codes) for x in suspect_levels(levels.categories, codes)):
            return None
        if (stored := self._taken(self._stored(name))).dtype not in (pl.String, pl.Categorical):
            return None
        found = stored.cast(levels, strict=False)
        return found if found.null_count() == stored.null_count() else None

    def _typed(self, name: str, kind: Kind | None) -> pl.Series:
        values = self._parsed.get((name, kind))
        if values is None:
            stored = self._stored(name)
            values = read_column(Cells(self._context, name, stored), kind).alias("")
            if stored.dtype == pl.String and not self._source.on_disk:
                self._parsed[name, kind] = values
                self._parsed.setdefault((name, kind or _kind_of(values)), values)
        return self._taken(values).alias(name)

    def _summed(self, dates: pl.Series, hours: pl.Series) -> pl.Series:
        if not dates.dtype.is_temporal():
            raise OgiveError(f"column {shown(dates.name)} of {self.name} must hold dates, to be joined with an hour.")
        if len(wrong := (~hours.is_between(0, 24)).arg_true()):
            raise OgiveError(
                f"column {shown(hours.name)} of {self.name} must hold hours from 0 to 24, or times of day: "
                f"{self.where(wrong[0])} holds {hours[wrong[0]]}."
            )
        zone = getattr(dates.dtype, "time_zone", None)
        midnights = dates.dt.date().cast(pl.Datetime("us"))
        times = midnights + ((hours.cast(pl.Float64) * 3.6e6).round().cast(pl.Int64) * 1000).cast(pl.Duration("us"))
        return times.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null") if zone else times

    def where(self, row: int) -> str:
        """A row (from 0) as the user would find it: as a spreadsheet numbers a file's rows, and from 1 in a frame."""
        return self._source.where(int(row if self.positions is None else self.positions[row]))

    def take(self, rows: np.ndarray) -> "Table":
        """The rows at these positions, or under this mask. Types are still those of the whole source."""
        rows = np.asarray(rows)
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows.astype(np.int64, copy=False)
        subset = copy.copy(self)
        subset.positions = rows if self.positions is None else self.positions[rows]
        subset.height = len(rows)
        return subset

    def only(self, names: Sequence[str], rows: np.ndarray) -> "Table":
        """The same table, with those columns blank but under this mask. What they held elsewhere is never read."""
        hidden, changed = np.ones(self._source.height, bool), copy.copy(self)
        hidden[rows if self.positions is None else self.positions[rows]] = False
        blanks = self._hidden | dict.fromkeys(filter(None, map(self.find, names)), np.flatnonzero(hidden))
        vars(changed).update(
            _hidden=blanks, _parsed={key: x for key, x in self._parsed.items() if key[0] not in blanks}
        )
        return changed

    def without(self, names: Sequence[str]) -> "Table":
        left_out, narrower = set(names), copy.copy(self)
        narrower.columns = [name for name in self.columns if name not in left_out]
        return narrower

    def replacing(self, name: str, values: pl.Series) -> "Table":
        """With these values as that column, which may be new."""
        return self._rebuilt(np.arange(self.height) if self.positions is None else self.positions, {name: values}, None)

    def repeating(self, rows: np.ndarray, names: Sequence[str]) -> "Table":
        """With those rows again at the end, blank but in the columns of those `names`."""
        own = np.arange(self.height) if self.positions is None else self.positions
        return self._rebuilt(np.r_[own, own[rows]], {}, {*filter(None, map(self.find, names))})

    def _rebuilt(self, rows: np.ndarray, new: dict[str, pl.Series], repeated: set[str] | None) -> "Table":
        """Of those rows of the source. Columns are still fetched only when they are asked for."""
        names, source = list(dict.fromkeys([*self.columns, *new])), self._source

        def fetch(place: int) -> pl.Series:
            if (name := names[place]) in new:
                return new[name]
            if repeated is None:
                return self._taken(self._stored(name))
            own = self._stored(name).gather(rows if name in repeated else rows[: self.height])
            return own.extend_constant(None, len(rows) - len(own))

        numbers = rows + 1 if source.row_numbers is None else source.row_numbers[rows]
        source = replace(source, columns=names, height=len(rows), fetch=fetch, row_numbers=numbers, fetch_rows=None)
        rebuilt = Table(source, self._context.options, {})
        vars(rebuilt).update(_context=self._context.over(source))
        return rebuilt

    def written(self, name: str) -> pl.Series:
        """A column's cells as text, with null for any spelling of a missing value."""
        return without_missing(as_text(self._taken(self._stored(name))), self._context.text_codes)

    def is_filled(self, name: str) -> np.ndarray:
        """Which rows hold a value, by the spellings of a missing number."""
        is_number = self.stored_type(name).is_numeric()
        return (self.column(name, "number") if is_number else self.written(name)).is_not_null().to_numpy()

    def stored_type(self, name: str) -> pl.DataType:
        return self._stored(name).dtype

    def local_times(self, name: str) -> pl.Series:
        """As `column` gives times, but those written with an offset are in a zone that has it."""
        times = self.column(name, "time")
        is_written = getattr(times.dtype, "time_zone", None) and not self.stored_type(name).is_temporal()
        return as_written(times, as_text(self._taken(self._stored(name)))) if is_written else times

    def are_times(self, texts: Sequence[str]) -> list[bool]:
        found = readings(pl.Series(texts, dtype=pl.String), self._context.options.date_format)
        return next(iter(found.values())).is_not_null().to_list()

    def original(self, names: Sequence[str] | None = None) -> pl.DataFrame:
        """The columns as given, to be repeated beside predictions. Text gets a type only where nothing is lost."""
        columns = []
        for name in self._places if names is None else names:
            values = self._lossless(name) if self._source.untyped else self._stored(name)
            columns.append(self._taken(values).alias(name))
        return pl.DataFrame(columns)

    def original_pieces(self, size: int) -> Iterator[pl.DataFrame]:
        """`original`, that many rows at a time, in one piece or more. Parquet is read only as they are asked for."""
        starts, fetch_rows = range(0, max(self.height, 1), size), self._source.fetch_rows
        if fetch_rows is None or self.positions is not None or self._hidden:
            whole = self.original()
            yield from (whole.slice(start, size) for start in starts)
            return
        for start in starts:
            piece = fetch_rows(start, start + size)
            piece.columns = self._source.columns
            yield piece

    def _lossless(self, name: str) -> pl.Series:
        cells = self._stored(name)
        first = cells.drop_nulls().first()
        if not isinstance(first, str):
            return cells
        if re.fullmatch(r"\d{4}-\d\d-\d\d", first):
            candidates = [cells.str.to_date("%Y-%m-%d", strict=False)]
        elif re.fullmatch(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d", first):
            times = cells.str.to_datetime("%Y-%m-%d %H:%M:%S", time_unit="us", strict=False)
            return times if as_text(times).equals(cells) else cells
        else:
            candidates = [cells.cast(dtype, strict=False) for dtype in (pl.Int64, pl.Float64)]
        for typed in candidates:
            if typed.null_count() == cells.null_count() and typed.cast(pl.String).equals(cells):
                return typed
        numbers = self._parsed.get((name, "number"))
        if numbers is not None and numbers.dtype.is_float() and (name, "text") not in self._parsed:
            return numbers if numbers.equals(candidates[-1]) else cells
        return cells

    def habits(self) -> dict[str, str]:
        """How the columns read so far were written. Given to `read`, they settle what a later file leaves open."""
        return dict(self._context.habits)

    def _stored(self, name: str) -> pl.Series:
        """Without its name, which Polars would take for a pattern if it were `*` or `^a$`."""
        values = self._source.fetch(self._places[name]).alias("")
        if name not in self._hidden:
            return values
        return values.gather(pl.int_range(len(values), eager=True).scatter(self._hidden[name], None))

    def _taken(self, values: pl.Series) -> pl.Series:
        return values if self.positions is None else values.gather(self.positions)


def _kind_of(values: pl.Series) -> Kind:
    return "number" if values.dtype.is_numeric() else "text" if values.dtype == pl.String else "time"

"""Reads a run's series by its `data.` keys: the layout, the time column and the calendar."""

from dataclasses import replace
from functools import partial
from typing import Any

from ogive import files
from ogive.core import OgiveError, listing
from ogive.encoding import (
    Clock,
    Panel,
    Reading,
    SeriesCodec,
    SeriesOptions,
    by_rows,
    calendars,
    filled,
    layouts,
    origins,
    wide,
)
from ogive.system import console


class SeriesReader:
    """Reads all of a run's sources alike.

    The `layout` and the `clock` are those of the `codec`, or else are settled by the first source.
    """

    def __init__(self, options: SeriesOptions, codec: SeriesCodec | None) -> None:
        self._options, self._learns_clock = options, not codec
        self.layout, self.clock = (codec.wide, codec.clock) if codec else (None, None)
        self._raw_tables: list[files.Table] = []  # as they were read, before their layout was made long
        self._habits: dict[str, str] = {}

    def reading(self, table: files.Table) -> Reading:
        """Record how the first `table` was read, once its columns have been. Later sources are then read alike."""
        reading = Reading.of(self._raw_tables[0] if self._raw_tables else table, self._options)
        self._habits = reading.habits
        return reading

    def read(self, source: Any, labels: Any = None) -> files.Table:
        """Read a source as a long table. Any but the test data stops at `data.until`."""
        if isinstance(self.layout, wide.Wide) and labels is not None:
            source = {self.layout.sole: source, self._options.target or "label": labels}
        table = layouts.read(source, self.layout, self._read_raw, self._clock_of)
        if self._options.until is None or source is self._options.test_path:
            return table
        return self._up_to(table, self._options.until)

    def _read_raw(self, source: Any) -> files.Table:
        table = self._options.read(source, self._habits)
        self._raw_tables.append(table)
        return table

    def _up_to(self, table: files.Table, until: Any) -> files.Table:
        clock = self.clock or Clock(str(self._options.time))
        stamps, key = table.column(clock.name, "time"), "data.until, or a backtest's start,"
        last = origins.moment(until, key, clock, stamps.dtype, self._raw_tables[0].habits())
        is_early_enough = origins.is_up_to(stamps, last)
        if not is_early_enough.any():
            beginning = clock.shown(stamps.bottom_k(1))
            raise OgiveError(f"{key} is {until}, before any data: {table.name} begins at {beginning}.")
        return table.take(is_early_enough)

    def _clock_of(self, table: files.Table) -> Clock | None:
        """Give the clock, which is learned from the first table that is read."""
        options = self._options
        time = by_rows.TIME if options.layout == "rows" else options.time
        if self._learns_clock and time and (options.calendar == "learned" or not isinstance(time, str)):
            self.clock, self._learns_clock = Clock.of(table, time, options.date_format), False
            if self.clock.kind == "weeks" and str(options.frequency).isdecimal():
                self.clock = Clock(self.clock.name)
        return self.clock

    def long(self, source: Any, forecasts: bool) -> tuple[files.Table, SeriesOptions]:
        """Read the first source, and give it with the keys that describe it once it is long."""
        self.layout = None
        if self._options.layout == "wide":
            return self._from_wide(source, forecasts)
        if self._options.layout == "rows":
            return self._from_rows(source)
        return self._from_long(source), self._options

    def _from_wide(self, source: Any, forecasts: bool) -> tuple[files.Table, SeriesOptions]:
        """Read a table in which each column is a series."""
        options = self._options
        target = options.target or ("value" if forecasts else "label")
        shared = [*options.past, *options.future, *filter(None, [options.weight, options.exposure])]
        features = None if options.features is None else list(options.features)
        time = options.time if isinstance(options.time, str | None) else ", ".join(options.time)
        self.layout = wide.Wide(target if forecasts else "input", time, shared, features, list(options.drop))
        table = self.read(source, options.labels)
        if not forecasts and not table.find(target):
            raise OgiveError("data.horizon=0 needs labels beside the inputs. Give their matrix as data.labels.")
        keys = replace(options, target=target, layout="long", labels=None, series=[wide.SERIES], features=None, drop=())
        return table, keys

    def _from_rows(self, source: Any) -> tuple[files.Table, SeriesOptions]:
        """Read a table in which each row is a series."""
        options = self._options
        target = options.target or "value"
        self.layout = by_rows.ByRows(target, [*options.series, *options.static, *options.drop])
        table = self.read(source)
        ids = options.series or options.inputs(table, [target, by_rows.TIME, *map(table.find, options.static)])
        return table, replace(options, target=target, time=by_rows.TIME, series=ids)

    def _from_long(self, source: Any) -> files.Table:
        """Read a table in which each row is a step. If its rows look like series instead, say so."""
        options = self._options
        try:
            table = self.read(source)
            if options.target is None:
                raise OgiveError(
                    f"data.target must name the column to predict. {table.name} has {listing(table.columns)}."
                )
            table.require(options.target, "data.target")
        except OgiveError as error:
            if self._raw_tables and (advice := by_rows.advice(self._raw_tables[0])):
                without_choices = str(error).partition(" Choose from")[0].partition(" Did you mean")[0]
                raise OgiveError(without_choices + advice) from error
            raise
        if not options.time and options.target in by_rows.time_columns(table) and (advice := by_rows.advice(table)):
            console.warn(f"the rows of {table.name} are taken as steps.{advice}")
        return table

    def panel(self, table: files.Table, series: list[str], options: SeriesOptions) -> Panel:
        """Lay a long table on its calendar, with the rows that `data.fill` adds."""
        is_sparse = options.fill is not None
        clock = self.clock or (Clock(table.require(options.time, "data.time")) if options.time else None)
        stated = clock.stated(options.frequency) if clock else None
        targets = [str(options.target), *options.other_targets]
        targets_shape_calendar = options.horizon != 0 and options.labels is None and options.calendar == "learned"
        learn = partial(calendars.infer, stated=stated, plain=options.calendar == "plain", sparse=is_sparse)
        panel = Panel.of(table, series, clock, learn, sparse=is_sparse, targets=targets * targets_shape_calendar)
        if options.fill is None:
            return panel
        carried = [*options.static, *options.future, options.weight, options.exposure]
        longer = filled(panel, dict.fromkeys(targets), options.fill, carried, options.censored, None)
        if options.future and longer.height > table.height:
            console.warn(
                f"the {longer.height - table.height:,} rows that data.fill adds repeat the {listing(options.future)} "
                "of the row before. If those change on such days too, their effect is misjudged; add the true rows."
            )
        return Panel.of(longer, series, clock, panel.frequency, sparse=True)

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
    """The `layout` and the `clock` are those of the `codec`, or else are settled by the first source."""

    def __init__(self, options: SeriesOptions, codec: SeriesCodec | None) -> None:
        self._options, self._learns_clock = options, not codec
        self.layout, self.clock = (codec.wide, codec.clock) if codec else (None, None)
        self._tables: list[files.Table] = []
        self._habits: dict[str, str] = {}

    def reading(self, table: files.Table) -> Reading:
        """Once the columns of that first `table` have been read. Later sources are read alike."""
        found = Reading.of(self._tables[0] if self._tables else table, self._options)
        self._habits = found.habits
        return found

    def read(self, source: Any, labels: Any = None) -> files.Table:
        def read(part: Any) -> files.Table:
            table = self._options.read(part, self._habits)
            self._tables.append(table)
            return table

        if isinstance(self.layout, wide.Wide) and labels is not None:
            source = {self.layout.sole: source, self._options.target or "label": labels}
        table = layouts.read(source, self.layout, read, self._clock_of)
        if self._options.until is None or source is self._options.test_path:
            return table
        clock = self.clock or Clock(str(self._options.time))
        stamps, key = table.column(clock.name, "time"), "data.until, or a backtest's start,"
        last = origins.moment(self._options.until, key, clock, stamps.dtype, self._tables[0].habits())
        if not (is_known := origins.is_up_to(stamps, last)).any():
            raise OgiveError(
                f"{key} is {self._options.until}, before any data: {table.name} begins at "
                f"{clock.shown(stamps.bottom_k(1))}."
            )
        return table.take(is_known)

    def _clock_of(self, table: files.Table) -> Clock | None:
        """The first table settles it."""
        options = self._options
        time = by_rows.TIME if options.layout == "rows" else options.time
        if self._learns_clock and time and (options.calendar == "learned" or not isinstance(time, str)):
            self.clock, self._learns_clock = Clock.of(table, time, options.date_format), False
            if self.clock.kind == "weeks" and str(options.frequency).isdecimal():
                self.clock = Clock(self.clock.name)
        return self.clock

    def long(self, source: Any, forecasts: bool) -> tuple[files.Table, SeriesOptions]:
        """The data, and the keys that describe it once it is long."""
        options, self.layout = self._options, None
        if options.layout == "wide":
            target = options.target or ("value" if forecasts else "label")
            shared = [*options.past, *options.future, *filter(None, [options.weight, options.exposure])]
            features = None if options.features is None else list(options.features)
            time = options.time if isinstance(options.time, str | None) else ", ".join(options.time)
            self.layout = wide.Wide(target if forecasts else "input", time, shared, features, list(options.drop))
            table = self.read(source, options.labels)
            if not forecasts and not table.find(target):
                raise OgiveError("data.horizon=0 needs labels beside the inputs. Give their matrix as data.labels.")
            return table, replace(
                options, target=target, layout="long", labels=None, series=[wide.SERIES], features=None, drop=()
            )
        if options.layout == "rows":
            self.layout = by_rows.ByRows(options.target or "value", [*options.series, *options.static, *options.drop])
            table = self.read(source)
            ids = options.series or options.inputs(
                table, [self.layout.target, by_rows.TIME, *map(table.find, options.static)]
            )
            return table, replace(options, target=self.layout.target, time=by_rows.TIME, series=ids)
        try:
            table = self.read(source)
            if options.target is None:
                raise OgiveError(
                    f"data.target must name the column to predict. {table.name} has {listing(table.columns)}."
                )
            table.require(options.target, "data.target")
        except OgiveError as error:
            if self._tables and (pointer := by_rows.advice(self._tables[0])):
                raise OgiveError(
                    f"{str(error).partition(' Choose from')[0].partition(' Did you mean')[0]}{pointer}"
                ) from error
            raise
        if not options.time and options.target in by_rows.time_columns(table) and (pointer := by_rows.advice(table)):
            console.warn(f"the rows of {table.name} are taken as steps.{pointer}")
        return table, options

    def panel(self, table: files.Table, series: list[str], options: SeriesOptions) -> Panel:
        is_sparse = options.fill is not None
        clock = self.clock or (Clock(table.require(options.time, "data.time")) if options.time else None)
        stated = clock.stated(options.frequency) if clock else None
        is_forecast = options.horizon != 0 and options.labels is None and options.calendar == "learned"
        targets = [str(options.target), *options.other_targets] * is_forecast
        learn = partial(calendars.infer, stated=stated, plain=options.calendar == "plain", sparse=is_sparse)
        panel = Panel.of(table, series, clock, learn, sparse=is_sparse, targets=targets)
        if options.fill is None:
            return panel
        carried = [*options.static, *options.future, options.weight, options.exposure]
        longer = filled(panel, [str(options.target), *options.other_targets], options.fill, carried, None)
        if options.future and longer.height > table.height:
            console.warn(
                f"the {longer.height - table.height:,} rows that data.fill adds repeat the {listing(options.future)} "
                "of the "
                "row before. If those change on such days too, their effect is misjudged; add the true rows."
            )
        return Panel.of(longer, series, clock, panel.frequency, sparse=True)

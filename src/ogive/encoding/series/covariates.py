"""The encoders of a series' covariates, and their arrays on the grid."""

from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np
import polars as pl
from pydantic import AfterValidator

from ogive import files
from ogive.core import ColumnSpec, Spec
from ogive.encoding.columns import Calendar, Number, Relative
from ogive.encoding.encoder import Arrays, Encoder, refuse_two_roles, resolve
from ogive.encoding.series.events import Events
from ogive.encoding.series.frequency import is_offset
from ogive.encoding.series.history import History
from ogive.encoding.series.holidays import Holidays
from ogive.encoding.series.options import SeriesOptions
from ogive.encoding.series.panel import Panel
from ogive.encoding.series.static import per_series

GROUPS = ("static", "past", "future")


def _in_order(encoders: dict[str, Encoder]) -> dict[str, Encoder]:
    """Raises a `KeyError` if a saved model lacks a group."""
    return {group: encoders[group] for group in GROUPS}


@dataclass(frozen=True)
class Covariates:
    """An encoder for each group of covariates, and the inputs that are made from the time.

    Those are known ahead, so they follow the numeric `future` columns: first the events, and then the calendar.
    """

    encoders: Annotated[dict[str, Encoder], AfterValidator(_in_order)]
    calendar: Calendar | None
    holidays: Holidays | None = None  # only in models of format 2, which have no `events`
    events: Events | None = None

    @classmethod
    def fit(
        cls, history: History, rows: np.ndarray, names: dict[str, list[str]], options: SeriesOptions
    ) -> "Covariates":
        """Fit on the training `rows`, which are in the grid's order. `names` has the columns of each group."""
        table, panel = history.table, history.panel
        declared, training, positions = options.declared_roles(table), table.take(rows), panel.positions[rows]
        encoders = {
            "past": Encoder.fit(training, names["past"], scale=options.scale, **declared),
            "future": Encoder.fit(training, names["future"], scale=options.scale, **declared),
            "static": _fit_static(panel, np.unique(panel.owner[positions]), names["static"], declared, options.scale),
        }
        calendar = None
        if panel.time_type.is_temporal() and panel.time not in resolve(table, options.drop, "data.drop"):
            stamps = _slot_times(panel, panel.ticks(positions)).column("time", "time")
            calendar = Calendar.of(panel.time, stamps, with_trend=False)
        is_adapted = options.adapt and options.horizon != 0 and options.labels is None
        if is_adapted and options.scale:
            encoders["future"] = _with_relative(encoders["future"], training, panel.owner[positions])

        events, is_asked_for = None, bool(options.holidays) or options.events is not None
        if is_asked_for or (calendar and is_adapted):
            scopes = [*panel.ids.columns, *names["static"]]
            events = Events.of(options.events, options.holidays, panel, scopes, table.habits())
            events = events.learned(history, positions)
            events.warn_of_unseen()
        return cls(encoders, calendar, events=events if is_asked_for or (events and events.effects) else None)

    def extended(self, table: files.Table) -> "Covariates":
        return replace(self, encoders={group: encoder.extended(table) for group, encoder in self.encoders.items()})

    def spec(self, group: str) -> Spec:
        spec = self.encoders[group].spec
        if group != "future":
            return spec
        columns, width = list(spec.columns), spec.numeric
        if self.holidays or self.events:
            name, outputs = (
                self.events.name if self.events else "holidays",
                tuple(f"holiday {n}" for n in range(Events.width)),
            )
            columns.append(ColumnSpec(name, "holidays", "numeric", width, outputs))
            width += len(outputs)
        outputs = tuple(self.calendar.output_names) if self.calendar else ()
        if self.calendar and outputs:
            columns.append(ColumnSpec(self.calendar.name, self.calendar.role, "numeric", width, outputs))
        return replace(spec, numeric=width + len(outputs), calendar=len(outputs), columns=tuple(columns))

    def columns(self, group: str) -> list[str]:
        """List the table's columns that a group reads."""
        return list(self.read_as(group))

    def read_as(self, group: str) -> dict[str, files.Kind]:
        """Say how each of a group's columns is parsed."""
        return {name: column.read_as for column in self.encoders[group].columns for name in column.sources}

    def roles(self) -> dict[str, str]:
        """Describe each column's group and role in words."""
        return {
            name: role if name in self.encoders[group].left_out else f"{group}, {role}"
            for group in GROUPS
            for name, role in self.encoders[group].roles().items()
        }

    def static(self, table: files.Table, panel: Panel, warn: bool) -> tuple[Arrays, np.ndarray]:
        """Encode the static columns. Also gives which cells [series, columns] are blank."""
        encoder = self.encoders["static"]
        if not encoder.columns:
            return {}, np.zeros((panel.count, 0), bool)
        read_as = {table.require(name, "the model"): kind for name, kind in self.read_as("static").items()}
        by_series = per_series(table, panel, read_as)
        encoded = encoder.encode(by_series, warn)
        arrays = {"static_numeric": encoded["numeric"], "static_categorical": encoded["categorical"]}
        return arrays, encoder.blanks(by_series)

    def unfamiliar(self, table: files.Table, panel: Panel, rowless: np.ndarray) -> np.ndarray:
        """Find the blanks [size, columns] of `future` columns that had none in training. `rowless` steps are blank."""
        encoder = self.encoders["future"]
        blanks = panel.spread(encoder.blanks(table), False) | rowless[:, None]
        was_never_blank = [bool(column.seen and not column.seen.blanks) for column in encoder.columns]
        return blanks & np.array(was_never_blank, bool)

    def encode(
        self, table: files.Table, panel: Panel, hiding: float, warn: bool, recent: np.ndarray | None = None
    ) -> Arrays:
        """Encode every group, leaving out empty arrays. A step with no row holds what a missing value would."""
        arrays: Arrays = {}
        for group, encoder in self.encoders.items():
            if group == "static":
                static, _ = self.static(table, panel, warn)
                arrays |= static
            elif encoder.columns:
                is_gappy = group == "past"  # nothing past is known of steps ahead
                encoded = encoder.encode(table, warn, gappy=is_gappy, recent=recent)
                numeric = panel.spread(encoded["numeric"])
                numeric[np.ix_(~panel.has_row, encoder.flag_slots())] = 1
                arrays[f"{group}_numeric"] = numeric
                arrays[f"{group}_categorical"] = panel.spread(encoded["categorical"])
            if hiding:
                arrays[f"{group}_hiding"] = encoder.hiding_rates(hiding)
        future = [arrays.get("future_numeric", np.empty((panel.size, 0), np.float32))]
        if self.events:
            future.append(self.events.outputs(panel))
        if self.calendar or self.holidays:
            future.append(self._from_time(panel))
        arrays["future_numeric"] = np.concatenate(future, axis=1) if len(future) > 1 else future[0]
        return {name: array for name, array in arrays.items() if array.size}

    def _from_time(self, panel: Panel) -> np.ndarray:
        """Give the outputs [size, width] of the holidays and the calendar, working each tick out only once."""
        ticks, tick_of_position = np.unique(panel.ticks(np.arange(1, panel.size)), return_inverse=True)
        outputs = list(self.holidays.outputs(panel, ticks).T) if self.holidays else []
        if self.calendar:
            outputs += replace(self.calendar, name="time").encode(_slot_times(panel, ticks)).outputs
        by_tick = np.array(outputs, np.float32).reshape(len(outputs), len(ticks)).T
        return np.pad(by_tick[tick_of_position], ((1, 0), (0, 0)))  # position 0 is blank


def _with_relative(encoder: Encoder, training: files.Table, series: np.ndarray) -> Encoder:
    """Read each number whose level is its series' own beside that level."""
    columns = [Relative.instead_of(x, training, series) if type(x) is Number else x for x in encoder.columns]
    return replace(encoder, columns=columns)


def _fit_static(panel: Panel, series: np.ndarray, names: list[str], declared: dict[str, Any], scale: bool) -> Encoder:
    """Fit the static columns on one row for each of the training `series`."""
    read_as = {name: "text" if name in declared["categorical"] else None for name in names}
    by_series = per_series(panel.table, panel, read_as).take(series)
    # A text that differs in every series is no id to be left out: it is what tells the series apart.
    texts = [name for name in names if by_series.column(name).dtype == pl.String or read_as[name]]
    return Encoder.fit(by_series, names, scale=scale, span=0, **(declared | {"categorical": texts}))


def assign(table: files.Table, options: SeriesOptions, ids: list[str], taken: dict[str, Any]) -> dict[str, list[str]]:
    """Sort the input columns into groups. `taken` maps the other keys to their columns; an id may also be static."""
    listed = {group: resolve(table, getattr(options, group), f"data.{group}") for group in GROUPS}
    claims = [(key, name) for key, name in taken.items() if name]
    claims += [("series", name) for name in ids if name not in listed["static"]]
    claims += [(group, name) for group in GROUPS for name in listed[group]]
    refuse_two_roles(claims)
    dropped = resolve(table, options.drop, "data.drop")
    names = {group: [name for name in listed[group] if name not in dropped] for group in GROUPS}
    default_group = "static" if options.layout == "rows" else "past"
    names[default_group] += options.inputs(table, taken={name for _, name in claims})
    return names


def _slot_times(panel: Panel, ticks: np.ndarray) -> files.Table:
    """Make a table whose one column, "time", holds the times of those ticks."""
    stamps = panel.frequency.stamps(ticks, panel.time_type).alias("time")
    if is_offset(panel.frequency.zone):
        stamps = stamps.dt.replace_time_zone(None)
    return files.read(stamps.to_frame())

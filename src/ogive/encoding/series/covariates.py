"""The encoders of a series' covariates, and their arrays on the grid."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np
import polars as pl
from pydantic import AfterValidator

from ogive import files
from ogive.core import ColumnSpec, OgiveError, Spec
from ogive.encoding.columns import Calendar
from ogive.encoding.encoder import Arrays, Encoder, refuse_two_roles, resolve
from ogive.encoding.series.frequency import is_offset
from ogive.encoding.series.history import History
from ogive.encoding.series.holidays import Holidays
from ogive.encoding.series.options import SeriesOptions
from ogive.encoding.series.panel import Panel

GROUPS = ("static", "past", "future")


def _in_order(encoders: dict[str, Encoder]) -> dict[str, Encoder]:
    """Raises a `KeyError` if a saved model lacks a group."""
    return {group: encoders[group] for group in GROUPS}


@dataclass(frozen=True)
class Covariates:
    """An encoder for each group of covariates, and the inputs that are made from the time.

    Those are known ahead, so they follow the numeric `future` columns: first the holidays, and then the calendar.
    """

    encoders: Annotated[dict[str, Encoder], AfterValidator(_in_order)]
    calendar: Calendar | None
    holidays: Holidays | None = None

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
        holidays = Holidays.fit(options.holidays, history, positions) if options.holidays else None
        return cls(encoders, calendar, holidays)

    def spec(self, group: str) -> Spec:
        spec = self.encoders[group].spec
        if group != "future":
            return spec
        columns, width = list(spec.columns), spec.numeric
        if self.holidays:
            outputs = tuple(f"holiday {number}" for number in range(self.holidays.width))
            columns.append(ColumnSpec("holidays", "holidays", "numeric", width, outputs))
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
        by_series = _per_series(table, panel, read_as)
        encoded = encoder.encode(by_series, warn)
        arrays = {"static_numeric": encoded["numeric"], "static_categorical": encoded["categorical"]}
        return arrays, encoder.blanks(by_series)

    def unfamiliar(self, table: files.Table, panel: Panel, rowless: np.ndarray) -> np.ndarray:
        """Find the blanks [size, columns] of `future` columns that had none in training. `rowless` steps are blank."""
        encoder = self.encoders["future"]
        blanks = panel.spread(encoder.blanks(table), False) | rowless[:, None]
        was_never_blank = [bool(column.seen and not column.seen.blanks) for column in encoder.columns]
        return blanks & np.array(was_never_blank, bool)

    def encode(self, table: files.Table, panel: Panel, hiding: float, warn: bool) -> Arrays:
        """Encode every group, leaving out empty arrays. A step with no row holds what a missing value would."""
        arrays: Arrays = {}
        for group, encoder in self.encoders.items():
            if group == "static":
                static, _ = self.static(table, panel, warn)
                arrays |= static
            elif encoder.columns:
                encoded = encoder.encode(table, warn, gappy=group == "past")  # nothing past is known of steps ahead
                numeric = panel.spread(encoded["numeric"])
                numeric[np.ix_(~panel.has_row, encoder.flag_slots())] = 1
                arrays[f"{group}_numeric"] = numeric
                arrays[f"{group}_categorical"] = panel.spread(encoded["categorical"])
            if hiding:
                arrays[f"{group}_hiding"] = encoder.hiding_rates(hiding)
        if self.calendar or self.holidays:
            from_columns = arrays.get("future_numeric", np.empty((panel.size, 0), np.float32))
            arrays["future_numeric"] = np.concatenate([from_columns, self._from_time(panel)], axis=1)
        return {name: array for name, array in arrays.items() if array.size}

    def _from_time(self, panel: Panel) -> np.ndarray:
        """Give the outputs [size, width] of the holidays and the calendar, working each tick out only once."""
        ticks, tick_of_position = np.unique(panel.ticks(np.arange(1, panel.size)), return_inverse=True)
        outputs = list(self.holidays.outputs(panel, ticks).T) if self.holidays else []
        if self.calendar:
            outputs += replace(self.calendar, name="time").encode(_slot_times(panel, ticks)).outputs
        by_tick = np.array(outputs, np.float32).reshape(len(outputs), len(ticks)).T
        return np.pad(by_tick[tick_of_position], ((1, 0), (0, 0)))  # position 0 is blank


def _fit_static(panel: Panel, series: np.ndarray, names: list[str], declared: dict[str, Any], scale: bool) -> Encoder:
    """Fit the static columns on one row for each of the training `series`."""
    read_as = {name: "text" if name in declared["categorical"] else None for name in names}
    by_series = _per_series(panel.table, panel, read_as).take(series)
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


def levels(table: files.Table, panel: Panel, name: str, key: str) -> pl.Series:
    """Give each series' value [series] in a column that names series, or that does not change within them."""
    if name in panel.ids.columns:
        return panel.ids.get_column(name)
    fix = "Use a column that is fixed for each series."
    by_series = _per_series(table, panel, {table.require(name, key): None}, key, fix)
    return by_series.original().to_series().alias(name)


def groups(table: files.Table, panel: Panel, name: str) -> np.ndarray:
    """Give the `codes` [series] of a column's `levels`. If it changes within a series, each series is a group."""
    with suppress(OgiveError):
        first_series = table.take(panel.positions < panel.starts[1])  # which rules out most columns at little cost
        if name in panel.ids.columns or first_series.column(name).drop_nulls().n_unique() < 2:
            return codes(levels(table, panel, name, ""))
    return np.arange(panel.count)


def codes(values: pl.Series) -> np.ndarray:
    """Number the distinct values from 0, in their order. Blanks come last."""
    ranks = values.rank("dense").cast(pl.Int64)
    return ranks.fill_null(ranks.drop_nulls().n_unique() + 1).to_numpy() - 1


def _per_series(
    table: files.Table,
    panel: Panel,
    read_as: Mapping[str, Any],
    key: str = "data.static",
    fix: str = "List it in data.past or data.future instead.",
) -> files.Table:
    """Make one row for each series, with the one value that it has in each column. Other rows may leave it empty."""
    owner = panel.owner[panel.positions]
    columns = {}
    for name, kind in read_as.items():
        values = table.column(name, kind)
        _, chosen_row = np.unique(owner, return_index=True)
        filled_rows = np.flatnonzero(values.is_not_null().to_numpy())[::-1]
        chosen_row[owner[filled_rows]] = filled_rows  # backwards, so that each series' first filled row is what stays
        columns[name] = values.gather(chosen_row)
        if (differs := values != columns[name].gather(owner)).any():
            row = int(differs.arg_true()[0])
            raise OgiveError(
                f'column "{name}" is in {key}, but {panel.name(owner[row])} has both '
                f"{columns[name][int(owner[row])]!r} and {values[row]!r} ({table.where(row)} of {table.name}). {fix}"
            )
    return files.read(pl.DataFrame(columns)) if columns else table


def _slot_times(panel: Panel, ticks: np.ndarray) -> files.Table:
    """Make a table whose one column, "time", holds the times of those ticks."""
    stamps = panel.frequency.stamps(ticks, panel.time_type).alias("time")
    if is_offset(panel.frequency.zone):
        stamps = stamps.dt.replace_time_zone(None)
    return files.read(stamps.to_frame())

"""The encoders of a series' covariates, and their arrays on the grid."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np
import polars as pl
from pydantic import AfterValidator

from ogive import files
from ogive.core import ColumnSpec, OgiveError, Spec
from ogive.encoding.columns import Calendar
from ogive.encoding.encoder import Arrays, Encoder, resolve
from ogive.encoding.series.frequency import is_offset
from ogive.encoding.series.history import History
from ogive.encoding.series.holidays import Holidays
from ogive.encoding.series.options import SeriesOptions
from ogive.encoding.series.panel import Panel

KINDS = ("static", "past", "future")


@dataclass(frozen=True)
class Covariates:
    """The calendar is known ahead, so its outputs follow the numeric `future` columns."""

    encoders: Annotated[dict[str, Encoder], AfterValidator(lambda given: {kind: given[kind] for kind in KINDS})]
    calendar: Calendar | None
    holidays: Holidays | None = None  # its outputs come between those two

    @classmethod
    def fit(
        cls, history: History, rows: np.ndarray, names: dict[str, list[str]], options: SeriesOptions
    ) -> "Covariates":
        """On the training `rows`, which are in the grid's order."""
        table, panel = history.table, history.panel
        roles = options.declared_roles(table)
        training = table.take(rows)
        encoders = {kind: Encoder.fit(training, names[kind], scale=options.scale, **roles) for kind in KINDS[1:]}
        # A text that differs in every series is no id to be left out: it is what tells the series apart.
        kinds = {name: "text" if name in roles["categorical"] else None for name in names["static"]}
        static = _per_series(table, panel, kinds).take(np.unique(panel.owner[panel.positions[rows]]))
        roles["categorical"] = [name for name in kinds if static.column(name).dtype == pl.String]
        roles["categorical"] += [name for name, kind in kinds.items() if kind]
        encoders["static"] = Encoder.fit(static, names["static"], scale=options.scale, **roles)
        is_dated = panel.time_type.is_temporal() and panel.time not in resolve(table, options.drop, "data.drop")
        calendar = holidays = None
        if is_dated:
            slots = _slots(panel, panel.ticks(panel.positions[rows]))
            calendar = Calendar.of(panel.time, slots.column("time", "time"), with_trend=False)
        if options.holidays:
            holidays = Holidays.fit(options.holidays, history, panel.positions[rows])
        return cls(encoders, calendar, holidays)

    def spec(self, kind: str) -> Spec:
        spec = self.encoders[kind].spec
        if kind != "future":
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

    def columns(self, kind: str) -> list[str]:
        return [name for column in self.encoders[kind].columns for name in column.sources]

    def kinds(self, table: files.Table, kind: str) -> dict[str, Any]:
        """How to read each of the table's columns of one kind."""
        columns = self.encoders[kind].columns
        return {table.require(name, "the model"): column.read_as for column in columns for name in column.sources}

    def static(self, table: files.Table, panel: Panel, warn: bool) -> tuple[Arrays, np.ndarray]:
        """The static arrays, and which cells [series, columns] are blank."""
        if not (encoder := self.encoders["static"]).columns:
            return {}, np.zeros((panel.count, 0), bool)
        own = _per_series(table, panel, self.kinds(table, "static"))
        rows = encoder.encode(own, warn)
        return {"static_numeric": rows["numeric"], "static_categorical": rows["categorical"]}, encoder.blanks(own)

    def unfamiliar(self, table: files.Table, panel: Panel, rowless: np.ndarray) -> np.ndarray:
        """[size, columns] the blanks of `future` columns that had none in training. `rowless` steps are all blank."""
        encoder = self.encoders["future"]
        blanks = panel.spread(encoder.blanks(table), False) | rowless[:, None]
        return blanks & np.array([bool(column.seen and not column.seen.blanks) for column in encoder.columns], bool)

    def encode(self, table: files.Table, panel: Panel, hiding: float, warn: bool) -> Arrays:
        """Only those that have columns. A step with no row holds what a missing value would."""
        arrays: Arrays = {}
        for kind, encoder in self.encoders.items():
            if kind == "static":
                arrays |= self.static(table, panel, warn)[0]
            elif encoder.columns:
                rows = encoder.encode(table, warn, gappy=kind == "past")  # nothing past is known of the steps ahead
                numeric = panel.spread(rows["numeric"])
                numeric[np.ix_(~panel.has_row, encoder.flag_slots())] = 1
                arrays |= {f"{kind}_numeric": numeric, f"{kind}_categorical": panel.spread(rows["categorical"])}
            if hiding:
                arrays[f"{kind}_hiding"] = encoder.hiding_rates(hiding)
        if self.calendar or self.holidays:
            before = arrays.get("future_numeric", np.empty((panel.size, 0), np.float32))
            arrays["future_numeric"] = np.concatenate([before, self._of_time(panel)], axis=1)
        return {name: array for name, array in arrays.items() if array.size}

    def _of_time(self, panel: Panel) -> np.ndarray:
        ticks, which = np.unique(panel.ticks(np.arange(1, panel.size)), return_inverse=True)
        outputs = [*self.holidays.outputs(panel, ticks).T] if self.holidays else []
        outputs += replace(self.calendar, name="time").encode(_slots(panel, ticks)).outputs if self.calendar else []
        known = np.array(outputs, np.float32).reshape(len(outputs), len(ticks)).T
        return np.pad(known, ((1, 0), (0, 0)))[np.r_[0, which + 1]]

    def roles(self) -> dict[str, str]:
        return {
            name: role if name in self.encoders[kind].left_out else f"{kind}, {role}"
            for kind in KINDS
            for name, role in self.encoders[kind].roles().items()
        }


def assign(table: files.Table, options: SeriesOptions, ids: list[str], taken: dict[str, Any]) -> dict[str, list[str]]:
    """The columns of each kind. `taken` maps the other keys to their columns; an id may also be static."""
    names = {kind: resolve(table, getattr(options, kind), f"data.{kind}") for kind in KINDS}
    claims = [(key, name) for key, name in taken.items() if name]
    claims += [("series", name) for name in ids if name not in names["static"]]
    claims += [(kind, name) for kind in KINDS for name in names[kind]]
    keys: dict[str, str] = {}
    for key, name in claims:
        if keys.setdefault(name, key) != key:
            raise OgiveError(f'column "{name}" is in both data.{keys[name]} and data.{key}. Keep it in one.')
    dropped = resolve(table, options.drop, "data.drop")
    names = {kind: [name for name in listed if name not in dropped] for kind, listed in names.items()}
    names["static" if options.layout == "rows" else "past"] += options.inputs(table, taken=keys)
    return names


def levels(table: files.Table, panel: Panel, name: str, key: str) -> pl.Series:
    """[series] each one's value in a column that names series, or that does not change within them."""
    if name in panel.ids.columns:
        return panel.ids.get_column(name)
    fix = "Use a column that is fixed for each series."
    return _per_series(table, panel, {table.require(name, key): None}, key, fix).original().to_series().alias(name)


def groups(table: files.Table, panel: Panel, name: str) -> np.ndarray:
    """[series] the `codes` of a column's `levels`. Where it changes within a series, each is in a group of its own."""
    with suppress(OgiveError):
        if (
            name in panel.ids.columns
            or table.take(panel.positions < panel.starts[1]).column(name).drop_nulls().n_unique() < 2
        ):
            return codes(levels(table, panel, name, ""))
    return np.arange(panel.count)


def codes(values: pl.Series) -> np.ndarray:
    """A number from 0 for each value, in their order. Blanks come last."""
    ranks = values.rank("dense").cast(pl.Int64)
    return ranks.fill_null(ranks.drop_nulls().n_unique() + 1).to_numpy() - 1


def _per_series(
    table: files.Table,
    panel: Panel,
    kinds: dict[str, Any],
    key: str = "data.static",
    fix: str = "List it in data.past or data.future instead.",
) -> files.Table:
    """One row for each series, with the one value that it has in each column. Other rows may leave it empty."""
    owner = panel.owner[panel.positions]
    columns = {}
    for name, kind in kinds.items():
        values = table.column(name, kind)
        filled = np.flatnonzero(values.is_not_null().to_numpy())[::-1]
        first = np.unique(owner, return_index=True)[1]
        first[owner[filled]] = filled
        columns[name] = values.gather(first)
        if (differs := values != columns[name].gather(owner)).any():
            row = int(differs.arg_true()[0])
            raise OgiveError(
                f'column "{name}" is in {key}, but {panel.name(owner[row])} has both '
                f"{columns[name][int(owner[row])]!r} and {values[row]!r} ({table.where(row)} of {table.name}). {fix}"
            )
    return files.read(pl.DataFrame(columns)) if columns else table


def _slots(panel: Panel, ticks: np.ndarray) -> files.Table:
    stamps = panel.frequency.stamps(ticks, panel.time_type).alias("time")
    return files.read((stamps.dt.replace_time_zone(None) if is_offset(panel.frequency.zone) else stamps).to_frame())

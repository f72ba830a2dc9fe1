"""The columns that have one value for each series: its ids, and its static covariates."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl

from ogive import files
from ogive.core import OgiveError
from ogive.encoding.series.panel import Panel


def levels(table: files.Table, panel: Panel, name: str, key: str) -> pl.Series:
    """Give each series' value [series] in a column that names series, or that does not change within them."""
    if name in panel.ids.columns:
        return panel.ids.get_column(name)
    fix = "Use a column that is fixed for each series."
    by_series = per_series(table, panel, {table.require(name, key): None}, key, fix)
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


def per_series(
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

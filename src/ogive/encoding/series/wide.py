"""Matrices whose rows are steps and whose columns are series, turned into a long table."""

import os
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from ogive import files
from ogive.core import OgiveError, listing
from ogive.encoding.columns import numbers
from ogive.encoding.series import by_rows
from ogive.system import console, places

SERIES = "series"


@dataclass(frozen=True)
class Wide:
    """A source is one matrix (a table, an array or a .npy file), or several by name (a dict or a .npz file)."""

    sole: str  # what a matrix that comes alone is called
    time: str | None
    shared: list[str]  # covariates that a table may hold beside its series, and that apply to them all
    features: list[str] | None  # which of a table's columns are series
    drop: list[str]

    def lengthen(self, source: Any, read: Callable[[Any], files.Table]) -> files.Table:
        """One row for each cell, in the matrix's order: step by step, and within a step, series by series."""
        source = _loaded(source)
        columns: dict[str, pl.Series] = {}
        shapes = {}
        beside: dict[str, pl.Series]
        for name, given in source.items() if isinstance(source, Mapping) else [(self.sole, source)]:
            part = _loaded(given)
            if isinstance(part, np.ndarray):
                matrix = _checked(part, str(name))
                ids, beside = pl.Series(np.arange(matrix.shape[1])), {}
            else:
                table = read(part)
                if table.find(SERIES) and table.find(self.sole):  # it is long already
                    return table
                matrix, ids, beside = self._split(table)
            shapes[name] = matrix.shape
            if len(set(shapes.values())) > 1:
                sizes = listing(f'"{key}" is {steps:,} x {count:,}' for key, (steps, count) in shapes.items())
                raise OgiveError(f"the matrices must have one shape (steps x series), but {sizes}.")
            step, series = np.divmod(np.arange(matrix.size), matrix.shape[1])
            keys = {SERIES: ids.gather(series)} | {key: column.gather(step) for key, column in beside.items()}
            _check_agreement(columns, keys, str(name))
            columns = keys | columns | {str(name): pl.Series(matrix.reshape(-1), nan_to_null=True)}
        if not columns:
            raise OgiveError("data.layout=wide needs at least one matrix, but none was given.")
        return files.read(pl.DataFrame(columns))

    def _split(self, table: files.Table) -> tuple[np.ndarray, pl.Series, dict[str, pl.Series]]:
        found = {name: column for name in self.shared if (column := table.find(name))}
        beside = {name: table.column(column) for name, column in found.items()}
        if self.time:
            found[self.time] = table.require(self.time, "data.time")
            beside[self.time] = table.column(found[self.time], "time")
        others = {*found.values(), *map(table.find, self.drop)}
        listed = table.columns if self.features is None else [table.require(x, "data.features") for x in self.features]
        names = [name for name in listed if name not in others]
        if not names or not table.height:
            raise OgiveError(f"{table.name} has no series: with data.layout=wide, each is a column of numbers.")
        if (first := table.column(names[0]).dtype).is_temporal() or first == pl.String:
            raise OgiveError(
                f'with data.layout=wide each column is a series, but "{names[0]}" of {table.name} does not hold '
                "numbers." + (by_rows.advice(table) or " Name it in data.time, data.future or data.drop.")
            )
        if not self.time and (pointer := by_rows.advice(table, strict=True)):
            console.warn(f"with data.layout=wide each column of {table.name} is a series.{pointer}")
        return np.stack([numbers(table, name) for name in names], axis=1), pl.Series(names), beside


def _check_agreement(earlier: dict[str, pl.Series], keys: dict[str, pl.Series], name: str) -> None:
    """Cells are paired by position, which is wrong if two tables list the same series or times in another order."""
    for key, column in keys.items():
        other = earlier.get(key)
        if other is None or other.dtype != column.dtype or other.equals(column):
            continue
        if key != SERIES or other.is_in(column.unique().implode()).any():
            what = "columns" if key == SERIES else f'"{key}"'
            raise OgiveError(f'the {what} of matrix "{name}" must match those of the first one, in the same order.')


def _loaded(source: Any) -> Any:
    """Arrays for tensors and NumPy files; anything else as it is."""
    if hasattr(source, "detach"):  # a tensor
        return source.detach().cpu().numpy()
    if not isinstance(source, str | os.PathLike) or Path(source).suffix.lower() not in (".npy", ".npz"):
        return source
    try:
        with places.named(source).open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile) as error:
        cause = error.strerror if isinstance(error, OSError) else "it does not hold plain NumPy arrays"
        raise OgiveError(f"cannot read {source}: {cause}.") from None


def _checked(matrix: np.ndarray, name: str) -> np.ndarray:
    if matrix.ndim not in (1, 2) or not matrix.size or matrix.dtype.kind not in "biuf":
        raise OgiveError(
            f'matrix "{name}" must hold numbers, steps x series, but has shape {matrix.shape} and type {matrix.dtype}.'
        )
    matrix = np.ma.filled(matrix.reshape(len(matrix), -1).astype(np.float64), np.nan)
    if np.isinf(matrix).any():
        step, series = np.argwhere(np.isinf(matrix))[0]
        raise OgiveError(f'matrix "{name}" must be finite, but [{step}, {series}] is not. Use NaN for a missing value.')
    return matrix

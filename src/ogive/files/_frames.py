"""Frames and arrays in memory. pandas is never imported here unless the caller has, and pyarrow is not needed."""

import sys
from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl

from ogive.core import OgiveError
from ogive.files._raw import RawTable, column_names
from ogive.files._text import as_text
from ogive.files._zones import zone_with

FRAME = "the frame"


def is_pandas(source: object) -> bool:
    return "pandas" in sys.modules and isinstance(source, sys.modules["pandas"].DataFrame)


def from_polars(frame: pl.DataFrame, name: str = FRAME) -> RawTable:
    return RawTable(name, column_names(name, frame.columns), frame.height, frame.to_series)


def from_array(array: np.ndarray, name: str = "the array") -> RawTable:
    if array.dtype.names and array.ndim == 1:
        fields = array.dtype.names
        return RawTable(name, column_names(name, fields), len(array), lambda at: _from_numpy(array[fields[at]]))
    if array.ndim not in (1, 2) or array.dtype.kind in "cV":
        raise OgiveError(f"{name} must be a matrix of real numbers, but is {array.dtype} of shape {array.shape}.")
    array = np.asarray(np.ma.filled(array.astype(float), np.nan) if isinstance(array, np.ma.MaskedArray) else array)
    matrix = array[:, None] if array.ndim == 1 else array
    names = column_names(name, range(matrix.shape[1]))
    return RawTable(name, names, len(matrix), lambda at: _from_numpy(matrix[:, at]))


def from_pandas(frame: Any) -> RawTable:
    """The levels of the index that have a name, or hold times, come first as columns."""
    keys = frame.columns.tolist()
    labels = [" ".join(map(str, label)) if isinstance(label, tuple) else label for label in keys]
    levels = {}
    for place, label in enumerate(frame.index.names):
        level = frame.index.get_level_values(place)
        is_time = level.dtype.kind == "M" or str(level.dtype).startswith("period")
        label = "index" if label is None and is_time else label
        if label is not None and label not in labels:
            levels[label] = level
    index, is_unique = list(levels.values()), frame.columns.is_unique and frame.columns.nlevels == 1

    def fetch(at: int) -> pl.Series:
        if at < len(index):
            return _from_pandas(index[at].to_series())
        at -= len(index)
        return _from_pandas(frame[keys[at]] if is_unique else frame.iloc[:, at])

    return RawTable(FRAME, column_names(FRAME, [*levels, *labels]), len(frame), fetch)


def _from_pandas(column: Any) -> pl.Series:
    """`pl.from_pandas` needs pyarrow, refuses mixed objects and fixed offsets, and reads periods as counts."""
    pandas, dtype = sys.modules["pandas"], column.dtype
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return _from_numpy(column.to_numpy())
    if isinstance(dtype, pandas.CategoricalDtype):
        levels = _from_pandas(dtype.categories.to_series())
        values = levels.extend_constant(None, 1).gather(column.array.codes.astype(np.int64) % (len(levels) + 1))
        return values if values.dtype.is_temporal() else as_text(values).cast(pl.Categorical)
    if isinstance(dtype, pandas.PeriodDtype):
        return _from_pandas(column.dt.to_timestamp())
    if isinstance(dtype, pandas.DatetimeTZDtype):
        times = _from_numpy(column.dt.tz_convert(None).to_numpy()).dt.replace_time_zone("UTC")
        if (fixed := dtype.tz.utcoffset(None)) and times.count():  # an offset has no name that Polars knows
            return times.dt.convert_time_zone(
                zone_with(times.drop_nulls(), pl.Series([int(fixed.total_seconds()) // 60]))
            )
        with suppress(pl.exceptions.PolarsError):
            times = times.dt.convert_time_zone(str(dtype.tz))
        return times
    if len(column) > 1000 and getattr(dtype, "storage", None) == "pyarrow":
        return pl.Series(column)
    values = column.to_numpy(dtype=object, copy=True)
    values[pandas.isna(values)] = None
    return _from_objects(values.tolist())


def _from_numpy(values: np.ndarray) -> pl.Series:
    kind = values.dtype.kind
    if kind == "c" or values.ndim > 1:
        return pl.Series([str(value) for value in values], dtype=pl.String)
    if kind in "OSU":
        return _from_objects(values.tolist())
    if kind in "mM" and np.datetime_data(values.dtype)[0] not in ("ms", "us", "ns"):
        is_date = kind == "M" and np.datetime_data(values.dtype)[0] in "YMWD"
        values = values.astype(f"{kind}8[{'D' if is_date else 'us'}]")
    if kind == "f" and values.itemsize not in (4, 8):
        values = values.astype(np.float64)
    return pl.Series(np.ascontiguousarray(values, dtype=values.dtype.newbyteorder("=")))


def _from_objects(items: list[Any]) -> pl.Series:
    """Python values of one type keep it. A mixture becomes text, which is then read as a file's would be."""
    types = set(map(type, items)) - {type(None)}
    if types <= {str}:
        with suppress(UnicodeError):
            return pl.Series(items, dtype=pl.String)
    elif len(types) == 1:
        with suppress(TypeError, ValueError, OverflowError, RuntimeError, pl.exceptions.PolarsError):
            if (values := pl.Series(items)).dtype != pl.Object:
                return values
    texts = [None if item is None else str(item).encode(errors="replace").decode() for item in items]
    return pl.Series(texts, dtype=pl.String)


def like(frame: pl.DataFrame, source: object, keep_index: bool = False) -> Any:
    """`frame` as a pandas frame if `source` is one, with its index if asked; otherwise as it is."""
    if not is_pandas(source):
        return frame
    pandas = sys.modules["pandas"]
    columns = {}
    for column in frame:
        values = column.to_numpy(writable=True)
        if zone := getattr(column.dtype, "time_zone", None):
            values = pandas.DatetimeIndex(values).tz_localize("UTC").tz_convert(zone).array
        columns[column.name] = values
    return pandas.DataFrame(columns, index=source.index if keep_index else None)  # type: ignore[attr-defined]

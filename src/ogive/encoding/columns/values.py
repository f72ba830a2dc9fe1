"""Reading, checking and scaling arrays of numbers, for inputs and targets alike."""

import numpy as np
import polars as pl

from ogive.core import OgiveError
from ogive.files import Table

_FARTHEST = 1e6  # in scaled units; keeps float32 arithmetic finite whatever the input
_SAMPLE = 200_000  # values, which are plenty to estimate a quantile
_AT_ONCE = 2**15  # values; their float64 copy stays in the cache
_TAILS = 0.01, 0.99  # the quantiles beyond which a value may be an outlier


def numbers(table: Table, name: str, read: pl.Series | None = None) -> np.ndarray:
    """Read a column, unless it is `read` already, as float64 with NaN for a blank. An infinite value is an error."""
    column = table.column(name, "number") if read is None else read
    values = np.asarray(column.to_numpy(), np.float64)
    refuse(table, name, values, np.isinf(values), "must be finite", "Correct it, or leave the cell empty.")
    return values


def refuse(table: Table, name: str, values: np.ndarray, bad: np.ndarray, rule: str, fix: str) -> None:
    """Raise an error that shows the first of the `bad` rows, if there is any."""
    if count := np.count_nonzero(bad):
        row = int(bad.argmax())
        held = "nothing" if np.isnan(values[row]) else f"{values[row]:g}"
        others = f" ({count:,} such rows)" if count > 1 else ""
        raise OgiveError(f'column "{name}" of {table.name} {rule}: {table.where(row)} holds {held}{others}. {fix}')


def thinned(values: np.ndarray) -> np.ndarray:
    """Take an evenly spaced sample of a long array, or the whole of a short one."""
    return values[:: max(1, len(values) // _SAMPLE)]


def center_and_scale(values: np.ndarray) -> tuple[float, float]:
    """Give the mean and standard deviation with the tails pulled in, so that outliers flatten nothing."""
    sample, (lower_tail, upper_tail) = thinned(values), _TAILS
    low = np.quantile(sample, lower_tail, method="higher")
    high = np.quantile(sample, upper_tail, method="lower")
    for basis in (sample.clip(low, high), values):  # the tails may be all that varies
        if basis.min() < basis.max():
            unit = np.abs(basis).max()  # squares of very large or small numbers must not leave float64
            in_units = basis / unit
            return float(in_units.mean() * unit), float(in_units.std() * unit)
    return float(values[0]), 1.0


def scaled(values: np.ndarray, center: float, scale: float) -> np.ndarray:
    """Centre and scale in float64, and cast once to float32. Missing values become 0, the centre."""
    result = np.empty(values.shape, np.float32)
    for start in range(0, len(values), _AT_ONCE):
        part = values[start : start + _AT_ONCE] - center
        part /= scale
        part[np.isnan(part)] = 0.0
        result[start : start + _AT_ONCE] = part.clip(-_FARTHEST, _FARTHEST, out=part)
    return result

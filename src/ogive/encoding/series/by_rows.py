"""Tables with a row for each series and a column for each time, turned into a long table."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from ogive import files
from ogive.core import OgiveError, listing
from ogive.encoding.columns import numbers

TIME = "time"
_NUMBERED = re.compile(r"(\D*?)(\d+)(?:\.0)?")
_OF_TIME = re.compile(r"(?i)(d|day|t|w|wk|week|m|month|y|yr|year|period|)[ _.]?")


@dataclass(frozen=True)
class ByRows:
    target: str  # what the cells are called
    others: list[str]  # columns that are no times, whatever their names

    def lengthen(self, source: Any, read: Callable[[Any], files.Table]) -> files.Table:
        """The other columns are repeated. The times stay text, to be read as any time column is."""
        table = read(source)
        if table.find(TIME) and table.find(self.target):  # it is long already
            return table
        times = time_columns(table, self.others)
        if not times or not table.height:
            raise OgiveError(
                f"with data.layout=rows, columns are named by times, such as 2024-01 or d_1, but {table.name} has "
                f"{listing(table.columns)}{' and no rows' * (not table.height)}."
            )
        values = np.stack([numbers(table, name) for name in times], 1)
        series, step = np.nonzero(np.maximum.accumulate(~np.isnan(values), 1) | np.isnan(values).all(1, keepdims=True))
        long = (
            table.take(series)
            .without(list(times))
            .replacing(self.target, pl.Series(values[series, step], nan_to_null=True))
        )
        return long.replacing(TIME, pl.Series(list(times.values())).gather(step))


def time_columns(table: files.Table, others: Sequence[str] = ()) -> dict[str, str]:
    """The columns that are named by dates, or by one prefix and a number, with that date or number."""
    taken = set(map(table.find, others))
    names = [name for name in table.columns if name not in taken]
    found = {name: match for name in names if (match := _NUMBERED.fullmatch(name))}
    prefix = max(counts := Counter(match[1] for match in found.values()), key=counts.__getitem__, default="")
    numbered = {name: match[2] for name, match in found.items() if match[1] == prefix}
    bare = [re.sub(r"^X(?=\d{4})| \[YR\d{4}\]$", "", name) for name in names]  # as R and the World Bank write them
    dated = {name: own for name, own, is_time in zip(names, bare, table.are_times(bare), strict=True) if is_time}
    return max(dated, numbered, key=len)


def advice(table: files.Table, strict: bool = False) -> str:
    """For a table that seems to be laid out so. With `strict`, a prefix must be a word for time."""
    times = time_columns(table)
    if len(times) < max(6, len(table.columns) / 2):
        return ""
    first, *_, last = times
    prefix = _NUMBERED.fullmatch(first)
    if strict and prefix and not (_OF_TIME.fullmatch(prefix[1]) and (prefix[1] or 1800 < int(prefix[2]) < 2200)):
        return ""
    return f' If each row is a series, with the times "{first}" to "{last}", use data.layout=rows and no data.time.'

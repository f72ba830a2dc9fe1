"""Tables with a row for each series and a column for each time, turned into a long table."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from ogive import files
from ogive.core import OgiveError, listing
from ogive.encoding.columns import numbers
from ogive.system import console

TIME = "time"
_NUMBERED = re.compile(r"(\D*?)(\d+)(?:\.0)?")
_MARKS = r"^X(?=\d{4})| \[YR\d{4}\]$| ?\(\w{1,2}\)$|\*+$"  # R's, the World Bank's, and a provisional figure's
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
        times = time_columns(table, self.others, self.target)
        if not times or not table.height:
            raise OgiveError(
                f"with data.layout=rows, columns are named by times, such as 2024-01 or d_1, but {table.name} has "
                f"{listing(table.columns)}{' and no rows' * (not table.height)}."
            )
        if (taken := table.find(TIME)) and table.column(taken).dtype.is_temporal():
            raise OgiveError(
                f'the rows of {table.name} are times, in "{taken}". Use data.layout=wide data.time={taken}.'
            )
        steps = np.diff([int(own) for own in times.values() if own.isdecimal()])
        if (steps > 0).any() and (steps < 0).any():
            raise OgiveError(
                f"the numbers in the columns {listing(times, 3)} of {table.name} do not run in order. Name them by "
                "dates, or number them through."
            )
        named = {*times, *map(table.find, self.others)}
        rest = [name for name in table.columns[table.columns.index(next(iter(times))) :] if name not in named]
        if rest := [name for name in rest if table.column(name).dtype.is_numeric()] + _other_blocks(table, named):
            console.warn(
                f'{listing(dict.fromkeys(rest), 4)} of {table.name} are no times of "{self.target}", and are left out. '
                "If one is fixed for each series, add it to data.static."
            )
        values = np.stack([numbers(table, name) for name in times], 1)
        series, step = np.nonzero(np.maximum.accumulate(~np.isnan(values), 1) | np.isnan(values).all(1, keepdims=True))
        long = (
            table.take(series)
            .without([*times, *rest])
            .replacing(self.target, pl.Series(values[series, step], nan_to_null=True))
        )
        return long.replacing(TIME, pl.Series(list(times.values())).gather(step))


def time_columns(table: files.Table, others: Sequence[str] = (), target: str | None = None) -> dict[str, str]:
    """The columns that are named by dates, or by one prefix and a number, with that date or number."""
    taken = set(map(table.find, others))
    bare = {name: re.sub(_MARKS, "", name) for name in table.columns if name not in taken}
    blocks = _blocks(bare)
    named = [own for prefix, own in blocks.items() if prefix.strip(" _.").casefold() == str(target).casefold()]
    numbered = max(named or blocks.values(), key=len, default={})
    if (
        target
        and not named
        and len(rivals := [prefix for prefix, own in blocks.items() if len(own) == len(numbered) > 2]) > 1
    ):
        raise OgiveError(
            f"{table.name} has several runs of columns: {listing(rivals)}. Name the one to forecast with data.target."
        )
    dated = {
        name: own
        for (name, own), is_time in zip(bare.items(), table.are_times(list(bare.values())), strict=True)
        if is_time
    }
    return max(dated, numbered, key=len)


def _blocks(names: dict[str, str]) -> dict[str, dict[str, str]]:
    """By prefix."""
    found: dict[str, dict[str, str]] = {}
    for name, bare in names.items():
        if match := _NUMBERED.fullmatch(bare):
            found.setdefault(match[1], {})[name] = match[2]
    return found


def _other_blocks(table: files.Table, named: set[Any]) -> list[str]:
    blocks = _blocks({name: name for name in table.columns if name not in named})
    return [name for own in blocks.values() if len(own) > 5 for name in own]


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

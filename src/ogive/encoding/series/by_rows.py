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
_NUMBERED = re.compile(r"(?P<prefix>\D*?)(?P<number>\d+)(?:\.0)?")
_MARKS = r"^X(?=\d{4})| \[YR\d{4}\]$| ?\(\w{1,2}\)$|\*+$"  # R's, the World Bank's, and a provisional figure's
_WORD_FOR_TIME = re.compile(r"(?i)(d|day|t|w|wk|week|m|month|y|yr|year|period|)[ _.]?")
_YEARS = range(1801, 2200)  # bare numbers that are more likely years than anything else
_SHORTEST_RUN = 3  # numbered columns that could be a series, if the user has said that the layout is by rows
_EVIDENT_RUN = 6  # and that seem to be one without being told


@dataclass(frozen=True)
class ByRows:
    """The layout `data.layout=rows`."""

    target: str  # what the cells are called
    others: list[str]  # columns that are no times, whatever their names

    def lengthen(self, source: Any, read: Callable[[Any], files.Table]) -> files.Table:
        """Make a row of each cell, repeating the other columns. The times stay text, to be read as any others are."""
        table = read(source)
        if table.find(TIME) and table.find(self.target):  # it is long already
            return table
        times = time_columns(table, self.others, self.target)
        _check_layout(table, times)
        if strays := self._strays(table, times):
            console.warn(
                f'{listing(strays, 4)} of {table.name} are no times of "{self.target}", and are left out. '
                "If one is fixed for each series, add it to data.static."
            )
        values = np.stack([numbers(table, name) for name in times], 1)  # [series, times]
        is_filled = ~np.isnan(values)
        has_begun = np.maximum.accumulate(is_filled, 1)
        is_new = ~is_filled.any(1, keepdims=True)  # a series with no value keeps all its steps
        series, step = np.nonzero(has_begun | is_new)
        long = table.take(series).without([*times, *strays])
        long = long.replacing(self.target, pl.Series(values[series, step], nan_to_null=True))
        return long.replacing(TIME, pl.Series(list(times.values())).gather(step))

    def _strays(self, table: files.Table, times: dict[str, str]) -> list[str]:
        """Find the columns that are neither times nor static: numbers after the first time, and other runs."""
        claimed = {*times, *map(table.find, self.others)}
        first_time = table.columns.index(next(iter(times)))
        later = [name for name in table.columns[first_time:] if name not in claimed]
        numeric = [name for name in later if table.column(name).dtype.is_numeric()]
        other_runs = _runs({name: name for name in table.columns if name not in claimed})
        in_other_runs = [name for run in other_runs.values() if len(run) >= _EVIDENT_RUN for name in run]
        return list(dict.fromkeys(numeric + in_other_runs))


def _check_layout(table: files.Table, times: dict[str, str]) -> None:
    if not times or not table.height:
        raise OgiveError(
            f"with data.layout=rows, columns are named by times, such as 2024-01 or d_1, but {table.name} has "
            f"{listing(table.columns)}{'' if table.height else ' and no rows'}."
        )
    if (time := table.find(TIME)) and table.column(time).dtype.is_temporal():
        raise OgiveError(f'the rows of {table.name} are times, in "{time}". Use data.layout=wide data.time={time}.')
    steps = np.diff([int(text) for text in times.values() if text.isdecimal()])
    if (steps > 0).any() and (steps < 0).any():
        raise OgiveError(
            f"the numbers in the columns {listing(times, 3)} of {table.name} do not run in order. Name them by "
            "dates, or number them through."
        )


def time_columns(table: files.Table, others: Sequence[str] = (), target: str | None = None) -> dict[str, str]:
    """Map the columns that are named by dates, or by one prefix and a number, to that date or number."""
    taken = set(map(table.find, others))
    unmarked = {name: re.sub(_MARKS, "", name) for name in table.columns if name not in taken}
    numbered = _run_of_target(table, _runs(unmarked), target)
    are_dates = table.are_times(list(unmarked.values()))
    dated = {name: text for (name, text), is_date in zip(unmarked.items(), are_dates, strict=True) if is_date}
    return max(dated, numbered, key=len)


def _run_of_target(table: files.Table, runs: dict[str, dict[str, str]], target: str | None) -> dict[str, str]:
    """Choose the run whose prefix is the target's name, or else the longest."""
    named = [run for prefix, run in runs.items() if prefix.strip(" _.").casefold() == str(target).casefold()]
    if named:
        return max(named, key=len)
    longest = max(runs.values(), key=len, default={})
    rivals = [prefix for prefix, run in runs.items() if len(run) == len(longest)]
    if target and len(rivals) > 1 and len(longest) >= _SHORTEST_RUN:
        raise OgiveError(
            f"{table.name} has several runs of columns: {listing(rivals)}. Name the one to forecast with data.target."
        )
    return longest


def _runs(unmarked: dict[str, str]) -> dict[str, dict[str, str]]:
    """Group the numbered columns by their prefix. Each run maps its columns to their numbers."""
    runs: dict[str, dict[str, str]] = {}
    for name, text in unmarked.items():
        if match := _NUMBERED.fullmatch(text):
            runs.setdefault(match["prefix"], {})[name] = match["number"]
    return runs


def advice(table: files.Table, strict: bool = False) -> str:
    """Suggest this layout if a table seems to have it. With `strict`, numbered columns must be named like times."""
    times = time_columns(table)
    if len(times) < max(_EVIDENT_RUN, len(table.columns) / 2):
        return ""
    first, *_, last = times
    if strict and (numbered := _NUMBERED.fullmatch(first)) and not _is_named_like_a_time(numbered):
        return ""
    return f' If each row is a series, with the times "{first}" to "{last}", use data.layout=rows and no data.time.'


def _is_named_like_a_time(name: re.Match[str]) -> bool:
    return bool(_WORD_FOR_TIME.fullmatch(name["prefix"])) if name["prefix"] else int(name["number"]) in _YEARS

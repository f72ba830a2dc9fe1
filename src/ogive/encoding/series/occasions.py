"""When events happen, and to which series: the user's own, public holidays and the days of the month."""

import difflib
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from ogive import files
from ogive.core import OgiveError, listing
from ogive.encoding.columns import tidied
from ogive.encoding.series.holidays import calendar_of
from ogive.encoding.series.panel import Panel
from ogive.encoding.series.snapping import DAY
from ogive.system import console

REACH = 28  # days before and after an event, in which it may have an effect
ANY_HOLIDAY, MONTH_DAYS = "public holidays", "days of the month"  # events that Ogive adds itself
_MOST_EVENTS = 100  # names in the user's table
_MOST_IN_A_YEAR = 40  # days of one holiday; the holidays package lists every Sunday for some countries
_DAYS_PER_AUDIENCE = 2**24  # more than any range of dates, so that one sorted key holds an audience and a day
_MISSPELT = 0.75  # the likeness of two names, from which one is taken for a slip of the other
_EPOCH = date(1970, 1, 1)


@dataclass(frozen=True)
class Occasions:
    """The days of one event, for the series that have the values of `where` in those columns."""

    event: str
    days: list[int]  # since 1970
    where: dict[str, str] = field(default_factory=dict)
    is_holiday: bool = False


def read_occasions(source: Any, scopes: Sequence[str], time_habit: str | None) -> list[Occasions]:
    """Read a table with the columns `event` and `date`. Any of the `scopes` that it has say where a row applies."""
    table = files.read(pl.DataFrame(source) if isinstance(source, dict) else source, habits={"date": time_habit or ""})
    if missing := [name for name in ("event", "date") if not table.find(name)]:
        raise OgiveError(
            f'the events need the columns "event" and "date", but {table.name} has no "{missing[0]}": it has '
            f"{listing(table.columns)}."
        )
    if not table.height:
        return []
    _warn_of_unread_columns(table, scopes)
    try:
        names, dates = table.column("event", "text"), table.column("date", "time")
    except OgiveError as fault:
        cause = str(fault).partition(". ")[0]  # the advice after it names keys, which are for the series' own file
        raise OgiveError(f"in the events, {cause}. Write their dates like 2025-04-20.") from fault
    if not (dates.dtype.is_temporal() and dates.count()):
        raise OgiveError(f'column "date" of the events in {table.name} holds no dates. Write them like 2025-04-20.')
    if len(blank := (names.is_null() != dates.is_null()).arg_true()):
        raise OgiveError(f"{table.where(blank[0])} of {table.name} lacks its event or its date. Fill it in.")
    if names.n_unique() > _MOST_EVENTS:
        raise OgiveError(
            f"{table.name} names {names.n_unique():,} events, and the limit is {_MOST_EVENTS}. Give all the dates of "
            "one kind of event the same name, so that its effect can be learned from them together."
        )
    scopes = [name for name in scopes if table.find(name) not in (None, names.name, dates.name)]
    columns = [tidied(names), *(tidied(table.column(name, "text")) for name in scopes), dates.dt.date().to_physical()]
    days: dict[tuple[Any, ...], set[int]] = {}
    for *key, day in zip(*columns, strict=True):
        if day is not None:
            days.setdefault(tuple(key), set()).add(day)
    return [
        Occasions(event, sorted(each), {name: x for name, x in zip(scopes, values, strict=True) if x is not None})
        for (event, *values), each in sorted(days.items(), key=lambda item: str(item[0]))
    ]


def _warn_of_unread_columns(table: files.Table, scopes: Sequence[str]) -> None:
    """Name the columns that seem meant to say where an event applies, or until when. Others may be notes."""
    read = {table.find(name) for name in ("event", "date", *scopes)}
    for name in (name for name in table.columns if name not in read):
        if near := difflib.get_close_matches(name.lower(), scopes, 1, _MISSPELT):
            console.warn(f'the column "{name}" of the events is ignored. Did you mean "{near[0]}"?')
        elif re.search(r"(^|[_ ])(end|until|to)($|[_ ])", name.lower()):
            console.warn(f'the column "{name}" of the events is ignored. Give a row for each day of a longer event.')


def public_holidays(place: str, years: range) -> list[Occasions]:
    """List each holiday of those years, and then all of them as one event, which holds what they have in common."""
    calendar, days = calendar_of(place, years), dict[str, list[int]]()
    for holiday in sorted(calendar):
        for name in calendar.get_list(holiday):
            days.setdefault(name, []).append((holiday - _EPOCH).days)
    days = {name: each for name, each in days.items() if len(each) <= _MOST_IN_A_YEAR * len(years)}
    days[ANY_HOLIDAY] = sorted({day for each in days.values() for day in each})
    return [Occasions(name, each, is_holiday=True) for name, each in days.items()]


class Distances(NamedTuple):
    """How far some days lie from an event. Either is more than `REACH` if it has no day so near."""

    until: np.ndarray  # days to its next day, which is 0 on one of its days
    since: np.ndarray


class Schedule:
    """The events of a panel's series. Series that meet the same ones are an audience."""

    def __init__(self, occasions: Sequence[Occasions], panel: Panel, levels: dict[str, pl.Series]) -> None:
        """`levels` has each series' value in every column that the occasions name."""
        self._occasions, self._panel = occasions, panel
        texts = {name: tidied(values).fill_null("").to_numpy() for name, values in levels.items()}
        applies = np.ones((len(occasions), panel.count), bool)
        loose_texts = {name: np.array([_loosely(text) for text in values]) for name, values in texts.items()}
        self.unmatched: dict[str, None] = {}  # the places that occasions name and no series has, in words
        for row, each in zip(applies, occasions, strict=True):
            for name, value in each.where.items():
                is_exact = texts[name] == value
                matches = is_exact if is_exact.any() else loose_texts[name] == _loosely(value)
                row &= matches
                if not matches.any():
                    self.unmatched[f'{name} "{value}"'] = None
        _, leaders, self.audience = np.unique(np.packbits(applies, 0), return_index=True, return_inverse=True, axis=1)
        self._applies = applies[:, leaders]  # [occasions, audiences]

    @property
    def has_long_steps(self) -> bool:
        return self._panel.frequency.tick == "month" or self._panel.frequency.unit > DAY

    def days_of(self, ticks: np.ndarray) -> np.ndarray:
        """Give the day of each tick since 1970, on the wall clock."""
        stamps = self._panel.frequency.stamps(ticks, self._panel.time_type)
        return stamps.dt.date().to_physical().to_numpy().astype(np.int64)

    def spans(self, ticks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give the days [ticks, D] of each step, and the share [ticks, D] of the step that each of them is."""
        first = self.days_of(ticks)
        lengths = self.days_of(ticks + self._panel.frequency.stride) - first if self.has_long_steps else 0 * first + 1
        offsets = np.arange(max(lengths.max(), 1))
        return first[:, None] + offsets, (offsets < lengths[:, None]) / lengths[:, None].clip(1)

    def distances(self, event: str, audiences: np.ndarray, days: np.ndarray) -> Distances:
        """Find how far each of the `days` lies from the event, for the `audiences`, which broadcast with them."""
        if event == MONTH_DAYS:
            dates = (days + 0 * audiences).astype("datetime64[D]")
            months = dates.astype("datetime64[M]")
            since = (dates - months).astype(np.int64)
            return Distances(((months + 1) - dates).astype(np.int64) * (since > 0), since)
        keys = [np.array([-1, len(self.audience)]) * _DAYS_PER_AUDIENCE]  # so that every day has one on each side
        for each, applies in zip(self._occasions, self._applies, strict=True):
            if each.event == event:
                keys.append(
                    np.add.outer(np.flatnonzero(applies) * _DAYS_PER_AUDIENCE, np.array(each.days, np.int64)).ravel()
                )
        rising, wanted = np.sort(np.concatenate(keys)), audiences * _DAYS_PER_AUDIENCE + days
        following, latest = rising[rising.searchsorted(wanted)], rising[rising.searchsorted(wanted, "right") - 1]
        return Distances(following - wanted, wanted - latest)


def _loosely(text: str) -> str:
    """Give what is left of a name without its case, its letters' width and any full stop after it."""
    return unicodedata.normalize("NFKC", text).casefold().rstrip(".")


def along(curves: np.ndarray, distances: Distances) -> np.ndarray:
    """Read `curves` [2 * REACH + 1, ...] at those distances. A day between two occasions gets both their effects."""
    padded, (until, since) = np.concatenate([curves, 0 * curves[:1]]), distances
    before = np.where(until <= REACH, REACH - until, -1)
    return padded[before] + padded[np.where((since > 0) & (since <= REACH), REACH + since, -1)]

"""What keeps rows from lying on a calendar's slots, in words."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from ogive.core import OgiveError
from ogive.encoding.series.calendars import AGGREGATE
from ogive.encoding.series.clock import Clock
from ogive.encoding.series.frequency import Frequency
from ogive.encoding.series.wording import described, key_of
from ogive.files import Table
from ogive.system import console

_MOST_STRAYS = 0.1  # of the rows
_NOTICED = 0.03  # of a step


@dataclass(frozen=True)
class Faults:
    """The arrays are in the order of series and time."""

    table: Table
    ids: pl.DataFrame
    clock: Clock
    stamps: pl.Series
    rows: np.ndarray
    owner: np.ndarray

    def refuse_repeats(self) -> None:
        twice = (np.diff(self.stamps.to_physical().to_numpy()) == 0) & (np.diff(self.owner) == 0)
        if not twice.any():
            return
        at, count, dtype = int(twice.argmax()), int(twice.sum()), self.stamps.dtype
        stamp, is_rare = self.stamps[at], count <= max(self.ids.height, len(self.rows) // 10)
        fix = "Remove or combine the repeats"
        fix += "." if self.ids.width else ", or name the column that tells series apart with data.series."
        if dtype == pl.Date and 2 * count >= len(self.rows):
            fix += " If another column holds the hour, name it with data.hour."
        if not dtype.is_temporal() and 2 * count >= len(self.rows) and 1800 < stamp < 2200:
            fix += (
                f" If another column holds the month, quarter or week, list both: data.time=[{self.clock.name},month]."
            )
        is_naive = isinstance(dtype, pl.Datetime) and dtype.time_zone is None and self.stamps.dt.hour().n_unique() > 12
        if is_naive and is_rare and stamp.month in (3, 4, 9, 10, 11) and stamp.hour in (23, 0, 1, 2, 3):
            fix = (
                "The likely cause is the hour that repeats when clocks go back at the end of daylight saving time: "
                f"give the times a time zone or a UTC offset. Otherwise, {fix[0].lower()}{fix[1:]}"
            )
        elif count > 2 and dtype.is_temporal():
            fix += f" {AGGREGATE}"
        others = f" ({count:,} repeats in all)" if count > 1 else ""
        raise OgiveError(
            f"{self.table.name} has {name_of(self.ids, self.owner[at])} at {self._time(at)} twice: "
            f"{self._where(at)} and {self._where(at + 1)}{others}. {fix}"
        )

    def report_strays(self, frequency: Frequency, is_stray: np.ndarray) -> None:
        places = np.flatnonzero(is_stray)
        told = "; ".join(map(self._row, places[:3])) + f"; and {len(places) - 3:,} more" * (len(places) > 3)
        start = f'the calendar of "{self.clock.name}" in {self.table.name} is {described(frequency)}'
        if len(places) > max(_MOST_STRAYS * len(is_stray), len(is_stray) > 3):
            raise OgiveError(
                f"{start}, but {len(places):,} of {len(is_stray):,} rows lie between its steps: {told}. Aggregate the "
                "rows to those steps, or train with another data.frequency."
            )
        fix = (
            f"To keep every step open, train with data.frequency={key_of(frequency)}."
            if frequency.slots
            else "Correct the times."
        )
        console.warn(f"{start}, so what lies between its steps is left out: {told}. {fix}")

    def report_moved(self, frequency: Frequency, off: np.ndarray) -> None:
        if count := int((np.abs(off) > _NOTICED).sum()):
            console.warn(
                f'the calendar of "{self.clock.name}" in {self.table.name} is {described(frequency)}, and {count:,} of '
                f"{len(off):,} rows are taken for its nearest step. The farthest: {self._row(np.abs(off).argmax())}."
            )

    def refuse_size(self, frequency: Frequency, steps: np.ndarray, size: float, most: int) -> None:
        if size > most:
            at = int(np.diff(steps).argmax())
            raise OgiveError(
                f"the {len(steps):,} rows of {self.table.name} span {size:,.0f} steps ({described(frequency)}); the "
                f"limit is {most:,}. The longest gap is in {name_of(self.ids, self.owner[at])}, from {self._time(at)} "
                "to "
                f"{self._time(at + 1)} ({self._where(at + 1)}). Correct that time, or split the series there."
            )

    def _row(self, at: int | np.integer) -> str:
        return f"{self._where(int(at))} has {self._time(int(at))}" + f" for {name_of(self.ids, self.owner[at])}" * bool(
            self.ids.width
        )

    def _time(self, at: int) -> str:
        return self.clock.shown(self.stamps[at : at + 1])

    def _where(self, at: int) -> str:
        return self.table.where(int(self.rows[at]))


def name_of(ids: pl.DataFrame, series: int) -> str:
    return f'series "{"/".join(map(str, ids.row(int(series))))}"' if ids.width else "the series"

"""What keeps rows from lying on a calendar's slots, in words."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from ogive.core import OgiveError
from ogive.encoding.series.calendars import AGGREGATE
from ogive.encoding.series.clock import Clock
from ogive.encoding.series.frequency import Frequency
from ogive.encoding.series.wording import key_of
from ogive.files import Table
from ogive.system import console

_MOST_STRAYS = 0.1  # of the rows may be left out; more mean that the calendar is wrong
_ROWS_NAMED = 3  # in a message
_NOTICED = 0.03  # a row that moves by less than this share of a step is only jitter
_YEARS = (1800, 2200)  # whole numbers between these may be years
_CLOCK_CHANGE_MONTHS, _CLOCK_CHANGE_HOURS = (3, 4, 9, 10, 11), (23, 0, 1, 2, 3)  # in either hemisphere


@dataclass(frozen=True)
class Faults:
    """Refuses or reports the rows whose times do not fit. The arrays are in order of series and time."""

    table: Table
    ids: pl.DataFrame
    clock: Clock
    stamps: pl.Series
    rows: np.ndarray  # of the table
    owner: np.ndarray

    def refuse_repeats(self) -> None:
        """Refuses a time that occurs twice in a series."""
        is_repeated = (np.diff(self.stamps.to_physical().to_numpy()) == 0) & (np.diff(self.owner) == 0)
        if not is_repeated.any():
            return
        at, count = int(is_repeated.argmax()), int(is_repeated.sum())
        others = f" ({count:,} repeats in all)" if count > 1 else ""
        raise OgiveError(
            f"{self.table.name} has {name_of(self.ids, self.owner[at])} at {self._time(at)} twice: "
            f"{self._where(at)} and {self._where(at + 1)}{others}. {self._advice_on_repeats(at, count)}"
        )

    def report_strays(self, frequency: Frequency, is_stray: np.ndarray) -> None:
        """Warns of the rows that lie on no slot, or refuses them if they are many."""
        if not len(places := np.flatnonzero(is_stray)):
            return
        examples = "; ".join(map(self._row, places[:_ROWS_NAMED]))
        if len(places) > _ROWS_NAMED:
            examples += f"; and {len(places) - _ROWS_NAMED:,} more"
        always_allowed = 1 if len(is_stray) > 3 else 0
        if len(places) > max(_MOST_STRAYS * len(is_stray), always_allowed):
            raise OgiveError(
                f"{self._calendar(frequency)}, but {len(places):,} of {len(is_stray):,} rows lie between its steps: "
                f"{examples}. Aggregate the rows to those steps, or train with another data.frequency."
            )
        advice = "Correct the times, or aggregate the rows."
        if frequency.slots:
            advice = (
                f"To keep every step open, train with data.frequency={key_of(frequency)}; the open days or hours may "
                "follow it."
            )
        console.warn(f"{self._calendar(frequency)}, so what lies between its steps is left out: {examples}. {advice}")

    def report_moved(self, frequency: Frequency, off: np.ndarray) -> None:
        """Warns of the rows that lie noticeably `off` the slots that they are taken for."""
        distances = np.abs(off)
        if count := int((distances > _NOTICED).sum()):
            console.warn(
                f"{self._calendar(frequency)}, and {count:,} of {len(off):,} rows are taken for its nearest step. "
                f"The farthest: {self._row(distances.argmax())}."
            )

    def refuse_size(self, frequency: Frequency, steps: np.ndarray, size: float, most: int) -> None:
        """Refuses a grid of more than `most` steps, and names the longest gap between the rows' `steps`."""
        if size > most:
            at = int(np.diff(steps).argmax())
            gap = f"{name_of(self.ids, self.owner[at])}, from {self._time(at)} to {self._time(at + 1)}"
            raise OgiveError(
                f"the {len(steps):,} rows of {self.table.name} span {size:,.0f} steps "
                f"({self.clock.described(frequency)}); the limit is {most:,}. The longest gap is in {gap} "
                f"({self._where(at + 1)}). Correct that time, or split the series there."
            )

    def _advice_on_repeats(self, at: int, count: int) -> str:
        """Returns the likely causes of `count` repeats, of which the first is `at`."""
        dtype, is_common = self.stamps.dtype, 2 * count >= len(self.rows)
        advice = "Remove or combine the repeats"
        advice += "." if self.ids.width else ", or name the column that tells series apart with data.series."
        if is_common and dtype == pl.Date:
            advice += " If another column holds the hour, name it with data.hour."
        if is_common and not dtype.is_temporal() and min(_YEARS) < self.stamps[at] < max(_YEARS):
            advice += " If another column holds the month, quarter or week, list both: "
            advice += f"data.time=[{self.clock.name},month]."
        if "week" in self.clock.parts:
            advice += " The year must be the week's own (ISO) year, which around New Year is not the date's."
        if self._is_clock_change(at, count):
            return (
                "The likely cause is the hour that repeats when clocks go back at the end of daylight saving time: "
                f"give the times a time zone or a UTC offset. Otherwise, {advice[0].lower()}{advice[1:]}"
            )
        return f"{advice} {AGGREGATE}" if count > 2 and dtype.is_temporal() else advice

    def _is_clock_change(self, at: int, count: int) -> bool:
        """Tells whether a few repeats among round-the-clock times with no zone begin when clocks may go back."""
        dtype, stamp = self.stamps.dtype, self.stamps[at]
        if not isinstance(dtype, pl.Datetime) or dtype.time_zone:
            return False
        is_round_the_clock = self.stamps.dt.hour().n_unique() > 12
        is_rare = count <= max(self.ids.height, len(self.rows) // 10)
        is_likely_time = stamp.month in _CLOCK_CHANGE_MONTHS and stamp.hour in _CLOCK_CHANGE_HOURS
        return is_round_the_clock and is_rare and is_likely_time

    def _calendar(self, frequency: Frequency) -> str:
        return f'the calendar of "{self.clock.name}" in {self.table.name} is {self.clock.described(frequency)}'

    def _row(self, at: int | np.integer) -> str:
        series = f" for {name_of(self.ids, self.owner[at])}" if self.ids.width else ""
        return f"{self._where(int(at))} has {self._time(int(at))}{series}"

    def _time(self, at: int) -> str:
        return self.clock.shown(self.stamps[at : at + 1])

    def _where(self, at: int) -> str:
        return self.table.where(int(self.rows[at]))


def name_of(ids: pl.DataFrame, series: int) -> str:
    """Names a series for a message, by its row of `ids`."""
    return f'series "{"/".join(map(str, ids.row(int(series))))}"' if ids.width else "the series"

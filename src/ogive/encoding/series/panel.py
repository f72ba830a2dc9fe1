"""Lays the rows of a long table end to end on a regular time grid."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from ogive.core import OgiveError
from ogive.encoding.series.frequency import Frequency
from ogive.files import Table

_FREE_STEPS = 5_000_000  # the grid may be this long, plus so many steps for each row
_STEPS_PER_ROW = 20


@dataclass(frozen=True)
class Panel:
    """Series s takes up the positions from `starts[s]` to just before `starts[s + 1]`.

    Position 0 belongs to no series. It is a blank step, which windows read wherever they reach outside their own.
    """

    ids: pl.DataFrame  # [series] as the user wrote them; no columns when there is one nameless series
    starts: np.ndarray  # [series + 1]
    first_tick: np.ndarray  # [series]
    positions: np.ndarray  # [rows] where each row of the table lies
    frequency: Frequency
    time: str  # the name and type of the time column
    time_type: pl.DataType

    @classmethod
    def of(
        cls,
        table: Table,
        series: Sequence[str],
        time: str | None,
        frequency: Frequency | None,
        room: int = 0,
        until: int | None = None,
    ) -> "Panel":
        """With `room` empty steps after each series' last row, or after the tick `until` if that is later.

        With no `time`, a series' rows are its steps.
        """
        if not table.height:
            raise OgiveError(f"{table.name} has no rows, so there is no series in it.")
        owner = _owners(table, series)
        stamps = _filled(table, time, "time") if time else _counted(owner)
        order = np.lexsort((stamps.to_physical().to_numpy(), owner))
        owner, stamps = owner[order], stamps.gather(order)
        follows = np.diff(owner) == 0
        frequency = frequency or Frequency.infer(stamps, follows)
        ticks = frequency.ticks(stamps)
        heads = np.flatnonzero(np.r_[True, ~follows])
        steps = (ticks - ticks[heads][owner]) // frequency.stride
        lengths = steps[np.r_[heads[1:], len(steps)] - 1] + 1
        reach = lengths if until is None else np.maximum(lengths, (until - ticks[heads]) // frequency.stride + 1)
        starts = np.r_[1, 1 + np.cumsum(reach + room)]
        positions = np.empty_like(order)
        positions[order] = starts[owner] + steps
        ids = table.take(order[heads]).original().select(pl.nth([table.columns.index(name) for name in series]))
        panel = cls(ids, starts, ticks[heads], positions, frequency, stamps.name, stamps.dtype)
        _Faults(panel, table, stamps, order, owner).check(ticks, follows, lengths.sum(dtype=np.float64))
        return panel

    @property
    def size(self) -> int:
        return int(self.starts[-1])

    @property
    def count(self) -> int:
        return len(self.first_tick)

    @cached_property
    def owner(self) -> np.ndarray:
        """[size] the series at each position."""
        return np.r_[np.int32(0), np.repeat(np.arange(self.count, dtype=np.int32), np.diff(self.starts))]

    @cached_property
    def has_row(self) -> np.ndarray:
        return self.spread(np.ones(len(self.positions), bool), False)

    def spread(self, values: np.ndarray, blank: float = 0) -> np.ndarray:
        """Values [rows, ...] on the grid."""
        grid = np.full((self.size, *values.shape[1:]), blank, values.dtype)
        grid[self.positions] = values
        return grid

    def extent(self, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each series' first `chosen` position, and the one after its last; both are its start if it has none."""
        places = np.r_[np.flatnonzero(chosen), self.size]
        begin, end = np.searchsorted(places, self.starts[:-1]), np.searchsorted(places, self.starts[1:])
        some = end > begin
        return np.where(some, places[begin], self.starts[:-1]), np.where(some, places[end - 1] + 1, self.starts[:-1])

    def before(self, limits: np.ndarray) -> np.ndarray:
        """[size] whether each position comes before its series' limit."""
        return np.arange(self.size) < limits[self.owner]

    def ticks(self, positions: np.ndarray) -> np.ndarray:
        owner = self.owner[positions]
        return self.first_tick[owner] + (positions - self.starts[owner]) * self.frequency.stride

    def at(self, series: np.ndarray, ticks: np.ndarray) -> np.ndarray:
        """Their positions; 0 outside the series."""
        positions = self.starts[series] + (ticks - self.first_tick[series]) // self.frequency.stride
        return np.where((positions >= self.starts[series]) & (positions < self.starts[series + 1]), positions, 0)

    def after(self, tick: int | np.ndarray) -> np.ndarray:
        """[series] the first position later than `tick`, kept within the series' own stretch."""
        steps = (tick - self.first_tick) // self.frequency.stride + 1
        return self.starts[:-1] + steps.clip(0, np.diff(self.starts))

    def stamps(self, positions: np.ndarray) -> pl.Series:
        return self.frequency.stamps(self.ticks(positions), self.time_type).alias(self.time)

    def keys(self, positions: np.ndarray) -> pl.DataFrame:
        """The series id and time of each position."""
        return self.keys_at(self.owner[positions], self.ticks(positions))

    def keys_at(self, series: np.ndarray, ticks: np.ndarray) -> pl.DataFrame:
        stamps = self.frequency.stamps(ticks, self.time_type).alias(self.time)
        return pl.DataFrame([*(column.gather(series) for column in self.ids), stamps])

    def name(self, series: int) -> str:
        return f'series "{"/".join(map(str, self.ids.row(int(series))))}"' if self.ids.width else "the series"

    def place(self, position: int) -> str:
        return f"{self.name(self.owner[position])} at {self.stamps(np.array([position]))[0]}"

    def named(self, series: Sequence[str], time: str) -> "Panel":
        """With the training data's spelling of the key columns."""
        return replace(self, ids=self.ids.rename(dict(zip(self.ids.columns, series, strict=True))), time=time)


def _filled(table: Table, name: str, purpose: str) -> pl.Series:
    values = table.column(name, "time" if purpose == "time" else "text").alias(name)
    if (empty := values.is_null()).any():
        raise OgiveError(
            f'column "{name}" of {table.name} is data.{purpose}, but {table.where(int(empty.arg_true()[0]))} has '
            f"no value ({empty.sum():,} such rows). Fill them in, or remove them."
        )
    return values


def _owners(table: Table, series: Sequence[str]) -> np.ndarray:
    """[rows] the number of each row's series, in the order of the ids, so that the rows' order does not matter."""
    owner = np.zeros(table.height, np.int64)
    for name in series:
        ids = _filled(table, name, "series")
        levels = ids.unique().alias("id").to_frame().sort(pl.col("id").cast(pl.Float64, strict=False), "id")["id"]
        codes = ids.cast(pl.Enum(levels)).to_physical().to_numpy().astype(np.int64)
        owner = np.unique(owner * len(levels) + codes, return_inverse=True)[1] if owner.any() else codes
    return owner


def _counted(owner: np.ndarray) -> pl.Series:
    return pl.DataFrame({"owner": owner}).select(step=pl.int_range(pl.len()).over("owner"))["step"]


@dataclass(frozen=True)
class _Faults:
    """Finds what keeps rows from lying on a grid. The arrays are in the order of series and time."""

    panel: Panel
    table: Table
    stamps: pl.Series
    rows: np.ndarray
    owner: np.ndarray

    def check(self, ticks: np.ndarray, follows: np.ndarray, size: float) -> None:
        frequency, steps = self.panel.frequency, np.diff(ticks)
        stray = frequency.off_calendar(self.stamps, ticks) | np.r_[False, follows & (steps % frequency.stride != 0)]
        if stray.any():
            at = int(stray.argmax())
            previous = f", after {self.stamps[at - 1]}" if at and follows[at - 1] else ""
            raise OgiveError(
                f'column "{self.panel.time}" of {self.table.name} should move in steps of {frequency}, but '
                f"{self._where(at)} has {self.stamps[at]} for {self._name(at)}{previous}. "
                "Round the times to a regular grid, or leave out data.time to take the rows as the steps."
            )
        if (twice := follows & (steps == 0)).any():
            raise OgiveError(self._repeated(int(twice.argmax()), int(twice.sum())))
        if size > (most := _FREE_STEPS + _STEPS_PER_ROW * len(ticks)):
            at = int((steps * follows).argmax())
            raise OgiveError(
                f"in steps of {frequency}, the {len(ticks):,} rows of {self.table.name} span {size:,.0f} steps; the "
                f"limit is {most:,}. The longest gap is in {self._name(at)}, from {self.stamps[at]} to "
                f"{self.stamps[at + 1]} ({self._where(at + 1)}). Correct that time, or split the series there."
            )

    def _repeated(self, at: int, count: int) -> str:
        stamp, dtype = self.stamps[at], self.stamps.dtype
        fix = "Remove or combine the repeats"
        fix += "." if self.panel.ids.width else ", or name the column that tells series apart with data.series."
        if dtype == pl.Date and 2 * count >= len(self.rows):
            fix += " If another column holds the hour, name it with data.hour."
        is_naive = isinstance(dtype, pl.Datetime) and dtype.time_zone is None and self.panel.frequency.tick == "elapsed"
        is_rare = count <= max(self.panel.count, len(self.rows) // 10)
        if is_naive and is_rare and stamp.month in (3, 4, 9, 10, 11) and stamp.hour in (23, 0, 1, 2, 3):
            fix = (
                "The likely cause is the hour that repeats when clocks go back at the end of daylight saving time: "
                f"give the times a time zone or a UTC offset. Otherwise, {fix[0].lower()}{fix[1:]}"
            )
        others = f" ({count:,} repeats in all)" if count > 1 else ""
        return (
            f"{self.table.name} has {self._name(at)} at {stamp} twice: "
            f"{self._where(at)} and {self._where(at + 1)}{others}. {fix}"
        )

    def _name(self, at: int) -> str:
        return self.panel.name(self.owner[at])

    def _where(self, at: int) -> str:
        return self.table.where(int(self.rows[at]))

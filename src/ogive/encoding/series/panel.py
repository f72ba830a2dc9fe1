"""Lays the rows of a long table end to end on a regular time grid."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from ogive.core import OgiveError
from ogive.encoding.options import timed_rows
from ogive.encoding.series import calendars
from ogive.encoding.series.clock import Clock
from ogive.encoding.series.faults import Faults, name_of
from ogive.encoding.series.frequency import Frequency
from ogive.files import Table

_FREE_STEPS = 5_000_000  # the grid may be this long, plus so many steps for each row
_STEPS_PER_ROW = 20
MOST_FILLED = 50_000_000


@dataclass(frozen=True)
class Panel:
    """Series s takes up the positions from `starts[s]` to just before `starts[s + 1]`.

    Position 0 belongs to no series. It is a blank step, which windows read wherever they reach outside their own.
    """

    table: Table  # less any rows that lie on no slot
    ids: pl.DataFrame  # [series] as the user wrote them; no columns when there is one nameless series
    starts: np.ndarray  # [series + 1]
    first_tick: np.ndarray  # [series]
    positions: np.ndarray  # [rows] where each row of the table lies
    frequency: Frequency
    clock: Clock  # with the name of the time column
    time_type: pl.DataType
    days: np.ndarray | None = None  # [series] as in `Placed`
    own_stamps: pl.Series | None = None  # [rows], if some were moved to their slots

    @classmethod
    def of(
        cls,
        table: Table,
        series: Sequence[str],
        clock: Clock | None,
        frequency: Frequency | Callable[[pl.Series, np.ndarray], Frequency],
        room: int = 0,
        until: int | None = None,
        sparse: bool = False,
    ) -> "Panel":
        """With `room` empty steps after each series' last row, or after the tick `until` if that is later.

        With no `clock`, a series' rows are its steps. `frequency` may be a function that learns it from stamps and
        their series. `sparse` allows more gaps.
        """
        if not table.height:
            raise OgiveError(f"{table.name} has no rows, so there is no series in it.")
        if clock:
            table = table.take(timed) if not (timed := timed_rows(table, clock.name)).all() else table
        owner = _owners(table, series)
        written = table.column(clock.name, "time").alias(clock.name) if clock else _counted(owner)
        order = np.lexsort((written.to_physical().to_numpy(), owner))
        owner, stamps = owner[order], written.gather(order)
        heads = np.flatnonzero(np.diff(owner, prepend=-1))
        ids = table.take(order[heads]).original().select(pl.nth([table.columns.index(name) for name in series]))
        faults = Faults(table, ids, clock or Clock(stamps.name), stamps, order, owner)
        faults.refuse_repeats()
        frequency = frequency if isinstance(frequency, Frequency) else frequency(stamps, owner)
        ticks, off, days = placed = frequency.place(stamps, owner)
        if is_moved := bool(off.any() or ((np.diff(ticks) == 0) & (np.diff(owner) == 0)).any()):
            if (is_stray := calendars.strays(placed, owner)).any():
                faults.report_strays(frequency, is_stray)
                return cls.of(table.take(np.sort(order[~is_stray])), series, clock, frequency, room, until, sparse)
            faults.report_moved(frequency, off)
        steps = (ticks - ticks[heads][owner]) // frequency.stride
        lengths = steps[np.r_[heads[1:], len(steps)] - 1] + 1
        most = MOST_FILLED if sparse else _FREE_STEPS
        faults.refuse_size(frequency, steps, lengths.sum(dtype=np.float64), most + _STEPS_PER_ROW * len(steps))
        reach = lengths if until is None else np.maximum(lengths, (until - ticks[heads]) // frequency.stride + 1)
        starts = np.r_[1, 1 + np.cumsum(reach + room)]
        positions = np.empty_like(order)
        positions[order] = starts[owner] + steps
        own = None if days is None else days[heads], written if is_moved else None
        return cls(table, ids, starts, ticks[heads], positions, frequency, faults.clock, stamps.dtype, *own)

    @property
    def time(self) -> str:
        return self.clock.name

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

    @cached_property
    def row(self) -> np.ndarray:
        """[size] of the table, where there is one."""
        return self.spread(np.arange(len(self.positions)))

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
        stride = self.frequency.stride
        positions = self.starts[series] + (ticks - self.first_tick[series] + stride // 2) // stride
        return np.where((positions >= self.starts[series]) & (positions < self.starts[series + 1]), positions, 0)

    def after(self, tick: int | np.ndarray) -> np.ndarray:
        """[series] the first position later than `tick`, kept within the series' own stretch."""
        steps = (tick - self.first_tick) // self.frequency.stride + 1
        return self.starts[:-1] + steps.clip(0, np.diff(self.starts))

    def stamps(self, positions: np.ndarray) -> pl.Series:
        return self.stamps_at(self.owner[positions], self.ticks(positions))

    def stamps_at(self, series: np.ndarray, ticks: np.ndarray) -> pl.Series:
        """A step that has a row has that row's stamp."""
        stamps = self.frequency.stamps(ticks, self.time_type, None if self.days is None else self.days[series])
        if self.own_stamps is not None:
            at = self.at(series, ticks)
            stamps = (
                self.own_stamps.cast(stamps.dtype).gather(self.row[at]).zip_with(pl.Series(self.has_row[at]), stamps)
            )
        return stamps.alias(self.time)

    def latest(self, tick: int) -> pl.Series:
        """One stamp, which is no earlier than any row's up to that tick, and before any later one's."""
        stamp = self.frequency.stamps(np.array([tick]), self.time_type).alias(self.time)
        if self.own_stamps is None and self.days is None:
            return stamp
        known = np.flatnonzero(self.has_row & self.before(self.after(tick)))
        return self.stamps(known).top_k(1) if len(known) else stamp

    def keys(self, positions: np.ndarray) -> pl.DataFrame:
        """The series id and time of each position, as the user writes them."""
        return self.keys_at(self.owner[positions], self.ticks(positions))

    def keys_at(self, series: np.ndarray, ticks: np.ndarray) -> pl.DataFrame:
        return pl.DataFrame(
            [*(column.gather(series) for column in self.ids), *self.clock.written(self.stamps_at(series, ticks))]
        )

    def name(self, series: int) -> str:
        return name_of(self.ids, series)

    def place(self, position: int) -> str:
        return f"{self.name(self.owner[position])} at {self.clock.shown(self.stamps(np.array([position])))}"

    def named(self, series: Sequence[str]) -> "Panel":
        """With the training data's spelling of the ids."""
        return replace(self, ids=self.ids.rename(dict(zip(self.ids.columns, series, strict=True))))


def _ids(table: Table, name: str) -> pl.Series:
    values = table.column(name, "text")
    if (empty := values.is_null()).any():
        raise OgiveError(
            f'column "{name}" of {table.name} is data.series, but {table.where(int(empty.arg_true()[0]))} has '
            f"no value ({empty.sum():,} such rows). Fill them in, or remove them."
        )
    return values


def _owners(table: Table, series: Sequence[str]) -> np.ndarray:
    """[rows] the number of each row's series, in the order of the ids, so that the rows' order does not matter."""
    owner = np.zeros(table.height, np.int64)
    for name in series:
        ids = _ids(table, name)
        levels = ids.unique().alias("id").to_frame().sort(pl.col("id").cast(pl.Float64, strict=False), "id")["id"]
        codes = ids.cast(pl.Enum(levels)).to_physical().to_numpy().astype(np.int64)
        owner = np.unique(owner * len(levels) + codes, return_inverse=True)[1] if owner.any() else codes
    return owner


def _counted(owner: np.ndarray) -> pl.Series:
    return pl.DataFrame({"owner": owner}).select(step=pl.int_range(pl.len()).over("owner"))["step"]

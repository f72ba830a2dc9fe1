"""Lays the rows of a long table end to end on a regular time grid."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from ogive.core import OgiveError, listing
from ogive.encoding.options import timed_rows
from ogive.encoding.series.clock import Clock
from ogive.encoding.series.faults import Faults, name_of
from ogive.encoding.series.frequency import Frequency, strays
from ogive.files import Table

# A grid far longer than its table comes from a mistyped time, and would exhaust the memory.
_FREE_STEPS = 5_000_000  # it may be this long, plus `_STEPS_PER_ROW` for each row
_STEPS_PER_ROW = 20
MOST_FILLED = 50_000_000  # in place of `_FREE_STEPS`, where `data.fill` says that most steps have no row
_NAMES_SHOWN = 5  # of series, in a message


class Extent(NamedTuple):
    """A stretch of positions in each series. Where a series has none, both fields are its start."""

    first: np.ndarray  # [series]
    end: np.ndarray  # [series] just after the last

    @property
    def is_any(self) -> np.ndarray:
        """Whether each series [series] has any position in it."""
        return self.end > self.first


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
        frequency: Frequency | Callable[..., Frequency],
        room: int = 0,
        until: int | None = None,
        sparse: bool = False,
        targets: Sequence[str] = (),
    ) -> "Panel":
        """Lay a table on the grid, leaving out the rows that have no time or lie on no slot.

        Each series gets `room` empty steps after its last row, or after the tick `until` if that is later. With no
        `clock`, a series' rows are its steps. `frequency` may be a function that learns it from stamps and their
        series. `sparse` allows more gaps. Rows with none of the `targets` do not show that a step is open.
        """
        if not table.height:
            raise OgiveError(f"{table.name} has no rows, so there is no series in it.")
        if clock and not (is_timed := timed_rows(table, clock.name)).all():
            table = table.take(is_timed)
        row_owner = _owners(table, series)
        written = table.column(clock.name, "time").alias(clock.name) if clock else _counted(row_owner)

        # From here on, the rows are in the order of series and time.
        order = np.lexsort((written.to_physical().to_numpy(), row_owner))
        owner, stamps = row_owner[order], written.gather(order)
        first_rows = np.flatnonzero(np.diff(owner, prepend=-1))
        id_columns = pl.nth([table.columns.index(name) for name in series])
        ids = table.take(order[first_rows]).original().select(id_columns)
        faults = Faults(table, ids, clock or Clock(stamps.name), stamps, order, owner)
        faults.refuse_repeats()

        def has_target(rows: np.ndarray) -> np.ndarray:
            return _has_any(table.take(order[rows]), targets)

        if not isinstance(frequency, Frequency):
            frequency = frequency(stamps, owner, has_target=has_target)
        ticks, off, days = placed = frequency.place(stamps, owner)
        shares_slot = (np.diff(ticks) == 0) & (np.diff(owner) == 0)
        is_moved = bool(off.any() or shares_slot.any())
        if is_moved and (is_stray := strays(placed, owner)).any():
            are_when_closed = frequency.slots and (np.abs(off[is_stray]) > 0.5).all()
            # A step that is closed may well have an empty row, which is not worth a word.
            reported = is_stray & has_target(np.arange(len(order))) if are_when_closed else is_stray
            faults.report_strays(frequency, reported)
            return cls.of(table.take(np.sort(order[~is_stray])), series, clock, frequency, room, until, sparse)
        if is_moved:
            faults.report_moved(frequency, off)

        first_tick = ticks[first_rows]
        steps = (ticks - first_tick[owner]) // frequency.stride
        last_rows = np.r_[first_rows[1:], len(steps)] - 1
        lengths = steps[last_rows] + 1
        most_steps = (MOST_FILLED if sparse else _FREE_STEPS) + _STEPS_PER_ROW * len(steps)
        faults.refuse_size(frequency, steps, lengths.sum(dtype=np.float64), most_steps)
        if until is not None:
            lengths = np.maximum(lengths, (until - first_tick) // frequency.stride + 1)
        starts = np.r_[1, 1 + np.cumsum(lengths + room)]
        positions = np.empty_like(order)
        positions[order] = starts[owner] + steps
        return cls(
            table=table,
            ids=ids,
            starts=starts,
            first_tick=first_tick,
            positions=positions,
            frequency=frequency,
            clock=faults.clock,
            time_type=stamps.dtype,
            days=None if days is None else days[first_rows],
            own_stamps=written if is_moved else None,
        )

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
        """The series at each position [size]."""
        return np.r_[np.int32(0), np.repeat(np.arange(self.count, dtype=np.int32), np.diff(self.starts))]

    @cached_property
    def has_row(self) -> np.ndarray:
        return self.spread(np.ones(len(self.positions), bool), False)

    @cached_property
    def row(self) -> np.ndarray:
        """The table's row at each position [size], where there is one."""
        return self.spread(np.arange(len(self.positions)))

    def spread(self, values: np.ndarray, blank: float = 0) -> np.ndarray:
        """Put values [rows, ...] at their rows' positions on the grid [size, ...]."""
        grid = np.full((self.size, *values.shape[1:]), blank, values.dtype)
        grid[self.positions] = values
        return grid

    def extent(self, chosen: np.ndarray) -> Extent:
        """Find the stretch of each series from its first `chosen` position to its last."""
        starts = self.starts[:-1]
        positions = np.r_[np.flatnonzero(chosen), self.size]
        begin, end = np.searchsorted(positions, starts), np.searchsorted(positions, self.starts[1:])
        is_any = end > begin
        return Extent(np.where(is_any, positions[begin], starts), np.where(is_any, positions[end - 1] + 1, starts))

    def before(self, limits: np.ndarray) -> np.ndarray:
        """Find which positions [size] come before their series' limit [series]."""
        return np.arange(self.size) < limits[self.owner]

    def ticks(self, positions: np.ndarray) -> np.ndarray:
        owner = self.owner[positions]
        return self.first_tick[owner] + (positions - self.starts[owner]) * self.frequency.stride

    def at(self, series: np.ndarray, ticks: np.ndarray) -> np.ndarray:
        """Find the positions of those ticks in those series; a tick outside its series gives 0."""
        stride = self.frequency.stride
        positions = self.starts[series] + (ticks - self.first_tick[series] + stride // 2) // stride
        return np.where((positions >= self.starts[series]) & (positions < self.starts[series + 1]), positions, 0)

    def after(self, tick: int | np.ndarray) -> np.ndarray:
        """Find each series' first position later than `tick`, but no further than its end."""
        steps = (tick - self.first_tick) // self.frequency.stride + 1
        return self.starts[:-1] + steps.clip(0, np.diff(self.starts))

    def stamps(self, positions: np.ndarray) -> pl.Series:
        return self.stamps_at(self.owner[positions], self.ticks(positions))

    def stamps_at(self, series: np.ndarray, ticks: np.ndarray) -> pl.Series:
        """Give the time of each tick of those series. A step that has a row has that row's stamp."""
        stamps = self.frequency.stamps(ticks, self.time_type, None if self.days is None else self.days[series])
        if self.own_stamps is not None:
            positions = self.at(series, ticks)
            as_written = self.own_stamps.cast(stamps.dtype).gather(self.row[positions])
            stamps = as_written.zip_with(pl.Series(self.has_row[positions]), stamps)
        return stamps.alias(self.time)

    def latest(self, tick: int) -> pl.Series:
        """Give one stamp that is no earlier than any row's up to that tick, and is before any later row's."""
        stamp = self.frequency.stamps(np.array([tick]), self.time_type).alias(self.time)
        if self.own_stamps is None and self.days is None:
            return stamp
        so_far = np.flatnonzero(self.has_row & self.before(self.after(tick)))
        return self.stamps(so_far).top_k(1) if len(so_far) else stamp

    def keys(self, positions: np.ndarray) -> pl.DataFrame:
        """Give the series id and time of each position, as the user writes them."""
        return self.keys_at(self.owner[positions], self.ticks(positions))

    def keys_at(self, series: np.ndarray, ticks: np.ndarray) -> pl.DataFrame:
        ids = [column.gather(series) for column in self.ids]
        return pl.DataFrame([*ids, *self.clock.written(self.stamps_at(series, ticks))])

    def name(self, series: int) -> str:
        return name_of(self.ids, series)

    def place(self, position: int) -> str:
        return f"{self.name(self.owner[position])} at {self.clock.shown(self.stamps(np.array([position])))}"

    def named(self, series: Sequence[str]) -> "Panel":
        """Rename the id columns, to the training data's spelling."""
        return replace(self, ids=self.ids.rename(dict(zip(self.ids.columns, series, strict=True))))


def name_series(panel: Panel, series: np.ndarray) -> str:
    """Name those series for a message, cutting a long list."""
    unnamed = len(series) - _NAMES_SHOWN
    more = f" and {unnamed:,} more" if unnamed > 0 else ""
    return listing(map(panel.name, series[:_NAMES_SHOWN])) + more


def _has_any(table: Table, targets: Sequence[str]) -> np.ndarray:
    """Find the rows that hold any of the targets. If the table has no such column, all do."""
    is_filled = [table.is_filled(name) for name in map(table.find, targets) if name]
    return np.any(is_filled, 0) if is_filled else np.ones(table.height, bool)


def _owners(table: Table, series: Sequence[str]) -> np.ndarray:
    """Number each row's series [rows] in the order of the ids, so that the order of the rows does not matter."""
    owner = np.zeros(table.height, np.int64)
    for name in series:
        ids = table.column(name, "text")
        if (empty := ids.is_null()).any():
            raise OgiveError(
                f'column "{name}" of {table.name} is data.series, but {table.where(int(empty.arg_true()[0]))} has '
                f"no value ({empty.sum():,} such rows). Fill them in, or remove them."
            )
        as_number = pl.col("id").cast(pl.Float64, strict=False)  # so that 9 comes before 10
        levels = ids.unique().alias("id").to_frame().sort(as_number, "id")["id"]
        codes = ids.cast(pl.Enum(levels)).to_physical().to_numpy().astype(np.int64)
        owner = np.unique(owner * len(levels) + codes, return_inverse=True)[1] if owner.any() else codes
    return owner


def _counted(owner: np.ndarray) -> pl.Series:
    """Number the rows of each series from 0, in place of a time."""
    return pl.DataFrame({"owner": owner}).select(step=pl.int_range(pl.len()).over("owner"))["step"]

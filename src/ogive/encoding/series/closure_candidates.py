"""Proposes calendars on which some slots of every period are closed, such as nights, weekends or summers."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ogive.encoding.series.description_length import CandidateCalendar, closures_length
from ogive.encoding.series.frequency import Frequency
from ogive.encoding.series.pattern import MOST_SLOTS, SlotPattern, commonest, runs
from ogive.encoding.series.snapping import DAY, MONDAY, WEEK
from ogive.encoding.series.times import SeriesTimes

_NEAR, _LEAST_ALIGNED = 0.4, 0.9  # series share their slots if this share of the rows is within that share of a step
_RARE = 0.04  # a slot that is seen in no more of its periods than this may be a closed one with stray rows,
_TURNS_FOR_A_STRAY = 4  # as may one that is seen once in this many or more
_TRUSTED_TURNS = 3  # a closure that has come round less often is only taken for a day or week, and with a warning
_FEWEST_FOR_ANY_PERIOD = 12  # slots; among so many periods, one fits fewer by chance
_LONGEST_GROUP = 13  # steps that may make up a period, such as the three of a 4-4-5 quarter
_LEAST_REPEATS = 0.4  # the share of such groups that must span the same period
# Any other period must close this much more of the slots than days and weeks do, so that holidays stay gaps.
_LEAST_EXTRA_OF_TIMES, _LEAST_EXTRA_OF_OTHERS = 0.2, 0.05
_FISCAL_QUARTER = (WEEK, 13, 3)  # a unit, a period and a count of open slots that are as well known as the weekend


@dataclass(frozen=True)
class _Closures:
    """Which slots of a period are closed, and the length of saying so."""

    is_closed: np.ndarray  # [period]
    length: float = 0.0

    def over(self, period: int) -> np.ndarray:
        return np.resize(self.is_closed, period)


_NO_CLOSURES = _Closures(np.zeros(1, bool))


@dataclass(frozen=True)
class _Grid:
    """The slots of a calendar that has no closures, and the sorted numbers of those that any series has."""

    clock: Frequency
    offset: int  # of slot 0, which begins a week or a year
    seen: np.ndarray

    @property
    def is_timed(self) -> bool:
        return self.clock.tick in ("elapsed", "wall")

    def candidate(self, closures: _Closures, fallback: _Closures | None = None) -> CandidateCalendar:
        """Returns the calendar with those closures, with the `fallback` if the times span only a few periods."""
        is_short = self.seen[-1] - self.seen[0] < _TRUSTED_TURNS * len(closures.is_closed)
        simpler = self._closing(fallback.is_closed) if fallback and is_short else None
        return CandidateCalendar(self._closing(closures.is_closed), closures.length, simpler)

    def _closing(self, is_closed: np.ndarray) -> Frequency:
        clock, unit = self.clock, self.clock.stride
        if not is_closed.any():
            return clock
        if self.is_timed and unit == DAY and is_closed.tolist() == [False] * 5 + [True] * 2:
            return Frequency("business day", 1, clock.zone, self.offset - MONDAY)
        return replace(_on_the_wall(clock), stride=1, pattern=SlotPattern.of(unit, self.offset, ~is_closed))


def with_closures(clock: Frequency, times: SeriesTimes) -> Iterator[CandidateCalendar]:
    """Yields `clock` with the closures that the times suggest: in its own cycles, at weekends, or in any period."""
    grid = _shared_grid(clock, times)
    if grid is None:
        return
    levels = [_NO_CLOSURES]
    for period in _cycles(grid):  # each adds to the closures of the shorter one
        shorter = levels[-1]
        likely, possible = _empty_runs(grid.seen, period, shorter, 2 if grid.is_timed else _TRUSTED_TURNS)
        if likely is not shorter:
            levels.append(likely)
            yield grid.candidate(likely, shorter)
        if possible is not likely:
            yield grid.candidate(possible, likely)
    yield from _weekends(grid, levels)
    yield from _other_period(grid, levels[-1])


def _on_the_wall(clock: Frequency) -> Frequency:
    """Opening hours follow the wall clock."""
    return replace(clock, tick="wall") if clock.tick == "elapsed" else clock


def _shared_grid(clock: Frequency, times: SeriesTimes) -> _Grid | None:
    """Returns the slots that the series share, unless they share none or leave none empty."""
    wall, unit = _on_the_wall(clock), clock.stride
    ticks = times.placed_on(wall).ticks
    origin = MONDAY if wall.tick == "wall" else 0
    offset = origin + commonest((ticks - origin) % unit)
    slots, within = np.divmod(ticks - offset + unit // 2, unit)
    is_aligned = np.mean(np.abs(within - unit // 2) < _NEAR * unit) > _LEAST_ALIGNED
    seen = np.unique(slots)
    return _Grid(clock, offset, seen) if is_aligned and seen[-1] - seen[0] >= len(seen) else None


def _cycles(grid: _Grid) -> list[int]:
    """Returns the day and the week, or the year of a monthly calendar, in slots."""
    clock, unit = grid.clock, grid.clock.stride
    if clock.tick == "number":
        return []
    cycles = [DAY, WEEK] if grid.is_timed else [12 * len(clock.month_days.days)]
    return [cycle // unit for cycle in cycles if cycle % unit == 0 and 1 < cycle // unit <= MOST_SLOTS]


def _weekends(grid: _Grid, levels: list[_Closures]) -> Iterator[CandidateCalendar]:
    """Yields the last of the `levels` with the weekend added for free, if weekends have passed and had no row."""
    unit, period = grid.clock.stride, WEEK // grid.clock.stride
    if not grid.is_timed or DAY % unit or period > min(MOST_SLOTS, grid.seen[-1] - grid.seen[0]):
        return
    is_weekend = np.arange(period) >= 5 * DAY // unit
    if is_weekend[grid.seen % period].any():
        return
    is_closed = levels[-1].over(period) | is_weekend
    simplest = next(level for level in levels if np.array_equal(level.over(period) | is_weekend, is_closed))
    if not simplest.over(period)[is_weekend].all():
        yield grid.candidate(_Closures(is_closed, simplest.length), simplest)


def _other_period(grid: _Grid, closures: _Closures) -> Iterator[CandidateCalendar]:
    """Yields the closures of the shortest period that the gaps suggest, if they go well beyond those of the cycles."""
    if len(grid.seen) < _FEWEST_FOR_ANY_PERIOD:
        return
    least_closed = closures.is_closed.mean() + (_LEAST_EXTRA_OF_TIMES if grid.is_timed else _LEAST_EXTRA_OF_OTHERS)
    for period in _suggested_periods(grid.seen):
        likely, _ = _empty_runs(grid.seen, period, _NO_CLOSURES, _TRUSTED_TURNS)
        if likely.is_closed.mean() > least_closed:
            is_familiar = (grid.clock.stride, period, np.sum(~likely.is_closed)) == _FISCAL_QUARTER
            yield grid.candidate(replace(likely, length=0.0 if is_familiar else likely.length + math.log(period)))
            return


def _suggested_periods(seen: np.ndarray) -> list[int]:
    """Returns the usual span of each small group of steps, and the usual distance between gaps of the usual size."""
    steps = np.diff(seen)
    largest_group = min(len(seen) // _TRUSTED_TURNS - 1, _LONGEST_GROUP)
    spans = [seen[count:] - seen[:-count] for count in range(2, largest_group + 1)]
    after_usual_gap = seen[1:][steps == commonest(steps[steps > 1])]
    periods = set()
    for lengths in [*spans, np.diff(after_usual_gap)]:
        if len(lengths) > 1 and np.mean(lengths == (usual := commonest(lengths))) > _LEAST_REPEATS:
            periods.add(usual)
    return sorted(period for period in periods if 2 < period <= MOST_SLOTS)


def _empty_runs(seen: np.ndarray, period: int, shorter: _Closures, fewest_turns: int) -> tuple[_Closures, _Closures]:
    """Returns the closures of a `shorter` period with the likely ones of this period, and with the possible ones too.

    Scoring every set of empty runs would take too long, so each run is judged alone, by an estimate of what closing it
    saves. A likely one saves more than it takes to name its two ends, and a possible one more than one end.
    """
    was_closed, slots = shorter.over(period), np.arange(period)
    counts = np.bincount(seen % period, minlength=period)
    periods_seen = np.count_nonzero(np.diff(seen // period)) + 1
    turns = periods_seen - (slots < seen[0] % period) - (slots > seen[-1] % period)  # how often each slot came round
    is_empty = was_closed | (counts <= np.maximum(_RARE * turns, turns >= _TURNS_FOR_A_STRAY))
    if is_empty.all():
        return shorter, shorter
    chance_of_row = (counts[~is_empty].sum() + 0.5) / (turns[~is_empty].sum() + 1)
    savings = -math.log1p(-chance_of_row) * (turns - counts) - counts * np.log(turns + 1)

    likely_runs, possible_runs = [], []
    one_end, margin = math.log(period), 2  # the margin makes a run e squared times less likely to pass by chance
    first_open = int(is_empty.argmin())  # counting from here, no run wraps around
    for start, end in runs(np.roll(is_empty, -first_open)) + first_open:
        run = np.arange(start, end) % period
        run = run[~was_closed[run]]
        if not len(run) or turns[run].max() < fewest_turns:
            continue
        if savings[run].sum() > 2 * one_end + margin:
            likely_runs.append(run)
        elif savings[run].sum() > one_end + margin and not counts[run].any():
            possible_runs.append(run)

    likely = _with_runs(shorter, likely_runs, period)
    return likely, _with_runs(likely, possible_runs, period)


def _with_runs(closures: _Closures, closed_runs: list[np.ndarray], period: int) -> _Closures:
    """Returns the closures with those runs of slots closed too, or the same object if there are none."""
    if not closed_runs:
        return closures
    is_closed = closures.over(period)
    is_closed[np.concatenate(closed_runs)] = True
    return _Closures(is_closed, closures.length + closures_length(len(closed_runs), period))

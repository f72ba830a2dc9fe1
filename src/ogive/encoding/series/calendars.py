"""Learns a calendar from stamps: a clock and its unit, and then which slots are open. The best fit of a few wins."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from ogive.core import OgiveError
from ogive.encoding.series import pattern
from ogive.encoding.series.frequency import EVERY_DAY, LAST, WEEKDAYS, Frequency, Placed, first_days, months_of
from ogive.encoding.series.pattern import MOST_SLOTS, Pattern, commonest
from ogive.encoding.series.snapping import DAY, MONDAY, ROUND_NUMBERS, ROUND_SPANS, WEEK, rounded
from ogive.encoding.series.wording import Stated, described, key_of, key_with_closures
from ogive.system import console

AGGREGATE = (
    "If the rows are events, aggregate them to a regular step first. In Polars: "
    'frame.sort(TIME).group_by_dynamic(TIME, every="1h", group_by=SERIES).agg(pl.sum(TARGET)); then add data.fill=0.'
)
_RAREST_STEP = 0.05  # a shorter step than the usual one is a stray stamp, unless this share of all steps is as short
_FEWEST_FOR_ANY_PERIOD = 12  # slots; among so many periods, one fits fewer by chance
_SAMPLE, _PIECES = 60_000, 4  # rows to learn from


class _Rows(NamedTuple):
    """In order of series and time."""

    stamps: pl.Series
    owner: np.ndarray

    def steps(self, times: np.ndarray) -> np.ndarray:
        """Within series; or if each has one row, between them."""
        steps = np.diff(times)[np.diff(self.owner) == 0]
        return steps if steps.any() else np.diff(np.unique(times))


class _Reading(NamedTuple):
    frequency: Frequency
    other: Frequency | None = None  # that the stamps allow too


def strays(placed: Placed, owner: np.ndarray) -> np.ndarray:
    """Rows that are near no slot, or near one to which a neighbour is nearer."""
    far, shares = np.abs(placed.off), (np.diff(placed.ticks) == 0) & (np.diff(owner) == 0)
    found = far > 0.5
    found[1:] |= shares & (far[1:] >= far[:-1])
    found[:-1] |= shares & (far[1:] < far[:-1])
    return found


def infer(
    stamps: pl.Series,
    owner: np.ndarray,
    stated: str | None,
    plain: bool = False,
    sparse: bool = False,
    has_target: Callable[[np.ndarray], np.ndarray] = lambda at: np.ones(len(at), bool),
) -> Frequency:
    """`plain` allows only what format 1 knew. With `sparse`, most slots may have no row."""

    def labelled(at: np.ndarray, apart: Any = 0) -> _Rows:
        kept = has_target(at)
        kept |= kept.sum() < 2
        return _Rows(stamps.gather(at[kept]), (owner[at] + apart)[kept])

    chosen, pieces = np.arange(min(len(owner), _SAMPLE)), np.zeros(1, np.int64)
    if len(owner) > _SAMPLE:
        pieces, within = np.divmod(chosen, _SAMPLE // _PIECES)
        chosen = np.linspace(0, len(owner) - _SAMPLE // _PIECES, _PIECES).astype(np.int64)[pieces] + within
    every, rows = _Rows(stamps.gather(chosen), owner[chosen] + pieces), labelled(chosen, pieces)
    if stated:
        return _as_stated(Stated.of(stated), every, stated, sparse)
    best = _best(spans := _spans(every), rows, plain, sparse)
    if len(owner) > _SAMPLE and best.frequency.slots:  # other series may be open at other times
        some = labelled(np.arange(0, len(owner), len(owner) // _SAMPLE + 1))
        if np.mean(np.abs(best.frequency.place(*some).off) > 0.5) > 1e-4:
            best = _best(spans, rows := labelled(np.arange(len(owner))), plain, sparse)
    frequency = best.frequency
    placed = frequency.place(*rows)
    steps = np.diff(np.unique(placed.ticks)) / frequency.stride
    is_dates = frequency.tick != "number" and frequency.unit % DAY == 0
    is_thin = len(steps) > 5 and np.median(steps) > (1000 if sparse else 3) and not (is_dates or plain)
    if is_thin or np.mean(np.abs(placed.off) > 0.25) > 0.15:
        raise OgiveError(
            f'the times in "{stamps.name}" are irregular: they keep to no calendar. {AGGREGATE} Otherwise name their '
            "step with data.frequency, or leave out data.time to take the rows as the steps."
        )
    if best.other and (key := key_with_closures(best.other) if best.other.slots else key_of(best.other)):
        console.warn(
            f'"{stamps.name}" is taken as {described(frequency)}, but so few times could also be '
            f'{described(best.other)}. Settle it with data.frequency="{key}" for the latter'
            + (
                f', or "{own}".'
                if (own := key_with_closures(frequency) if frequency.slots else key_of(frequency))
                else "."
            )
        )
    return frequency


def _best(spans: Frequency, rows: _Rows, plain: bool, sparse: bool) -> _Reading:
    is_long = (
        spans.tick != "number" and len(steps := rows.steps(spans.readings(rows.stamps))) and np.median(steps) > 6 * DAY
    )
    months = sorted(_months(rows), key=lambda each: _misfit(each, rows)) if is_long else []
    months = [each for each in months if not (plain and each.days)][:1]
    # On a tie, the first wins: so a day of the month comes before a span, and a span before "the last Friday".
    clocks = [*months, spans] if months and months[0].of_month[1] in (EVERY_DAY, WEEKDAYS) else [spans, *months]
    readings = [reading for clock in clocks for reading in _with_closures(clock, rows)]
    exact = int(np.gcd.reduce(rows.steps(spans.readings(rows.stamps)), initial=0))
    if spans.tick != "number" and 0 < exact != spans.stride and exact % DAY == 0:  # scattered dates are no jitter
        readings.append(_Reading(replace(spans, stride=exact)))
    readings = [
        each for each in readings if np.mean(np.abs(each.frequency.place(*rows).off) > 0.25 * (not sparse)) <= 0.15
    ] or readings
    if plain:
        readings = [_Reading(each) for each, _ in readings if not (each.pattern or each.place(*rows).off.any())] or [
            _Reading(spans)
        ]
    misfits = [_misfit(each.frequency, rows) for each in readings]
    best = readings[int(np.argmin(misfits))]
    if not plain and months and best.frequency.tick != "month" and _misfit(months[0], rows) <= min(misfits):
        return best._replace(other=months[0])
    return best


def _misfit(frequency: Frequency, rows: _Rows) -> float:
    """Gaps count, as do rows that must be moved, and above all those that must be left out."""
    placed = frequency.place(*rows)
    is_stray = strays(placed, rows.owner)
    steps = _Rows(rows.stamps, rows.owner[~is_stray]).steps(placed.ticks[~is_stray])
    far = np.abs(placed.off)
    if frequency.tick != "month" and not frequency.slots:  # with the drift that snapping follows
        far = np.abs(frequency.readings(rows.stamps) - placed.ticks) / frequency.stride
    moved = np.mean(far > 0) / 4 + far.clip(0, 0.5).mean()
    own_days = 1e-6 * (placed.days is not None and placed.days.any())
    return float(np.sum(steps != frequency.stride) / max(len(steps), 1) + moved + 2 * is_stray.mean() + own_days)


def _spans(rows: _Rows, stride: int | None = None) -> Frequency:
    """Even steps, of numbers, of elapsed time or on the wall clock: whichever is more even."""
    if not rows.stamps.dtype.is_temporal():
        return Frequency(stride=stride or _stride(rows.steps(Frequency().readings(rows.stamps)), ROUND_NUMBERS))
    zone, found = getattr(rows.stamps.dtype, "time_zone", None), []
    for clock in (Frequency("elapsed", zone=zone), Frequency("wall", zone=zone)):
        steps = rows.steps(clock.readings(rows.stamps))
        own = stride or (_stride(steps, ROUND_SPANS) if steps.any() else DAY)
        uneven = np.where(steps > 0, np.abs((steps + own // 2) % own - own // 2), own).sum(dtype=np.float64)
        is_unusual = (clock.tick == "wall") != (own % DAY == 0)
        found.append((-own, (uneven + 1) * (1 + 0.2 * is_unusual), replace(clock, stride=own)))
    return min(found, key=lambda each: each[:2])[2]


def _stride(steps: np.ndarray, round_sizes: list[int]) -> int:
    """Steps are first rounded to the largest round size that leaves only jitter."""
    if not len(steps := steps[steps > 0]):
        return 1
    short = int(np.quantile(steps, _RAREST_STEP, method="higher"))
    for size in [
        *(size for size in round_sizes if short / 100 <= size < 2 * short),
        commonest(steps),
        int(np.median(steps[steps < 1.6 * short])),
        1,
    ]:
        left = ((steps + size // 2) % size - size // 2) / size
        bias, jitter = np.median(left), np.quantile(np.abs(left - np.median(left)), 0.8, method="lower") / 1.5
        is_even = np.cos(2 * np.pi * left).mean() > (0.6 if len(steps) > 20 else 0.85)
        if (
            is_even
            and abs(bias) <= 5 * jitter / len(steps) ** 0.5 + 0.01 * (jitter > 0)
            and np.mean(steps < size / 2) < _RAREST_STEP
        ):
            break
    whole = (steps + size // 2) // size
    sizes, counts = np.unique(whole[whole > 0], return_counts=True)
    common = int(np.gcd.reduce(sizes[counts >= min(_RAREST_STEP * counts.sum(), counts.max())]))
    return size * (common if np.mean(whole % common == 0) > 0.9 else int(np.gcd.reduce(sizes)))


def _months(rows: _Rows, stride: int | None = None) -> Iterator[Frequency]:
    """For each way to count a month's days, those that the stamps fall on most."""
    base = Frequency("month", zone=getattr(rows.stamps.dtype, "time_zone", None))
    times = base.readings(rows.stamps)
    of_day = (times - times[0] % DAY + DAY // 2) % DAY - DAY // 2 + times[0] % DAY
    middle = np.sort(of_day)[[len(times) // 2]]
    time_of_day = (
        int(rounded(middle, 2.5 * np.quantile(np.abs(of_day - middle), 0.85, method="lower"), ROUND_SPANS[1:])[0]) % DAY
    )
    times = times - time_of_day + DAY // 2
    dates, months = (times // DAY).astype("datetime64[D]"), months_of(times)
    count = 1 if stride else min(max(round(30.4 * DAY / np.median(rows.steps(times))), 1), 4)
    count = count if np.ptp(months) > 3 else 1
    weekday = commonest((dates.astype(np.int64) + 3) % 7)
    for counted in (EVERY_DAY, WEEKDAYS, "".join(str(int(day == weekday)) for day in range(7))):
        forward = np.busday_count(first_days(months), dates + 1, counted).clip(1)
        backward = -np.busday_count(dates, first_days(months + 1), counted).clip(1)
        choices, left = [[commonest(backward)], [commonest(forward)], [int(forward.max())]], np.ones(len(dates), bool)
        if count > 1:
            choices = [[]]
            while left.any() and len(choices[0]) < count:
                day = commonest(np.r_[forward[left], backward[left]] * -1) * -1
                choices[0].append(day)
                left &= (forward != day) & (backward != day)
            choices[0].sort(key=lambda day: day % 33)
        for days in sorted(choices, key=lambda days: days[0] < -1):
            short = {(EVERY_DAY, -1): LAST, (EVERY_DAY, abs(days[0])): days[0], (WEEKDAYS, 1): 0, (WEEKDAYS, -1): -1}
            own = replace(base, time_of_day=time_of_day, days=days, counted=counted)
            if len(days) == 1 and (counted, days[0]) in short:
                own = replace(own, day=short[counted, days[0]], days=[], counted=EVERY_DAY)
            yield replace(own, stride=stride or _stride(rows.steps(own.place(*rows).ticks), [1]))


def _with_closures(clock: Frequency, rows: _Rows) -> Iterator[_Reading]:
    """The clock with every slot open, and then with the closures of each period that has any."""
    wall = replace(clock, tick="wall") if clock.tick == "elapsed" else clock
    ticks, unit, is_timed = wall.place(*rows).ticks, clock.stride, wall.tick == "wall"
    offset = commonest((ticks - MONDAY * is_timed) % unit) + MONDAY * is_timed
    is_aligned = np.mean(np.abs((ticks - offset + unit // 2) % unit - unit // 2) < unit / 2.5) > 0.9
    seen = np.unique((ticks - offset + unit // 2) // unit)
    if not is_aligned or len(seen) < 2 or seen[-1] - seen[0] < len(seen):
        yield _Reading(clock)
        return

    def closing(closed: np.ndarray) -> Frequency:
        if unit == DAY and is_timed and closed.tolist() == [False] * 5 + [True] * 2:
            return Frequency("business day", 1, clock.zone, offset - MONDAY)
        return replace(wall, stride=1, pattern=Pattern.of(unit, offset, ~closed)) if closed.any() else clock

    cycles = [DAY, WEEK] if is_timed else [12 * len(clock.of_month[0])] * (clock.tick == "month")
    sure, other = np.zeros(1, bool), None
    for period in (cycle // unit for cycle in cycles if cycle % unit == 0 and 1 < cycle // unit <= MOST_SLOTS):
        found = pattern.closures(seen, period, sure, 2 if is_timed else 3)
        if found.sure.sum() > np.resize(sure, period).sum():
            sure, other = found.sure, closing(sure) if seen[-1] - seen[0] < 3 * period else None
        if found.doubtful.any():
            other = closing(found.sure | found.doubtful)
    if is_timed and DAY % unit == 0 and WEEK // unit <= MOST_SLOTS and seen[-1] - seen[0] >= WEEK // unit:
        is_weekend = np.arange(WEEK // unit) >= 5 * DAY // unit  # likely enough to need little evidence
        if (
            not is_weekend[seen % len(is_weekend)].any()
            and (is_weekend & ~(week := np.resize(sure, len(is_weekend)))).any()
        ):
            yield _Reading(closing(week | is_weekend), closing(sure) if seen[-1] - seen[0] < 2 * len(week) else None)
    yield _Reading(closing(sure), other)
    yield _Reading(clock)
    for period in pattern.periods(seen) if len(seen) >= _FEWEST_FOR_ANY_PERIOD else ():
        if (closed := pattern.closures(seen, period).sure).mean() > sure.mean() + (0.2 if is_timed else 0.05):
            yield _Reading(closing(closed))
            break


def _as_stated(stated: Stated, rows: _Rows, text: str, sparse: bool) -> Frequency:
    step = int(stated.step)
    if rows.stamps.dtype.is_temporal() == (stated.kind == "number") or step != stated.step:
        wanted = "dates, so it needs a unit, as in 1d" if rows.stamps.dtype.is_temporal() else "whole numbers"
        raise OgiveError(f'data.frequency={text} does not suit "{rows.stamps.name}", which holds {wanted}.')
    if stated.kind == "month":
        return min(_months(rows, step), key=lambda each: _misfit(each, rows))
    clock, steps = _spans(rows, step), rows.steps(_spans(rows, step).readings(rows.stamps))
    if len(steps) > 1 and steps.min() > 1000 * step and not sparse:
        raise OgiveError(f'data.frequency={text} is far shorter than any step of "{rows.stamps.name}". A month is 1mo.')
    if stated[2:] == Stated("", 0)[2:]:
        return clock
    clock = replace(clock, tick="wall")
    phase = commonest(clock.place(*rows).ticks % step)
    days, times = np.divmod(phase + step * np.arange(WEEK // step), DAY)
    is_open = np.isin(days, stated.weekdays) & np.any(
        [(times >= begin) & (times <= end) for begin, end in stated.hours], 0
    )
    if not is_open.any():
        raise OgiveError(f'data.frequency="{text}" is never open at the times of "{rows.stamps.name}".')
    return replace(clock, stride=1, pattern=Pattern.of(step, MONDAY + phase, is_open))

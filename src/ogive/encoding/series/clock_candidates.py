"""Proposes calendars on which every slot is open: even steps, and days of the month."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ogive.encoding.series.description_length import UNUSUAL_LENGTH, CandidateCalendar
from ogive.encoding.series.frequency import Frequency
from ogive.encoding.series.month_days import EVERY_DAY, LAST, WEEKDAYS, first_days, months_of
from ogive.encoding.series.pattern import commonest
from ogive.encoding.series.snapping import DAY, MONDAY, ROUND_NUMBERS, ROUND_SPANS, jitter_bound, rounded
from ogive.encoding.series.step_size import step_size
from ogive.encoding.series.times import SeriesTimes

_MEAN_MONTH = 30.4 * DAY
_MOST_DAYS_A_MONTH = 4  # any more are a weekly calendar's
_FEWEST_MONTHS = 5  # to show several days of the month; any few dates would fit some


def even_steps(times: SeriesTimes, stride: int | None = None) -> Iterator[CandidateCalendar]:
    """Yields steps of one size, which is `stride` if that is given.

    Whole days usually follow the wall clock, and shorter steps elapsed time. The other clock is a candidate too where
    daylight saving time sets its slots apart.
    """
    if not times.is_dated:
        yield CandidateCalendar(Frequency(stride=stride or step_size(times.steps_on(Frequency()), ROUND_NUMBERS)))
        return

    def with_stride(clock: Frequency) -> Frequency:
        steps = times.steps_on(clock)
        return replace(clock, stride=stride or (step_size(steps, ROUND_SPANS) if steps.any() else DAY))

    elapsed, wall = times.clocks
    clock_changes = times.steps_on(wall) - times.steps_on(elapsed)
    wall = with_stride(wall)
    elapsed = with_stride(elapsed) if clock_changes.any() else replace(elapsed, stride=wall.stride)
    usual, other = (wall, elapsed) if wall.stride % DAY == 0 else (elapsed, wall)
    yield CandidateCalendar(usual)
    if other.stride != usual.stride or (clock_changes % usual.stride).any():
        yield CandidateCalendar(other, UNUSUAL_LENGTH)


def whole_days(even: Frequency, times: SeriesTimes) -> Iterator[CandidateCalendar]:
    """Yields the number of days that divides every step, since scattered dates can look like jitter on `even` steps."""
    divisor = int(np.gcd.reduce(times.steps_on(even), initial=0))
    if times.is_dated and divisor not in (0, even.stride) and divisor % DAY == 0:
        yield CandidateCalendar(replace(even, stride=divisor))


def days_of_month(times: SeriesTimes, stride: int | None = None) -> Iterator[CandidateCalendar]:
    """Yields the days that the stamps fall on most, counting every day, business days, or one weekday.

    A `stride` in months asks for one day in each.
    """
    monthly = Frequency("month", zone=times.zone)
    readings = monthly.readings(times.stamps)
    monthly = replace(monthly, time_of_day=_usual_time_of_day(readings))
    at_noon = readings - monthly.time_of_day + DAY // 2  # so that jitter moves no stamp to another date
    days_a_month = 1
    if not stride and np.ptp(months_of(at_noon)) + 1 >= _FEWEST_MONTHS:
        days_a_month = int(np.clip(round(_MEAN_MONTH / np.median(times.steps(at_noon))), 1, _MOST_DAYS_A_MONTH))

    weekday = commonest((at_noon - MONDAY) // DAY % 7)
    one_weekday = "".join("1" if day == weekday else "0" for day in range(7))
    for counted, length in ((EVERY_DAY, 0.0), (WEEKDAYS, 0.0), (one_weekday, UNUSUAL_LENGTH)):
        for days in _usual_days(at_noon, counted, days_a_month):
            frequency = _on_days(monthly, days, counted)
            months_apart = stride or step_size(times.steps(times.placed_on(frequency).ticks), [1])
            yield CandidateCalendar(replace(frequency, stride=months_apart), length)


def _usual_time_of_day(readings: np.ndarray) -> int:
    """Returns the median time of day, or a round one that is within the jitter."""
    first = readings[0] % DAY
    around_first = (readings - first + DAY // 2) % DAY - DAY // 2 + first  # jitter may cross midnight
    median = np.sort(around_first)[[len(readings) // 2]]
    sizes = [size for size in ROUND_SPANS if size <= DAY]
    return int(rounded(median, jitter_bound(around_first - median), sizes)[0]) % DAY


def _usual_days(readings: np.ndarray, counted: str, days_a_month: int) -> list[list[int]]:
    """Returns choices of days, as `Frequency.days` holds them, the more familiar first."""
    dates, months = (readings // DAY).astype("datetime64[D]"), months_of(readings)
    from_start = np.busday_count(first_days(months), dates + 1, counted).clip(1)
    from_end = -np.busday_count(dates, first_days(months + 1), counted).clip(1)
    if days_a_month == 1:
        # The latest is for a day such as the 30th, which a short month cuts off.
        forward, backward = [commonest(from_start), int(from_start.max())], commonest(from_end)
        choices = [backward, *forward] if backward == -1 else [*forward, backward]
        return [[day] for day in dict.fromkeys(choices)]

    days: list[int] = []
    is_left = np.ones(len(dates), bool)
    while is_left.any() and len(days) < days_a_month:
        day = -commonest(-np.r_[from_start[is_left], from_end[is_left]])  # negated, so that a tie counts from the start
        days.append(day)
        is_left &= (from_start != day) & (from_end != day)
    return [sorted(days, key=lambda day: day if day > 0 else LAST + 2 + day)]


def _on_days(monthly: Frequency, days: list[int], counted: str) -> Frequency:
    """Returns the calendar on those days, spelled with `Frequency.day` where that can say it."""
    if len(days) == 1:
        short_forms = {(EVERY_DAY, day): day for day in range(1, LAST + 1)}
        short_forms |= {(EVERY_DAY, -1): LAST, (WEEKDAYS, 1): 0, (WEEKDAYS, -1): -1}
        if (counted, days[0]) in short_forms:
            return replace(monthly, day=short_forms[counted, days[0]])
    return replace(monthly, days=days, counted=counted)

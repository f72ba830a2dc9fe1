"""Proposes calendars on which every slot is open: even steps, and days of the month."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ogive.encoding.series.description_length import UNUSUAL_LENGTH, CandidateCalendar
from ogive.encoding.series.frequency import Frequency
from ogive.encoding.series.month_days import EVERY_DAY, LAST, WEEKDAYS, first_days, months_of
from ogive.encoding.series.pattern import commonest
from ogive.encoding.series.snapping import DAY, MONDAY, ROUND_NUMBERS, ROUND_SPANS, jitter_bound, rounded
from ogive.encoding.series.times import SeriesTimes

_MEAN_MONTH = 30.4 * DAY
_MOST_DAYS_A_MONTH = 4  # any more are a weekly calendar's
_FEWEST_MONTHS = 5  # to show several days of the month; any few dates would fit some

# Estimating the size of a step.
_RARE = 0.05  # a distance that makes up less than this share of all comes from stray rows
_FINEST_ROUNDING = 100  # a size that goes into the short distances more often than this says nothing about them
_ONE_STEP = 1.6  # a distance of up to this many short ones is still a single step, with jitter
_MOST_DRIFT = 0.01  # a clock may gain or lose this share of each step, and keep its round size
_STANDARD_ERRORS = 5  # by which jitter alone may move the median distance
_FEW_DISTANCES = 20  # so few cluster by chance, and must do so more tightly
_LEAST_CLUSTERING, _LEAST_CLUSTERING_OF_FEW = 0.6, 0.85  # 1 is exact multiples, and 0 is no relation
_LEAST_MULTIPLES = 0.9  # the share of distances that a longer step must divide


def even_steps(times: SeriesTimes, stride: int | None = None) -> Iterator[CandidateCalendar]:
    """Yields steps of one size, which is `stride` if that is given.

    Whole days usually follow the wall clock, and shorter steps elapsed time. The other clock is a candidate too where
    daylight saving time sets its slots apart.
    """
    if not times.is_dated:
        yield CandidateCalendar(Frequency(stride=stride or _step_size(times.steps_on(Frequency()), ROUND_NUMBERS)))
        return

    def with_stride(clock: Frequency) -> Frequency:
        steps = times.steps_on(clock)
        return replace(clock, stride=stride or (_step_size(steps, ROUND_SPANS) if steps.any() else DAY))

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
            months_apart = stride or _step_size(times.steps(times.placed_on(frequency).ticks), [1])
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


def _step_size(distances: np.ndarray, round_sizes: list[int]) -> int:
    """Returns the longest step of which the distances are whole multiples, but for jitter and a few strays.

    The distances are first rounded to the largest of the falling `round_sizes` that leaves only jitter.
    """
    distances = distances[distances > 0]
    if not len(distances):
        return 1
    short = int(np.quantile(distances, _RARE, method="higher"))
    sizes = [size for size in round_sizes if short / _FINEST_ROUNDING <= size < 2 * short]
    sizes += [commonest(distances), int(np.median(distances[distances < _ONE_STEP * short]))]
    size = next((size for size in sizes if _leaves_only_jitter(distances, size)), 1)
    return size * _common_divisor((distances + size // 2) // size)


def _leaves_only_jitter(distances: np.ndarray, size: int) -> bool:
    """Tells whether the distances cluster around whole multiples of `size`, with no more bias than a drifting clock."""
    remainders = ((distances + size // 2) % size - size // 2) / size
    clustering = np.cos(2 * np.pi * remainders).mean()
    is_clustered = clustering > (_LEAST_CLUSTERING if len(distances) > _FEW_DISTANCES else _LEAST_CLUSTERING_OF_FEW)

    bias = np.median(remainders)
    jitter = np.quantile(np.abs(remainders - bias), 0.8, method="lower") / 1.5  # a robust standard deviation
    allowed_bias = _STANDARD_ERRORS * jitter / len(distances) ** 0.5 + _MOST_DRIFT if jitter > 0 else 0
    return bool(is_clustered and abs(bias) <= allowed_bias and np.mean(distances < size / 2) < _RARE)


def _common_divisor(multiples: np.ndarray) -> int:
    """Returns the greatest divisor of the multiples that are not rare if it suits nearly all, or else that of all."""
    distinct, counts = np.unique(multiples[multiples > 0], return_counts=True)
    is_frequent = counts >= min(_RARE * counts.sum(), counts.max())
    divisor = int(np.gcd.reduce(distinct[is_frequent]))
    return divisor if np.mean(multiples % divisor == 0) > _LEAST_MULTIPLES else int(np.gcd.reduce(distinct))

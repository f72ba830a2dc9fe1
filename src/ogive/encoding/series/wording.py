"""A calendar in words, for a reader or as a value of `data.frequency`."""

import calendar
from collections.abc import Sequence

import numpy as np

from ogive.core import listing
from ogive.encoding.series.frequency import Frequency
from ogive.encoding.series.month_days import EVERY_DAY, LAST, WEEKDAYS
from ogive.encoding.series.pattern import runs
from ogive.encoding.series.snapping import DAY, HOUR, MINUTE, MONDAY, WEEK
from ogive.encoding.series.stated import DAY_NAMES, MONTH_UNITS, SPAN_UNITS

_UNIT_NAMES = {"y": "year", "q": "quarter", "mo": "month", "w": "week", "d": "day", "h": "hour", "m": "minute"}
_UNIT_NAMES |= {"s": "second", "ms": "millisecond", "us": "microsecond"}
_ADVERBS = {"1w": "weekly", "1d": "daily", "1h": "hourly", "1y": "yearly", "1q": "quarterly", "1mo": "monthly"}
_ADVERBS |= {"1m": "every minute", "1s": "every second"}
_LONGEST_TIMETABLE = 300  # characters, to keep a message readable
_MOST_LISTED_STEPS = 8  # a longer pattern is only counted

_Hours = tuple[tuple[int, int], ...]  # the first and last slot of each open stretch of a day; empty if it never closes


def key_of(frequency: Frequency) -> str:
    """Returns the calendar's step as `data.frequency` takes it, such as "15m"."""
    count, unit = _count_and_unit(frequency)
    return f"{count}{unit}"


def key_with_closures(frequency: Frequency) -> str | None:
    """Returns the step with its open days and hours, or None if `data.frequency` cannot say them."""
    if not frequency.slots:
        return key_of(frequency)
    timetable = _timetable(frequency)
    if len(timetable) != 1:
        return None
    ((hours, weekdays),) = timetable.items()
    day_words = [DAY_NAMES[day][:3] for day in weekdays] if len(weekdays) < 7 else []
    hour_words = [f"{_clock_time(begin)}-{_clock_time(end)}" for begin, end in hours]
    return " ".join([key_of(frequency), *day_words, *hour_words])


def described(frequency: Frequency) -> str:
    """Returns the calendar in words, such as "hourly, 10:00 to 16:00, Monday to Friday"."""
    count, unit = _count_and_unit(frequency)
    step = f"every {count:,} {_UNIT_NAMES[unit]}s" if unit else f"in steps of {count:,}"
    step = _ADVERBS.get(key_of(frequency), step)
    if frequency.tick == "month":
        return _monthly(frequency, step)
    if not (pattern := frequency.slots):
        return step
    if timetable := _timetable(frequency):
        opening = "; ".join(_opening(hours, weekdays) for hours, weekdays in timetable.items())
        return f"{'business days' if frequency.tick == 'business day' else step}, {opening[:_LONGEST_TIMETABLE]}"
    if len(pattern.slots) > _MOST_LISTED_STEPS:
        return f"{step}, {len(pattern.slots):,} of every {pattern.period:,} steps open"
    steps = np.diff(pattern.slots, append=pattern.slots[0] + pattern.period) * count
    plural = f" {_UNIT_NAMES[unit]}s" if unit else ""
    return f"in steps of {listing(steps)}{plural}, in turn"


def _count_and_unit(frequency: Frequency) -> tuple[int, str]:
    """Returns the shortest step in the largest unit that divides it. Plain numbers have no unit."""
    if frequency.tick == "number":
        return frequency.unit, ""
    sizes = MONTH_UNITS if frequency.tick == "month" else SPAN_UNITS
    return next((frequency.unit // size, unit) for unit, size in sizes.items() if frequency.unit % size == 0)


def _monthly(frequency: Frequency, step: str) -> str:
    """Returns words such as "monthly, on the 1st day, September to June"."""
    days, counted, pattern = frequency.month_days.days, frequency.month_days.counted, frequency.slots
    noun = {EVERY_DAY: "day", WEEKDAYS: "business day"}.get(counted) or DAY_NAMES[counted.index("1")]
    words = ["monthly" if len(days) > 1 else step, f"on the {' and '.join(map(_ordinal, days))} {noun}"]
    if pattern and pattern.span == 12 and len(days) == 1:
        open_months = pattern.times(np.arange(len(pattern.slots))) % 12
        words.append(_ranges(open_months, calendar.month_name[1:]))
    return ", ".join(words)


def _timetable(frequency: Frequency) -> dict[_Hours, list[int]]:
    """Returns the open weekdays, grouped by their hours. It is empty unless the pattern repeats within a week."""
    pattern = frequency.slots
    if not pattern or frequency.tick in ("month", "number") or WEEK % pattern.span:
        return {}
    slots_a_week = len(pattern.slots) * WEEK // pattern.span
    since_monday = np.sort((pattern.times(np.arange(slots_a_week)) - MONDAY) % WEEK)
    weekdays, times_of_day = np.divmod(since_monday, DAY)
    timetable: dict[_Hours, list[int]] = {}
    for weekday in np.unique(weekdays).tolist():
        times = times_of_day[weekdays == weekday]
        stretches = np.split(times, np.flatnonzero(np.diff(times) > pattern.unit) + 1)
        is_all_day = len(times) * pattern.unit >= DAY
        hours = () if is_all_day else tuple((int(stretch[0]), int(stretch[-1])) for stretch in stretches)
        timetable.setdefault(hours, []).append(weekday)
    return timetable


def _opening(hours: _Hours, weekdays: list[int]) -> str:
    """Returns words such as "09:00 to 12:00 and 14:00 to 17:00, Monday to Friday"."""
    times = " and ".join(_from_to(_clock_time(begin), _clock_time(end)) for begin, end in hours)
    days = _ranges(weekdays, DAY_NAMES) if len(weekdays) < 7 else ""
    return ", ".join(filter(None, [times, days]))


def _clock_time(time: int) -> str:
    return f"{time // HOUR:02}:{time // MINUTE % 60:02}"


def _from_to(first: str, last: str) -> str:
    return first if first == last else f"{first} to {last}"


def _ranges(chosen: Sequence[int] | np.ndarray, names: Sequence[str]) -> str:
    """Names the runs of chosen weekdays or months. A run may go over the end, as September to June does."""
    ends = [(names[start], names[end - 1]) for start, end in runs(np.isin(np.arange(len(names)), chosen))]
    if len(ends) > 1:
        (earliest, first_run_end), *between, (last_run_start, latest) = ends
        if (earliest, latest) == (names[0], names[-1]):
            ends = [(last_run_start, first_run_end), *between]
    return ", ".join(_from_to(first, last) for first, last in ends)


def _ordinal(day: int) -> str:
    """Returns "3rd" for 3, and "2nd last" for -2."""
    if day in (LAST, -1):
        return "last"
    tens, ones = divmod(abs(day), 10)
    ending = "th" if tens == 1 else {1: "st", 2: "nd", 3: "rd"}.get(ones, "th")
    return f"{abs(day)}{ending} last" if day < 0 else f"{day}{ending}"

"""A calendar in words, and the words of `data.frequency` as a calendar's parts."""

import calendar
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ogive.core import OgiveError, listing
from ogive.encoding.series.frequency import EVERY_DAY, LAST, WEEKDAYS, Frequency
from ogive.encoding.series.pattern import Pattern, runs
from ogive.encoding.series.snapping import DAY, HOUR, MINUTE, MONDAY, SECOND, WEEK

_DAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]
_SPANS = {"w": WEEK, "d": DAY, "h": HOUR, "m": MINUTE, "s": SECOND, "ms": 1000, "us": 1}
_MONTHS = {"y": 12, "q": 3, "mo": 1}
_NAMES = dict(
    zip(
        [*_SPANS, *_MONTHS],
        ["week", "day", "hour", "minute", "second", "millisecond", "microsecond", "year", "quarter", "month"],
        strict=True,
    )
)
_ADVERBS = {"1w": "weekly", "1d": "daily", "1h": "hourly", "1y": "yearly", "1q": "quarterly", "1mo": "monthly"}
_ADVERBS |= {"1m": "every minute", "1s": "every second"}


class Stated(NamedTuple):
    """`data.frequency`: a step, and perhaps which weekdays and times of day are open."""

    kind: str  # "span" in microseconds, "month" or "number"
    step: float
    weekdays: Sequence[int] = range(7)
    hours: Sequence[tuple[int, int]] = ((0, DAY - 1),)

    @property
    def has_closures(self) -> bool:
        return self.weekdays != range(7) or self.hours != ((0, DAY - 1),)

    def is_open(self, since_monday: np.ndarray) -> np.ndarray:
        """Tells which of these times of the week are open."""
        weekdays, times = np.divmod(since_monday, DAY)
        is_in_hours = np.any([(times >= begin) & (times <= end) for begin, end in self.hours], 0)
        return np.isin(weekdays, self.weekdays) & is_in_hours

    @classmethod
    def of(cls, text: str) -> "Stated":
        step, *rest = text.replace(",", " ").split() or [""]
        days = "|".join(day[:3] for day in _DAYS)
        found = [re.fullmatch(rf"(?i)({days})(?:-({days}))?|(\d\d?):(\d\d)(?:-(\d\d?):(\d\d))?", word) for word in rest]
        parts = re.findall(r"(\d{1,9})(mo|ms|us|[yqwdhms])", step)
        units = {unit for _, unit in parts}
        if re.fullmatch(r"\d+(\.\d+)?i?", step) and float(step.rstrip("i")) > 0 and not rest:
            return cls("number", float(step.rstrip("i")))
        size = sum(int(count) * (_SPANS | _MONTHS)[unit] for count, unit in parts)
        is_whole = "".join(map("".join, parts)) == step and 0 < size < 2**62 and all(found)
        if is_whole and units <= _MONTHS.keys() and not rest:
            return cls("month", size)
        if not (is_whole and units <= _SPANS.keys() and (not rest or (DAY % size == 0 and size >= SECOND))):
            raise OgiveError(
                f'data.frequency must be a step such as 15m, 1h, 1d, 1w, 1mo, 1q or 1y, not "{text}". Open days and '
                'hours may follow one of a day or less, as in "1h Mon-Fri 10:00-16:00".'
            )
        names, weekdays, hours = days.lower().split("|"), [], []
        for word in filter(None, found):
            if word[1]:
                first, last = (names.index((name or word[1]).lower()) for name in word.group(1, 2))
                weekdays += [(first + day) % 7 for day in range((last - first) % 7 + 1)]
            else:
                begin, end = (int(word[at] or word[3]) * HOUR + int(word[at + 1] or word[4]) * MINUTE for at in (3, 5))
                hours += [(begin, end)] if begin <= end else [(begin, DAY - 1), (0, end)]
        return cls("span", size, weekdays or range(7), hours or ((0, DAY - 1),))


def key_of(frequency: Frequency) -> str:
    """Its step, as `data.frequency` takes it."""
    if frequency.tick == "number":
        return str(frequency.unit)
    sizes = _MONTHS if frequency.tick == "month" else _SPANS
    return next(f"{frequency.unit // size}{unit}" for unit, size in sizes.items() if frequency.unit % size == 0)


def key_with_closures(frequency: Frequency) -> str | None:
    """The whole of it, if `data.frequency` can say that."""
    if (week := _week(frequency)) is None or len(week) > 1:
        return None
    ((hours, days),) = week.items()
    words = [key_of(frequency), *(_DAYS[day][:3] for day in days if len(days) < 7)]
    return " ".join([*words, *(f"{_clock(begin)}-{_clock(end)}" for begin, end in hours)])


def described(frequency: Frequency) -> str:
    """Such as "hourly, 10:00 to 16:00, Monday to Friday"."""
    key, pattern = key_of(frequency), frequency.slots
    count, unit = re.findall(r"(\d+)(\D*)", key)[0]
    words = [_ADVERBS.get(key) or (f"every {int(count):,} {_NAMES[unit]}s" if unit else f"in steps of {int(count):,}")]
    if frequency.tick == "month":
        days, counted = frequency.of_month
        noun = {EVERY_DAY: "day", WEEKDAYS: "business day"}.get(counted) or _DAYS[counted.index("1")]
        words = ["monthly" if len(days) > 1 else words[0], f"on the {' and '.join(map(_ordinal, days))} {noun}"]
        if pattern and pattern.period * pattern.unit == 12 and len(days) == 1:
            words.append(_ranges(np.sort(pattern.times(np.arange(len(pattern.slots))) % 12), calendar.month_name[1:]))
    elif week := _week(frequency):
        parts = [
            ", ".join(
                filter(
                    None,
                    [
                        " and ".join(" to ".join(dict.fromkeys(map(_clock, ends))) for ends in hours),
                        _ranges(days, _DAYS) * (len(days) < 7),
                    ],
                )
            )
            for hours, days in week.items()
        ]
        words = ["business days" if frequency.tick == "business day" else words[0], "; ".join(parts)[:300]]
    elif pattern and len(pattern.slots) > 8:
        words.append(f"{len(pattern.slots):,} of every {pattern.period:,} steps open")
    elif pattern:
        steps = np.diff(pattern.slots, append=pattern.slots[0] + pattern.period) * int(count)
        words = [f"in steps of {listing(steps)}{f' {_NAMES[unit]}s' if unit else ''}, in turn"]
    return ", ".join(words)


def _week(frequency: Frequency) -> dict[tuple[tuple[int, int], ...], list[int]] | None:
    """For a pattern that repeats in a week: the open weekdays, by their opening hours."""
    pattern: Pattern | None = frequency.slots
    if not pattern or frequency.tick in ("month", "number") or WEEK % (pattern.period * pattern.unit):
        return None
    times = np.sort(
        (pattern.times(np.arange(len(pattern.slots) * WEEK // (pattern.period * pattern.unit))) - MONDAY) % WEEK
    )
    found: dict[tuple[tuple[int, int], ...], list[int]] = {}
    for day in np.unique(times // DAY).tolist():
        own = times[times // DAY == day] % DAY
        hours = [(int(run[0]), int(run[-1])) for run in np.split(own, np.flatnonzero(np.diff(own) > pattern.unit) + 1)]
        found.setdefault(tuple(hours) if len(own) * pattern.unit < DAY else (), []).append(day)
    return found


def _clock(time: int) -> str:
    return f"{time // HOUR:02}:{time // MINUTE % 60:02}"


def _ranges(chosen: Sequence[int] | np.ndarray, names: Sequence[str]) -> str:
    spans = runs(np.isin(np.arange(len(names)), chosen)).tolist()
    if len(spans) > 1 and spans[0][0] == 0 and spans[-1][1] == len(names):
        spans = [[spans[-1][0], spans[0][1]], *spans[1:-1]]
    return ", ".join(" to ".join(dict.fromkeys([names[start], names[end - 1]])) for start, end in spans)


def _ordinal(day: int) -> str:
    if day in (LAST, -1):
        return "last"
    ending = {1: "st", 2: "nd", 3: "rd"}.get(abs(day) % 10 * (abs(day) // 10 != 1), "th")
    return f"{abs(day)}{ending}{' last' * (day < 0)}"

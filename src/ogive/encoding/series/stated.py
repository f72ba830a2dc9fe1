"""Reads `data.frequency`: a step, and perhaps which weekdays and times of day are open."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from ogive.core import OgiveError
from ogive.encoding.series.snapping import DAY, HOUR, MINUTE, SECOND, WEEK

DAY_NAMES = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]
SPAN_UNITS = {"w": WEEK, "d": DAY, "h": HOUR, "m": MINUTE, "s": SECOND, "ms": 1000, "us": 1}
MONTH_UNITS = {"y": 12, "q": 3, "mo": 1}

_SHORT_NAMES = [name[:3].lower() for name in DAY_NAMES]
_WEEKDAYS = re.compile("({0})(?:-({0}))?".format("|".join(_SHORT_NAMES)))  # mon, or mon-fri
_HOURS = re.compile(r"(\d\d?:\d\d)(?:-(\d\d?:\d\d))?")  # 10:00, or 10:00-16:00
_TERM = re.compile(r"(\d{1,9})(mo|ms|us|[yqwdhms])")  # the 1h or the 30m of 1h30m
_NUMBER = re.compile(r"(\d+(?:\.\d+)?)i?")
_LONGEST_STEP = 2**62  # so that adding a step does not overflow
_ALL_WEEK, _ALL_DAY = range(7), ((0, DAY - 1),)


class Stated(NamedTuple):
    """A calendar as the user states it, such as "1h Mon-Fri 10:00-16:00"."""

    kind: Literal["span", "month", "number"]
    step: float  # a span is in microseconds
    weekdays: Sequence[int] = _ALL_WEEK  # Monday is 0
    hours: Sequence[tuple[int, int]] = _ALL_DAY  # the first and the last open time of each stretch

    @classmethod
    def of(cls, text: str) -> "Stated":
        """Reads the text, and refuses one that names no calendar."""
        step_word, *open_words = text.replace(",", " ").split() or [""]
        stated = _step(step_word)
        if stated and not open_words:
            return stated
        day_words = [match for word in open_words if (match := _WEEKDAYS.fullmatch(word.lower()))]
        hour_words = [match for word in open_words if (match := _HOURS.fullmatch(word))]
        divides_a_day = stated and stated.kind == "span" and stated.step >= SECOND and DAY % stated.step == 0
        if not stated or not divides_a_day or len(day_words) + len(hour_words) < len(open_words):
            raise OgiveError(
                f'data.frequency must be a step such as 15m, 1h, 1d, 1w, 1mo, 1q or 1y, not "{text}". Open days and '
                'hours may follow one of a day or less, as in "1h Mon-Fri 10:00-16:00".'
            )
        weekdays = [day for match in day_words for day in _weekdays(*match.groups())]
        hours = [stretch for match in hour_words for stretch in _stretches(*match.groups())]
        return stated._replace(weekdays=weekdays or _ALL_WEEK, hours=hours or _ALL_DAY)

    @property
    def has_closures(self) -> bool:
        """Whether the text named any open days or hours."""
        return self.weekdays != _ALL_WEEK or self.hours != _ALL_DAY

    def is_open(self, since_monday: np.ndarray) -> np.ndarray:
        """Tells which of these times of the week are open."""
        weekdays, times = np.divmod(since_monday, DAY)
        is_in_hours = np.any([(times >= begin) & (times <= end) for begin, end in self.hours], 0)
        return np.isin(weekdays, self.weekdays) & is_in_hours


def _step(word: str) -> Stated | None:
    """Reads a positive number, or a sum of terms that are all spans or all months."""
    if number := _NUMBER.fullmatch(word):
        return Stated("number", float(number[1])) if float(number[1]) > 0 else None
    if _TERM.sub("", word):
        return None
    terms = _TERM.findall(word)
    is_months = any(unit in MONTH_UNITS for _, unit in terms)
    sizes = MONTH_UNITS if is_months else SPAN_UNITS
    if any(unit not in sizes for _, unit in terms):
        return None
    step = sum(int(count) * sizes[unit] for count, unit in terms)
    return Stated("month" if is_months else "span", step) if 0 < step < _LONGEST_STEP else None


def _weekdays(first_name: str, last_name: str | None) -> list[int]:
    """Returns the days from the first to the last, which may run over the weekend."""
    first, last = _SHORT_NAMES.index(first_name), _SHORT_NAMES.index(last_name or first_name)
    return [(first + later) % 7 for later in range((last - first) % 7 + 1)]


def _stretches(first_time: str, last_time: str | None) -> list[tuple[int, int]]:
    """Returns the stretch between two times of day, as two stretches if it runs over midnight."""
    begin, end = _time_of_day(first_time), _time_of_day(last_time or first_time)
    return [(begin, end)] if begin <= end else [(begin, DAY - 1), (0, end)]


def _time_of_day(text: str) -> int:
    hours, minutes = text.split(":")
    return int(hours) * HOUR + int(minutes) * MINUTE

"""The one score that picks a calendar: how long it takes to write down the calendar, and then the times with its help.

Every length is in nats, and the shortest total wins. A calendar with too many slots pays for the empty ones. One with
too few pays for the rows that lie beside its slots or between them. An elaborate one pays for its own description.
"""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from ogive.encoding.series.frequency import Frequency, strays
from ogive.encoding.series.times import SeriesTimes

# The score departs from a pure description for what a mistake costs a forecast.
_STRAY_LENGTH = 1.5  # more for a row between the slots, since it is left out
_OFFSET_WEIGHT = 0.25  # less for rows that lie beside their slots, since a nearby slot serves as well
UNUSUAL_LENGTH = 0.2  # of a less usual choice, such as "the third Friday": it loses a tie, but wins by one moved row


@dataclass(frozen=True)
class CandidateCalendar:
    """A calendar that the times may keep to. `score` fills in how well they do."""

    frequency: Frequency
    length: float = 0.0  # of its own description; a calendar that everybody knows needs none
    fallback: Frequency | None = None  # the same without its last closures, if those have come round too seldom
    times_length: float = 0.0  # of the times, for a reader who has the calendar
    distances: np.ndarray = field(default_factory=lambda: np.zeros(0))  # [rows] to their slots, in shortest steps

    @property
    def total_length(self) -> float:
        return self.length + self.times_length


def score(candidate: CandidateCalendar, times: SeriesTimes) -> CandidateCalendar:
    """Measures the description of the times on a candidate calendar.

    Series share their holidays and their late reports, so whatever concerns a time is written once, however many
    series have it. Only the choice among the slots that are in use is written for each series.
    """
    frequency = candidate.frequency
    placed = times.placed_on(frequency)
    is_stray = strays(placed, times.owner)

    slots, owner = placed.ticks[~is_stray] // frequency.stride, times.owner[~is_stray]
    used_slots = np.unique(slots)
    steps_among_used = np.diff(np.searchsorted(used_slots, slots))[np.diff(owner) == 0]
    gaps = _gaps_length(np.diff(used_slots)) + _gaps_length(steps_among_used)

    rows = times.distinct_rows
    offsets = (frequency.readings(times.stamps) - frequency.slot_times(placed.ticks, placed.days))[rows]
    offsets //= np.gcd.reduce(offsets, initial=times.resolution)
    is_stray = is_stray[rows]
    is_moved = ~is_stray & (offsets != 0)
    moves = _choice_length(is_moved.sum(), (~is_stray).sum()) + _offsets_length(offsets[is_moved])
    left_out = _choice_length(is_stray.sum(), len(rows)) + _STRAY_LENGTH * is_stray.sum()
    off_slots = left_out + _OFFSET_WEIGHT * (moves + _offsets_length(offsets[is_stray]))

    # It is unusual for a series to keep a day of the month to itself.
    series_days = 0 if placed.days is None else np.count_nonzero(np.unique(placed.days))
    return replace(
        candidate, times_length=gaps + off_slots + series_days * UNUSUAL_LENGTH, distances=np.abs(placed.off)
    )


def closures_length(run_count: int, period: int) -> float:
    """Returns the length of some closed runs in a period: the two ends of each, or one bit a slot if that is less."""
    return min(run_count * (2 * math.log(period) + 1), period * math.log(2))


def _gaps_length(steps: np.ndarray) -> float:
    """Returns the length of the empty slots between rows that are `steps` slots apart.

    Slots go missing one by one, as days without a sale do, or in runs, as in an outage. The shorter account counts.
    """
    steps = steps[steps > 0].astype(np.float64)
    one_by_one = _choice_length(len(steps), steps.sum())
    gaps = steps[steps > 1]
    in_runs = _choice_length(len(gaps), len(steps)) + np.log(gaps * (gaps - 1)).sum()  # 1 / (k (k - 1)) sums to 1
    return min(one_by_one, float(in_runs))


def _offsets_length(offsets: np.ndarray) -> float:
    """Returns the length of some whole numbers other than 0: their signs, and their sizes as geometric ones.

    A sign always costs a bit. Otherwise a calendar that lies to one side of the rows would beat one in their middle.
    """
    signs = len(offsets) * math.log(2)
    sizes = _choice_length(len(offsets), np.abs(offsets).sum(dtype=np.float64))
    return signs + sizes


def _choice_length(chosen: float, total: float) -> float:
    """Returns the length of which items are the chosen ones: their share, and then its entropy for every item."""
    if not 0 < chosen < total:
        return 0.0
    share = chosen / total
    return math.log(chosen * (1 - share) + 1) / 2 - chosen * math.log(share) - (total - chosen) * math.log1p(-share)

"""Which slots of a repeating period are open, and how that is learned from the slots that were seen."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, NamedTuple

import numpy as np
from annotated_types import Len

from ogive.core.arguments import Count, Whole

MOST_SLOTS = 1_000_000  # in a period
_RARE = 0.04  # a slot that is seen in no more of its periods, or just once, may be a closed one with a stray row


@dataclass(frozen=True)
class Pattern:
    """Slots lie `unit` apart from `offset` on. Of every `period`, the runs in `open` count: a first, and how many."""

    unit: Count
    offset: int
    period: Count
    open: Annotated[list[tuple[Whole, Count]], Len(1)]

    def __post_init__(self) -> None:
        if self.period > MOST_SLOTS or (np.diff([*np.cumsum(self.open, 1).ravel(), self.period]) < 0).any():
            raise ValueError("the open slots do not fit their period")

    @classmethod
    def of(cls, unit: int, offset: int, is_open: np.ndarray) -> "Pattern":
        return cls(unit, offset, len(is_open), [(start, end - start) for start, end in runs(is_open).tolist()])

    @cached_property
    def slots(self) -> np.ndarray:
        return np.concatenate([np.arange(start, start + count) for start, count in self.open])

    def nearest(self, times: np.ndarray) -> np.ndarray:
        """The number of the open slot that is nearest to each."""
        span, places = self.period * self.unit, self.slots * self.unit
        turns, within = np.divmod(times - self.offset, span)
        around = np.r_[places[-1] - span, places, places[0] + span]
        return turns * len(places) + np.searchsorted((around[1:] + around[:-1]) // 2, within) - 1

    def times(self, numbers: np.ndarray) -> np.ndarray:
        turns, place = np.divmod(numbers, len(self.slots))
        return (turns * self.period + self.slots[place]) * self.unit + self.offset


class Closures(NamedTuple):
    """[period] slots"""

    sure: np.ndarray
    doubtful: np.ndarray  # never seen either, but on too little evidence


def closures(seen: np.ndarray, period: int, closed: np.ndarray | None = None, fewest: int = 3) -> Closures:
    """From the sorted numbers of the slots that were `seen`, beside those already `closed` by a shorter period.

    A run of slots is closed if it came round `fewest` times, and chance would hardly have left it so empty.
    """
    closed = np.zeros(period, bool) if closed is None else np.resize(closed, period)
    counts, slots = np.bincount(seen % period, minlength=period), np.arange(period)
    turns = np.count_nonzero(np.diff(seen // period)) + 1 - (slots < seen[0] % period) - (slots > seen[-1] % period)
    is_empty = closed | (counts <= np.maximum(_RARE * turns, turns >= 4))
    present = (counts[~is_empty].sum() + 0.5) / (turns[~is_empty].sum() + 1)
    surprise = -math.log1p(-present) * (turns - counts) - counts * np.log(turns + 1)
    sure, doubtful = closed.copy(), np.zeros(period, bool)
    first = int(is_empty.argmin())  # so that no run wraps around
    for start, end in runs(np.roll(is_empty, -first)) + first if not is_empty.all() else ():
        run = np.arange(start, end) % period
        if len(run := run[~closed[run]]):
            if surprise[run].sum() > 2 * math.log(period) + 2 and turns[run].max() >= fewest:
                sure[run] = True
            elif surprise[run].sum() > math.log(period) + 2 and not counts[run].any():
                doubtful[run] = turns[run].max() > 1
    return Closures(sure, doubtful)


def periods(seen: np.ndarray) -> list[int]:
    """Those that the gaps suggest: the usual span of a few steps, and the usual distance between like gaps."""
    steps = np.diff(seen)
    spans = [seen[count:] - seen[:-count] for count in range(2, min(len(seen) // 3, 14))]
    if len(gaps := steps[steps > 1]):
        spans.append(np.diff(seen[1:][steps == commonest(gaps)]))
    found = {commonest(own) for own in spans if len(own) > 1 and np.mean(own == commonest(own)) > 0.4}
    return sorted(period for period in found if 2 < period <= MOST_SLOTS) if len(gaps) else []


def commonest(values: np.ndarray) -> int:
    distinct, counts = np.unique(values, return_counts=True)
    return int(distinct[counts.argmax()])


def runs(flags: np.ndarray) -> np.ndarray:
    """[runs, 2] where each run of true values starts, and ends."""
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)

"""Which slots of a repeating period are open."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np
from annotated_types import Len

from ogive.core.arguments import Count, Whole

MOST_SLOTS = 1_000_000  # in a period, which allows a week of seconds


@dataclass(frozen=True)
class SlotPattern:
    """Slots lie `unit` apart from `offset` on, and the same ones of every `period` are open.

    Each run in `open` is a first slot and a count. The open slots are numbered in order, from 0 at the offset.
    """

    unit: Count
    offset: int
    period: Count
    open: Annotated[list[tuple[Whole, Count]], Len(1)]

    def __post_init__(self) -> None:
        edges = [edge for start, count in self.open for edge in (start, start + count)]
        if self.period > MOST_SLOTS or (np.diff([*edges, self.period]) < 0).any():
            raise ValueError("the open slots do not fit their period")

    @classmethod
    def of(cls, unit: int, offset: int, is_open: np.ndarray) -> "SlotPattern":
        """Builds the pattern from a flag for each slot of one period."""
        return cls(unit, offset, len(is_open), [(start, end - start) for start, end in runs(is_open).tolist()])

    @cached_property
    def slots(self) -> np.ndarray:
        """The places of the open slots within a period."""
        return np.concatenate([np.arange(start, start + count) for start, count in self.open])

    @property
    def span(self) -> int:
        """The length of a period, on the clock."""
        return self.period * self.unit

    def nearest(self, times: np.ndarray) -> np.ndarray:
        """Returns the number of the open slot that is nearest to each time."""
        turns, within = np.divmod(times - self.offset, self.span)
        opens = self.slots * self.unit
        with_neighbours = np.r_[opens[-1] - self.span, opens, opens[0] + self.span]
        midpoints = (with_neighbours[1:] + with_neighbours[:-1]) // 2
        return turns * len(opens) + np.searchsorted(midpoints, within) - 1

    def times(self, numbers: np.ndarray) -> np.ndarray:
        """Returns the times of the open slots that have those numbers."""
        turns, place = np.divmod(numbers, len(self.slots))
        return (turns * self.period + self.slots[place]) * self.unit + self.offset


def commonest(values: np.ndarray) -> int:
    """Returns the most frequent value, or the smallest of those that tie."""
    distinct, counts = np.unique(values, return_counts=True)
    return int(distinct[counts.argmax()])


def runs(flags: np.ndarray) -> np.ndarray:
    """Returns [runs, 2]: where each run of true values starts, and the place after its end."""
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)

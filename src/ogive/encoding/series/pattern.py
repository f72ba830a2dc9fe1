"""Which slots of a repeating period are open."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np
from annotated_types import Len

from ogive.core.arguments import Count, Whole

MOST_SLOTS = 1_000_000  # in a period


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


def commonest(values: np.ndarray) -> int:
    distinct, counts = np.unique(values, return_counts=True)
    return int(distinct[counts.argmax()])


def runs(flags: np.ndarray) -> np.ndarray:
    """[runs, 2] where each run of true values starts, and ends."""
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)

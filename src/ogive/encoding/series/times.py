"""The times from which a calendar is learned."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from ogive.encoding.series.frequency import Frequency, Placed


@dataclass(frozen=True)
class SeriesTimes:
    """Stamps in order of series and time, and the number of each one's series."""

    stamps: pl.Series
    owner: np.ndarray

    @classmethod
    def of(cls, stamps: pl.Series, owner: np.ndarray) -> "SeriesTimes":
        """Takes the rows as one series if each series has only one, since they have no other steps to show."""
        if (np.diff(owner) == 0).any():
            return cls(stamps, owner)
        distinct = stamps.unique().sort()
        return cls(distinct, np.zeros(len(distinct), np.int64))

    @property
    def is_dated(self) -> bool:
        return self.stamps.dtype.is_temporal()

    @property
    def zone(self) -> str | None:
        return getattr(self.stamps.dtype, "time_zone", None)

    @cached_property
    def clocks(self) -> list[Frequency]:
        """The clocks that can read the stamps: elapsed time and the wall clock, or else plain numbers."""
        if not self.is_dated:
            return [Frequency("number")]
        return [Frequency("elapsed", zone=self.zone), Frequency("wall", zone=self.zone)]

    @cached_property
    def distinct_rows(self) -> np.ndarray:
        """The first row that has each distinct stamp."""
        return self.stamps.arg_unique().to_numpy()

    @cached_property
    def resolution(self) -> int:
        """The precision with which the stamps are written, on any clock: a day for plain dates."""
        distinct = self.stamps.gather(self.distinct_rows)
        differences = np.concatenate([np.diff(clock.readings(distinct)) for clock in self.clocks])
        return max(int(np.gcd.reduce(differences)), 1)

    def steps(self, values: np.ndarray) -> np.ndarray:
        """Returns the change in `values` from each row to the next of its series."""
        return np.diff(values)[np.diff(self.owner) == 0]

    def steps_on(self, clock: Frequency) -> np.ndarray:
        """Returns the time from each row to the next of its series, as that clock reads it."""
        return self.steps(clock.readings(self.stamps))

    def placed_on(self, frequency: Frequency) -> Placed:
        return frequency.place(self.stamps, self.owner)

"""A covariate that means something only beside its own series' usual value, such as a price."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from ogive.encoding.columns.base import Candidate, Encoded, Seen, usual_values
from ogive.encoding.columns.number import Number
from ogive.encoding.columns.values import numbers, scaled
from ogive.files import Table

_BETWEEN_OVER_WITHIN = 1.5  # how much more a column varies between series than within them, for it to be of this kind
_LEAST_SPREAD = 1e-6  # of the logarithm within series; with less, the column is in effect static
_LEAST_VALUE = 1e-30


@dataclass(frozen=True)
class Relative(Number):
    """Its output is the scaled logarithm. Each window then takes away the mean of that over its own history."""

    role: Literal["relative"] = field(default="relative", kw_only=True)  # type: ignore[assignment]
    departures: tuple[float, float] = field(kw_only=True)  # the range of the output about each series' mean

    declarable = False

    @classmethod
    def applies(cls, candidate: Candidate) -> bool:
        return False  # one column cannot show it, as it takes the series too

    @classmethod
    def instead_of(cls, column: Number, table: Table, series: np.ndarray) -> Number:
        """Give this kind in place of a positive number whose level is each series' own. `series` has each row's."""
        values = numbers(table, column.name)
        is_present = ~np.isnan(values)
        if not (column.seen and column.seen.low > 0):
            return column
        logs, (_, owner) = np.log(values[is_present]), np.unique(series[is_present], return_inverse=True)
        means = np.bincount(owner, logs) / np.bincount(owner)
        departures = logs - means[owner]
        center, scale = float(means.mean()), float(departures.std())
        if not _LEAST_SPREAD < scale < means.std() / _BETWEEN_OVER_WITHIN:
            return column
        usual = scaled(usual_values(logs), center, scale).tolist()
        seen = Seen(column.seen.rows, column.seen.blanks, usual, column.seen.low, column.seen.high)
        extremes = float(departures.min() / scale), float(departures.max() / scale)
        return cls(column.name, center, scale, column.indicator, seen, departures=extremes)

    def encode(self, table: Table) -> Encoded:
        values = numbers(table, self.name_in(table))
        return Encoded([scaled(np.log(values.clip(_LEAST_VALUE)), self.center, self.scale)], np.isnan(values), values)

    def describe(self) -> str:
        return "numeric, beside its series' usual value"

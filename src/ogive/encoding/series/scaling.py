"""The centre and scale of a window, from nothing but its own series up to its origin."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
import polars as pl
from annotated_types import Interval

from ogive.core.arguments import Positive

LONGEST_WINDOW = 10_000_000  # steps
_LONG_RUN = 8  # the floor looks back this many spans
_FLOOR = 0.2  # of the long run's deviation: a quiet stretch does not mean that the series has become certain
_ROUNDING = 1e-13  # of the values' size: a deviation below it is only the rounding of float64
_TINIEST = 1e-30  # scale, by which float32 can still divide


@dataclass(frozen=True)
class WindowScale:
    """The centre is the mean of the last `span` observations, and the scale their mean distance from their centres.

    A history too short or too flat to show a scale borrows one from the training data, which fades as it grows.
    """

    span: Annotated[int, Interval(ge=1, le=LONGEST_WINDOW)]
    relative: Annotated[float, Interval(gt=0, le=1)]  # a typical scale over the size of the values
    typical: Positive  # the same in the target's units, for a history of zeros

    @classmethod
    def fit(cls, values: np.ndarray, owner: np.ndarray, span: int) -> "WindowScale":
        """Fit on training targets in the order of series and time, with none missing."""
        trail = _Trail(owner)
        deviation = trail.mean(np.abs(values - trail.center(values, span)), span)
        size = trail.mean(np.abs(values), _LONG_RUN * span)
        moving = deviation > _ROUNDING * size
        if not moving.any():
            return cls(span, relative=0.1, typical=0.5)  # a guess, which one value cannot refute and many soon do
        relative = min(float(np.median(deviation[moving] / size[moving])), 1.0)
        return cls(span, relative, float(np.median(deviation[moving])))

    def at(self, values: np.ndarray, owner: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give the centre and scale just after each observation."""
        trail, long_run = _Trail(owner), _LONG_RUN * self.span
        center = trail.center(values, self.span)
        deviation = np.abs(values - center)
        size = trail.mean(np.abs(values), long_run)
        usual_scale = np.where(size > 0, self.relative * size, self.typical)
        borrowed = usual_scale / np.minimum(trail.count, long_run) ** 2
        floor = np.maximum(_FLOOR * trail.mean(deviation, long_run), np.maximum(borrowed, _ROUNDING * size))
        recent = trail.mean(deviation, self.span)
        return center, np.maximum(recent, floor).clip(_TINIEST)


class _Trail:
    """Trailing means in which no series meets another, even through rounding."""

    def __init__(self, owner: np.ndarray) -> None:
        self._owner = pl.Series("owner", owner).set_sorted()
        self._head = np.searchsorted(owner, owner)  # where each value's series begins
        self.count = np.arange(1, len(owner) + 1) - self._head  # of its series' values, up to and including it

    def mean(self, values: np.ndarray, span: int) -> np.ndarray:
        frame = pl.DataFrame([self._owner, pl.Series("value", values)])
        sums = frame.select(pl.col("value").cum_sum().over("owner"))["value"].to_numpy()
        before_span = np.where(self.count > span, np.roll(sums, span), 0)
        return (sums - before_span) / np.minimum(self.count, span)

    def center(self, values: np.ndarray, span: int) -> np.ndarray:
        """Give the trailing mean, summed from the series' first value so that a large level loses no detail."""
        first = values[self._head]
        return first + self.mean(values - first, span)

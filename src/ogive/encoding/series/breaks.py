"""Restates the history before a plain, lasting change of level, as if the series had always been at its new one.

A network that was trained on calm series averages over such a break, and may stay far wrong for months. Every
network knows what to do with a calm series.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from ogive.core.arguments import Count
from ogive.encoding.series.panel import Panel

_SETTLING = np.timedelta64(14, "D")  # a shorter change may be a holiday or an outage
_FEWEST_STEPS, _UNDATED_STEPS = 4, 14  # that a change must last, where steps are long, and where they have no length
_STEPS_TIMED = 100  # for the mean length of a step, closures included
_STANDARD_ERRORS = 4.0  # that a break must exceed, as every step is tried
_LEAST_FACTOR, _LEAST_DEVIATIONS = 1.7, 3.0  # a break passes one of these; the networks follow smaller ones
_LOG_OFFSET = 0.4  # of a window's mean; it gives a zero a logarithm
_MOST_OF_THE_WAY = 0.6  # of a break, must show in the steps next to it, and still in the latest ones
_LATELY = 4  # times the steps that a change takes to settle, show the level before it
_LEAST_DIVISOR = 1e-6  # of what it divides


class _Split(NamedTuple):
    """The best way to cut each window into two levels."""

    is_after: np.ndarray  # [B, L]
    is_sure: np.ndarray  # [B, 1] whether it is neither chance, nor a trend or a drift, nor over already
    deviations: np.ndarray  # [B, 1] the distance between the levels, over the spread about them


@dataclass(frozen=True)
class Breaks:
    """Finds and undoes breaks that have lasted for `settled` observations or more."""

    settled: Count

    @classmethod
    def fit(cls, panel: Panel, seasons: Sequence[int]) -> "Breaks":
        """A change has settled after two weeks, or after two cycles if the steps have no dates."""
        if panel.time_type not in (pl.Date, pl.Datetime):
            return cls(max(_UNDATED_STEPS, 2 * min(seasons, default=0)))
        ticks = panel.first_tick[0] + panel.frequency.stride * np.array([0, _STEPS_TIMED])
        (elapsed,) = np.diff(panel.frequency.stamps(ticks, pl.Datetime("us")).to_numpy())
        return cls(max(round(_STEPS_TIMED * (_SETTLING / elapsed)), _FEWEST_STEPS))

    def restated(
        self, values: np.ndarray, seen: np.ndarray, known: np.ndarray, seasons: Sequence[int], is_logged: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Give the places of the windows [B, L] that have a break or are flat, and their restated values.

        A break that came with a change in the `known` covariates [B, L, N] is theirs to explain, and may end with it.
        """
        is_size = (values.min(1, keepdims=True) >= 0) & (not is_logged)  # whose changes are factors
        levels = np.where(is_size, np.log(_ratio(values, _mean(values, seen)).clip(0) + _LOG_OFFSET), values)
        split = self._best_split(levels - _cycles(levels, seen, seasons), seen)
        after, before = seen & split.is_after, seen & ~split.is_after

        lately = before & (_counted_back(before) <= max([_LATELY * self.settled, *seasons]))
        cycles = _cycles(values, before, seasons)
        new, old = _mean(values, after), _mean(values - cycles, lately) + _mean(cycles, after)
        factor = np.where(is_size, _ratio(new, old.clip(0)), 1)
        is_large = (factor > _LEAST_FACTOR) | (factor < 1 / _LEAST_FACTOR) | (split.deviations > _LEAST_DEVIATIONS)
        is_broken = (split.is_sure & is_large)[:, 0]
        is_broken[is_broken] = ~_has_shifted(known[is_broken], after[is_broken], before[is_broken])

        # Noise may stay as it was, or grow with the level, or do something between, as that of counts does.
        stretch = _ratio(_noise(values, after), _noise(values, before))
        stretch = stretch.clip(np.minimum(factor, 1), np.maximum(factor, 1))
        moved = (new + stretch * (values - old)).clip(np.where(is_size, 0, -np.inf))
        # A flat window, as of a series that has ended, may follow a break that still swells its scale.
        is_flat = values.max(1, where=seen, initial=-np.inf) == values.min(1, where=seen, initial=np.inf)
        places = np.flatnonzero(is_broken | is_flat)
        return places, np.where(before & is_broken[:, None], moved, values)[places]

    def _best_split(self, values: np.ndarray, seen: np.ndarray) -> _Split:
        values = (values - _mean(values, seen)) * seen
        count, later = seen.sum(1, keepdims=True), _counted_back(seen)
        explained = _counted_back(values) ** 2 * count / np.maximum(later * (count - later), 1)
        is_after = np.arange(seen.shape[1]) >= explained.argmax(1)[:, None]
        after, before = seen & is_after, seen & ~is_after
        new, old = _mean(values, after), _mean(values, before)
        residuals = (values - np.where(is_after, new, old)) * seen
        variance = _mean(residuals**2, seen)

        # Errors that last are worth fewer independent ones, so a random walk seldom seems to break.
        lasting = _ratio(_mean(residuals[:, 1:] * residuals[:, :-1], seen[:, 1:]), variance).clip(0, 0.99)
        is_sure = explained.max(1, keepdims=True) > _STANDARD_ERRORS**2 * variance * (1 + lasting) / (1 - lasting)

        def goes_most_of_the_way(start: np.ndarray, end: np.ndarray) -> np.ndarray:
            return _ratio(_mean(values, end) - _mean(values, start), new - old) > _MOST_OF_THE_WAY

        age = after.sum(1, keepdims=True)
        is_near = np.abs(later - age - 0.5) < self.settled // 2
        is_sudden = goes_most_of_the_way(before & is_near, after & is_near)
        # However errors last, as in a smooth season, a leap that no wandering of such steps could make is a break.
        leap = _mean(values, after & is_near) - _mean(values, before & is_near)
        is_sure |= leap**2 > _STANDARD_ERRORS**2 * self.settled * 2 * variance * (1 - lasting)
        goes_on = goes_most_of_the_way(before, seen & (later <= self.settled // 2))
        is_settled = (age >= self.settled) & (count - age >= _FEWEST_STEPS)
        deviations = _ratio(np.abs(new - old), np.sqrt(variance))
        return _Split(is_after, is_sure & is_sudden & goes_on & is_settled, deviations)


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """A quotient that is merely large where the divisor is 0, and 0 where both are."""
    return above / np.where(below == 0, _LEAST_DIVISOR * np.abs(above) + (above == 0), below)


def _mean(values: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """The mean of each window's chosen steps, with their dimension kept; 0 if there are none."""
    return (values * chosen).sum(1, keepdims=True) / np.maximum(chosen.sum(1, keepdims=True), 1)


def _counted_back(values: np.ndarray) -> np.ndarray:
    """The sum from each step to the window's end."""
    return values[:, ::-1].cumsum(1)[:, ::-1]


def _noise(values: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """The root mean square of the changes from step to step."""
    return np.sqrt(_mean(np.diff(values) ** 2, chosen[:, 1:] & chosen[:, :-1]))


def _cycles(values: np.ndarray, seen: np.ndarray, seasons: Sequence[int]) -> np.ndarray:
    """How far each step usually lies from its cycles' means, going by the other whole cycles but the latest."""
    (windows, length), total = values.shape, np.zeros(values.shape)
    for season in seasons:
        rest, counted = (np.pad(part, ((0, 0), (-length % season, 0))) for part in (values - total, seen))
        rest, counted = rest.reshape(-1, season), counted.reshape(-1, season)
        swings = (rest - _mean(rest, counted)).reshape(windows, -1, season)
        donors = (counted & (2 * counted.sum(1, keepdims=True) > season)).reshape(swings.shape)
        donors[:, -1] = False
        sums, counts = (part.sum(1, keepdims=True) - part for part in (swings * donors, donors.astype(int)))
        usual, swings = (part.reshape(windows, -1)[:, -length:] for part in (sums / counts.clip(1), swings))
        repeats = _ratio(_mean(usual * swings, seen), _mean(usual**2, seen))  # near 0 if the cycles are only noise
        total += repeats.clip(0, 1) * usual
    return total


def _has_shifted(known: np.ndarray, after: np.ndarray, before: np.ndarray) -> np.ndarray:
    """Whether any covariate [B, L, N] lies much farther from where it was than it varies on either side."""
    after, before = after[..., None], before[..., None]
    new, old = _mean(known, after), _mean(known, before)
    variance = _mean((known - np.where(after, new, old)) ** 2, after | before)
    return ((new - old) ** 2 > _LEAST_DEVIATIONS**2 * variance + 1e-6).any((1, 2))

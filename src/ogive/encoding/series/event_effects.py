"""Learns each event's run-up and aftermath from the series, by a sparse regression of their common movements.

The series of an audience are averaged into one index. Its logarithm is a wandering level, a yearly cycle, and a few
ramps and spikes around the events. A term is taken only if it is far beyond chance, and not owed to one occasion.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from ogive.encoding.series.history import History
from ogive.encoding.series.occasions import ANY_HOLIDAY, MONTH_DAYS, REACH, Schedule, along

_OFFSETS = np.arange(-REACH, REACH + 1)
_RAMP_LENGTHS = (2, 4, 7, 10, 14, 21, 28)
_MOST_STEPS, _MOST_CELLS, _MOST_TERM_CELLS = 3000, 10_000_000, 40_000_000  # the latest steps; of series; of terms
_HALF_YEAR, _NEARBY = 182, 56  # days on each side that give a series' level, roughly and then closely
_HARMONICS, _YEARS_FOR_A_CYCLE = 3, 1.5
_SMOOTHINGS = (0.01, 0.03, 0.1, 0.3, 0.6, 1.0)  # how fast the level may wander
_LEAST_NOISE, _LEAST_FACTOR, _LEAST_EFFECT = 0.005, 0.01, 0.01
_MOST_TERMS = 80
# The squared t that a term needs: an event's first, beyond twice the logarithm of the number of terms; its further
# ones; any with its best occasion left out; and one that has only a single occasion.
_FIRST_TERM, _FURTHER_TERM, _WITHOUT_BEST, _ONLY_ONCE = 6, 9, 4, 40
_FEWEST_MONTHS = 6
_SPREAD_AS_FACTOR = 0.1  # for series that cross 0, a standard deviation is taken as a change by this share
_MOST_SENSITIVITY, _LEAST_VARIETY = 4.0, 0.01


class Learned(NamedTuple):
    """What was learned of one event."""

    curve: np.ndarray  # [2 * REACH + 1] the logarithm of its factor, by days after it
    sensitivities: dict[int, float]  # by series, the multiple of the curve that it shows, where series differ


class _Steps(NamedTuple):
    """The series by day, or by step if those are longer."""

    values: np.ndarray  # [series, T], NaN where there is none
    series: np.ndarray
    ticks: np.ndarray  # [T]
    days: np.ndarray  # [T]
    weekdays: np.ndarray  # [T], all 0 for long steps


def learn(history: History, positions: np.ndarray, schedule: Schedule, events: Sequence[str]) -> dict[str, Learned]:
    """Give the effects of those `events` that have any, from those observed positions of the history."""
    steps = _by_day(history, positions, schedule)
    if np.ptp(steps.days) < 30 * _FEWEST_MONTHS or schedule.has_long_steps:
        events = [event for event in events if event != MONTH_DAYS]
    shapes = {event: _shapes(event, schedule.has_long_steps) for event in events}
    if not shapes or len(steps.days) < 3:
        return {}
    audiences, index, is_known = _indexes(steps, schedule, sum(each.shape[1] for each in shapes.values()))
    if not is_known.any():
        return {}
    days, shares = schedule.spans(steps.ticks)

    def terms_of(event: str, curves: np.ndarray, whose: np.ndarray) -> np.ndarray:
        by_day = along(curves.astype(np.float32), schedule.distances(event, whose[:, None, None], days))
        return np.einsum("atdc,td->atc", by_day, shares.astype(np.float32))

    terms = np.concatenate([terms_of(event, curves, audiences) for event, curves in shapes.items()], -1)
    owners = [event for event, curves in shapes.items() for _ in curves.T]
    # The logarithm of a noisy index is steadied by adding its variance, as one adds a half to a count.
    steadying = max(float(np.mean(np.diff(index)[is_known[:, 1:]] ** 2)) / 2 if is_known[:, 1:].any() else 0, 0.01)
    steadying = min(steadying, 1.0) if steadying > 0.1 else _LEAST_FACTOR
    slopes = _sparse_slopes(np.log(index + steadying), is_known, terms, owners, steps.days)

    curves = {}
    for event, shape in shapes.items():
        if np.abs(curve := shape @ slopes[np.array(owners) == event]).max() > _LEAST_EFFECT:
            factors = (1 + steadying) * np.exp(curve) - steadying
            curves[event] = curve if schedule.has_long_steps else np.log(factors.clip(_LEAST_FACTOR))
    everyone, of_series = np.unique(schedule.audience[steps.series], return_inverse=True)
    logs = {event: terms_of(event, curve[:, None], everyone)[of_series, :, 0] for event, curve in curves.items()}
    sensitivities = _sensitivities(steps, logs)
    return {event: Learned(curve, sensitivities[event]) for event, curve in curves.items()}


def _by_day(history: History, positions: np.ndarray, schedule: Schedule) -> _Steps:
    panel = history.panel
    ticks, tick_of = np.unique(panel.ticks(positions), return_inverse=True)
    days, first, day_of = np.unique(schedule.days_of(ticks), return_index=True, return_inverse=True)
    rows = pl.DataFrame({"series": panel.owner[positions], "day": day_of[tick_of], "y": history.values[positions]})
    daily = rows.group_by("series", "day").agg(pl.mean("y"), count=pl.len())
    daily = daily.filter(pl.col("count") >= 0.9 * pl.median("count").over("series"))  # part of a day is not typical
    skipped = max(len(days) - _MOST_STEPS, 0)
    stride = panel.count * min(len(days), _MOST_STEPS) // _MOST_CELLS + 1
    daily = daily.filter(pl.col("day") >= skipped, pl.col("series") % stride == 0)
    series, row_of = np.unique(daily["series"].to_numpy(), return_inverse=True)
    values = np.full((len(series), len(days) - skipped), np.nan)
    values[row_of, daily["day"].to_numpy() - skipped] = daily["y"].to_numpy()
    if len(series) and np.nanmin(values) < 0:
        spreads = np.nanstd(values, 1, keepdims=True).clip(1e-30)
        values = (1 + _SPREAD_AS_FACTOR * (values - np.nanmean(values, 1, keepdims=True)) / spreads).clip(0)
    days = days[skipped:]
    return _Steps(values, series, ticks[first][skipped:], days, 0 * days if schedule.has_long_steps else days % 7)


def _shapes(event: str, has_long_steps: bool) -> np.ndarray:
    """List the shapes [2 * REACH + 1, terms] of an event's curve: single days, and ramps on either side."""
    if event == ANY_HOLIDAY:
        return np.equal.outer(_OFFSETS, [-1, 0, 1]).astype(float)
    spikes = range(-3, 28) if event == MONTH_DAYS else range(-7, 8) if has_long_steps else range(-3, 4)
    lengths = np.array([length for length in _RAMP_LENGTHS if event != MONTH_DAYS or length <= 10])
    ramps = [
        (1 - (side * _OFFSETS[:, None] - 1) / lengths).clip(0) * (side * _OFFSETS[:, None] > 0) for side in (-1, 1)
    ]
    return np.hstack([np.equal.outer(_OFFSETS, spikes), *ramps])


def _expected(steps: _Steps, factors: np.ndarray | float, reach: int) -> tuple[np.ndarray, np.ndarray]:
    """Give each series' level [series, T] over the days within `reach`, and its usual multiple on that weekday."""
    values = np.nan_to_num(steps.values)
    exposure = ~np.isnan(steps.values) * factors
    begins, ends = np.searchsorted(steps.days, [steps.days - reach, steps.days + reach + 1])
    sums, counts = (np.pad(part.cumsum(1), ((0, 0), (1, 0))) for part in (values, exposure))
    level = (sums[:, ends] - sums[:, begins]) / (counts[:, ends] - counts[:, begins]).clip(1e-9)
    is_weekday = np.eye(7)[steps.weekdays]
    pattern = (values @ is_weekday) / ((level * exposure) @ is_weekday).clip(1e-30)
    return level, pattern[:, steps.weekdays] * (exposure > 0) * (level > 0)


def _indexes(steps: _Steps, schedule: Schedule, term_count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Give the largest audiences, their series' values over the usual ones [audiences, T], and where it is known."""
    level, pattern = _expected(steps, 1.0, _HALF_YEAR)
    relative, audience = np.nan_to_num(steps.values) / level.clip(1e-30), schedule.audience[steps.series]
    audiences, sizes = np.unique(audience, return_counts=True)
    days_each = schedule.spans(steps.ticks)[0].size
    audiences = audiences[np.argsort(-sizes, kind="stable")[: max(_MOST_TERM_CELLS // (days_each * term_count), 1)]]
    members = (audiences[:, None] == audience).astype(float)
    observed, usual = members @ relative, members @ pattern
    is_known = usual > 0.1 * usual.mean(1, keepdims=True)  # a day on which the shops are usually closed says nothing
    return audiences, np.where(is_known, observed / usual.clip(1e-30), 1), is_known


def _surprises(values: np.ndarray, is_known: np.ndarray, smoothing: float) -> np.ndarray:
    """Take from `values` [audiences, T, ...] their exponentially smoothed past, which leaves no wandering level."""
    surprises, level, seen = np.empty_like(values), np.zeros_like(values[:, 0]), np.zeros(len(values))
    shape = (-1,) + (1,) * (values.ndim - 2)
    for step, known in enumerate(is_known.T):
        surprise = (values[:, step] - level) * known.reshape(shape)
        surprises[:, step] = surprise * (seen > 0).reshape(shape)
        seen += known
        level += np.maximum(smoothing, 1 / seen.clip(1)).reshape(shape).astype(values.dtype) * surprise
    return surprises


def _sparse_slopes(
    logs: np.ndarray, is_known: np.ndarray, terms: np.ndarray, owners: list[str], days: np.ndarray
) -> np.ndarray:
    """Give the slopes of the `terms` [audiences, T, P]. The level's pace is first guessed, and then fitted."""
    harmonics = np.arange(1, 1 + _HARMONICS * (np.ptp(days) > 365 * _YEARS_FOR_A_CYCLE))
    angles = 2 * math.pi * days[:, None] / 365.25 * harmonics
    smooth = np.hstack([days[:, None] / 365.25 - days[0] / 365.25, np.sin(angles), np.cos(angles)])
    design = np.concatenate([np.broadcast_to(smooth, (*logs.shape, smooth.shape[1])), terms], -1, dtype=np.float32)
    slopes, smoothing = np.zeros(design.shape[-1]), 0.1
    for is_last in (False, True):
        left = _surprises(logs - design @ slopes.astype(np.float32), is_known, smoothing)
        noise = (np.abs(left).sum(1) / is_known.sum(1).clip(1)).clip(_LEAST_NOISE)[:, None].astype(np.float32)
        columns, target = (
            _surprises(design, is_known, smoothing) / noise[..., None],
            _surprises(logs, is_known, smoothing),
        )
        chosen = _Selection(columns, target / noise, is_known, terms, owners).run()
        slopes = np.zeros(design.shape[-1])
        slopes[chosen] = np.linalg.lstsq(columns[..., chosen].reshape(logs.size, -1), (target / noise).ravel())[0]
        if is_last or len(chosen) == smooth.shape[1]:
            break
        left = logs - design @ slopes.astype(np.float32)
        smoothing = min(_SMOOTHINGS, key=lambda pace: np.abs(_surprises(left, is_known, pace) / noise).sum())
    return slopes[smooth.shape[1] :]


class _Selection:
    """Forward selection among the last `columns`, which are the whitened `terms`. Those before them are always in."""

    def __init__(
        self, columns: np.ndarray, target: np.ndarray, is_known: np.ndarray, terms: np.ndarray, owners: list[str]
    ) -> None:
        self._columns, self._residual = columns.reshape(target.size, -1), target.ravel().astype(np.float32)
        self._rows, self._terms, self._fixed = int(is_known.sum()), terms, columns.shape[-1] - len(owners)
        self._owners = np.array([""] * self._fixed + owners)
        self._sizes = np.einsum("np,np->p", self._columns, self._columns)
        self._unexplained, self._basis = self._sizes.copy(), self._columns[:, :0]
        self._chosen: list[int] = []

    def run(self) -> list[int]:
        for column in range(self._fixed):
            self._add(column, self._direction(column))
        is_open = self._owners != ""
        while len(self._chosen) < min(_MOST_TERMS, self._rows / 4):
            noise = max(float(self._residual @ self._residual) / (self._rows - len(self._chosen)), 0.25)
            squares = (self._residual @ self._columns) ** 2 / self._unexplained.clip(1e-9) / noise
            is_begun = np.isin(self._owners, self._owners[self._chosen])
            needed = np.where(is_begun, _FURTHER_TERM, _FIRST_TERM + 2 * math.log(len(squares)))
            margins = np.where(is_open & (self._unexplained > 1e-3 * self._sizes), squares - needed, 0)
            if margins.max() <= 0:
                break
            direction = self._direction(best := int(margins.argmax()))
            is_open[best] = False
            if self._recurs(best, direction / noise**0.5):
                self._add(best, direction)
        return self._chosen

    def _direction(self, column: int) -> np.ndarray:
        direction = self._columns[:, column] - self._basis @ (self._columns[:, column] @ self._basis)
        return direction / max(float(np.linalg.norm(direction)), 1e-9)

    def _add(self, column: int, direction: np.ndarray) -> None:
        self._chosen.append(column)
        self._basis = np.column_stack([self._basis, direction])
        self._residual = self._residual - direction * (direction @ self._residual)
        self._unexplained = self._unexplained - (direction @ self._columns) ** 2

    def _recurs(self, column: int, direction: np.ndarray) -> bool:
        """Tell whether the term would still be seen without the occasion that speaks most for it."""
        is_on = (self._terms[..., column - self._fixed] != 0).any(0)
        occasion = np.tile(np.cumsum(is_on & ~np.r_[False, is_on[:-1]]).clip(1) - 1, len(self._terms))
        evidence, shares = np.bincount(occasion, direction * self._residual), np.bincount(occasion, direction**2)
        evidence, shares = evidence * np.sign(evidence.sum()), shares / shares.sum()
        rest = 1 - shares[evidence.argmax()]
        if rest < 0.05:
            return bool(evidence.sum() ** 2 > _ONLY_ONCE)
        return bool(evidence.sum() - evidence.max() > (_WITHOUT_BEST * rest) ** 0.5)


def _sensitivities(steps: _Steps, logs: dict[str, np.ndarray]) -> dict[str, dict[int, float]]:
    """Give how strongly each series shows each event's effect `logs` [series, T], shrunk towards 1 as chance asks."""
    multiples = {event: np.ones((len(steps.series), 1)) for event in logs}
    errors = {}
    for _ in range(4 if logs and len(steps.series) > 2 else 0):
        factors = np.exp(sum(multiples[event] * effect for event, effect in logs.items()))
        level, pattern = _expected(steps, factors, _NEARBY)
        weights = pattern * np.minimum(factors, 1)
        misses = np.where(weights > 0, np.nan_to_num(steps.values) / (level * pattern * factors).clip(1e-30) - 1, 0)
        noise = (weights * misses**2).sum(1) / (weights > 0).sum(1).clip(1) + _LEAST_NOISE**2
        # Events that overlap share what is left, or their steps would overshoot.
        total = sum(map(np.abs, logs.values()))
        for event, effect in logs.items():
            precision = (weights * np.abs(effect) * total).sum(1) + 1e-9
            step = ((weights * effect * misses).sum(1) / precision).clip(-1, 1)
            multiples[event] = (multiples[event] + step[:, None]).clip(-1, _MOST_SENSITIVITY)
            errors[event] = 2 * noise / precision  # doubled, as neighbouring days share their luck
    sensitivities: dict[str, dict[int, float]] = {event: {} for event in logs}
    for event, error in errors.items():
        departure, weight = multiples[event][:, 0] - 1, 1 / (error + 0.1)
        variety = np.average(departure**2 - error, weights=weight)
        if variety > _LEAST_VARIETY:
            shrunk = (1 + departure * variety / (variety + error)).round(2)
            sensitivities[event] = {int(at): float(x) for at, x in zip(steps.series, shrunk, strict=True) if x != 1}
    return sensitivities

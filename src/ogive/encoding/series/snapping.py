"""Puts times that are nearly a whole number of steps apart on a grid, through jitter and a drifting clock."""

import numpy as np
import polars as pl

SECOND = 1_000_000
MINUTE, HOUR, DAY, WEEK = 60 * SECOND, 3_600 * SECOND, 86_400 * SECOND, 604_800 * SECOND
MONDAY = 4 * DAY  # the first of 1970
ROUND_NUMBERS = [size * 10**power for power in range(17, -1, -1) for size in (5, 2, 1)]
ROUND_SPANS = [WEEK, DAY, *(hours * HOUR for hours in (12, 8, 6, 4, 3, 2, 1))]
ROUND_SPANS += [size * unit for unit in (MINUTE, SECOND) for size in (30, 20, 15, 10, 5, 2, 1)]
ROUND_SPANS += [size for size in ROUND_NUMBERS if size < SECOND]
_AROUND = 7  # rows on each side, which show the clock's phase at a row


def snapped(times: np.ndarray, owner: np.ndarray, stride: int, round_sizes: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """The grid's times, and how far each time lay from its own. Both arguments are in order of series and time.

    A series' grid has the phase of its last rows, or a round one that is within their jitter.
    """
    if not ((np.diff(times) % stride != 0) & (np.diff(owner) == 0)).any():
        return times, np.zeros(len(times), np.int64)
    rows, ends = np.arange(len(times)), np.searchsorted(owner, owner, side="right")
    sums = np.r_[0, np.exp(2j * np.pi * (times % stride / stride)).cumsum()]
    around = (
        sums[np.minimum(rows + _AROUND + 1, ends)] - sums[np.maximum(rows - _AROUND, np.searchsorted(owner, owner))]
    )
    phase = np.rint(np.unwrap(np.angle(around)) / (2 * np.pi) * stride).astype(np.int64)
    steps = (times - phase + stride // 2) // stride
    own = pl.DataFrame({"owner": owner, "phase": times - steps * stride})
    usual = own.select(
        pl.col("phase").rolling_quantile(0.5, "lower", 2 * _AROUND + 1, min_samples=1, center=True).over("owner")
    )
    off = own["phase"].to_numpy() - usual["phase"].cast(pl.Int64).to_numpy()
    tolerance = jitter_bound(off)
    last = usual["phase"].cast(pl.Int64).to_numpy()[ends - 1]
    steady = own.select(pl.col("phase").quantile(0.5, "lower").over("owner"))["phase"].cast(pl.Int64).to_numpy()
    phase = np.where(np.abs(last - steady) <= tolerance / 2, steady, last)
    return steps * stride + rounded(phase, tolerance, [size for size in round_sizes if stride % size == 0]), off


def jitter_bound(offsets: np.ndarray) -> float:
    """Returns a distance that jitter like these offsets hardly exceeds, whatever a few strays among them do."""
    return float(2.5 * np.quantile(np.abs(offsets), 0.85, method="lower"))


def rounded(values: np.ndarray, tolerance: float, sizes: list[int]) -> np.ndarray:
    """Each to the largest of the falling `sizes` that moves it no further than that."""
    result = values
    for size in reversed(sizes if tolerance else []):
        near = (values + size // 2) // size * size
        result = np.where(np.abs(near - values) <= tolerance, near, result)
    return result

"""Puts times that are nearly a whole number of steps apart on a grid, through jitter and a drifting clock."""

import numpy as np
import polars as pl

SECOND = 1_000_000  # times are in microseconds
MINUTE, HOUR, DAY, WEEK = 60 * SECOND, 3_600 * SECOND, 86_400 * SECOND, 604_800 * SECOND
MONDAY = 4 * DAY  # the first of 1970

# The sizes that people choose for a step, from the largest down.
ROUND_NUMBERS = [size * 10**power for power in range(17, -1, -1) for size in (5, 2, 1)]
ROUND_SPANS = [WEEK, DAY, *(hours * HOUR for hours in (12, 8, 6, 4, 3, 2, 1))]
ROUND_SPANS += [size * unit for unit in (MINUTE, SECOND) for size in (30, 20, 15, 10, 5, 2, 1)]
ROUND_SPANS += [size for size in ROUND_NUMBERS if size < SECOND]

_AROUND = 7  # rows on each side that show the phase at a row: enough to average jitter, and few enough to follow drift
_JITTER_QUANTILE = 0.85  # the offsets above it may be strays
_JITTER_MARGIN = 2.5  # times that quantile, which is 3.6 standard deviations of normal jitter


def snapped(times: np.ndarray, owner: np.ndarray, stride: int, round_sizes: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """Returns each row's time on the grid, and its offset from the phase of the rows around it.

    The rows are in order of series and time. A phase is where within a step the times fall. A series' grid has the
    phase of its last rows, or a round one that is within their jitter.
    """
    changes_phase = (np.diff(times) % stride != 0) & (np.diff(owner) == 0)
    if not changes_phase.any():
        return times, np.zeros(len(times), np.int64)
    steps = (times - _drifting_phase(times, owner, stride) + stride // 2) // stride
    phases = times - steps * stride

    phase = pl.col("phase")
    medians = pl.DataFrame({"owner": owner, "phase": phases}).select(
        nearby=phase.rolling_quantile(0.5, "lower", 2 * _AROUND + 1, min_samples=1, center=True).over("owner"),
        overall=phase.quantile(0.5, "lower").over("owner"),
    )
    nearby, overall = (column.cast(pl.Int64).to_numpy() for column in medians)
    offsets = phases - nearby
    tolerance = jitter_bound(offsets)

    last = nearby[np.searchsorted(owner, owner, side="right") - 1]
    is_steady = np.abs(last - overall) <= tolerance / 2  # then all the rows tell the phase better than the last ones
    divisors = [size for size in round_sizes if stride % size == 0]
    return steps * stride + rounded(np.where(is_steady, overall, last), tolerance, divisors), offsets


def jitter_bound(offsets: np.ndarray) -> float:
    """Returns a distance that jitter like these offsets hardly exceeds, whatever a few strays among them do."""
    return float(_JITTER_MARGIN * np.quantile(np.abs(offsets), _JITTER_QUANTILE, method="lower"))


def rounded(values: np.ndarray, tolerance: float, sizes: list[int]) -> np.ndarray:
    """Rounds each value to the largest of the falling `sizes` that moves it no further than the tolerance."""
    result = values
    for size in reversed(sizes if tolerance else []):
        nearest = (values + size // 2) // size * size
        result = np.where(np.abs(nearest - values) <= tolerance, nearest, result)
    return result


def _drifting_phase(times: np.ndarray, owner: np.ndarray, stride: int) -> np.ndarray:
    """Returns the circular mean of the phases around each row, unwrapped so that it can drift by whole steps."""
    rows = np.arange(len(times))
    window_start = np.maximum(rows - _AROUND, np.searchsorted(owner, owner))
    window_end = np.minimum(rows + _AROUND + 1, np.searchsorted(owner, owner, side="right"))
    running_sum = np.r_[0, np.exp(2j * np.pi * (times % stride / stride)).cumsum()]
    angles = np.unwrap(np.angle(running_sum[window_end] - running_sum[window_start]))
    return np.rint(angles / (2 * np.pi) * stride).astype(np.int64)

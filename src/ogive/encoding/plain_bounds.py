"""Finds the bounds that a target plainly has, such as the ends of a rating's scale."""

import numpy as np

from ogive.encoding.outcome_rules import Bounds

_FEWEST_ON_A_BOUND = 5  # rows
_MISSED = 6  # rows that a tail would have put beyond the last value; none there has a chance of about 1 in 100
_LONGEST_SCALE = 11  # steps of a rating; whole numbers with more are measurements or counts
_USUAL_SCALES = {(1, 5), (1, 7), (1, 10)}  # which need little more evidence than being there
_PILE = 0.02  # of the rows on one extreme value of a continuous target, where it was cut off
_WIDEST_GAP = 0.2  # of the range, between such a pile and the next value; one further off is a class of its own
_NEAR_ONE, _SHARE_NEAR_ONE = 0.7, 0.03  # values from 0 to 1 are shares if so many of them come so high
_NEAR_ZERO = 0.1  # of the median; an amount that comes so close to zero, and never passes it, is bounded by it
_AMOUNT_SKEWNESS = 0.3  # a positive target that leans so far to the right is an amount too


def plain_bounds(values: np.ndarray) -> Bounds:
    """The lower and the upper bound of these outcomes, each None unless the data leaves little doubt of it."""
    levels, counts = np.unique(values, return_counts=True)
    if len(levels) < 3:
        return None, None
    low, high = float(levels[0]), float(levels[-1])
    steps = np.diff(levels)
    if (levels == levels.round()).all() and high - low < _LONGEST_SCALE and steps.max() <= 2:  # one may be missed
        if (low, high) in _USUAL_SCALES and counts[-1] > 1:
            return low, high
        return (low if low == 0 or _is_cliff(*counts[:2]) else None), (high if _is_cliff(*counts[:-3:-1]) else None)
    if low >= 0 and high <= 1 and np.mean(values > _NEAR_ONE) >= _SHARE_NEAR_ONE:
        return 0.0, 1.0

    pile = max(_FEWEST_ON_A_BOUND, _PILE * len(values), 3 * np.median(counts))
    widest_gap = _WIDEST_GAP * (high - low)
    lower = low if counts[0] >= max(pile, 2 * counts[1]) and steps[0] <= widest_gap else None
    upper = high if counts[-1] >= max(pile, 2 * counts[-2]) and steps[-1] <= widest_gap else None
    if lower is None and low >= 0 and (low < _NEAR_ZERO * np.median(values) or _skewness(values) > _AMOUNT_SKEWNESS):
        lower = 0.0
    if upper is None and low >= 0 and high <= 100 and _is_cliff(*np.histogram(values, [90, 95, 100])[0][::-1]):
        upper = 100.0  # a percentage
    return lower, upper


def _is_cliff(last: int, before: int) -> bool:
    """Whether the counts of the last two steps of a scale would have gone on well beyond it, had they been able to."""
    return bool(last >= _FEWEST_ON_A_BOUND and last * min(last / max(before, 1), 1) >= _MISSED)


def _skewness(values: np.ndarray) -> float:
    standard = values / np.abs(values).max()  # so that powers stay within float64
    standard = (standard - standard.mean()) / standard.std()
    return float(np.mean(standard**3))

"""How sure a difference between two forecasts' errors is, when neighbouring forecasts share their luck."""

import math

import numpy as np

# Student's t at 0.975, from 1 degree of freedom
_T = (12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228, 2.201)


def difference(
    errors: np.ndarray, weight: np.ndarray, origin: np.ndarray, overlap: float
) -> tuple[float, float, float]:
    """The mean of the rows' differences `errors`, and its 95% interval, which is NaN with too few origins.

    The evidence is a few long blocks of consecutive origins, with all their series and steps (Ibragimov and Müller
    2010). `overlap` is how many origins lie within one forecast's reach.
    """
    mean, rank = float(np.average(errors, weights=weight)), np.unique(origin, return_inverse=True)[1]
    origins = int(rank.max()) + 1
    apart = int(origins / max(overlap, 1))
    blocks = min(apart, max(round(apart**0.5), 5), len(_T) + 1)
    if blocks < 2:
        return mean, math.nan, math.nan
    sums = np.bincount(rank * blocks // origins, (errors - mean) * weight) / weight.sum()
    margin = _T[blocks - 2] * math.sqrt(sums @ sums * blocks / (blocks - 1))
    return mean, mean - margin, mean + margin

"""How sure a difference between two forecasts' errors is, when neighbouring forecasts share their luck."""

import math

import numpy as np

# Student's t at 0.975, from 1 degree of freedom
_T_QUANTILES = (12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228, 2.201)
_FEWEST_BLOCKS = 5  # if the origins allow; with fewer, Student's t makes the interval very wide


def difference(
    errors: np.ndarray, weight: np.ndarray, origin: np.ndarray, overlap: float
) -> tuple[float, float, float]:
    """Give the mean of the rows' differences `errors`, and its 95% interval, which is NaN with too few origins.

    The evidence is a few long blocks of consecutive origins, with all their series and steps (Ibragimov and Müller
    2010). `overlap` is how many origins lie within one forecast's reach.
    """
    mean = float(np.average(errors, weights=weight))
    distinct_origins, rank = np.unique(origin, return_inverse=True)
    separate_forecasts = int(len(distinct_origins) / max(overlap, 1))
    wanted = max(round(separate_forecasts**0.5), _FEWEST_BLOCKS)
    blocks = min(wanted, separate_forecasts, len(_T_QUANTILES) + 1)
    if blocks < 2:
        return mean, math.nan, math.nan
    block = rank * blocks // len(distinct_origins)
    deviations = np.bincount(block, (errors - mean) * weight) / weight.sum()
    freedom = blocks - 1
    margin = _T_QUANTILES[freedom - 1] * math.sqrt(deviations @ deviations * blocks / freedom)
    return mean, mean - margin, mean + margin

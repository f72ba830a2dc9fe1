"""Lets rows that have an outcome stand in for censored ones, since an error needs an outcome."""

from typing import NamedTuple

import numpy as np

_CAP_LEVEL = 0.95  # beyond this quantile, too few rows are still watched to stand in for the rest


class Scorable(NamedTuple):
    """Outcomes that errors can be measured against."""

    cap: float | None  # at which outcomes and predictions are capped, if any rows are censored
    truth: np.ndarray
    weight: np.ndarray


def scorable(truth: np.ndarray, censored: np.ndarray | None, weight: np.ndarray) -> Scorable:
    """Cap the outcomes, and move the weight of censored rows to later ones.

    Few rows can stand in where the watching ends, so without the cap errors would favour predictions that are too low.
    """
    if censored is None or not censored.any():
        return Scorable(None, truth, weight)
    cap = float(np.quantile(truth[weight > 0], _CAP_LEVEL, method="lower"))
    capped = np.minimum(truth, cap)
    return Scorable(cap, capped, uncensored_weights(capped, censored * (truth < cap), weight))


def uncensored_weights(values: np.ndarray, censored: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Give each row its mass under the Kaplan-Meier estimate. What they lack in all lies beyond the last outcome."""
    order = np.lexsort((censored, values))
    at_risk = np.cumsum(weight[order][::-1])[::-1]
    hazard = weight[order] * (1 - censored[order]) / np.maximum(at_risk, 1e-300)
    survival = np.r_[1, np.cumprod(1 - hazard)[:-1]]
    masses = np.empty(len(values))
    masses[order] = hazard * survival * weight.sum()
    return masses

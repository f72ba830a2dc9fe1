"""Random tasks whose truth is known. Each family has `draw(seed)`, and `judge(task, overrides)` for what that gives."""

from typing import NamedTuple

import numpy as np

BEHIND_A_CONSTANT = 1.1  # the ratio of an RMSE or a CRPS to a constant forecast's, above which it is a gross fault
LEAST_COVERAGE = 0.8  # of the 90% interval
LEVELS = (np.arange(50) + 0.5) / 50


class Verdict(NamedTuple):
    """What a fit came to."""

    faults: dict[str, str]  # by the kind of gross fault, its figures
    figures: str
    fates: dict[str, bool] | None = None  # of series: for each thing that befell them, whether it led to a fault


def crps(quantiles: np.ndarray, outcomes: np.ndarray) -> float:
    """The mean CRPS of quantiles [rows, 50] at `LEVELS`."""
    error = outcomes[:, None] - quantiles
    return float(2 * np.maximum(LEVELS * error, (LEVELS - 1) * error).mean())

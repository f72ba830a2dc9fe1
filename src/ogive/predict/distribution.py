"""The predictive distributions of some rows."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ogive.core import OgiveError
from ogive.predict.forms import Form, Knots


class Distribution:
    """One distribution for each row. Results are NumPy arrays whose first dimension is the rows.

    All methods read one quantile function, clamped to the target's bounds, so they agree with each other.
    What lies beyond a bound is a point mass on it.
    """

    def __init__(self, knots: Tensor | Form, lower: float | None = None, upper: float | None = None) -> None:
        self._form = knots if isinstance(knots, Form) else Knots(knots, lower, upper)

    def __len__(self) -> int:
        return len(self._form.values)

    def mean(self) -> np.ndarray:
        """[rows]; for yes or no, the chance of yes."""
        return self._form.mean().numpy().copy()

    def quantile(self, levels: Any) -> np.ndarray:
        """[rows, k] for k levels, or [rows] for a single number."""
        wanted = valid_levels(levels)
        return self._form.quantiles(wanted.flatten()).reshape(len(self), *wanted.shape).numpy()

    def cdf(self, values: Any) -> np.ndarray:
        """P(y <= value): [rows] for one number or one for each row; [rows, k] for shape [1, k] or [rows, k]."""
        given = torch.tensor(np.asarray(values, dtype=np.float64))
        is_single = given.dim() == 0 or given.shape == (len(self),)
        points = given.reshape(-1, 1) if is_single else torch.atleast_2d(given)
        if points.dim() > 2 or len(points) not in (1, len(self)):
            raise OgiveError(f"cdf takes one value, one for each of the {len(self):,} rows, or [rows, k] of them.")
        points = points.expand(len(self), -1)
        levels = self._form.cdf(points).where(~points.isnan(), math.nan)
        return (levels[:, 0] if is_single else levels).numpy()

    def sample(self, n: int = 1, seed: int | None = None) -> np.ndarray:
        """[rows, n] independent draws."""
        levels = torch.from_numpy(np.random.default_rng(seed).random((len(self), n))).clamp(min=1e-17)
        return self._form.quantiles(levels).numpy()


def valid_levels(levels: Any) -> Tensor:
    try:
        wanted = torch.tensor(np.asarray(levels, dtype=np.float64))
    except (TypeError, ValueError):
        wanted = torch.tensor(math.nan)
    if not ((wanted > 0) & (wanted < 1)).all():
        raise OgiveError(f"quantiles must be numbers between 0 and 1, such as [0.05,0.5,0.95], not {levels}.")
    return wanted

"""A table's target on the grid, and the windows that cover stretches of it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from ogive import files
from ogive.encoding.columns import refuse
from ogive.encoding.observing import observe
from ogive.encoding.options import weights
from ogive.encoding.series.panel import Panel
from ogive.encoding.target import Observed, Transform

_LARGEST = 1e30


@dataclass(frozen=True)
class History:
    table: files.Table
    panel: Panel
    outcomes: Observed  # [size]
    values: np.ndarray  # [size] float64, for one unit of exposure; NaN where not observed
    weights: np.ndarray | None  # [size]

    @classmethod
    def of(
        cls,
        table: files.Table,
        panel: Panel,
        target: str | None,
        weight: str | None,
        bounds: tuple[float | None, float | None],
        transform: Transform,
        strict: bool = True,
    ) -> "History":
        observed = observe(table, target, transform, bounds, strict)
        values = observed.values
        if target:
            refuse(table, target, values, np.abs(values) > _LARGEST, "must be below 1e30 in size", "Use larger units.")
        importance = panel.spread(weights(table, weight, ~np.isnan(values))) if weight else None
        observed = observed.map(lambda part: panel.spread(part, np.nan))
        rates = observed.values if observed.exposure is None else observed.values / observed.exposure
        return cls(table, panel, observed, rates, importance)

    @cached_property
    def observed(self) -> np.ndarray:
        return ~np.isnan(self.values)

    @cached_property
    def counted(self) -> np.ndarray:
        """[size] the steps that count in a loss or a score."""
        return self.observed if self.weights is None else self.observed & (self.weights > 0)

    @cached_property
    def extent(self) -> tuple[np.ndarray, np.ndarray]:
        """Each series' first observed position, and the one after its last."""
        return self.panel.extent(self.observed)

    def between(self, begins: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """The positions that count, within each series' stretch."""
        return np.flatnonzero(self.counted & self.panel.before(ends) & ~self.panel.before(begins))

    def naive_error(self, season: int, ends: np.ndarray) -> np.ndarray:
        """[series] the mean error, before `ends`, of repeating the value one season back; NaN if there is none."""
        owner = self.panel.owner
        errors = np.abs(self.values[season:] - self.values[:-season])
        valid = ~np.isnan(errors) & (owner[season:] == owner[:-season]) & self.panel.before(ends)[season:]
        totals, counts = (np.bincount(owner[season:][valid], part, self.panel.count) for part in (errors[valid], None))
        return np.where(counts > 0, totals / np.maximum(counts, 1), np.nan)

    def frame(self, name: str) -> pl.DataFrame:
        """The series id, the time and, as column `name`, every observed target."""
        positions = np.flatnonzero(self.observed)
        return self.panel.keys(positions).with_columns(pl.Series(name, self.values[positions]))


def rolling_origins(
    positions: np.ndarray, begins: np.ndarray, gap: int, horizon: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Back-to-back forecasts that start at each position's `begins`: their windows, the cells, the steps ahead."""
    ahead = (positions - begins) % horizon
    anchors, window = np.unique(positions - ahead - gap - 1, return_inverse=True)
    return anchors, window * horizon + ahead, ahead + 1


def overlapping_windows(positions: np.ndarray, starts: np.ndarray, lookback: int) -> tuple[np.ndarray, np.ndarray]:
    """Windows and cells in which each position has half a lookback before it, or all of its series."""
    stride = max(lookback // 2, 1)
    firsts = starts + ((positions - starts - lookback) // stride + 1).clip(0) * stride
    anchors, window = np.unique(firsts, return_inverse=True)
    return anchors, window * lookback + positions - firsts

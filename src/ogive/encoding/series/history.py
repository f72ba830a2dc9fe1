"""A table's target on the grid, and the windows that cover stretches of it."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import polars as pl

from ogive import files
from ogive.encoding.columns import refuse
from ogive.encoding.observing import observe
from ogive.encoding.options import weights
from ogive.encoding.series import wild
from ogive.encoding.series.panel import Panel
from ogive.encoding.target import Observed, Transform
from ogive.system import console

_LARGEST = 1e30


@dataclass(frozen=True)
class History:
    panel: Panel
    outcomes: Observed  # [size]
    values: np.ndarray  # [size] float64, for one unit of exposure; NaN where not observed
    weights: np.ndarray | None  # [size]
    masked: dict[int, float] = field(default_factory=dict)  # by position, wild outcomes that the arrays above lack
    doubted: tuple[int, ...] = ()  # those of them that no later value bears out
    ends: np.ndarray | None = None  # [series] where forecasts begin, if not after each one's last value

    @classmethod
    def of(
        cls,
        panel: Panel,
        target: str | None,
        weight: str | None,
        bounds: tuple[float | None, float | None],
        transform: Transform,
        strict: bool = True,
    ) -> "History":
        observed = observe(table := panel.table, target, transform, bounds, strict)
        values = observed.values
        if target:
            refuse(table, target, values, np.abs(values) > _LARGEST, "must be below 1e30 in size", "Use larger units.")
        importance = panel.spread(weights(table, weight, ~np.isnan(values))) if weight else None
        observed = observed.map(lambda part: panel.spread(part, np.nan))
        rates = observed.values if observed.exposure is None else observed.values / observed.exposure
        return cls(panel, observed, rates, importance)

    @property
    def table(self) -> files.Table:
        return self.panel.table

    def tamed(self, hindsight: bool = False) -> "History":
        """With wild values masked. Only with `hindsight` is the first value of a lasting jump known for real."""
        at, is_real = wild.find(self.values, self.panel.owner)
        chosen = ~(is_real & hindsight)
        if len(at) and self.outcomes.exposure is not None:  # one event in a tiny exposure is a huge rate
            chosen &= np.isin(at, wild.find(self.outcomes.values, self.panel.owner)[0])
        if not chosen.any():
            return self
        at, is_real, values, amounts = at[chosen], is_real[chosen], self.values.copy(), self.outcomes.values.copy()
        masked = dict(zip(at.tolist(), amounts[at].tolist(), strict=True))
        values[at] = amounts[at] = np.nan
        outcomes = replace(self.outcomes, values=amounts)
        return replace(self, outcomes=outcomes, values=values, masked=masked, doubted=tuple(at[~is_real].tolist()))

    def warn_of_wild(self, target: str, since: np.ndarray | None = None) -> None:
        """Of those in the whole of each series, or from its position in `since`."""
        panel = self.panel
        if found := [at for at in self.doubted if since is None or at >= since[panel.owner[at]]]:
            rows = {at: self.table.where(int((panel.positions == at).argmax())) for at in found[:3]}
            places = "; ".join(f"{self.masked[at]:.10g} in {panel.place(at)} ({row})" for at, row in rows.items())
            more = f"; and {len(found) - 3:,} more" * (len(found) > 3)
            console.warn(
                f'column "{target}" of {self.table.name} has what looks like a typing error, far beyond the rest of '
                f"its series: {places}{more}. Such a value is taken as missing, except in scores. Correct it, or if it "
                "is real, train with data.wild=keep."
            )

    @cached_property
    def observed(self) -> np.ndarray:
        return ~np.isnan(self.values)

    @cached_property
    def recorded(self) -> np.ndarray:
        """[size] the outcomes as they were given, wild or not."""
        if not self.masked:
            return self.outcomes.values
        values = self.outcomes.values.copy()
        values[list(self.masked)] = list(self.masked.values())
        return values

    @cached_property
    def counted(self) -> np.ndarray:
        """[size] the steps that count in a score; and if they are observed, in a loss."""
        given = ~np.isnan(self.recorded)
        return given if self.weights is None else given & (self.weights > 0)

    @cached_property
    def extent(self) -> tuple[np.ndarray, np.ndarray]:
        """Each series' first observed position, and the one after its last, even if that is masked."""
        first, end = self.panel.extent(self.observed)
        if self.ends is not None:
            return first, np.where(end > first, self.ends, end)
        return first, self.panel.extent(~np.isnan(self.recorded))[1] if self.masked else end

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

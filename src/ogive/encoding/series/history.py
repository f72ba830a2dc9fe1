"""A table's target on the grid, and the windows that cover stretches of it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import polars as pl

from ogive import files
from ogive.encoding.columns import refuse
from ogive.encoding.observing import observe
from ogive.encoding.options import weights
from ogive.encoding.series import wild
from ogive.encoding.series.panel import Extent, Panel
from ogive.encoding.target import Observed, Transform
from ogive.system import console

_LARGEST = 1e30  # of a target; leaves room for sums below the end of float32, at 3e38
_WILD_SHOWN = 3  # values, in a warning
_USUAL_CYCLES = 4  # that show the usual value: enough to calm the noise, and few enough to follow the level


@dataclass(frozen=True)
class History:
    """The target of every series, at each position of a panel's grid."""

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
        """Read the column `target`, or with none, leave every step unobserved. `strict` is as in `observe`."""
        table = panel.table
        by_row = observe(table, target, transform, bounds, strict)
        if target:
            is_huge = np.abs(by_row.values) > _LARGEST
            refuse(table, target, by_row.values, is_huge, "must be below 1e30 in size", "Use larger units.")
        importance = panel.spread(weights(table, weight, ~np.isnan(by_row.values))) if weight else None
        outcomes = by_row.map(lambda part: panel.spread(part, np.nan))
        rates = outcomes.values if outcomes.exposure is None else outcomes.values / outcomes.exposure
        return cls(panel, outcomes, rates, importance)

    @property
    def table(self) -> files.Table:
        return self.panel.table

    def tamed(self, hindsight: bool = False) -> "History":
        """Mask the wild values. Only with `hindsight` is the first value of a lasting jump taken for real."""
        positions, is_real = wild.find(self.values, self.panel.owner)
        is_masked = ~(is_real & hindsight)
        if len(positions) and self.outcomes.exposure is not None:  # one event in a tiny exposure is a huge rate
            wild_amounts, _ = wild.find(self.outcomes.values, self.panel.owner)
            is_masked &= np.isin(positions, wild_amounts)
        if not is_masked.any():
            return self
        masked, doubted = positions[is_masked], positions[is_masked & ~is_real]
        rates, amounts = self.values.copy(), self.outcomes.values.copy()
        rates[masked] = amounts[masked] = np.nan
        return replace(
            self,
            outcomes=replace(self.outcomes, values=amounts),
            values=rates,
            masked=dict(zip(masked.tolist(), self.outcomes.values[masked].tolist(), strict=True)),
            doubted=tuple(doubted.tolist()),
        )

    def warn_of_wild(self, target: str, since: np.ndarray | None = None) -> None:
        """Warn of the doubted values in the whole of each series, or from its position in `since` [series]."""
        panel = self.panel
        doubted = [position for position in self.doubted if since is None or position >= since[panel.owner[position]]]
        if not doubted:
            return
        places = [
            f"{self.masked[position]:.10g} in {panel.place(position)} ({self.table.where(panel.row[position])})"
            for position in doubted[:_WILD_SHOWN]
        ]
        if len(doubted) > _WILD_SHOWN:
            places.append(f"and {len(doubted) - _WILD_SHOWN:,} more")
        console.warn(
            f'column "{target}" of {self.table.name} has what looks like a typing error, far beyond the rest of '
            f"its series: {'; '.join(places)}. Such a value is taken as missing, except in scores. Correct it, or if "
            "it is real, train with data.wild=keep."
        )

    @cached_property
    def observed(self) -> np.ndarray:
        return ~np.isnan(self.values)

    def informative(self, seasons: Sequence[int]) -> np.ndarray:
        """Find the observed steps [size] that a forecast reads: all but censored ones below their usual value.

        "At least 3" says next to nothing where 40 is usual. "At least 45" is nearer to the truth than a blank is.
        """
        if self.outcomes.censored is None:
            return self.observed
        is_censored, phase = self.outcomes.censored == 1, np.arange(self.panel.size) % min(seasons, default=1)
        columns = {"series": self.panel.owner, "phase": phase, "exact": np.where(is_censored, np.nan, self.values)}
        so_far = pl.col("exact").ewm_mean(span=_USUAL_CYCLES, ignore_nulls=True).forward_fill().over("series", "phase")
        usual = pl.DataFrame(columns, nan_to_null=True).select(so_far).to_series().to_numpy()
        return self.observed & ~(is_censored & (self.values < usual))

    @cached_property
    def reported(self) -> np.ndarray:
        """Which steps [size] have a target in the table, even a wild one or "at least 0"."""
        has_value = ~np.isnan(self.recorded)
        return has_value if self.outcomes.censored is None else has_value | (self.outcomes.censored == 1)

    @cached_property
    def recorded(self) -> np.ndarray:
        """The outcomes [size] as they were given, wild or not."""
        if not self.masked:
            return self.outcomes.values
        values = self.outcomes.values.copy()
        values[list(self.masked)] = list(self.masked.values())
        return values

    @cached_property
    def counted(self) -> np.ndarray:
        """Which steps [size] count in a score. Those that are also observed count in a loss."""
        given = ~np.isnan(self.recorded)
        return given if self.weights is None else given & (self.weights > 0)

    @cached_property
    def extent(self) -> Extent:
        """Each series from its first observed position to its last value, even if that is masked, or to `ends`."""
        observed = self.panel.extent(self.observed)
        ends = self.panel.extent(self.reported).end if self.ends is None else self.ends
        return observed._replace(end=np.where(observed.is_any, ends, observed.end))

    @property
    def last_tick(self) -> int:
        """The tick of the last value of any series, of which there must be one."""
        return int(self.panel.ticks(self.extent.end[self.extent.is_any] - 1).max())

    def between(self, begins: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Find the positions that count, within each series' stretch."""
        return np.flatnonzero(self.counted & self.panel.before(ends) & ~self.panel.before(begins))

    def naive_error(self, season: int, ends: np.ndarray) -> np.ndarray:
        """Give each series' mean error, before `ends`, in repeating the value one season back; NaN if it has none."""
        panel = self.panel
        errors = np.abs(self.values[season:] - self.values[:-season])
        owner, earlier_owner = panel.owner[season:], panel.owner[:-season]
        is_valid = ~np.isnan(errors) & (owner == earlier_owner) & panel.before(ends)[season:]
        totals = np.bincount(owner[is_valid], errors[is_valid], minlength=panel.count)
        counts = np.bincount(owner[is_valid], minlength=panel.count)
        return np.where(counts > 0, totals / np.maximum(counts, 1), np.nan)

    def frame(self, name: str) -> pl.DataFrame:
        """Give the series id, the time and, as column `name`, every observed target."""
        positions = np.flatnonzero(self.observed)
        return self.panel.keys(positions).with_columns(pl.Series(name, self.values[positions]))


def overlapping_windows(positions: np.ndarray, starts: np.ndarray, lookback: int) -> tuple[np.ndarray, np.ndarray]:
    """Cover the positions with windows in which each has half a lookback before it, or all of its series.

    Gives the first step of each window, and each position's cell in the flattened outputs.
    """
    stride = max(lookback // 2, 1)
    strides_in = ((positions - starts - lookback) // stride + 1).clip(0)
    firsts = starts + strides_in * stride
    anchors, window = np.unique(firsts, return_inverse=True)
    return anchors, window * lookback + positions - firsts

"""Columns that are interchangeable forecasts of the target, such as the members of a weather ensemble."""

from dataclasses import dataclass, field
from typing import Annotated, ClassVar, Literal

import numpy as np
from annotated_types import MinLen

from ogive.core import OgiveError
from ogive.core.arguments import Positive
from ogive.encoding.columns.base import Candidate, Column, Encoded, Seen, usual_values
from ogive.encoding.columns.values import center_and_scale, numbers, scaled
from ogive.files import Kind, Table

_LEVELS = (0.0, 0.1, 0.25, 0.5, 0.75, 0.9, 1.0)  # of the order statistics
_STATISTICS = ["mean", "spread", *(f"q{level}" for level in _LEVELS)]


@dataclass(frozen=True)
class Forecasts(Column):
    """The members of a row become their mean, their spread and some order statistics, so their order has no say.

    The order statistics are measured from the mean. Members that are blank are left out of their row.
    """

    role: Literal["ensemble"] = field(default="ensemble", kw_only=True)
    name: str
    members: Annotated[list[str], MinLen(2)]
    takes_roots: bool  # of skewed amounts, such as rain
    scalings: list[tuple[float, Positive]]  # each statistic's centre and scale
    seen: Seen | None = None  # its usual values are those of the scaled mean

    read_as: ClassVar[Kind] = "number"
    declarable: ClassVar[bool] = True

    @classmethod
    def applies(cls, candidate: Candidate) -> bool:
        return candidate.is_declared(cls.role)

    @classmethod
    def why_useless(cls, candidate: Candidate) -> str | None:
        return None  # one member that is constant, or empty, says nothing of the others

    @classmethod
    def fit(cls, candidate: Candidate) -> "Forecasts":
        members, name = list(candidate.declared[cls.role]), "ensemble"
        while candidate.table.find(name):
            name += "_"
        values = _in_order(candidate.table, members)
        present = values[~np.isnan(values[:, 0])]
        if len(members) < 2 or not len(present):
            raise OgiveError("data.ensemble must list two or more columns that hold forecasts, as in [m1,m2,m3].")
        takes_roots = bool(np.nanmin(present) >= 0 and np.nanstd(present) > np.nanmedian(present))
        statistics = _statistics(present, takes_roots)
        scalings = [center_and_scale(each) for each in statistics]
        usual = scaled(usual_values(statistics[0]), *scalings[0]).tolist()
        return cls(name, members, takes_roots, scalings, Seen(len(present), len(present) < len(values), usual))

    @property
    def sources(self) -> list[str]:
        return self.members

    @property
    def flags_blanks(self) -> bool:
        return bool(self.seen and self.seen.blanks)

    def value_names(self) -> list[str]:
        return _STATISTICS

    def describe(self) -> str:
        return "in the ensemble"

    def blanks(self, table: Table) -> np.ndarray:
        return np.isnan(_in_order(table, self.members)[:, 0])

    def encode(self, table: Table) -> Encoded:
        values = _in_order(table, self.members)
        statistics = zip(_statistics(values, self.takes_roots), self.scalings, strict=True)
        return Encoded([scaled(each, *scaling) for each, scaling in statistics], np.isnan(values[:, 0]))

    def crps(self, table: Table, truth: np.ndarray) -> np.ndarray:
        """Give the CRPS [rows] of the members as they are, each with the same chance. It is NaN where there is none."""
        values = _in_order(table, self.members)
        counts = _counts(values)[:, None]
        errors, levels = truth[:, None] - values, (np.arange(len(self.members)) + 0.5) / counts
        return 2 * np.nansum(errors * (levels - (errors < 0)), 1) / counts[:, 0]


def _in_order(table: Table, members: list[str]) -> np.ndarray:
    """Read the members [rows, members], with each row in rising order and its blanks last."""
    return np.sort(np.stack([numbers(table, table.require(name, "the model")) for name in members], 1), 1)


def _counts(values: np.ndarray) -> np.ndarray:
    """Count each row's members. A row with none gets NaN, which passes on to all that is divided by it."""
    counts = np.count_nonzero(~np.isnan(values), axis=1)
    return np.where(counts, counts, np.nan)


def _statistics(values: np.ndarray, takes_roots: bool) -> list[np.ndarray]:
    values = np.sqrt(values.clip(0)) if takes_roots else values
    counts = _counts(values)
    mean = np.nansum(values, 1) / counts
    deviations = values - mean[:, None]
    spread = np.sqrt(np.nansum(deviations**2, 1) / counts)
    places = (np.nan_to_num(counts - 1)[:, None] * _LEVELS).round().astype(np.int64)
    return [mean, spread, *np.take_along_axis(deviations, places, 1).T]

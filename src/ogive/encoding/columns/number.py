"""A column of numbers."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import numpy as np

from ogive.core.arguments import Positive
from ogive.encoding.columns.base import Candidate, Column, Encoded, Seen, usual_values
from ogive.encoding.columns.values import center_and_scale, numbers, scaled
from ogive.files import Kind, Table
from ogive.system import console

# Distances outside the training range, as multiples of its width.
_FAR = 0.25  # chance seldom goes further
FAR_IN_TIME = 1.5  # `data.time` is expected to leave its range, but not by more than this
_ABSURD = 20  # one such value is enough for a warning, since it is probably in other units
_DIRECTIONS = {1: ", increasing", 0: "", -1: ", decreasing"}


@dataclass(frozen=True)
class Number(Column):
    """A number is centred and scaled. If training had gaps, a second output says where they are."""

    role: Literal["numeric"] = field(default="numeric", kw_only=True)
    name: str
    center: float
    scale: Positive
    indicator: bool
    seen: Seen | None = None  # its usual values are scaled
    holds_absurd: bool = False  # whether a value that is absurdly far out counts as the nearest of training
    direction: Literal[-1, 0, 1] = 0  # as in `ColumnSpec`

    read_as: ClassVar[Kind] = "number"
    declarable: ClassVar[bool] = True

    @classmethod
    def applies(cls, candidate: Candidate) -> bool:
        return candidate.values.dtype.is_numeric()

    @classmethod
    def fit(cls, candidate: Candidate) -> "Number":
        values = numbers(candidate.table, candidate.name, candidate.values)
        blank = np.isnan(values)
        has_blanks = bool(blank.any())
        present = values[~blank] if has_blanks else values
        center, scale = center_and_scale(present) if candidate.scale else (0.0, 1.0)
        usual = scaled(usual_values(present), center, scale).tolist()
        seen = Seen(len(present), has_blanks, usual, low=float(present.min()), high=float(present.max()))
        return cls(
            candidate.name, center, scale, has_blanks, seen, holds_absurd=bool(candidate.span and candidate.scale)
        )

    @property
    def flags_blanks(self) -> bool:
        return self.indicator

    def value_names(self) -> list[str]:
        return ["value"]

    def typical_values(self) -> list[Any]:
        return (np.unique(self.seen.usual) * self.scale + self.center).tolist() if self.seen else []

    def describe(self) -> str:
        return self.role + _DIRECTIONS[self.direction]

    def encode(self, table: Table) -> Encoded:
        held = values = numbers(table, self.name_in(table))
        if self.holds_absurd and self.seen:
            nearest = values.clip(self.seen.low, self.seen.high)
            held = np.where(np.abs(values - nearest) > _ABSURD * (self.seen.high - self.seen.low), nearest, values)
        return Encoded([scaled(held, self.center, self.scale)], np.isnan(values), values)

    def warn(self, encoded: Encoded, is_time: bool) -> None:
        if not self.seen:
            return
        values, low, high = encoded.values, self.seen.low, self.seen.high
        margin = FAR_IN_TIME * (high - low) if is_time else 0.0
        outside = values[(values < low - margin) | (values > high + margin)]
        if len(outside) and (is_time or _is_beyond_chance(outside, len(values), self.seen)):
            console.warn(
                f'column "{self.name}": {len(outside):,} of {len(values):,} rows lie outside the training range of '
                f"{low:.6g} to {high:.6g}, so their predictions may be far off. Check that its units are the same."
            )


def _is_beyond_chance(outside: np.ndarray, total: int, seen: Seen) -> bool:
    """Judge the values, among `total` new ones, that lie `outside` the training range.

    By chance, 2 in every `seen.rows` + 1 do, and few of those lie far outside. Each allowance is many times that, so
    that a warning is rare on data like training's. It is capped, or a model of few rows would never warn.
    """
    expected = 2 * total / (seen.rows + 1)
    allowed_outside = min(6 * expected + 5, 0.7 * total + 2)
    allowed_far = min(20 * expected, total / 2)
    distance, width = np.maximum(seen.low - outside, outside - seen.high), seen.high - seen.low
    far = np.count_nonzero(distance > _FAR * width)
    return bool(len(outside) > allowed_outside or far > allowed_far or distance.max() > _ABSURD * width)

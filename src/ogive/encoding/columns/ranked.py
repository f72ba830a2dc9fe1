"""A column of numbers whose skew or outliers would break a plain scale."""

from dataclasses import dataclass, field
from statistics import NormalDist
from typing import Annotated, Any, Literal

import numpy as np
from annotated_types import MinLen

from ogive.encoding.columns.base import Candidate, Encoded, Seen, usual_values
from ogive.encoding.columns.number import Number
from ogive.encoding.columns.values import center_and_scale, numbers, scaled, thinned
from ogive.files import Table

_KNOT_LEVELS = [0, *(NormalDist().cdf(score / 4) for score in range(-14, 15)), 1]  # a quarter of a deviation apart
# A column stays plain within these limits. They loosen from few rows to many, which show a mild tail's effect well, and
# for which a column's own units are the better ones.
_FEW_AND_MANY_ROWS = 1000, 5000
_FARTHEST_PLAIN = 5.0, 10.0  # standard deviations; a normal sample of a million rows seldom passes the first
_LEAST_LIKENESS = 0.94, 0.8  # the correlation of a column with its normal scores: 0.98 if uniform, 0.9 if exponential
_SHORTEST_SPAN, _LONGEST_SPAN = 3.0, 30.0
_REACH = 2  # times as far from the median as any value of training, is how far a straight effect goes on


def straight_span(rows: int, is_exponentiated: bool) -> float:
    """The farthest from 0 that a straight value of training may lie.

    A long span lets the bulk of the rows show their slope, but multiplies its error for the rows that lie far out.
    That error falls with the root of the number of rows. An exponential of it is never small enough.
    """
    return _SHORTEST_SPAN if is_exponentiated else min(max(rows**0.5 / 5, _SHORTEST_SPAN), _LONGEST_SPAN)


@dataclass(frozen=True)
class Ranked(Number):
    """Has two outputs, and both are bounded: the normal score of the value's rank, and the value itself.

    The first spreads the bulk of the rows out. The second lets an effect be straight in the column's own units.
    """

    role: Literal["ranked"] = field(default="ranked", kw_only=True)  # type: ignore[assignment]
    knots: Annotated[list[float], MinLen(2)] = field(kw_only=True)  # rising values, in their own units
    scores: list[float] = field(kw_only=True)  # of those; between them it runs straight, and beyond them it is flat

    declarable = False

    def __post_init__(self) -> None:
        if len(self.scores) != len(self.knots) or self.knots != sorted(set(self.knots)):
            raise ValueError("the knots do not rise, or do not match the scores")

    @classmethod
    def applies(cls, candidate: Candidate) -> bool:
        if not (candidate.span and candidate.scale and super().applies(candidate)):
            return False
        present = _present(numbers(candidate.table, candidate.name, candidate.values))
        if not len(present) or present.min() == present.max():
            return False
        in_units = present / np.abs(present).max()  # so that squares stay within float64
        farthest, likeness = (
            np.interp(len(present), _FEW_AND_MANY_ROWS, x) for x in (_FARTHEST_PLAIN, _LEAST_LIKENESS)
        )
        if np.abs(in_units - in_units.mean()).max() > farthest * in_units.std():
            return True
        sample = thinned(in_units)
        return bool(np.corrcoef(sample, np.interp(sample, *_knots_and_scores(in_units)))[0, 1] < likeness)

    @classmethod
    def fit(cls, candidate: Candidate) -> "Ranked":
        values = numbers(candidate.table, candidate.name, candidate.values)
        present, (knots, scores) = _present(values), _knots_and_scores(_present(values))
        has_blanks, center = len(present) < len(values), float(np.median(thinned(present)))
        _, deviation = center_and_scale(present)
        scale = max(deviation, float(np.abs(knots - center).max()) / candidate.span)
        seen = Seen(len(present), has_blanks, usual_values(present).tolist(), float(knots[0]), float(knots[-1]))
        return cls(candidate.name, center, scale, has_blanks, seen, knots=knots.tolist(), scores=scores.tolist())

    @property
    def has_straight(self) -> bool:
        return len(self.knots) > 2  # of two values, the score says all

    def encode(self, table: Table) -> Encoded:
        values = numbers(table, self.name_in(table))
        return Encoded([self._score(values)], np.isnan(values), values, self._straight(values))

    def usual_outputs(self, usual: np.ndarray) -> list[np.ndarray]:
        """This kind keeps its usual values in their own units, so they are encoded like any others."""
        not_blank = [np.zeros(len(usual))] if self.flags_blanks else []
        return [self._score(usual), *not_blank, self._straight(usual)]

    def _score(self, values: np.ndarray) -> np.ndarray:
        return np.nan_to_num(np.interp(values, self.knots, self.scores), copy=False).astype(np.float32)

    def _straight(self, values: np.ndarray) -> np.ndarray:
        reach = _REACH * max(self.center - self.knots[0], self.knots[-1] - self.center) / self.scale
        return scaled(values, self.center, self.scale).clip(-reach, reach)

    def describe(self) -> str:
        return "numeric, by rank" + super().describe().removeprefix(self.role)

    def typical_values(self) -> list[Any]:
        return sorted(set(self.seen.usual)) if self.seen else []


def _present(values: np.ndarray) -> np.ndarray:
    blank = np.isnan(values)
    return values[~blank] if blank.any() else values


def _knots_and_scores(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Some of the values, the extremes among them, and the normal score of each one's middle rank."""
    rising = np.sort(np.r_[values.min(), thinned(values), values.max()])
    knots = np.unique(np.quantile(rising, _KNOT_LEVELS, method="nearest"))
    middle_ranks = (np.searchsorted(rising, knots, "left") + np.searchsorted(rising, knots, "right")) / 2
    return knots, np.array([NormalDist().inv_cdf(rank / len(rising)) for rank in middle_ranks])

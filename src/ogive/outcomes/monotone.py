"""Outcomes whose predictions never move the wrong way in `data.increasing` and `data.decreasing`.

The networks see to that, and an average keeps it. What is left is that every later step is a rising map of each
quantile, which a stretch about the median is not: it lowers the low quantiles wherever the median outruns them.
"""

from dataclasses import replace

from torch import Tensor

from ogive.outcomes.base import Calibrate, Outcome
from ogive.outcomes.discrete import BinaryOutcome, CountOutcome
from ogive.outcomes.real import PositiveOutcome, RealOutcome, RoundedCountOutcome
from ogive.predict import Calibration, HeldOut, Limits, SteadilyRounded, has_spread

_UNLIMITED = 1e30


class _MonotoneQuantiles(RealOutcome):
    def calibration(self, held_out: HeldOut, how: Calibrate, evidence: float, pretrained: float = 0) -> Calibration:
        """Each quantile is read at another level, which does to the average prediction what a stretch would."""
        stretch = super().calibration(held_out, how, evidence, pretrained)
        knots = self.quantiles_of(held_out.predicted).flatten(0, 1)
        return stretch.as_levels(knots.mean(0)) if has_spread(knots) else replace(stretch, normal_tail=0)

    def correction(self, held_out: HeldOut) -> Calibration:
        return super().calibration(held_out, "overall", len(held_out.index))  # as a stretch, which the levels follow

    def _with_local(self, overall: Calibration, held_out: HeldOut, evidence: float) -> Calibration:
        return overall

    def limits(self, outcomes: dict[str, Tensor]) -> Limits | None:
        """Each quantile is held on its own, where other models move a whole prediction back."""
        limits = super().limits(outcomes)
        return limits and Limits(-_UNLIMITED, _UNLIMITED, limits.highest)

    def pooled(self, predicted: Tensor) -> Tensor:
        return predicted.mean(1)


class _Real(_MonotoneQuantiles, RealOutcome):
    pass


class _Positive(_MonotoneQuantiles, PositiveOutcome):
    pass


class _RoundedCount(_MonotoneQuantiles, RoundedCountOutcome):
    _knots_form = SteadilyRounded


class _Count(CountOutcome):
    def pooled(self, predicted: Tensor) -> Tensor:
        return predicted.mean(1)


MONOTONE: dict[type[Outcome], type[Outcome]] = {
    RealOutcome: _Real,
    PositiveOutcome: _Positive,
    RoundedCountOutcome: _RoundedCount,
    CountOutcome: _Count,
    BinaryOutcome: BinaryOutcome,
}

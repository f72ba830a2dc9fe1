"""Calibration within groups of rows: a shift and two stretches that follow the predicted value."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ogive.predict import grid

_ANCHORS = torch.tensor([0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98])  # levels among the predicted medians
_LOW, _HIGH = grid.place(0.05), grid.place(0.95)
_NOISE = torch.tensor([1.0, 1.25, 1.25])  # the variance of each of the three estimates, from one row
_SCEPTICISM = 2.5  # times what chance would show
_ROUNDS, _DAMPING = 5, 0.7  # of correcting what faults are left; whole steps would overshoot, as anchors overlap
_HALF_TRUST = 20  # rows near an anchor, at which its steps are halved
_DEVIATIONS_IN_90 = 3.29  # a normal's 90% interval, in standard deviations
_FARTHEST = 3.5  # a normal score; one outlier must not make a correction


@dataclass(frozen=True)
class Local:
    """Between the anchors, each correction runs in a straight line."""

    anchors: list[float]  # predicted medians, rising
    corrections: list[tuple[float, float, float]]  # in standard deviations; the logarithm of each side's factor

    def __post_init__(self) -> None:
        do_rise = len(self.anchors) >= 2 and self.anchors == sorted(set(self.anchors))
        if not do_rise or len(self.anchors) != len(self.corrections):
            raise ValueError("the anchors do not rise, or do not match the corrections")

    def _parts(self, knots: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The median, its shift, and the two sides' factors."""
        median = knots[..., grid.MEDIAN : grid.MEDIAN + 1]
        corrections = _nearness(median, knots.new_tensor(self.anchors)) @ knots.new_tensor(self.corrections)
        shift, log_factors = corrections[..., :1], corrections[..., 1:]
        deviation = (knots[..., _HIGH : _HIGH + 1] - knots[..., _LOW : _LOW + 1]) / _DEVIATIONS_IN_90
        return median, shift * deviation, log_factors.exp()

    def __call__(self, knots: Tensor) -> Tensor:
        median, shift, factors = self._parts(knots)
        away = knots - median
        return median + shift + away * torch.where(away < 0, factors[..., :1], factors[..., 1:])

    def undone(self, knots: Tensor, target: Tensor) -> Tensor:
        """What lies among `knots` as `target` does among the corrected ones."""
        median, shift, factors = self._parts(knots)
        away = target.unsqueeze(-1) - median - shift
        return (median + away / torch.where(away < 0, factors[..., :1], factors[..., 1:])).squeeze(-1)

    @classmethod
    def fit(cls, knots: Tensor, low: Tensor, high: Tensor, weight: Tensor, evidence: float) -> "Local | None":
        """From `knots` [n, K] whose outcomes lie from `low` to `high`. The rows are worth `evidence` independent ones.

        Under a right prediction, an outcome's level as a normal score has mean 0 and variance 1 on each side. What
        differs from that is corrected as far as it exceeds chance (James and Stein 1961); often that is not at all.
        """
        anchors = knots[:, grid.MEDIAN].quantile(_ANCHORS.to(knots.dtype)).float().unique().double()
        if len(anchors) < 2:
            return None
        near = _nearness(knots[:, grid.MEDIAN, None], anchors) * weight.unsqueeze(1)
        rows = near.sum(0) ** 2 / near.square().sum(0).clamp(min=1e-300) * evidence / len(knots)
        draws = torch.rand(len(knots), dtype=torch.float64, generator=torch.Generator().manual_seed(0))

        def faults(corrections: Tensor) -> Tensor:
            """[anchors, 3] what is still to be corrected after these corrections."""
            corrected = cls(anchors.tolist(), corrections.tolist())(knots)
            below, up_to = grid.invert(corrected, torch.stack([low, high], 1)).unbind(1)
            scores = torch.special.ndtri(below + draws * (up_to - below)).clamp(-_FARTHEST, _FARTHEST)
            moments = torch.stack([scores, 2 * scores.clamp(max=0) ** 2, 2 * scores.clamp(min=0) ** 2], 1)
            near_anchors = near.T @ moments / near.sum(0).clamp(min=1e-300).unsqueeze(1)
            overall = weight @ moments / weight.sum()
            # The overall spread has been set already. A shift adds to one side's moment what it takes from the other's.
            sides = ((near_anchors[:, 1:] + 0.05) / (overall[1:] + 0.05)).log() / 2
            shift = near_anchors[:, :1] - overall[0]
            return torch.cat([shift, sides + 0.8 * shift.clamp(-1, 1) * torch.tensor([1.0, -1.0])], 1)

        first = faults(torch.zeros(len(anchors), 3, dtype=torch.float64))
        surprise = (first.square() * rows.unsqueeze(1) / _NOISE).mean(0)
        of_shift, of_sides = surprise[0], surprise[1:].mean()
        kept = (1 - _SCEPTICISM / torch.stack([of_shift, of_sides, of_sides])).clamp(min=0)
        if not kept.any():
            return None
        corrections = 0 * first
        for number in range(_ROUNDS):
            step = faults(corrections) if number else first
            corrections = corrections + _DAMPING * (kept > 0) * step * (rows / (rows + _HALF_TRUST)).unsqueeze(1)
        return cls(anchors.tolist(), list(map(tuple, (kept * corrections).tolist())))


def _nearness(medians: Tensor, anchors: Tensor) -> Tensor:
    """[..., anchors] the weights of linear interpolation at `medians` [..., 1]."""
    passed = ((medians - anchors[:-1]) / (anchors[1:] - anchors[:-1])).clamp(0, 1)
    return torch.cat([torch.ones_like(medians), passed], -1) - torch.cat([passed, torch.zeros_like(medians)], -1)

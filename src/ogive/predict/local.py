"""Calibration within groups of rows: a shift and two stretches that follow the predicted value."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ogive.predict import grid

_ANCHORS = torch.tensor([0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98])  # levels among the predicted medians
_LOW, _HIGH = grid.place(0.05), grid.place(0.95)
_NOISE = torch.tensor([1.0, 1.25, 1.25])  # the variance of each of the three estimates, from one row
_SCEPTICISM = 2.5  # times what chance would show
_ROUNDS = 5


@dataclass(frozen=True)
class Local:
    """Between the anchors, each correction runs in a straight line."""

    anchors: list[float]  # predicted medians, rising
    corrections: list[tuple[float, float, float]]  # in standard deviations; the logarithm of each side's factor

    def __post_init__(self) -> None:
        if (
            len(self.anchors) != len(self.corrections)
            or self.anchors != sorted(set(self.anchors))
            or len(self.anchors) < 2
        ):
            raise ValueError("the anchors do not rise, or do not match the corrections")

    def _parts(self, knots: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The median, its shift, and the two sides' factors."""
        median = knots[..., grid.MEDIAN : grid.MEDIAN + 1]
        found = _nearness(median, knots.new_tensor(self.anchors)) @ knots.new_tensor(self.corrections)
        deviation = (knots[..., _HIGH : _HIGH + 1] - knots[..., _LOW : _LOW + 1]) / 3.29
        return median, found[..., :1] * deviation, found[..., 1:].exp()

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
            corrected = cls(anchors.tolist(), corrections.tolist())(knots)
            below, up_to = grid.invert(corrected, torch.stack([low, high], 1)).unbind(1)
            scores = torch.special.ndtri(below + draws * (up_to - below)).clamp(-3.5, 3.5)
            moments = torch.stack([scores, 2 * scores.clamp(max=0) ** 2, 2 * scores.clamp(min=0) ** 2], 1)
            own, overall = (
                near.T @ moments / near.sum(0).clamp(min=1e-300).unsqueeze(1),
                weight @ moments / weight.sum(),
            )
            # The overall spread has been set already. A shift adds to one side's moment what it takes from the other's.
            sides = ((own[:, 1:] + 0.05) / (overall[1:] + 0.05)).log() / 2
            shift = own[:, :1] - overall[0]
            return torch.cat([shift, sides + 0.8 * shift.clamp(-1, 1) * torch.tensor([1.0, -1.0])], 1)

        first = faults(torch.zeros(len(anchors), 3, dtype=torch.float64))
        surprise = (first.square() * rows.unsqueeze(1) / _NOISE).mean(0)
        kept = (1 - _SCEPTICISM / torch.stack([surprise[0], *[surprise[1:].mean()] * 2])).clamp(min=0)
        if not kept.any():
            return None
        corrections = 0 * first
        for number in range(_ROUNDS):
            step = faults(corrections) if number else first
            corrections = corrections + 0.7 * (kept > 0) * step * (rows / (rows + 20)).unsqueeze(1)
        return cls(anchors.tolist(), list(map(tuple, (kept * corrections).tolist())))


def _nearness(medians: Tensor, anchors: Tensor) -> Tensor:
    """[..., anchors] the weights of linear interpolation at `medians` [..., 1]."""
    passed = ((medians - anchors[:-1]) / (anchors[1:] - anchors[:-1])).clamp(0, 1)
    return torch.cat([torch.ones_like(medians), passed], -1) - torch.cat([passed, torch.zeros_like(medians)], -1)

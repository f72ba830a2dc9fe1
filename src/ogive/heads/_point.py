"""The head that predicts one number."""

from typing import Literal

from torch import Tensor
from torch.nn import functional

from ogive.core.arguments import Positive, checked
from ogive.heads._base import CONTINUOUS, Head


class Point(Head):
    """One number for each row. The model's spread then comes from its residuals on held-out rows.

    Args:
        loss: "squared" learns the mean, "absolute" the median, and "huber" something between.
        delta: the error, on the scaled target, beyond which Huber's loss is linear.
    """

    width = 1
    locations = (0,)
    outcomes = CONTINUOUS

    def __init__(self, loss: Literal["squared", "absolute", "huber"] = "squared", delta: Positive = 1.0) -> None:
        super().__init__()
        checked(Point, {"loss": loss, "delta": delta}, "head.")
        self._kind, self._delta = loss, delta

    def loss(self, raw: Tensor, target: Tensor) -> Tensor:
        if self._kind == "huber":
            return functional.huber_loss(self.mean(raw), target, reduction="none", delta=self._delta)
        error = self.mean(raw) - target
        return error * error if self._kind == "squared" else error.abs()

    def quantiles(self, raw: Tensor, levels: Tensor) -> Tensor:
        return raw.expand(*raw.shape[:-1], len(levels))

    def mean(self, raw: Tensor) -> Tensor:
        return raw.squeeze(-1)

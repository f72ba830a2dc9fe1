"""The outcome that is one of three or more unordered classes."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from ogive.data import Prepared
from ogive.encoding import Codec, Examples
from ogive.outcomes.base import Calibrate, Presentation
from ogive.outcomes.discrete import LikelihoodOutcome
from ogive.predict import Calibration, Classes, Form, HeldOut, Units
from ogive.scoring import Baselines, Chunks, regression

_LEAST_LOG_CHANCE = -30  # so that no class is ever ruled out


class ClassOutcome(LikelihoodOutcome):
    """A prediction is the logarithm of each class's chance, up to a constant. Its values are the chances."""

    presentation = Presentation(
        error_name="Brier score",
        scores=("log_loss", "brier", "accuracy"),
        baseline="a multinomial regression",
        is_chance=True,
        leading_plot="reliability",
        chance_of="right",
    )

    def __init__(self, codec: Codec) -> None:
        super().__init__(codec)
        self.parameters = self.transform.classes

    def restored(self, predicted: Tensor, units: Units) -> Tensor:
        return predicted.double().log_softmax(-1).clamp(min=_LEAST_LOG_CHANCE).exp()

    def form(self, values: Tensor) -> Form:
        return Classes(values, self.transform.classes)

    def pooled(self, predicted: Tensor) -> Tensor:
        return predicted.softmax(-1).mean(1).clamp(min=1e-30).log()

    def resembling(self, outcomes: Tensor, weights: Tensor) -> Tensor:
        return (self._indicators(outcomes) * weights.unsqueeze(-1)).sum(1)

    def _indicators(self, codes: Tensor) -> Tensor:
        return (codes.unsqueeze(-1) == torch.arange(self.width)).double()

    def _losses(self, predicted: Tensor, amount: Tensor, exposure: Tensor) -> Tensor:
        return -predicted.log_softmax(-1).gather(-1, amount.long().unsqueeze(-1)).squeeze(-1)

    def calibration(self, held_out: HeldOut, how: Calibrate, evidence: float, pretrained: float = 0) -> Calibration:
        """One temperature for all the classes, and an intercept for each (Guo and others 2017)."""
        if not how:
            return super().calibration(held_out, how, evidence)
        log_chances = held_out.predicted.flatten(0, 1).double()
        return Calibration.of_classes(log_chances, lambda corrected: self._summed_loss(corrected, held_out))

    def baselines(self, data: Prepared, test: Examples) -> Iterator[Chunks]:
        yield self.chunks(Baselines(data).multinomial(), test)

    def responses(self, outcomes: dict[str, Tensor]) -> list[regression.Response]:
        return [regression.Response(self._indicators(outcomes["amount"]), outcomes["weight"], regression.SOFTMAX)]

    @property
    def loadings(self) -> Tensor:
        return torch.eye(self.width)

    def facts(self) -> dict[str, Any]:
        return super().facts() | {"outcome/classes": list(self.transform.classes)}

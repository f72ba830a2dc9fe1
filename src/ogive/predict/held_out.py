"""The evidence that a model is finished on: predictions of examples that were held out, beside their outcomes."""

from dataclasses import dataclass, replace

from torch import Tensor

from ogive.predict.arrays import Units


@dataclass(frozen=True)
class HeldOut:
    """Stacking, calibration, dependence and the validation scores are functions of this record alone.

    There are E forecasts of H steps each. A table's row, or a labelled step, is a forecast of one step. Every field
    is [E, H] unless it says otherwise.
    """

    predicted: Tensor  # [E, H, P] on the network's scale
    target: Tensor  # on the network's scale, as are the two bounds, which are infinite where there is none
    lower: Tensor
    upper: Tensor
    weight: Tensor  # 0 where there is no outcome
    truth: Tensor  # the outcome in its own units, as float64
    amount: Tensor  # the same less its floor, as float32, which is what a likelihood takes
    exposure: Tensor
    censored: Tensor  # 1 where the outcome is only known to be at least `truth`
    index: Tensor  # the keys of the rows or windows that these come from
    units: Units  # the way from those examples' predictions to the target's units

    def with_predictions(self, predicted: Tensor) -> "HeldOut":
        """The same outcomes beside other predictions."""
        return replace(self, predicted=predicted)

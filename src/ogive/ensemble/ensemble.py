"""The prediction itself: what the components predict, mixed and calibrated."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import torch
from torch import Tensor, nn

from ogive.core import OgiveError
from ogive.ensemble.component import Component, Fold
from ogive.ensemble.members import Members
from ogive.predict import Calibration, doubted, grid
from ogive.scoring import Predictor
from ogive.system.seeding import own_random_state
from ogive.system.torch_private import pytree


@dataclass(frozen=True)
class Ensemble:
    """Components, of which the first is the members, with weights that add up to 1."""

    components: Sequence[Component]
    weights: Sequence[float]
    calibration: Calibration

    @property
    def members(self) -> Members:
        return cast(Members, self.components[0])

    @property
    def device(self) -> torch.device:
        return self.members.device

    @property
    def module(self) -> nn.Module:
        """A module whose `state_dict` is all that is saved of the weights."""
        return nn.ModuleDict({component.kind: component.module for component in self.components})

    def to(self, device: torch.device) -> None:
        """Move the weights."""
        for component in self.components:
            component.to(device)

    def without(self, fold: Fold) -> "Ensemble":
        """The same mix of the components' parts that have not learned from that fold."""
        return replace(self, components=[component.without(fold) for component in self.components])

    def __call__(self, inputs: Any) -> Tensor:
        """The calibrated prediction [..., P] on the network's scale, as a pure function that can be exported."""
        return self._predicted(self.components, inputs)

    def _predicted(self, ways: Sequence[Callable[[Any], Tensor]], inputs: Any) -> Tensor:
        """The prediction, given a way to call each component."""
        if not self.calibration.familiar:
            return self._finished([way(inputs) for way in ways])
        inputs, doubt = self.calibration.familiar.held(inputs)
        return doubted(self._finished([way(inputs) for way in ways]), doubt)

    def _finished(self, predictions: Sequence[Tensor]) -> Tensor:
        mixed, weight_so_far = predictions[0], self.weights[0]
        for component, predicted, weight in list(zip(self.components, predictions, self.weights, strict=True))[1:]:
            weight_so_far += weight
            mixed = component.mixed_in(mixed, predicted, weight / weight_so_far)
        return self.calibration(mixed)

    def predictor(self, outputs: int = 0) -> Predictor:
        """A function of inputs on the host, wherever the weights are, by the quickest way for so many outputs."""
        ways: list[Callable[[Any], Tensor]] = [component.predictor(outputs) for component in self.components]
        device = self.device

        @torch.no_grad()
        def predict(inputs: Any) -> Tensor:
            if device.type != "cpu":
                inputs = pytree.tree_map(lambda tensor: tensor.to(device), inputs)
            with own_random_state(device):  # a head may draw its quantiles
                predicted = self._predicted(ways, inputs).cpu()
            if predicted.isnan().any():
                network = type(self.members.networks[0]).__name__
                raise OgiveError(f"the network {network} gave NaN for some of these rows.")
            return grid.in_order(predicted, len(self.calibration.link.intercepts))

        return predict

"""The prediction itself: what the members predict, averaged and calibrated."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ogive.plugin import Module, at_step, prediction
from ogive.predict import grid, stacking
from ogive.predict.calibration import Calibration
from ogive.predict.quick import Quick

_CELLS_AT_ONCE = 65_536


class Forecaster(nn.Module):
    """`forward` is a pure function of the weights and a batch, with no branch on a value.

    So eager torch, the compiler and the exporter can all run the same code. A `prior` is mixed in beside the members.
    """

    levels: Tensor

    def __init__(
        self, members: Sequence[Module], calibration: Calibration | None = None, prior: Module | None = None
    ) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)
        self.prior = prior
        self.fold_priors: list[Module] = []  # for each member, the prior as tuned without its held-out examples
        self.calibration = calibration or Calibration.none()
        self.register_buffer("levels", grid.LEVELS.float(), persistent=False)
        self.networks, self.spec = list(members), members[0].spec  # `members`, with their type
        self.variants = members[0].variants if len(members) >= members[0].variants else 1  # that they take in turn
        self.places = list(range(len(members)))  # that they had in training
        self.cells_each = self.spec.horizon or self.spec.lookback or 1  # the outputs of one example
        self.at_once = max(1, _CELLS_AT_ONCE // self.cells_each)  # examples
        self.trained_for = 0, 0  # the `global_step` and `current_epoch` that members see
        self.eval()

    def forward(self, inputs: Any) -> Tensor:
        """The calibrated prediction [..., P] on the network's scale."""
        prior = None if self.prior is None else prediction(self.prior, inputs, self.levels)
        return self._finished(self.mixed(self.networks, inputs, self.calibration.shares), prior)

    def _finished(self, mixed: Tensor, prior: Tensor | None) -> Tensor:
        return self.calibration(
            mixed if prior is None else stacking.blended(mixed, prior, self.calibration.prior_share)
        )

    def frozen(self) -> Callable[[Any, int], Tensor]:
        """`forward` by the quickest way for a job of so many outputs, for as long as the weights stay as they are."""
        members, prior = self.quick(self.networks, self.calibration.shares), self.prior and self.quick([self.prior])

        def forward(inputs: Any, outputs: int) -> Tensor:
            parts = members(inputs, outputs), prior(inputs, outputs) if prior else None
            if self.levels.device.type != "cpu":
                return self._finished(*parts)
            with torch.inference_mode():  # not around a plugin, which may keep what it makes and train on with it
                finished = self._finished(*parts)
            return finished.clone()

        return forward

    def quick(self, members: Sequence[Module], shares: Sequence[float] = ()) -> Quick:
        """The same for `mixed`."""
        return Quick(
            members,
            _in_turn(shares, len(members)),
            self.levels,
            self.trained_for,
            partial(self.mixed, members, shares=shares),
        )

    def drop(self, variants: Sequence[int]) -> None:
        """Leave out their members."""
        places = [at for at in range(len(self.networks)) if at % self.variants not in variants]
        self.networks, self.variants = [self.networks[at] for at in places], self.variants - len(variants)
        self.members, self.fold_priors = (
            nn.ModuleList(self.networks),
            [self.fold_priors[at] for at in places if self.fold_priors],
        )
        self.places = [self.places[at] for at in places]

    def folds(self, held_out: Tensor) -> list[tuple["Forecaster", Tensor]]:
        """From each member's held-out examples [M, V]: those of each fold, with the part that has not seen them."""
        places: dict[int, list[int]] = {}
        held_out = held_out[self.places]
        for position, index in enumerate(held_out):
            places.setdefault(next(at for at in (*places, position) if held_out[at].equal(index)), []).append(position)
        found = []
        for first, sharing in places.items():
            prior = self.fold_priors[first] if self.fold_priors else self.prior
            part = Forecaster([self.networks[at] for at in sharing], self.calibration, prior)
            part.levels, part.trained_for = self.levels, self.trained_for
            found.append((part, held_out[first]))
        return found

    def mixed(self, members: Sequence[Module], inputs: Any, shares: Sequence[float] = ()) -> Tensor:
        """The members' average. Members take the `shares` in turn."""
        weights = _in_turn(shares, len(members))
        with at_step(*self.trained_for):
            total = prediction(members[0], inputs, self.levels) * (weights[0] / sum(weights))
            for member, weight in zip(members[1:], weights[1:], strict=True):
                total = total.add(prediction(member, inputs, self.levels), alpha=weight / sum(weights))
        return total


def _in_turn(shares: Sequence[float], count: int) -> list[float]:
    return [shares[position % len(shares)] if shares else 1.0 for position in range(count)]

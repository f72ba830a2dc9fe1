"""The contract of a component: one of the unlike predictors that a model mixes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from ogive.core import Spec
from ogive.data import Prepared, Sampler, Source, gather_to
from ogive.outcomes import Outcome
from ogive.plugin import Blueprint, Module
from ogive.predict import HeldOut, grid, stacking
from ogive.system.seeding import own_random_state
from ogive.training import Settings

_OUTPUTS_AT_ONCE = 65_536


@dataclass(frozen=True)
class Fold:
    """Examples that were held out, and the numbers of the sampler's folds that held out just those."""

    numbers: frozenset[int]
    held_out: Tensor
    stride: int = 1  # only every so-manyth of them is predicted

    @property
    def index(self) -> Tensor:
        """The examples that are predicted."""
        return self.held_out[:: self.stride]


def folds_of(sampler: Sampler, variants: int = 1) -> list[Fold]:
    """The distinct sets of held-out examples, where each run of `variants` members is one of the sampler's folds.

    Folds share their examples when a series has fewer stretches to hold out than there are folds.
    """
    if not sampler.held_out.numel():
        return []
    held_out = sampler.held_out.cpu()[::variants]
    folds: list[Fold] = []
    for number, index in enumerate(held_out):
        if not any(number in fold.numbers for fold in folds):
            sharing = (other for other, theirs in enumerate(held_out) if theirs.equal(index))
            folds.append(Fold(frozenset(sharing), index))
    return folds


@dataclass(frozen=True)
class TrainedRun:
    """A run whose networks have been trained: all that a component may learn from."""

    data: Prepared
    sampler: Sampler
    blueprint: Blueprint
    networks: Sequence[Module]  # in the order of training
    variants: int  # how many networks share each fold
    trained_for: tuple[int, int]  # the `global_step` and `current_epoch` that the networks see
    dropped: Sequence[int] | None = None  # the variants that lost, if there was a race
    before_refit: Sequence[dict[str, Tensor]] | None = None  # their weights before they saw their held-out examples
    steps: int = 0
    settings: Settings | None = None  # of the training, unless a user's own Trainer did it
    asked_for: frozenset[str] = frozenset()  # the components' keys that the config turns on
    start: Sequence["Component"] = ()  # the components of the model of `init=`

    @cached_property
    def folds(self) -> list[Fold]:
        return folds_of(self.sampler, self.variants)


class Component(ABC):
    """Predicts on the network's scale, as members do, so that any components can be averaged. It never changes.

    A new kind is a subclass with a line in `kinds.py`.
    """

    kind: ClassVar[str]  # its name in model.json, and the prefix of its weights' names
    key: ClassVar[str | None] = None  # the config's top-level key that turns it on, unless every model has it
    module: nn.Module  # holds the weights, which are saved
    is_pretrained: bool = False  # whether its spread was learned from far more than this run's data

    @classmethod
    @abstractmethod
    def fit(cls, run: TrainedRun) -> Self | None:
        """Learn from the run's data, once for each fold as well. Returns None if the run should have none of this."""

    @classmethod
    @abstractmethod
    def untrained(cls, blueprint: Blueprint, spec: Spec, settings: dict[str, Any]) -> Self:
        """One that saved weights can be loaded into. `settings` come from a file, and so may hold anything."""

    @abstractmethod
    def __call__(self, inputs: Any) -> Tensor:
        """The prediction [..., P], as a pure function with no branch on a value, so that it can be exported."""

    @abstractmethod
    def without(self, fold: Fold) -> "Component":
        """This component as it is when it has not learned from that fold's examples."""

    def settings(self) -> dict[str, Any]:
        """What `untrained` needs, as JSON."""
        return {}

    def summary(self, weight: float) -> dict[str, str]:
        """Its lines among the settings of a report."""
        return {self.kind.replace("_", " ").capitalize(): f"{weight:.0%} of the prediction"}

    @property
    def device(self) -> torch.device:
        return next(iter(self.module.state_dict().values())).device

    def to(self, device: torch.device) -> None:
        """Move the weights."""
        self.module.to(device)

    def predictor(self, outputs: int) -> Callable[[Any], Tensor]:
        """The quickest way to call it, for a job of so many outputs."""
        return self

    def weighted(self, outcome: Outcome, folds: Sequence[Fold], source: Source) -> tuple["Component", HeldOut]:
        """Itself with any parts of its own weighted by held-out evidence, and its out-of-fold predictions."""
        return self, out_of_fold(self, outcome, folds, source)

    def mixed_in(self, others: Tensor, predicted: Tensor, share: float) -> Tensor:
        """The mix of the components before it, once its own prediction has been added with that share."""
        return others + share * (predicted - others)

    def share(self, contest: stacking.Contest | None, examples: int) -> float:
        """Its share beside the mix of the components before it, which is the first in the `contest`.

        There is no contest if nothing was held out.
        """
        return 0.5 if contest is None else stacking.shares(contest)[1]


def out_of_fold(component: Component, outcome: Outcome, folds: Sequence[Fold], source: Source) -> HeldOut:
    """Each fold's examples, as the part of the component that has not seen them predicts them."""
    predicted = [predictions(component.without(fold), outcome, source, fold.index) for fold in folds]
    return outcome.held_out(torch.cat(predicted), source, torch.cat([fold.index for fold in folds]))


@torch.no_grad()
def predictions(component: Any, outcome: Outcome, source: Source, index: Tensor) -> Tensor:
    """[examples, ..., P] on the host, for stored examples, from a component or a whole ensemble."""
    outputs_each, device = source.gather(index[:1]).target.numel(), component.device
    parts = []
    for part in index.split(examples_at_once(source, outputs_each)):
        with own_random_state(device):  # a head may draw its quantiles
            predicted = component(gather_to(source, part, device).inputs)
        parts.append(grid.in_order(predicted, len(outcome.parameters)).cpu())
    return torch.cat(parts)


def examples_at_once(source: Source, outputs_each: int) -> int:
    """As many examples as keep both their inputs and their predictions small."""
    return min(source.chunk, max(1, _OUTPUTS_AT_ONCE // outputs_each))

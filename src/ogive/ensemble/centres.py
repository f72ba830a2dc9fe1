"""What the components share that predict only where a row's distribution lies, and leave its shape to the networks."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from ogive.core import Rows, Spec
from ogive.data import indicated_columns
from ogive.ensemble.component import Component, Fold, TrainedRun
from ogive.outcomes import outcome_of
from ogive.plugin import Blueprint
from ogive.predict import stacking
from ogive.scoring.regression import Response

_FEWEST_ROWS = 150  # with fewer, held-out rows cannot tell whether a further component helps
_FEWEST_EVENTS = 50  # rows whose outcome is not the commonest one, for the same reason
_SHARES = torch.linspace(0, 0.9, 19)
_USUAL_SHARE, _PULL = 0.15, 60.0  # the pull is over the number of rows, on the logarithm of the loss


class CentreModule(nn.Module):
    """Turns rows into plain features, and R linear predictors into a prediction that is a single point."""

    loadings: Tensor  # [R, P] as in `Outcome.loadings`
    readings: Tensor  # [P, R] as in `Outcome.readings`
    slots: Tensor
    codes: Tensor

    def __init__(self, spec: Spec, width: int, predictors: int) -> None:
        super().__init__()
        self.numbers = spec.numeric - sum(column.straight is not None for column in spec.columns)
        levels = [(slot, code) for slot in indicated_columns(spec) for code in range(1, spec.levels[slot])]
        slots, codes = torch.tensor(levels, dtype=torch.int64).view(-1, 2).T.contiguous()
        self.register_buffer("slots", slots, persistent=False)
        self.register_buffer("codes", codes, persistent=False)
        self.register_buffer("loadings", torch.zeros(predictors, width))
        self.register_buffer("readings", torch.zeros(width, predictors))
        self.feature_count = self.numbers + len(levels)

    def features(self, rows: Rows) -> Tensor:
        """[B, F] the numbers, and an indicator of each level of the columns that have few."""
        numbers = rows.numeric[:, : self.numbers]
        if not self.slots.numel():
            return numbers
        indicators = (rows.categorical.index_select(1, self.slots) == self.codes).float()
        return torch.cat([numbers, indicators], 1) if self.numbers else indicators


class CentreLearner(Component):
    """A regression of another kind than the networks. It moves their prediction by its share of the way to its own."""

    most_rows: ClassVar[int]  # of a table that it is tried on; the networks lead on larger ones
    module_type: ClassVar[type[CentreModule]]
    module: CentreModule

    def __init__(self, module: CentreModule, settings: dict[str, Any], by_fold: dict[Any, CentreModule]) -> None:
        self.module, self._settings, self._by_fold = module, settings, by_fold

    @classmethod
    @abstractmethod
    def _learn(
        cls, features: Tensor, responses: list[Response], held: Sequence[Tensor], empty: CentreModule, run: TrainedRun
    ) -> list[dict[str, Tensor]] | None:
        """Give the tensors of a module for each mask of `held` rows, and lastly those of the whole model."""

    @classmethod
    @abstractmethod
    def _size_of(cls, tensors: dict[str, Tensor]) -> int:
        """Give the `size` argument of a module that holds these tensors."""

    @classmethod
    def fit(cls, run: TrainedRun) -> Self | None:
        data, spec = run.data, run.data.codec.spec
        suits_data = not (data.task.is_series or spec.monotone) and data.independent >= _FEWEST_ROWS
        if cls.key not in run.asked_for or not (suits_data and run.folds and spec.examples <= cls.most_rows):
            return None
        outcome, index = outcome_of(data.codec, run.networks[0].head), data.baseline_examples(2 * cls.most_rows)
        outcomes = {name: values.double() for name, values in outcome.outcomes_of(data.source, index).items()}
        _, repeats = outcomes["amount"].unique(return_counts=True)
        if repeats.sum() - repeats.max() < _FEWEST_EVENTS:
            return None
        shape = dict(zip(("predictors", "width"), outcome.loadings.shape, strict=True))
        empty = CentreModule(spec, **shape)
        features, held = (
            empty.features(data.source.gather(index).inputs),
            [torch.isin(index, x.held_out) for x in run.folds],
        )
        if not (
            empty.feature_count and (states := cls._learn(features, outcome.responses(outcomes), held, empty, run))
        ):
            return None

        modules = [cls.module_type(spec, **shape, size=cls._size_of(state)) for state in states]  # type: ignore[call-arg]
        for module, state in zip(modules, states, strict=True):
            module.load_state_dict(state | {"loadings": outcome.loadings, "readings": outcome.readings})
            module.to(run.networks[0].device)
        by_fold = {fold.numbers: module for fold, module in zip(run.folds, modules, strict=False)}
        return cls(modules[-1], shape | {"size": cls._size_of(states[-1]), "levels": list(spec.levels)}, by_fold)

    @classmethod
    def untrained(cls, blueprint: Blueprint, spec: Spec, settings: dict[str, Any]) -> Self:
        shape = dict(settings)
        spec = replace(spec, levels=tuple(shape.pop("levels")))  # an update may have added some since
        return cls(cls.module_type(spec, **shape), settings, {})

    def settings(self) -> dict[str, Any]:
        return self._settings

    def __call__(self, inputs: Any) -> Tensor:
        return self.module(self.module.features(inputs)) @ self.module.loadings

    def without(self, fold: Fold) -> Self:
        return type(self)(self._by_fold.get(fold.numbers, self.module), self._settings, {})

    def mixed_in(self, others: Tensor, predicted: Tensor, share: float) -> Tensor:
        readings, loadings = self.module.readings.to(others), self.module.loadings.to(others)
        return others + share * (predicted - others @ readings @ loadings)

    def share(self, contest: stacking.Contest | None, examples: int) -> float:
        if contest is None:
            return 0.0
        return stacking.best_share(contest, _SHARES, _PULL / examples * (_SHARES - _USUAL_SHARE) ** 2)

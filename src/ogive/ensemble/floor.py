"""A constant and a sparse linear fit, as components. With them in the mix, a model is seldom behind either."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from ogive.core import Rows, Spec
from ogive.data import indicated_columns
from ogive.ensemble.component import Component, Fold, TrainedRun
from ogive.ensemble.members import Members
from ogive.outcomes import outcome_of
from ogive.plugin import Blueprint
from ogive.predict import stacking
from ogive.scoring import regression

_MOST_CELLS, _FEWEST_ROWS, _MOST_ROWS = 1_000_000, 3000, 10_000  # of the sample's terms; more change few slopes little
_RIDGE = 0.5  # in rows. It keeps slopes finite where outcomes are separable, and shrinks those of rare levels
_MARGIN = 0.5  # of an input's range in training, for which a line on a log scale goes on beyond it
_UNBOUNDED = 1e30
_PROBED = 256  # rows, on which the members show the usual shape of their predictions
_SHARES = torch.tensor([0, 0.02, 0.05, *(step / 10 for step in range(1, 10)), 0.95, 0.98])
# The members' held-out rows also chose their stopping steps and their weights, which flatters them by about so many
# rows' worth of loss. Nothing in a floor was chosen by those rows.
_FLATTERY = 5.0


class _Line(nn.Module):
    """`intercept + predictors @ loadings`, where each of the R predictors is linear in the numbers and the levels."""

    intercept: Tensor  # [P]
    slopes: Tensor  # [N, R]
    effects: Tensor  # [levels, R] of each level of the `indicated_columns`
    loadings: Tensor  # [R, P]
    reach: Tensor  # [2, N] the least and the most that each number counts for
    columns: Tensor
    sizes: Tensor
    starts: Tensor

    def __init__(self, spec: Spec, width: int, predictors: int) -> None:
        super().__init__()
        self.levels, columns = spec.levels, indicated_columns(spec)
        sizes = torch.tensor([spec.levels[column] for column in columns], dtype=torch.int64)
        self.register_buffer("intercept", torch.zeros(width))
        self.register_buffer("slopes", torch.zeros(spec.numeric, predictors))
        self.register_buffer("effects", torch.zeros(int(sizes.sum()), predictors))
        self.register_buffer("loadings", torch.zeros(predictors, width))
        self.register_buffer("reach", torch.tensor([[-_UNBOUNDED], [_UNBOUNDED]]).repeat(1, spec.numeric))
        self.register_buffer("columns", torch.tensor(columns, dtype=torch.int64), persistent=False)
        self.register_buffer("sizes", sizes, persistent=False)
        self.register_buffer("starts", sizes.cumsum(0) - sizes, persistent=False)

    def forward(self, rows: Rows) -> Tensor:
        predictors = rows.numeric.maximum(self.reach[0]).minimum(self.reach[1]) @ self.slopes
        if self.effects.numel():
            codes = rows.categorical.index_select(1, self.columns)
            predictors = predictors + self.effects[codes * (codes < self.sizes).long() + self.starts].sum(1)
        return self.intercept + predictors @ self.loadings


class SparseLinear(Component):
    """A regression on the few terms that matter beyond chance. It is the mean of one fit for each fold."""

    kind = "sparse_linear"
    key = "floor"
    _has_slopes: ClassVar[bool] = True
    module: _Line

    def __init__(self, line: _Line, by_fold: dict[frozenset[int], _Line] | None = None) -> None:
        self.module, self._by_fold = line, by_fold or {}

    @classmethod
    def fit(cls, run: TrainedRun) -> Self | None:
        data, spec = run.data, run.data.codec.spec
        if cls.key not in run.asked_for or data.task.is_series or not run.folds:
            return None
        term_count = 1 + spec.numeric + sum(spec.levels[column] for column in indicated_columns(spec))
        index = data.baseline_examples(min(max(_MOST_CELLS // term_count, _FEWEST_ROWS), _MOST_ROWS))
        inputs = data.source.gather(index).inputs
        terms = data.task.regressors(inputs) if cls._has_slopes else torch.ones(len(index), 1, dtype=torch.float64)
        outcome = outcome_of(data.codec, run.networks[0].head)
        outcomes = {name: values.double() for name, values in outcome.outcomes_of(data.source, index).items()}
        members = Members.fit(run)
        with torch.no_grad():
            usual = members(Rows(*(part[:_PROBED].to(members.device) for part in inputs))).cpu()

        signs = {1 + part.start: column.direction for column in spec.monotone for part in column.parts}
        by_fold = {}
        for fold in run.folds:
            is_learned = ~torch.isin(index, fold.held_out)
            learned = {name: values[is_learned] for name, values in outcomes.items()}
            fits = [_sparse_fit(terms[is_learned], response, signs) for response in outcome.responses(learned)]
            slopes = torch.cat(fits, 1)
            shape = outcome.around_lines(learned, list((terms[is_learned] @ slopes).T), usual)
            by_fold[fold.numbers] = _line(spec, slopes, shape, outcome.loadings)
        line = _mean_line(spec, list(by_fold.values()))
        if spec.outcome in ("positive", "count"):
            for each in (line, *by_fold.values()):
                each.reach.copy_(_reach(spec, inputs.numeric))
        return cls(line.to(members.device), {fold: each.to(members.device) for fold, each in by_fold.items()})

    @classmethod
    def untrained(cls, blueprint: Blueprint, spec: Spec, settings: dict[str, Any]) -> Self:
        spec = replace(spec, levels=tuple(settings.get("levels", spec.levels)))  # an update may have added some since
        return cls(_Line(spec, settings["width"], settings["predictors"]))

    def settings(self) -> dict[str, Any]:
        predictors, width = self.module.loadings.shape
        return {"width": width, "predictors": predictors, "levels": list(self.module.levels)}

    def __call__(self, inputs: Any) -> Tensor:
        return self.module(inputs)

    def without(self, fold: Fold) -> Self:
        """A saved line has no folds. With so few terms, it is much the same with or without one."""
        return type(self)(self._by_fold.get(fold.numbers, self.module))

    def share(self, contest: stacking.Contest | None, examples: int) -> float:
        """It may be none, since even a little of a straight line would spoil a precise fit."""
        if contest is None:
            return 0.0
        return stacking.best_share(contest, _SHARES, -_FLATTERY / examples * _SHARES)


class Constant(SparseLinear):
    """The target's own distribution, whatever the inputs."""

    kind = "constant"
    _has_slopes = False


def _reach(spec: Spec, numbers: Tensor) -> Tensor:
    """How far a line on a log scale follows each number, since its errors there grow exponentially.

    The far end of a skewed column rests on a row or two, so the line stops at it.
    """
    low, high = numbers.aminmax(dim=0)
    margin = _MARGIN * (high - low)
    for column in spec.columns:
        if column.straight:
            margin[column.straight.slots] = 0
    return torch.stack([low - margin, high + margin])


def _sparse_fit(terms: Tensor, response: regression.Response, signs: dict[int, int]) -> Tensor:
    """The slopes [terms, predictors], of which most are 0. A term that goes against its sign in `signs` is left out."""
    chosen = regression.chosen_terms(terms, response)
    while True:
        fitted = _ridged_slopes(terms[:, chosen], response).view(len(chosen), -1)
        allowed = [term for term, slope in zip(chosen, fitted, strict=True) if signs.get(term, 0) * slope[0] >= 0]
        if allowed == chosen:
            return fitted.new_zeros(terms.shape[1], fitted.shape[1]).index_copy(0, torch.tensor(chosen), fitted)
        chosen = allowed


def _ridged_slopes(terms: Tensor, response: regression.Response) -> Tensor:
    ridge = torch.full((terms.shape[1],), _RIDGE, dtype=torch.float64)
    if response.link is regression.IDENTITY:  # then little noise calls for little shrinking
        plain = regression.slopes_of(terms, response, 1e-6 * ridge)
        ridge *= (response.values - terms @ plain).square().mean().clamp(1e-6, 1)
    ridge[0] = 1e-6  # the intercept is free
    return regression.slopes_of(terms, response, ridge)


def _line(spec: Spec, slopes: Tensor, shape: Tensor, loadings: Tensor) -> _Line:
    """From the slopes [terms, R] of the constant, and of the numbers and the levels if those were among the terms."""
    line = _Line(spec, len(shape), len(loadings))
    line.intercept.copy_(shape + slopes[0] @ loadings.double())
    line.loadings.copy_(loadings)
    if len(slopes) > 1:
        line.slopes.copy_(slopes[1 : 1 + spec.numeric])
        line.effects.copy_(slopes[1 + spec.numeric :])
    return line


def _mean_line(spec: Spec, lines: Sequence[_Line]) -> _Line:
    states = [line.state_dict() for line in lines]
    mean = _Line(spec, *reversed(lines[0].loadings.shape))
    mean.load_state_dict({name: torch.stack([state[name] for state in states]).mean(0) for name in states[0]})
    return mean

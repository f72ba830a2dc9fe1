"""What held-out errors show of dependence: over steps, between series and between targets."""

import math
from collections.abc import Sequence
from itertools import combinations

import numpy as np
import torch
from torch import Tensor

from ogive.data import Prepared, PreparedSeries
from ogive.encoding import static
from ogive.ensemble.component import Fold, examples_at_once
from ogive.ensemble.ensemble import Ensemble
from ogive.outcomes import Outcome
from ogive.predict import HeldOut
from ogive.runtime import Dependence, NormalScores

_MOST_STEPS = 1_200_000  # that the held-out forecasts read, which bounds their time
_STEPS_OF_A_ROW = 100  # a table's row counts for as many
_MOST_OUTPUTS = 400_000
_FEWEST_EXAMPLES = 64  # of a fold, whatever those limits say
_MOST_GROUPS = 8
_FINEST_GROUPING = 0.8  # levels for each series; a column with more is all but an id
_FARTHEST = 3.5  # a normal score; one outlier must not make the correlation
_LEAST_EVIDENCE = 3  # pairs of outcomes, for a correlation between targets


def dependence_of(ensemble: Ensemble, outcome: Outcome, data: Prepared, folds: Sequence[Fold]) -> Dependence:
    """How the errors of a model's forecasts go together. Other tasks' errors are taken as unrelated."""
    if not (isinstance(data, PreparedSeries) and data.task.forecasts):
        return Dependence()
    scores = held_out_scores(ensemble, outcome, data, folds)
    return Dependence() if scores is None else Dependence.fit(scores, data.codec.spec, _groupings(data))


def held_out_scores(ensemble: Ensemble, outcome: Outcome, data: Prepared, folds: Sequence[Fold]) -> NormalScores | None:
    """The outcomes of each fold as normal scores, under the part of the ensemble that has not seen them.

    Forecasts are made side by side from the same origins, which those that calibration looks at are not.
    """
    spec, source, outputs_each = data.codec.spec, data.source, data.task.outputs
    affordable = min(_MOST_STEPS // (spec.lookback or _STEPS_OF_A_ROW), _MOST_OUTPUTS // outputs_each)
    scores, keys = [], []
    for fold in folds:
        index, series, origin = _examples_of(fold, data, max(affordable // len(folds), _FEWEST_EXAMPLES))
        keys.append(np.stack([series, origin]))
        predict = ensemble.without(fold).predictor()
        for part in index.split(examples_at_once(source, outputs_each)) if len(index) else ():
            held_out = outcome.held_out(predict(source.gather(part).inputs), source, part)
            scores.append(_normal_scores(held_out, outcome).view(2, len(part), -1))
    return NormalScores(*torch.cat(scores, 1).numpy(), *np.concatenate(keys, 1)) if scores else None


def _examples_of(fold: Fold, data: Prepared, most: int) -> tuple[Tensor, np.ndarray, np.ndarray]:
    """About `most` of a fold's examples, with the series and the origin of each. A table's row is its own series."""
    if isinstance(data, PreparedSeries) and data.task.forecasts:
        return data.side_by_side(fold.held_out, most)
    index = fold.held_out.sort().values[:most]
    return index, index.numpy(), np.zeros(len(index), np.int64)


def _normal_scores(held_out: HeldOut, outcome: Outcome) -> Tensor:
    """[2, outputs] as `normal_scores` gives them, and 0 where there is no outcome."""
    below, up_to = outcome.form(outcome.values(held_out)).levels_of(
        held_out.truth.flatten(), held_out.censored.flatten()
    )
    return normal_scores(below, up_to) * (held_out.weight.flatten() > 0)


def normal_scores(below: Tensor, up_to: Tensor) -> Tensor:
    """[2, n] the mean of a standard normal between those levels, and 1 less its variance there.

    A random level within a point mass would hide most of the dependence of sparse counts.
    """
    ends = torch.special.ndtri(torch.stack([below, up_to]).clamp(1e-12, 1 - 1e-12))
    density, mass = (-ends.square() / 2).exp() / math.sqrt(2 * math.pi), up_to - below
    is_point_mass = mass > 1e-6
    mean = torch.where(is_point_mass, (density[0] - density[1]) / mass, ends.mean(0))
    sharpness = torch.where(is_point_mass, mean.square() + (ends * density).diff(dim=0)[0] / mass, 1.0)
    return torch.stack([mean.clamp(-_FARTHEST, _FARTHEST), sharpness.clamp(0, 1)])


def _groupings(data: PreparedSeries) -> dict[str, np.ndarray]:
    """Each series' level in each id or static column whose groups could share shocks."""
    table, panel = data.history.table, data.history.panel
    groupings: dict[str, np.ndarray] = {}
    for name in data.codec.grouping() if panel.count > 2 else ():
        levels = static.groups(table, panel, name)
        is_new = not any(_group_alike(levels, other) for other in groupings.values())
        if 0 < levels.max() < _FINEST_GROUPING * panel.count and is_new and len(groupings) < _MOST_GROUPS:
            groupings[name] = levels
    return groupings


def _group_alike(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two columns divide the series into the same groups."""
    return bool(len(set(zip(first, second, strict=True))) == first.max() + 1 == second.max() + 1)


def correlation_between(scores: Sequence[NormalScores | None]) -> np.ndarray:
    """The correlation of the targets' scores, over the steps or rows that both held out. NaN where there are none."""
    correlation = np.where(np.eye(len(scores)), 1.0, np.nan)
    standardised = {target: each.standardised() for target, each in enumerate(scores) if each is not None}
    for (row, first), (column, second) in combinations(standardised.items(), 2):
        first_keys, second_keys = (each.series + 1j * each.origin for each in (first, second))
        _, in_first, in_second = np.intersect1d(first_keys, second_keys, return_indices=True)
        evidence = np.vdot(first.sharpness[in_first], second.sharpness[in_second])
        if evidence > _LEAST_EVIDENCE:
            estimate = np.vdot(first.values[in_first], second.values[in_second]) / evidence
            correlation[row, column] = correlation[column, row] = np.clip(estimate, -0.999, 0.999)
    return correlation

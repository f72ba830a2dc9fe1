"""What held-out errors show of dependence: over steps, between series and between targets."""

import math
from collections.abc import Sequence
from itertools import combinations

import numpy as np
import torch
from torch import Tensor

from ogive.data import Prepared, PreparedSeries, Sampler
from ogive.encoding import covariates
from ogive.outcomes import Outcome, on_host
from ogive.predict import Dependence, Forecaster, Scores

_MOST_STEPS = 1_200_000  # that the held-out forecasts read, which bounds their time
_MOST_CELLS = 400_000
_MOST_GROUPS = 8
_FARTHEST = 3.5  # a normal score; one outlier must not make the correlation


def held_out_scores(outcome: Outcome, forecaster: Forecaster, data: Prepared, sampler: Sampler) -> Scores | None:
    """Each by the members that held it out."""
    if not sampler.held_out.numel():
        return None
    spec, source, folds = forecaster.spec, data.source, forecaster.folds(sampler.held_out.cpu())
    most = max(min(_MOST_STEPS // (spec.lookback or 100), _MOST_CELLS // forecaster.cells_each) // len(folds), 64)
    found, places = [], []
    for part, held in folds:
        index = held.sort().values[:most]
        series, origin = index.numpy(), np.zeros(len(index), np.int64)
        if isinstance(data, PreparedSeries) and spec.horizon:
            index, series, origin = data.side_by_side(held, most)
        places.append(np.stack([series, origin]))
        for own in index.split(min(source.chunk, forecaster.at_once)) if len(index) else ():
            form = outcome.form(outcome.values(on_host(part), source, own).flatten(0, -2))
            truth, weight, censored = outcome.known(source, own)
            levels = form.levels_of(truth.flatten(), None if censored is None else censored.flatten())
            found.append((normal_scores(*levels) * (weight.flatten() > 0)).view(2, len(own), -1))
    return Scores(*torch.cat(found, 1).numpy(), *np.concatenate(places, 1)) if found else None


def normal_scores(below: Tensor, up_to: Tensor) -> Tensor:
    """[2, n] the mean of a standard normal between those levels, and 1 less its variance there.

    A random level within a point mass would hide most of the dependence of sparse counts.
    """
    ends = torch.special.ndtri(torch.stack([below, up_to]).clamp(1e-12, 1 - 1e-12))
    density, mass = (-ends.square() / 2).exp() / math.sqrt(2 * math.pi), up_to - below
    mean = torch.where(mass > 1e-6, (density[0] - density[1]) / mass, ends.mean(0))
    sharpness = torch.where(mass > 1e-6, mean.square() + (ends * density).diff(dim=0)[0] / mass, 1.0)
    return torch.stack([mean.clamp(-_FARTHEST, _FARTHEST), sharpness.clamp(0, 1)])


def dependence_of(outcome: Outcome, forecaster: Forecaster, data: Prepared, sampler: Sampler) -> Dependence:
    """Groups are the levels of any id or covariate that is fixed for each series."""
    if not (isinstance(data, PreparedSeries) and forecaster.spec.horizon):
        return Dependence()
    if (scores := held_out_scores(outcome, forecaster, data, sampler)) is None:
        return Dependence()
    table, panel, groups = data.history.table, data.history.panel, dict[str, np.ndarray]()
    for name in data.codec.grouping() if panel.count > 2 else ():
        codes = covariates.groups(table, panel, name)
        is_new = not any(
            len({*zip(codes, other, strict=True)}) == codes.max() + 1 == other.max() + 1 for other in groups.values()
        )
        if 0 < codes.max() < 0.8 * panel.count and is_new and len(groups) < _MOST_GROUPS:
            groups[name] = codes
    return Dependence.fit(scores, forecaster.spec, groups)


def between(scores: Sequence[Scores | None]) -> np.ndarray:
    """The correlation of the targets' scores, over the steps or rows that both held out. NaN where there are none."""
    found = np.where(np.eye(len(scores)), 1.0, np.nan)
    known = {place: own.standardised() for place, own in enumerate(scores) if own is not None}
    for (first, one), (second, other) in combinations(known.items(), 2):
        keys = [own.series + 1j * own.origin for own in (one, other)]
        _, here, there = np.intersect1d(*keys, return_indices=True)
        if (evidence := np.vdot(one.sharpness[here], other.sharpness[there])) > 3:
            estimate = np.vdot(one.values[here], other.values[there]) / evidence
            found[first, second] = found[second, first] = np.clip(estimate, -0.999, 0.999)
    return found

"""From fitted components to an ensemble: their weights and the calibration, both from out-of-fold predictions."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from torch import Tensor

from ogive.data import Prepared, Sampler
from ogive.ensemble.component import Component, Fold, predictions
from ogive.ensemble.ensemble import Ensemble
from ogive.ensemble.members import Members
from ogive.outcomes import Calibrate, Outcome
from ogive.predict import Calibration, Familiar, HeldOut

_MOST_OUTPUTS = 60_000  # that calibration looks at; more would hardly change it
_GLANCE = 16  # examples, which are enough to tell whether a model predicts only a point


def stacked_and_calibrated(
    components: Sequence[Component],
    outcome: Outcome,
    data: Prepared,
    folds: Sequence[Fold],
    how: Calibrate,
    most_outputs: int = _MOST_OUTPUTS,
) -> tuple[Ensemble, HeldOut]:
    """The ensemble, and its calibrated out-of-fold predictions."""
    examples = data.codec.spec.examples
    members = cast(Members, components[0])
    folds = _thinned([fold for fold in folds if members.covers(fold)], _most_examples(data, most_outputs))

    first, held_out = members.weighted(outcome, folds, data.source)
    weighted: list[Component] = [first]
    weights = [1.0]
    for component in components[1:]:
        component, theirs = component.weighted(outcome, folds, data.source)
        at_most = component.mixed_in(held_out.predicted, theirs.predicted, 1.0)
        share = component.share(outcome.contest(held_out, [held_out.predicted, at_most]), examples)
        if share:
            held_out = held_out.with_predictions(component.mixed_in(held_out.predicted, theirs.predicted, share))
            weighted.append(component)
            weights = _with_share(weights, share)

    # The rows of a group, and the windows of a series, share their luck.
    evidence = len(held_out.index.unique()) * data.independent / max(examples, data.independent)
    pretrained = sum(weight for component, weight in zip(weighted, weights, strict=True) if component.is_pretrained)
    calibration = _limited(outcome.calibration(held_out, how, evidence, pretrained), outcome, data)
    return Ensemble(weighted, weights, calibration), held_out.with_predictions(calibration(held_out.predicted))


def uncalibrated(components: Sequence[Component], outcome: Outcome, data: Prepared, sampler: Sampler) -> Ensemble:
    """The ensemble of a run that held nothing out. A point model still gets its residuals, from training examples."""
    members = components[0]

    def calibration_on(index: Tensor) -> Calibration:
        predicted = predictions(members, outcome, data.source, index)
        return outcome.calibration(outcome.held_out(predicted, data.source, index), False, len(index))

    seen = sampler.first_examples(max(1, _most_examples(data, _MOST_OUTPUTS) // sampler.batch_size))
    calibration = calibration_on(seen[:_GLANCE])
    if calibration.offsets.any():
        calibration = calibration_on(seen)
    weights = [1.0]
    for component in components[1:]:
        weights = _with_share(weights, component.share(None, data.codec.spec.examples))
    return Ensemble(components, weights, _limited(calibration, outcome, data))


def _limited(calibration: Calibration, outcome: Outcome, data: Prepared) -> Calibration:
    """With limits from the training outcomes. A forecast's windows each have a scale, so its inputs get them."""
    if data.task.forecasts:
        return replace(calibration, familiar=Familiar.of(data.codec.encoders()["future"]))
    outcomes = outcome.outcomes_of(data.source, data.baseline_examples(_MOST_OUTPUTS))
    return replace(calibration, limits=outcome.limits(outcomes))


def _most_examples(data: Prepared, most_outputs: int) -> int:
    return max(1, most_outputs // data.task.outputs)


def _thinned(folds: Sequence[Fold], most: int) -> list[Fold]:
    """With about `most` examples among them all, at even intervals."""
    return [replace(fold, stride=math.ceil(len(fold.held_out) * len(folds) / most)) for fold in folds]


def _with_share(weights: Sequence[float], share: float) -> list[float]:
    """The weights once a further component has taken its share."""
    return [*(weight * (1 - share) for weight in weights), share]

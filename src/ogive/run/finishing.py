"""The end of every way to a model: a run, a checkpoint and `ogive.calibrate` all stack, calibrate and score here."""

from dataclasses import replace
from typing import Any

from ogive.ensemble import TrainedRun, dependence_of, fit_components, stacked_and_calibrated, uncalibrated
from ogive.model import Fitted
from ogive.outcomes import Calibrate, outcome_of
from ogive.run import fingerprints
from ogive.run.assessment import assess, assess_by


def finish(
    run: TrainedRun, data_keys: dict[str, Any], how: Calibrate, user_metrics: dict[str, Any], facts: dict[str, Any]
) -> Fitted:
    """The model of a trained run. Its metrics are its scores, the user's own metrics, and the `facts` of training."""
    data, folds = run.data, run.folds
    outcome = outcome_of(data.codec, run.networks[0].head)
    components = fit_components(run)
    if folds:
        ensemble, held_out = stacked_and_calibrated(components, outcome, data, folds, how)
        validation = outcome.judgement(held_out)
    else:
        ensemble, held_out, validation = uncalibrated(components, outcome, data, run.sampler), None, None

    blueprint = replace(run.blueprint, members=len(ensemble.members.networks))
    model = Fitted(blueprint, data.codec, ensemble, data_keys, dependence_of(ensemble, outcome, data, folds))
    scores = assess(model, data, validation) | assess_by(user_metrics, model, data)
    return replace(model, metrics=scores | facts | fingerprints.of_run(data, held_out))

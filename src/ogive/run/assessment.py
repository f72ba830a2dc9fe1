"""A trained model's scores, and a warning for each sign that it should not be trusted."""

from typing import Any

import numpy as np

from ogive.data import Prepared, task_of
from ogive.encoding import SeriesCodec
from ogive.model import Fitted
from ogive.scoring import Judgement, judge, own_scores, raw_ensemble_scores, trust, uncensored_weights
from ogive.system import console

_UNSEEN = 0.05  # the share of outcomes beyond the last one seen, from which an interval's end is a guess


def assess(model: Fitted, data: Prepared, validation: Judgement | None) -> dict[str, Any]:
    """The model's metrics. `validation` is how its held-out predictions score."""
    codec, spec = data.codec, data.codec.spec
    # The rows of a group, and the steps of a forecast, share their luck. So each counts for this much of a row.
    worth = min(data.independent / max(spec.examples, 1), 1) / data.task.steps_ahead
    metrics: dict[str, Any] = {}
    test = None
    if data.test is not None:
        test, baseline = model.judge(data.test), model.outcome.baseline(data, data.test)
        metrics |= {f"test/{name}": score for name, score in test.scores.items()}
        metrics |= {f"baseline/{name}": score for name, score in baseline.scores.items()}
        trust.warn_if_beaten(codec.target, test, baseline, worth)
    if validation:
        metrics |= {f"val/{name}": score for name, score in validation.scores.items()}
    metrics |= raw_ensemble_scores(data.raw_ensemble)

    _warn_of_faults(model, test, validation, worth)
    is_grouped = worth < 1 and not data.task.is_series
    unit = "separate groups of rows" if is_grouped else data.task.wording.outputs
    trust.warn_if_few(codec.target, data.independent, unit)
    if spec.censored:
        _warn_of_open_end(data)

    metrics |= model.outcome.facts()
    if isinstance(codec, SeriesCodec) and codec.time:
        metrics["calendar"] = codec.calendar
    return metrics


def assess_by(user_metrics: dict[str, Any], model: Fitted, data: Prepared) -> dict[str, float]:
    """The user's own metrics, of the model and of the baseline that `assess` reports."""
    if not user_metrics:
        return {}
    if (test := data.test) is None:
        console.warn("there are no test rows, so your metrics are left out. Set data.test above 0.")
        return {}
    baselines = map(list, model.outcome.baselines(data, test))
    baseline = min(baselines, key=lambda chunks: judge(chunks, test).scores["crps"])
    return {
        f"{whose}/{name}": score
        for whose, chunks in {"test": list(model.chunks(test)), "baseline": baseline}.items()
        for name, score in own_scores(user_metrics, chunks, test).items()
    }


def _warn_of_faults(model: Fitted, test: Judgement | None, validation: Judgement | None, worth: float) -> None:
    """Each kind of fault is reported once, for the test data if that shows it."""
    target, spec, presentation = model.codec.target, model.codec.spec, model.outcome.presentation
    named = {"the test data": test, "the validation data": validation}
    judgements = {name: judgement for name, judgement in named.items() if judgement}
    for name, judgement in judgements.items():
        # Overlapping held-out forecasts repeat each step, and they are widened on purpose.
        can_show = np.ptp(judgement.truth) and not (task_of(spec).forecasts and judgement is validation)
        if can_show and trust.warn_of_miscalibration(target, judgement, name, worth, presentation.advice):
            break
    for name, judgement in judgements.items():
        if presentation.checks_total and not spec.censored and trust.warn_of_bias(target, judgement, name, worth):
            break
    if not judgements and not model.codec.transform.rules.is_default:
        console.warn(
            "with data.val=0 and data.test=0, nothing stops training, calibrates or checks it. It may overfit badly."
        )


def _warn_of_open_end(data: Prepared) -> None:
    amount, _, censored = data.source.tensors["marks"].flatten(0, -2).double().numpy().T
    amount, censored = amount[amount != 0], censored[amount != 0]
    beyond = 1 - uncensored_weights(amount, censored, np.ones(len(amount))).mean()
    if beyond > _UNSEEN:
        console.warn(
            f'about {beyond:.0%} of "{data.codec.target}" lies beyond the largest value that is not censored. '
            "Quantiles out there, and the mean, are extrapolated from the shape below it."
        )

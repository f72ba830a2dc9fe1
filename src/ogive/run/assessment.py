"""A trained model's scores, and a warning for each sign that it should not be trusted."""

from typing import Any

import numpy as np

from ogive.data import Prepared
from ogive.encoding import SeriesCodec, described
from ogive.model import Fitted
from ogive.scoring import Judgement, judge, own_scores, trust, uncensored_weights
from ogive.system import console

_UNSEEN = 0.05  # the share of outcomes beyond the last one seen, from which an interval's end is a guess


def assess(model: Fitted, data: Prepared, held_out: Judgement | None) -> dict[str, Any]:
    codec, spec = data.codec, data.codec.spec
    # The rows of a group, and the steps of a forecast, share their luck.
    share = min(data.independent / max(spec.examples, 1), 1) / (spec.horizon or 1)
    metrics: dict[str, Any] = {}
    tested = None
    if data.test is not None:
        tested, baseline = model.judge(data.test), model.outcome.baseline(data, data.test)
        metrics |= {f"test/{name}": score for name, score in tested.scores.items()}
        metrics |= {f"baseline/{name}": score for name, score in baseline.scores.items()}
        trust.warn_if_beaten(codec.target, tested, baseline, share)
    if held_out:
        metrics["val/crps"] = held_out.scores["crps"]
    # Overlapping held-out forecasts repeat each step, and they are widened on purpose.
    for judged, name in ((tested, "the test data"), (None if spec.horizon else held_out, "the validation data")):
        if (
            judged
            and np.ptp(judged.truth)
            and trust.warn_of_miscalibration(codec.target, judged, name, share, model.outcome.advice)
        ):
            break
    if spec.outcome in ("positive", "count") and not spec.censored:
        any(
            each and trust.warn_of_bias(codec.target, each, name, share)
            for each, name in ((tested, "the test data"), (held_out, "the validation data"))
        )
    if not (held_out or tested or spec.outcome == "real"):
        console.warn(
            "with data.val=0 and data.test=0, nothing stops training, calibrates or checks it. It may overfit badly."
        )
    unit = "steps" if spec.lookback else "rows" if share == 1 else "separate groups of rows"
    trust.warn_if_few(codec.target, data.independent, unit)
    if spec.censored:
        _warn_of_open_end(data)
    return (
        metrics
        | {"outcome": spec.outcome}
        | ({"calendar": described(codec.frequency)} if isinstance(codec, SeriesCodec) and codec.time else {})
        | ({"outcome/yes": (codec.transform.labels or "01")[1]} if spec.outcome == "binary" else {})
    )


def assess_by(metrics: dict[str, Any], model: Fitted, data: Prepared) -> dict[str, float]:
    """The user's own metrics, of the model and of the baseline that `assess` reports."""
    if not metrics:
        return {}
    if (test := data.test) is None:
        console.warn("there are no test rows, so your metrics are left out. Set data.test above 0.")
        return {}
    baseline = min(map(list, model.outcome.baselines(data, test)), key=lambda each: judge(each, test).scores["crps"])
    return {
        f"{whose}/{name}": score
        for whose, chunks in {"test": list(model.chunks(test)), "baseline": baseline}.items()
        for name, score in own_scores(metrics, chunks, test).items()
    }


def _warn_of_open_end(data: Prepared) -> None:
    outcome, _, censored = data.source.tensors["marks"].flatten(0, -2).double().numpy().T
    outcome, censored = outcome[outcome != 0], censored[outcome != 0]
    beyond = 1 - uncensored_weights(outcome, censored, np.ones(len(outcome))).mean()
    if beyond > _UNSEEN:
        console.warn(
            f'about {beyond:.0%} of "{data.codec.target}" lies beyond the largest value that is not censored. '
            "Quantiles out there, and the mean, are extrapolated from the shape below it."
        )

"""A user's own torchmetrics metrics, on the predictions that the standard scores see."""

import copy
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchmetrics import Metric, MetricCollection

from ogive.core import OgiveError
from ogive.core.arguments import parameters
from ogive.encoding import Examples
from ogive.predict import Classes, Form, YesNo
from ogive.scoring.censoring import uncensored_weights
from ogive.system import console

_STANDARD = re.compile(r"crps(_step\d+)?|pinball|rmse|mae|coverage90|log_loss|brier|auc|mase|wql")


def checked_metrics(metrics: Any) -> dict[str, Metric]:
    """Check a user's metrics, and give each member of a collection a name of its own."""
    metrics = dict(metrics.items()) if isinstance(metrics, MetricCollection) else metrics
    if not isinstance(metrics, Mapping):
        raise OgiveError('metrics must give each a name, as in metrics={"r2": R2Score()}.')
    for name, collection in dict(metrics).items():
        if isinstance(collection, MetricCollection):
            parts = {f"{name}/{key}": part for key, part in collection.items()}
            metrics = {key: metric for key, metric in metrics.items() if key != name} | parts
    for name, metric in metrics.items():
        if not isinstance(metric, Metric):
            raise OgiveError(
                f"the metric {name} must be a torchmetrics.Metric, not {metric!r}. "
                "Give an instance, or +metrics.NAME._target_=MODULE.CLASS."
            )
        if _STANDARD.fullmatch(str(name)):
            raise OgiveError(f"test/{name} is one of Ogive's own scores. Give the metric another name.")
    return dict(metrics)


def own_scores(
    metrics: Mapping[str, Metric], chunks: list[tuple[np.ndarray, Form]], examples: Examples
) -> dict[str, float]:
    """Compute a user's metrics on the chunks' predictions. One that fails is left out, with a warning."""
    rows, forms = np.concatenate([rows for rows, _ in chunks]), [form for _, form in chunks]
    columns = {name: torch.tensor(values[rows], dtype=torch.float64) for name, values in _columns(examples).items()}
    is_weighted = bool(columns["weight"].min() < columns["weight"].max())
    scores: dict[str, float] = {}
    for name, metric in metrics.items():
        if is_weighted and "weight" not in parameters(metric.update):
            console.warn(f"the metric {name} ignores the rows' weights, since its `update` takes no `weight`.")
        try:
            result = _computed(metric, forms, columns)
            if isinstance(result, Mapping):
                scores |= {f"{name}/{key}": float(value) for key, value in result.items()}
            else:
                scores[name] = float(result)
        except Exception as error:  # it is not worth the trained model
            console.warn(f"the metric {name} failed, and is left out: {type(error).__name__}: {error}")
    return scores


def _columns(examples: Examples) -> dict[str, np.ndarray]:
    """Give each row's `truth`, and the `weight` and `scale` that a metric's `update` may ask for."""
    truth = np.asarray(examples.truth)
    weight = np.ones(len(truth)) if examples.weight is None else examples.weight
    if examples.censored is not None:  # as for the standard errors, rows with an outcome stand in for the rest
        weight = uncensored_weights(truth, examples.censored, weight)
    columns = {"truth": truth, "weight": weight}
    if examples.naive_error is not None:
        columns["scale"] = examples.naive_error
    return columns


def _computed(metric: Metric, forms: list[Form], columns: dict[str, Tensor]) -> Any:
    """Run a copy of the metric on the predicted means or chances, or on the quantiles at its `levels` if it has any."""
    metric = copy.deepcopy(metric).cpu()
    for part in metric.modules():
        if isinstance(part, Metric):
            part.set_dtype(torch.float64).reset()
            part.distributed_available_fn = lambda: False  # one rank scores, and must not wait for the others
    if isinstance(forms[0], Classes):
        predicted = torch.cat([form.values for form in forms])
    elif (levels := getattr(metric, "levels", None)) is None:
        predicted = torch.cat([form.mean() for form in forms])
    else:
        predicted = torch.cat([form.quantiles(torch.as_tensor(levels, dtype=torch.float64)) for form in forms])
    is_counted, accepted = columns["weight"] > 0, parameters(metric.update)
    truth = columns["truth"].long() if isinstance(forms[0], YesNo | Classes) else columns["truth"]
    extras = {name: columns[name][is_counted] for name in ("weight", "scale") if name in columns and name in accepted}
    metric.update(predicted[is_counted], truth[is_counted], **extras)
    return metric.compute()

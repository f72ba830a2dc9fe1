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
from ogive.predict import Form, YesNo
from ogive.scoring.scores import uncensored_weights
from ogive.system import console

_STANDARD = re.compile(r"crps(_step\d+)?|pinball|rmse|mae|coverage90|log_loss|brier|auc|mase|wql")


def checked_metrics(metrics: Any) -> dict[str, Metric]:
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
    """A metric that fails is left out, with a warning."""
    rows, forms = np.concatenate([rows for rows, _ in chunks]), [form for _, form in chunks]
    truth, weight = np.asarray(examples.truth), examples.weight
    if examples.censored is not None:  # as for the standard errors, rows with an outcome stand in for the rest
        weight = uncensored_weights(truth, examples.censored, np.ones(len(truth)) if weight is None else weight)
    is_weighted = weight is not None and np.ptp(weight) > 0
    columns = {"truth": truth, "weight": np.ones(len(truth)) if weight is None else weight}
    columns |= {} if examples.naive_error is None else {"scale": examples.naive_error}
    known = {key: torch.tensor(values[rows], dtype=torch.float64) for key, values in columns.items()}
    scores: dict[str, float] = {}
    for name, metric in metrics.items():
        if is_weighted and "weight" not in parameters(metric.update):
            console.warn(f"the metric {name} ignores the rows' weights, since its `update` takes no `weight`.")
        try:
            found = _computed(metric, forms, known)
            parts = {f"{name}/{key}": x for key, x in found.items()} if isinstance(found, Mapping) else {name: found}
            scores |= {key: float(value) for key, value in parts.items()}
        except Exception as error:  # it is not worth the trained model
            console.warn(f"the metric {name} failed, and is left out: {type(error).__name__}: {error}")
    return scores


def _computed(metric: Metric, forms: list[Form], known: dict[str, Tensor]) -> Any:
    metric = copy.deepcopy(metric).cpu()
    for part in metric.modules():
        if isinstance(part, Metric):
            part.set_dtype(torch.float64).reset()
            part.distributed_available_fn = lambda: False  # one rank scores, and must not wait for the others
    if (levels := getattr(metric, "levels", None)) is None:
        predicted = torch.cat([form.mean() for form in forms])
    else:
        predicted = torch.cat([form.quantiles(torch.as_tensor(levels, dtype=torch.float64)) for form in forms])
    counts = known["weight"] > 0
    truth = known["truth"].long() if isinstance(forms[0], YesNo) else known["truth"]
    extra = {
        key: known[key][counts] for key in ("weight", "scale") if key in known and key in parameters(metric.update)
    }
    metric.update(predicted[counts], truth[counts], **extra)
    return metric.compute()

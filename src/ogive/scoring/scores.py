"""The standard set of scores, gathered a chunk at a time."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ogive.encoding import Examples
from ogive.predict import Form, Knots, YesNo, grid
from ogive.scoring import metrics
from ogive.system import mapped

Chunks = Iterable[tuple[np.ndarray, Form]]  # positions among the examples' output rows, with their predictions
_TWENTIETHS = [grid.place(i / 20) for i in range(1, 20)]


class Judgement(NamedTuple):
    """The scores, and for each row what groups of rows are judged by."""

    scores: dict[str, float]
    truth: np.ndarray
    predicted: np.ndarray  # the mean
    covered: np.ndarray  # by the 90% interval; a share, for a point mass or a censored value
    weight: np.ndarray
    exposure: np.ndarray | None
    errors: np.ndarray | None = None  # [2, rows] the CRPS, and the median's absolute error


def judge(chunks: Chunks, examples: Examples) -> Judgement:
    truths = np.asarray(examples.truth)
    weights = mapped.kept(np.ones(len(truths))) if examples.weight is None else examples.weight
    last, capped, complete = scorable(truths, examples.censored, weights)
    pinball, wql = (
        metrics.Pinball(grid.LEVELS[_TWENTIETHS]),
        metrics.WeightedQuantileLoss(grid.LEVELS[_TWENTIETHS[1::2]]),
    )
    mase, sums = metrics.MASE(), defaultdict[str, float](float)
    steps = 0 if examples.step is None else int(examples.step.max(initial=0))
    by_step, (predicted, covered), is_binary = (
        torch.zeros(2, steps + 1, dtype=torch.float64),
        mapped.zeros((2, len(truths))),
        False,
    )

    each = mapped.zeros((2, len(truths)))
    for rows, form in chunks:
        censored = None if examples.censored is None else _part(examples.censored, rows)
        covered[rows], predicted[rows] = (
            _inside(*form.levels_of(_part(truths, rows), censored)).numpy(),
            (mean := form.mean()).numpy(),
        )
        if last is not None:
            mean = (form := Knots(form.quantiles(grid.LEVELS), None, last)).mean()
        truth, weight, is_binary = _part(capped, rows), _part(complete, rows), isinstance(form, YesNo)
        quantiles = form.quantiles(grid.LEVELS)[:, _TWENTIETHS]
        crps, median = form.crps(truth), quantiles[:, len(_TWENTIETHS) // 2]
        errors = {
            "crps": crps,
            "rmse": (mean - truth) ** 2,
            "mae": (median - truth).abs(),
            "log_loss": form.log_loss(truth),
        }
        for name, error in errors.items():
            if error is not None:
                sums[name] += float((error * weight).sum())
        each[:, rows] = torch.stack([crps, (median - truth).abs()]).numpy()
        pinball.update(quantiles, truth, weight)
        if examples.naive_error is not None and not is_binary:
            mase.update(median, truth, _part(examples.naive_error, rows), weight)
            wql.update(quantiles[:, 1::2], truth, weight)
        if examples.step is not None:
            by_step.index_add_(1, _part(examples.step, rows).long(), torch.stack([crps * weight, weight]))

    means = {name: total / (float(complete.sum()) or math.nan) for name, total in sums.items()}
    found = {
        "crps": means["crps"],
        "pinball": float(pinball.local()),
        "rmse": means["rmse"] ** 0.5,
        "mae": means["mae"],
    }
    found |= {"coverage90": float(np.average(covered, weights=weights)), "log_loss": means.get("log_loss", math.nan)}
    found |= {"brier": means["rmse"], "auc": auc(predicted, truths, weights)} if is_binary else {}
    found |= {"mase": float(mase.local()), "wql": float(wql.local())}
    found |= {f"crps_step{step}": float(by_step[0, step] / by_step[1, step]) for step in range(1, steps + 1)}
    found = {name: value for name, value in found.items() if math.isfinite(value) or name == "crps"}
    return Judgement(found, truths, predicted, covered, weights, examples.exposure, each)


def _part(values: np.ndarray, rows: np.ndarray) -> Tensor:
    return torch.tensor(values[rows], dtype=torch.float64)


def _inside(below: Tensor, up_to: Tensor) -> Tensor:
    """The share of those levels that lies in the central 90%."""
    share = (up_to.clamp(0.05, 0.95) - below.clamp(0.05, 0.95)) / (up_to - below)
    return torch.where(up_to - below > 1e-9, share, ((below - 0.5).abs() <= 0.45).double())


def auc(predicted: np.ndarray, truth: np.ndarray, weight: np.ndarray) -> float:
    """The chance that a yes is ranked above a no; a tie counts half."""
    rank = np.unique(predicted, return_inverse=True)[1]
    yes, no = np.bincount(rank, weight * truth), np.bincount(rank, weight * (1 - truth))
    return float((yes * (no.cumsum() - no / 2)).sum()) / (float(yes.sum() * no.sum()) or math.nan)


def scorable(
    truth: np.ndarray, censored: np.ndarray | None, weight: np.ndarray
) -> tuple[float | None, np.ndarray, np.ndarray]:
    """The value at which outcomes and predictions are capped, if any, the capped outcomes, and their weights.

    Errors need an outcome, so rows that have one stand in for censored ones. Few can where the watching ends, and
    without the cap the errors would favour predictions that are too low.
    """
    if censored is None or not censored.any():
        return None, truth, weight
    capped = np.minimum(truth, last := float(np.quantile(truth[weight > 0], 0.95, method="lower")))
    return last, capped, uncensored_weights(capped, censored * (truth < last), weight)


def uncensored_weights(values: np.ndarray, censored: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Each row's mass under the Kaplan-Meier estimate. What they lack of the total lies beyond the last outcome."""
    order = np.lexsort((censored, values))
    at_risk = np.cumsum(weight[order][::-1])[::-1]
    hazard = weight[order] * (1 - censored[order]) / np.maximum(at_risk, 1e-300)
    masses = np.empty(len(values))
    masses[order] = hazard * np.r_[1, np.cumprod(1 - hazard)[:-1]] * weight.sum()
    return masses

"""The standard set of scores, gathered a chunk at a time."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ogive.encoding import Examples
from ogive.predict import Classes, Form, Knots, YesNo, grid
from ogive.scoring import metrics
from ogive.scoring.censoring import scorable
from ogive.system import mapped

Chunks = Iterable[tuple[np.ndarray, Form]]  # positions among the examples' output rows, with their predictions
_TWENTIETHS = [grid.place(i / 20) for i in range(1, 20)]  # the levels of the pinball loss, as places in the grid
_TENTHS, _MEDIAN = slice(1, None, 2), len(_TWENTIETHS) // 2  # as places among those
_POINT_MASS = 1e-9  # an outcome that spans fewer levels than this is taken to have one


class Judgement(NamedTuple):
    """The scores, and for each row what groups of rows are judged by."""

    scores: dict[str, float]
    truth: np.ndarray
    predicted: np.ndarray  # the mean
    covered: np.ndarray  # by the 90% interval; a share, for a point mass or a censored value
    weight: np.ndarray
    exposure: np.ndarray | None
    errors: np.ndarray | None = None  # [2, rows] the CRPS, and the median's absolute error
    confusion: np.ndarray | None = None  # [classes, classes] the rows of each class, by the class that was predicted


def judge(chunks: Chunks, examples: Examples) -> Judgement:
    """Score predictions against the outcomes of labelled examples."""
    first = next(chunks := iter(chunks))
    chunks = itertools.chain([first], chunks)
    if isinstance(first[1], Classes):
        return _judgement_of_classes(chunks, examples, len(first[1].names))
    tally = _Tally(examples)
    for rows, form in chunks:
        tally.add(rows, form)
    return tally.judgement()


def _judgement_of_classes(chunks: Chunks, examples: Examples, count: int) -> Judgement:
    """Groups of rows are judged by the likeliest class, as a yes or no: it has its chance, and is right or not."""
    truth = np.asarray(examples.truth)
    weight = np.ones(len(truth)) if examples.weight is None else examples.weight
    likeliest, chance, brier, log_loss = by_row = mapped.zeros((4, len(truth)))
    for rows, form in chunks:
        outcomes = _take(truth, rows)
        by_row[:, rows] = np.array([form.values.argmax(1), form.mean(), form.crps(outcomes), form.log_loss(outcomes)])
    is_right = (likeliest == truth).astype(np.float64)
    errors = {"crps": brier, "log_loss": log_loss, "brier": brier, "accuracy": is_right}
    scores = {name: float(np.average(error, weights=weight)) for name, error in errors.items()}
    confusion = np.bincount((truth * count + likeliest).astype(np.int64), minlength=count**2).reshape(count, count)
    return Judgement(scores, is_right, chance, is_right, weight, None, np.stack([brier, 1 - is_right]), confusion)


def raw_ensemble_scores(examples: Examples | None) -> dict[str, float]:
    """Give the CRPS of the columns of `data.ensemble` as they are, over the rows that have any."""
    if examples is None or examples.ensemble_crps is None or not (has := ~np.isnan(examples.ensemble_crps)).any():
        return {}
    weight = None if examples.weight is None else examples.weight[has]
    return {"ensemble/crps": float(np.average(examples.ensemble_crps[has], weights=weight))}


class _Tally:
    """Running totals of every score, so that only one chunk of predictions is in memory at a time."""

    def __init__(self, examples: Examples) -> None:
        self._examples, self._truth = examples, np.asarray(examples.truth)
        count = len(self._truth)
        self._weight = mapped.kept(np.ones(count)) if examples.weight is None else examples.weight
        self._scorable = scorable(self._truth, examples.censored, self._weight)
        self._predicted, self._covered = mapped.zeros((2, count))
        self._row_errors = mapped.zeros((2, count))
        self._totals = defaultdict[str, float](float)
        self._pinball = metrics.Pinball(grid.LEVELS[_TWENTIETHS])
        self._wql, self._mase = metrics.WeightedQuantileLoss(grid.LEVELS[_TWENTIETHS[_TENTHS]]), metrics.MASE()
        steps = 0 if examples.step is None else int(examples.step.max(initial=0))
        self._by_step = torch.zeros(2, steps + 1, dtype=torch.float64)  # the total CRPS and weight; steps count from 1
        self._is_binary = False

    def add(self, rows: np.ndarray, form: Form) -> None:
        """Take in the predictions for those rows."""
        censored = None if self._examples.censored is None else _take(self._examples.censored, rows)
        self._covered[rows] = _share_inside(*form.levels_of(_take(self._truth, rows), censored)).numpy()
        mean = form.mean()
        self._predicted[rows] = mean.numpy()
        if self._scorable.cap is not None:
            form = capped(form, self._scorable.cap)
            mean = form.mean()
        self._is_binary = isinstance(form, YesNo)
        self._add_errors(rows, form, mean)

    def _add_errors(self, rows: np.ndarray, form: Form, mean: Tensor) -> None:
        examples = self._examples
        truth, weight = _take(self._scorable.truth, rows), _take(self._scorable.weight, rows)
        quantiles = form.quantiles(grid.LEVELS)[:, _TWENTIETHS]
        median = quantiles[:, _MEDIAN]
        crps, absolute = form.crps(truth), (median - truth).abs()
        errors = {"crps": crps, "squared": (mean - truth) ** 2, "absolute": absolute, "log_loss": form.log_loss(truth)}
        for name, error in errors.items():
            if error is not None:
                self._totals[name] += float((error * weight).sum())
        self._row_errors[:, rows] = torch.stack([crps, absolute]).numpy()
        self._pinball.update(quantiles, truth, weight)
        if examples.naive_error is not None and not self._is_binary:
            self._mase.update(median, truth, _take(examples.naive_error, rows), weight)
            self._wql.update(quantiles[:, _TENTHS], truth, weight)
        if examples.step is not None:
            self._by_step.index_add_(1, _take(examples.step, rows).long(), torch.stack([crps * weight, weight]))

    def judgement(self) -> Judgement:
        """Give the scores. Those that do not apply are left out, except the CRPS."""
        total_weight = float(self._scorable.weight.sum()) or math.nan
        means = {name: total / total_weight for name, total in self._totals.items()}
        scores = {
            "crps": means["crps"],
            "pinball": float(self._pinball.local()),
            "rmse": means["squared"] ** 0.5,
            "mae": means["absolute"],
            "coverage90": float(np.average(self._covered, weights=self._weight)),
            "log_loss": means.get("log_loss", math.nan),
        }
        if self._is_binary:
            scores |= {"brier": means["squared"], "auc": auc(self._predicted, self._truth, self._weight)}
        scores |= {"mase": float(self._mase.local()), "wql": float(self._wql.local())}
        step_crps, step_weight = self._by_step[:, 1:]
        scores |= {f"crps_step{step}": crps for step, crps in enumerate((step_crps / step_weight).tolist(), 1)}
        return Judgement(
            scores={name: score for name, score in scores.items() if math.isfinite(score) or name == "crps"},
            truth=self._truth,
            predicted=self._predicted,
            covered=self._covered,
            weight=self._weight,
            exposure=self._examples.exposure,
            errors=self._row_errors,
        )


def capped(form: Form, cap: float) -> Form:
    """Move all of a prediction's mass beyond `cap` on to it."""
    return Knots(form.quantiles(grid.LEVELS), None, cap)


def _take(values: np.ndarray, rows: np.ndarray) -> Tensor:
    return torch.tensor(values[rows], dtype=torch.float64)


def _share_inside(below: Tensor, up_to: Tensor) -> Tensor:
    """Give the share of the levels from `below` to `up_to` that lies in the central 90%."""
    share = (up_to.clamp(0.05, 0.95) - below.clamp(0.05, 0.95)) / (up_to - below)
    is_inside = (below - 0.5).abs() <= 0.45
    return torch.where(up_to - below > _POINT_MASS, share, is_inside.double())


def auc(predicted: np.ndarray, truth: np.ndarray, weight: np.ndarray) -> float:
    """Give the chance that a yes is ranked above a no. A tie counts half."""
    _, rank = np.unique(predicted, return_inverse=True)
    yes, no = np.bincount(rank, weight * truth), np.bincount(rank, weight * (1 - truth))
    no_below = no.cumsum() - no / 2
    return float((yes * no_below).sum()) / (float(yes.sum() * no.sum()) or math.nan)

"""Says when held-out outcomes show that a model should not be trusted. Each test allows for chance.

`independent`, throughout, is the share of the rows that count as separate evidence.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from ogive.scoring.scores import Judgement
from ogive.system import console

_SIGMAS = 3.5  # standard errors; a run makes about a dozen tests, and a sound model should seldom fail any
_TOLERATED_SHARE = 0.02  # an error in a coverage or a chance that is not worth a warning, beside chance
_TOLERATED_BIAS = 0.1  # likewise of a mean, as a share of it
_TOLERATED_RATIO = 1.02  # likewise of a CRPS to the baseline's
_TOLERATED_RMSE_RATIO = 1.5  # and of an RMSE, which a few rows can decide
_ROUNDING = 1e-6  # an error that 32-bit numbers explain, as a share of how much the outcomes vary
_NOMINAL = 0.9  # the interval whose coverage is tested
_FEW = 60  # rows; fewer leave about a dozen to calibrate on, and as many to test on
_ORDINALS = ("lowest", "second", "middle", "fourth", "highest")


class Group(NamedTuple):
    """The weighted means of some rows."""

    predicted: float
    observed: float
    covered: float
    rows: float  # as many unweighted ones would be as precise


def groups_of(judged: Judgement, count: int, by: np.ndarray | None = None) -> list[Group]:
    """Part the rows into equal shares, in order of `by` or else of the predicted value. Ties are broken at random."""
    keys = judged.predicted if by is None else by
    shuffled = np.random.default_rng(0).permutation(len(keys))
    in_order = shuffled[np.argsort(keys[shuffled], kind="stable")]
    return [_group(judged, rows) for rows in np.array_split(in_order, count) if judged.weight[rows].sum() > 0]


def _group(judged: Judgement, rows: np.ndarray) -> Group:
    weight = judged.weight[rows]
    return Group(
        predicted=float(np.average(judged.predicted[rows], weights=weight)),
        observed=float(np.average(judged.truth[rows], weights=weight)),
        covered=float(np.average(judged.covered[rows], weights=weight)),
        rows=float(weight.sum() ** 2 / np.square(weight).sum()),
    )


def warn_of_bias(target: str, judged: Judgement, data: str, independent: float) -> bool:
    """Warn if the predicted mean of an amount or a count is off, which coverage hardly shows. Return whether it is."""
    (whole,) = groups_of(judged, 1)
    errors = (judged.truth - judged.predicted) * judged.weight / judged.weight.mean()
    chance = _SIGMAS * errors.std() / (len(errors) * independent) ** 0.5
    is_off = bool(abs(whole.predicted - whole.observed) > _TOLERATED_BIAS * abs(whole.observed) + chance)
    if is_off:
        console.warn(
            f'the mean predicted for "{target}" is {whole.predicted:.4g} on {data}, where {whole.observed:.4g} is '
            "observed. Trust the quantiles more than the mean, or add data."
        )
    return is_off


def warn_of_miscalibration(target: str, judged: Judgement, data: str, independent: float, advice: str) -> bool:
    """Warn if intervals or chances are off, overall or else in some fifth of the rows. Return whether they are."""
    is_binary = "brier" in judged.scores
    chance_faults = partial(_chance_faults, event="yes" if judged.confusion is None else "right")
    faults_in: Callable[..., list[str]] = chance_faults if is_binary else _coverage_faults
    faults = faults_in(dict(zip([""], groups_of(judged, 1), strict=False)), independent)
    if not faults:
        faults = faults_in(_fifths(judged, judged.predicted, "predictions"), independent)
    if not faults and judged.exposure is not None and np.ptp(judged.exposure):
        faults = _coverage_faults(_fifths(judged, judged.exposure, "exposures"), independent)
        advice = "The shape changes with the exposure. To let the model see that, add a copy of its column as an input."
    if faults:
        what = "chances" if is_binary else "90% intervals"
        console.warn(f'the {what} for "{target}" are off by more than chance on {data}: {"; ".join(faults)}. {advice}')
    return bool(faults)


def _fifths(judged: Judgement, keys: np.ndarray, name: str) -> dict[str, Group]:
    """Give the fifths of the rows in order of `keys`, each under the words that say where it lies."""
    places = [f" in the {ordinal} fifth of the {name}" for ordinal in _ORDINALS]
    return dict(zip(places, groups_of(judged, len(places), keys), strict=False))


def _coverage_faults(groups: dict[str, Group], independent: float) -> list[str]:
    return [
        f"coverage is {group.covered:.0%}{place}"
        for place, group in groups.items()
        if _is_off(group.covered, _NOMINAL, group.rows * independent)
    ]


def _chance_faults(groups: dict[str, Group], independent: float, event: str) -> list[str]:
    return [
        f"{group.observed:.0%} are {event}{place}, against a predicted {group.predicted:.0%}"
        for place, group in groups.items()
        if _is_off(group.observed, group.predicted, group.rows * independent)
    ]


def _is_off(share: float, expected: float, rows: float) -> bool:
    """Tell whether a share of so many rows is further from the expected one than chance and one row explain."""
    standard_error = (expected * (1 - expected) / rows) ** 0.5
    return abs(share - expected) > _TOLERATED_SHARE + _SIGMAS * standard_error + 1 / rows


def warn_if_beaten(target: str, judged: Judgement, baseline: Judgement, independent: float) -> None:
    """Warn if the baseline's CRPS is clearly lower than the model's, or else its RMSE far lower."""
    truth = judged.truth
    # Steps from one outcome to the next ignore the level of each series. Outcomes that never move have only a size.
    variation = np.median(np.abs(np.diff(truth, prepend=truth[0]))) or np.abs(truth).mean()
    chance = (len(truth) * independent) ** -0.5
    for score, ratio, advice in (
        ("crps", _TOLERATED_RATIO, "Try more optim.steps, another model, or more data."),
        ("rmse", _TOLERATED_RMSE_RATIO, "Some means are far off. Trust the quantiles more than the mean."),
    ):
        ours, theirs = (each.scores.get(score, np.inf) for each in (judged, baseline))  # left out if not finite
        if ours > theirs * (ratio + chance) + _ROUNDING * variation:
            console.warn(
                f'the baseline predicts "{target}" better than this model on the test data: its {score.upper()} is '
                f"{theirs:.4g} against {ours:.4g}. {advice}"
            )
            return


def warn_if_few(target: str, count: int, unit: str) -> None:
    """Warn if there is too little data for intervals and scores to mean much."""
    if count < _FEW:
        console.warn(
            f'there are only {count} {unit} to learn "{target}" from. With so few, the intervals are rough, and any '
            "scores are mostly chance."
        )

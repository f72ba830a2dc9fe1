"""Says when held-out outcomes show that a model should not be trusted. Each test allows for chance."""

from typing import NamedTuple

import numpy as np

from ogive.scoring.scores import Judgement
from ogive.system import console

_SIGMAS = 3.5
_TOLERATED = 0.02  # of coverage, beside chance
_FEW = 60  # rows
_ORDINALS = ("lowest", "second", "middle", "fourth", "highest")


class Group(NamedTuple):
    """Some rows' means."""

    predicted: float
    observed: float
    covered: float
    rows: float  # as many unweighted ones would be as precise


def groups_of(judged: Judgement, count: int) -> list[Group]:
    """Equal shares of the rows, in order of the predicted value. Ties are broken at random."""
    shuffled = np.random.default_rng(0).permutation(len(judged.predicted))
    found = []
    for rows in np.array_split(shuffled[np.argsort(judged.predicted[shuffled], kind="stable")], count):
        if (weight := judged.weight[rows]).sum() > 0:
            means = (
                float(np.average(part[rows], weights=weight))
                for part in (judged.predicted, judged.truth, judged.covered)
            )
            found.append(Group(*means, float(weight.sum() ** 2 / np.square(weight).sum())))  # type: ignore[call-arg]
    return found


def _is_off(found: float, wanted: float, rows: float) -> bool:
    return abs(found - wanted) > _TOLERATED + _SIGMAS * (wanted * (1 - wanted) / rows) ** 0.5 + 1 / rows


def warn_of_bias(target: str, judged: Judgement, data: str, independent: float) -> bool:
    """For amounts and counts, whose total an interval's coverage says little about. Returns whether it warned."""
    (whole,), errors = groups_of(judged, 1), (judged.truth - judged.predicted) * judged.weight / judged.weight.mean()
    chance = _SIGMAS * errors.std() / (len(errors) * independent) ** 0.5
    if is_off := abs(whole.predicted - whole.observed) > 0.1 * abs(whole.observed) + chance:
        console.warn(
            f'the mean predicted for "{target}" is {whole.predicted:.4g} on {data}, where {whole.observed:.4g} is '
            "observed. Trust the quantiles more than the mean, or add data."
        )
    return bool(is_off)


def warn_of_miscalibration(target: str, judged: Judgement, data: str, independent: float, advice: str) -> bool:
    """`independent` is the share of the rows that count as separate evidence. Returns whether it warned."""
    is_binary = "brier" in judged.scores
    places = ["", *(f" in the {ordinal} fifth of the predictions" for ordinal in _ORDINALS)]
    faults = []
    for place, group in zip(places, groups_of(judged, 1) + groups_of(judged, 5), strict=False):
        found, wanted = (group.observed, group.predicted) if is_binary else (group.covered, 0.9)
        if _is_off(found, wanted, group.rows * independent):
            faults.append(
                f"{found:.0%} are yes{place}, against a predicted {wanted:.0%}"
                if is_binary
                else f"coverage is {found:.0%}{place}"
            )
    if not faults and judged.exposure is not None and np.ptp(judged.exposure):
        advice = "The shape changes with the exposure. To let the model see that, add a copy of its column as an input."
        for ordinal, group in zip(_ORDINALS, groups_of(judged._replace(predicted=judged.exposure), 5), strict=False):
            if _is_off(group.covered, 0.9, group.rows * independent):
                faults.append(f"coverage is {group.covered:.0%} in the {ordinal} fifth of the exposures")
    if faults:
        what = "chances" if is_binary else "90% intervals"
        faults = faults[:1] if "fifth" not in faults[0] else faults
        console.warn(f'the {what} for "{target}" are off by more than chance on {data}: {"; ".join(faults)}. {advice}')
    return bool(faults)


def warn_if_beaten(target: str, judged: Judgement, baseline: Judgement, independent: float) -> None:
    ours, theirs = judged.scores["crps"], baseline.scores["crps"]
    if ours > theirs * (1.02 + (len(judged.truth) * independent) ** -0.5) + 1e-6 * np.abs(judged.truth).mean():
        console.warn(
            f'the baseline predicts "{target}" better than this model on the test data: its CRPS is {theirs:.4g} '
            f"against {ours:.4g}. Try more optim.steps, another model, or more data."
        )


def warn_if_few(target: str, count: int, unit: str) -> None:
    if count < _FEW:
        console.warn(
            f'there are only {count} {unit} to learn "{target}" from. With so few, the intervals are rough, and any '
            "scores are mostly chance."
        )

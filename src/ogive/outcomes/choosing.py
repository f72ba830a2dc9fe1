"""Which head a kind of outcome gets, and which class then reads it."""

from typing import Any

import torch
from torch import Tensor

from ogive.data import Prepared
from ogive.encoding import Codec
from ogive.heads import Bernstein, Discrete, Head, Point
from ogive.outcomes.base import Outcome
from ogive.outcomes.classes import ClassOutcome
from ogive.outcomes.discrete import BinaryOutcome, CountOutcome
from ogive.outcomes.monotone import MONOTONE
from ogive.outcomes.real import PositiveOutcome, RealOutcome, RoundedCountOutcome
from ogive.scoring import Baselines

_BY_QUANTILES: dict[str, type[Outcome]] = {
    "real": RealOutcome,
    "positive": PositiveOutcome,
    "count": RoundedCountOutcome,
    "binary": BinaryOutcome,
    "classes": ClassOutcome,
}
_BY_LIKELIHOOD = _BY_QUANTILES | {"count": CountOutcome}

_RARE_MEAN, _RARE_ZEROS = 20, 0.01  # counts with no higher a mean and no fewer zeros are better told by a likelihood
_LARGEST_MEDIAN = 10_000  # of counts whose likelihood float32 can hold
_WILD_TAIL = 12  # times the 90th percentile; a negative binomial does not reach as far once in 300 rows
_LEAST_DISPERSION = 0.9  # the variance over the mean; no Poisson or negative binomial goes below 1
# A quantile function leaps between two peaks. One of the usual degree blurs the leap, and on a log scale, the mean.
_DEGREE_FOR_PEAKS, _VALLEY, _FEWEST_FOR_PEAKS, _SAMPLE = 40, 4, 400, 20_000


def outcome_of(codec: Codec, head: Head) -> Outcome:
    """The class that reads what this head predicts of the codec's target."""
    kind = (_BY_LIKELIHOOD if isinstance(head, Discrete) else _BY_QUANTILES)[codec.transform.kind]
    return (MONOTONE[kind] if codec.spec.monotone else kind)(codec)


def better_head(usual: type[Head], data: Prepared) -> dict[str, Any] | None:
    """The config section of the head that the outcome asks for in place of the model's `usual` one, if any."""
    name = _better_kind(usual, data)
    if (name in ("bernstein", "anchored") or (not name and usual is Bernstein)) and _has_two_peaks(data):
        return {"name": name or "bernstein", "degree": _DEGREE_FOR_PEAKS}
    return {"name": name} if name else None


def _has_two_peaks(data: Prepared) -> bool:
    """Whether a table's amounts are far sparser somewhere than on both sides of there, on the network's scale."""
    if data.task.is_series or data.codec.transform.rules.is_whole or data.codec.transform.offset is None:
        return False
    batch: Any = data.source.gather(data.baseline_examples(_SAMPLE))
    amounts = batch.target[batch.marks[:, 0] > 0]
    if len(amounts) < _FEWEST_FOR_PEAKS:
        return False
    gaps = amounts.quantile(torch.linspace(0.025, 0.975, 20)).diff()
    densest_around = torch.maximum(gaps.cummin(0).values, gaps.flip(0).cummin(0).values.flip(0))
    return bool((gaps > _VALLEY * densest_around).any())


def _better_kind(usual: type[Head], data: Prepared) -> str | None:
    transform, bernstein = data.codec.transform, "anchored" if data.codec.spec.monotone else "bernstein"
    if transform.rules.is_labelled:
        return "multinomial" if transform.classes else "bernoulli"
    if transform.kind not in usual.outcomes or (transform.censored and usual is Point):
        return bernstein
    may_be_likelihood = transform.kind == "count" and not (transform.censored or issubclass(usual, Discrete))
    if may_be_likelihood and _suits_negative_binomial(data):
        return "negbin"
    return bernstein if data.codec.spec.monotone and usual is Bernstein else None


def _suits_negative_binomial(data: Prepared) -> bool:
    tensors = data.source.tensors
    counts, _, _ = tensors["marks"].flatten(0, -2).unbind(-1)
    if "weight" in tensors:
        counts = counts[tensors["weight"].flatten() > 0]
    is_rare = counts.mean() <= _RARE_MEAN and (counts == 0).float().mean() >= _RARE_ZEROS
    if not (is_rare or data.codec.transform.exposure) or _is_wild(counts[counts > 0].sort().values):
        return False
    return Baselines(data).dispersion() > _LEAST_DISPERSION


def _is_wild(rising: Tensor) -> bool:
    """Whether these counts above zero are too large, or have too long a tail."""
    if not len(rising):
        return False
    one_in_300, one_in_10 = rising[-1 - len(rising) // 300], rising[len(rising) * 9 // 10]
    return bool(one_in_300 > _WILD_TAIL * one_in_10 or rising.median() > _LARGEST_MEDIAN)

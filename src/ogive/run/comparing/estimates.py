"""Means over seeds, paired differences and ratios, each with its standard error."""

import math
import statistics
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

from ogive.run.comparing.runs import ComparedRun, grouped, same_test_rows, same_validation_rows

Runs = Sequence[ComparedRun]


class Estimate(NamedTuple):
    """A mean of `size` values. One value gives no error, and none gives no mean."""

    size: int
    mean: float | None
    error: float | None


def mean_of(values: Sequence[float]) -> Estimate:
    """Average independent values."""
    error = statistics.stdev(values) / math.sqrt(len(values)) if len(values) > 1 else None
    return Estimate(len(values), statistics.fmean(values) if values else None, error)


def mean_score(name: str, runs: Runs) -> Estimate:
    """Average a score over the runs that have it."""
    return _over_seeds({run: run.score(name) for run in runs if not math.isnan(run.score(name))})


def difference(name: str, runs: Runs, references: Runs) -> Estimate:
    """Average each run's score less that of its partner among the references."""
    pairs = _pairs(name, runs, references)
    return _over_seeds({run: run.score(name) - partner.score(name) for run, partner in pairs.items()})


def log_ratio(name: str, runs: Runs, references: Runs) -> float | None:
    """Average the logarithm of each run's score over its partner's. There is none unless all those are above 0."""
    pairs = _pairs(name, runs, references)
    if any(run.score(name) <= 0 for run in (*pairs, *pairs.values())):
        return None
    return _over_seeds({run: math.log(run.score(name) / partner.score(name)) for run, partner in pairs.items()}).mean


def _over_seeds(values: dict[ComparedRun, float]) -> Estimate:
    """Runs of one split share its luck. So if there are several splits, each counts once, with its runs' mean."""
    splits = grouped(values, same_test_rows)
    if len(splits) == 1:
        return mean_of(list(values.values()))
    split_means = [statistics.fmean(values[run] for run in split) for split in splits]
    return mean_of(split_means)._replace(size=len(values))


def _pairs(name: str, runs: Runs, references: Runs) -> dict[ComparedRun, ComparedRun]:
    """Give each run a partner of its own that was scored on the same rows, and if possible has the same seeds."""
    same_rows = same_validation_rows if name.startswith("val") else same_test_rows
    pairs: dict[ComparedRun, ComparedRun] = {}
    for run, partner in sorted(product(runs, references), key=lambda pair: pair[0].seeds != pair[1].seeds):
        are_free = run not in pairs and partner not in pairs.values()
        if are_free and not math.isnan(run.score(name) - partner.score(name)) and same_rows(run, partner):
            pairs[run] = partner
    return pairs

"""The summary under the runs of `ogive compare`: means over seeds, paired differences, and ratios over data sets."""

import math
from collections.abc import Sequence

from ogive.cli import printing
from ogive.core import listing
from ogive.run.comparing import ComparedRun, difference, is_copy, log_ratio, mean_of, mean_score
from ogive.system import console

_Variants = dict[str, list[ComparedRun]]  # one data set's runs, by the label of their settings
_NOT_VARIED = ("seed", "data.seed", "data.given", "logger")  # runs that differ only in these repeat one variant


def variants_of(data_sets: Sequence[list[ComparedRun]], keys: Sequence[str]) -> list[_Variants]:
    """Group each data set's runs by the `keys` that differ within a data set, other than the seeds."""
    varied = [key for key in keys if key not in _NOT_VARIED and not key.startswith("logger.")]
    varied = telling_keys(data_sets, varied)
    by_data_set = []
    for runs in data_sets:
        variants: _Variants = {}
        for run in runs:
            repeats = variants.setdefault(_label(run, varied) or "all", [])
            if any(is_copy(run, other) for other in repeats):
                console.warn(
                    f"{run.folder} has the settings, seed and rows of another run, and is left out of the means."
                )
            else:
                repeats.append(run)
        by_data_set.append(variants)
    return by_data_set


def telling_keys(groups: Sequence[Sequence[ComparedRun]], keys: Sequence[str]) -> list[str]:
    """Keep each key that tells apart runs of one group which the keys before it do not."""

    def count_labels(chosen: list[str]) -> int:
        return sum(len({_label(run, chosen) for run in group}) for group in groups)

    kept: list[str] = []
    for key in keys:
        if count_labels([*kept, key]) > count_labels(kept):
            kept.append(key)
    return kept


def _label(run: ComparedRun, keys: Sequence[str]) -> str:
    return " ".join(f"{key}={printing.setting(run.settings.get(key), exact=True)}" for key in keys)


def print_means(title: str, variants: _Variants, scores: Sequence[str]) -> None:
    """Print one data set's means, and each variant's difference from the first, which no score has chosen."""
    reference, *_ = variants
    rows = []
    for score in scores:
        for label, runs in variants.items():
            mean = mean_score(score, runs)
            paired = (None, None, None) if label == reference else difference(score, runs, variants[reference])
            if mean.size:
                rows.append([score, label, *mean, *paired])
    if rows:
        print(f"\nMeans{title} with standard errors, and differences from {reference} on the same rows:")
        printing.table(["score", "variant", "runs", "mean", "error", "pairs", "difference", "error"], rows)


def print_ratios(data_sets: Sequence[_Variants], scores: Sequence[str]) -> None:
    """Print each variant's ratio to the first, as a geometric mean over the data sets that give one for them all."""
    reference, *others = dict.fromkeys(label for variants in data_sets for label in variants)
    rows, incomplete = [], []
    for score in scores:
        by_data_set = [
            {label: log_ratio(score, variants.get(label, []), variants.get(reference, [])) for label in others}
            for variants in data_sets
        ]
        complete = [ratios for ratios in by_data_set if None not in ratios.values()]
        if len(complete) < len(data_sets):
            incomplete.append(score)
        for label in others:
            count, mean, error = mean_of([ratios[label] or 0.0 for ratios in complete])
            if mean is not None:
                ratio = math.exp(mean)
                rows.append([score, label, count, ratio, None if error is None else ratio * error])
    if rows:
        print(f"\nRatios to {reference}, as geometric means over the data sets, with standard errors:")
        printing.table(["score", "variant", "data sets", "ratio", "error"], rows)
    if incomplete:
        console.warn(f"the ratios of {listing(incomplete)} leave out data sets on which a variant has no pair.")

"""Reads the target with its exposure and censoring, checks them, and tells which kind of outcome it is."""

import json
import re
from contextlib import suppress
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from ogive.core import OgiveError
from ogive.encoding.classes import class_codes, class_names
from ogive.encoding.columns import numbers, refuse
from ogive.encoding.options import DataOptions
from ogive.encoding.outcome_rules import RULES, OutcomeName
from ogive.encoding.target import Observed, Transform, best_offset
from ogive.files import Table
from ogive.system import console, mapped

_YES = frozenset(["yes", "y", "true", "t", "1", "ja", "j", "oui", "si", "sí", "sì", "sim", "positive", "pos", "on"])
_NO = frozenset(["no", "n", "false", "f", "0", "nein", "nee", "non", "não", "none", "negative", "neg", "off"])
_BOOLEANS = ("false", "true")
_FEW_ZEROS = 0.005  # of the rows; fewer are no point mass
_TYPING_ERRORS = 0.02  # of the rows; so few negative counts beside an exposure are mistakes, and are refused
_LARGEST_COUNT = 1000  # of the median. Larger whole numbers are more often prices, and rounding them changes nothing


class Learner(NamedTuple):
    """What the chosen model and head can do with a target."""

    name: str = "the model"  # of whichever of them suits fewer kinds
    kinds: tuple[str, ...] = tuple(RULES)
    scaled: bool = True  # False for a head that gives quantiles in the target's own units
    pretrained: bool = False  # then it reads scaled windows, and makes use of a long history or a short one
    trains: bool = True


def inherited(transform: Transform, options: DataOptions) -> Transform:
    """That of the model which training starts from, unless the keys ask for another."""
    asked = {
        "outcome": options.outcome != "auto" and options.outcome,
        "exposure": options.exposure,
        "censored": options.censored,
    }
    saved = {"outcome": transform.kind, "exposure": transform.exposure, "censored": transform.censored}
    for key, value in asked.items():
        if value and value.lower() != (saved[key] or "").lower():
            raise OgiveError(
                f"the model of init= has data.{key}={saved[key] or 'null'}, which cannot change. Train a new one."
            )
    return transform


def infer(table: Table, target: str, options: DataOptions, learner: Learner, forecasts: bool = False) -> Transform:
    """The kind that is asked for; else the first that fits the values, of those that the learner suits."""
    exposure = options.exposure and table.require(options.exposure, "data.exposure")
    censored = options.censored and table.require(options.censored, "data.censored")
    outcome = "classes" if options.outcome == "auto" and _are_classes(table, target) else options.outcome
    labels, floor = _labels(table, target, outcome), 0.0
    kinds: list[OutcomeName] = ["binary"] if outcome == "auto" else [outcome]
    if outcome == "auto" and not labels:
        values = numbers(table, target)
        if censored and forecasts:  # the zeros of days out of stock say nothing of the kind
            values = np.where((values == 0) & (_censoring(table, censored) == 1), np.nan, values)
        kinds = _fitting(values[~np.isnan(values)], options, forecasts)
        if "real" not in learner.kinds and not set(kinds) & set(learner.kinds):
            kinds = [learner.kinds[0]]  # type: ignore[list-item]  # and `observe` shows the row that does not fit
    kind = next((kind for kind in kinds if kind in learner.kinds), None)
    if kind is None and outcome == "classes":
        raise OgiveError(
            f'column "{target}" holds classes, which {learner.name} cannot predict. Use a table model such as '
            "bernstein, with its usual head."
        )
    if kind is None:
        raise OgiveError(
            f'{learner.name} does not suit the {kinds[0]} outcome in column "{target}"; it suits '
            f"{', '.join(learner.kinds)}. Choose another, or set data.outcome."
        )
    rules = RULES[kind]
    if rules.is_labelled and (exposure or censored):
        key = "exposure" if exposure else "censored"
        what = "classes in" if kind == "classes" else "yes/no"
        raise OgiveError(f'data.{key} has no meaning for the {what} column "{target}". Leave it out.')
    if kind == "classes":
        return Transform(kind, classes=class_names(table, target))
    if rules.may_span_magnitudes and options.lower is not None and not exposure:
        floor = options.lower if options.lower < 0 or (numbers(table, target) == options.lower).any() else 0.0
    return Transform(kind, exposure, censored, labels, floor)


def _are_classes(table: Table, name: str) -> bool:
    """Whether a column holds three or more words. A few strays among numbers, or among yes and no, are mistakes."""
    if not is_in_words(table, name) or table.column(name).dtype.is_temporal():
        return False
    words = _words(table, name).drop_nulls()
    is_yes_or_no = words.is_in(_YES | _NO).sum() >= (1 - _TYPING_ERRORS) * len(words)
    return words.n_unique() > 2 and not is_yes_or_no and words.cast(pl.Float64, strict=False).count() < len(words) / 2


def _fitting(values: np.ndarray, options: DataOptions, forecasts: bool) -> list[OutcomeName]:
    """The kinds that these values could be, the most particular first."""
    if not len(values) or values.min() == values.max():
        return ["real"]
    are_durations = options.censored and not forecasts  # while the censored steps of a series are days out of stock
    floor, are_counts = options.lower or 0.0, _look_like_counts(values) and not are_durations
    if are_counts and options.exposure and np.mean(values < 0) < _TYPING_ERRORS:
        return ["count", "real"]
    if values.min() < floor or (floor < 0 and not (values == floor).any()):
        return ["real"]
    amounts = values[values > floor] - floor
    if amounts.min() == amounts.max() != 1:  # two values, which have no shape to learn
        return ["real"]
    has_zeros = len(values) - len(amounts) > max(1, _FEW_ZEROS * len(values))
    is_amount = options.censored or has_zeros or spans_magnitudes(amounts)
    is_count = are_counts and floor >= 0
    fits: dict[OutcomeName, object] = {
        "binary": is_count and values.max() == 1 and not options.censored,
        "count": is_count,
        "positive": is_amount,
    }
    return [*(kind for kind, fit in fits.items() if fit), "real"]


def _look_like_counts(values: np.ndarray) -> bool:
    """Counts that are often 0 are also often a single digit. Whole amounts of money are not."""
    above = np.r_[values[values > 0], values.max()]
    zeros_are_plausible = np.mean(values == 0) < 0.05 or np.quantile(above, 0.1) <= 9
    return bool((values == values.round()).all() and np.median(above) <= _LARGEST_COUNT and zeros_are_plausible)


def spans_magnitudes(amounts: np.ndarray) -> bool:
    """Whether they differ by a factor of ten, and look more normal on a log scale."""
    low, median, high = np.quantile(amounts, [0.01, 0.5, 0.99])
    return bool(high > 10 * low and best_offset(amounts) < median)


def _words(table: Table, name: str) -> pl.Series:
    return table.column(name, "text").str.to_lowercase().alias("word")


def is_in_words(table: Table, name: str) -> bool:
    """Whether a column holds words, or true and false, rather than numerals."""
    if table.stored_type(name).is_numeric():
        return False
    return not table.column(name).dtype.is_numeric() or _words(table, name).is_in(_BOOLEANS).any()


def word_for(table: Table, name: str, value: float, labels: tuple[str, str] | None) -> str:
    """Spell the `value` of `data.fill` as a yes/no column in words would. Its `labels` may not be known yet."""
    words = _words(table, name).drop_nulls()
    if not labels and words.n_unique() > 1:
        labels = _labels(table, name, "auto")
    if value not in (0, 1):
        raise OgiveError(f'column "{name}" is a yes/no target, so data.fill must be 0 or 1, not {value:g}.')
    return (labels or (_BOOLEANS if words.is_in(_BOOLEANS).all() else ("no", "yes")))[int(value)]


def _is_no(word: str) -> bool:
    return word in _NO or bool(re.match(r"no[tn]?[ _-]", word))


def _labels(table: Table, name: str, outcome: OutcomeName | Literal["auto"]) -> tuple[str, str] | None:
    """The two commonest values, as no and yes, if the target is a yes/no in other terms than 0 and 1."""
    if outcome not in ("auto", "binary"):
        return None
    try:
        values = numbers(table, name)
    except OgiveError as fault:
        words = _words(table, name).drop_nulls()
        if outcome == "auto" and words.n_unique() > 10:
            raise
        if outcome == "auto" and words.cast(pl.Float64, strict=False).count():
            cause, _, _ = str(fault).partition("; if the column holds categories")
            raise OgiveError(f"{cause.removesuffix('.')}; if these are classes, add data.outcome=classes.") from None
    else:
        if outcome == "auto" or np.isin([0, 1], values).all() or np.isin(values[~np.isnan(values)], [0, 1]).all():
            return None
        words = _words(table, name).drop_nulls()
    common = words.value_counts().sort("count", "word", descending=[True, False])["word"].to_list()
    no_and_yes = [next((word for word in common if word in meaning), None) for meaning in (_NO, _YES)]
    is_plain = all(no_and_yes) and common[0] in _NO | _YES
    levels: list[str] = sorted(filter(None, no_and_yes) if is_plain else common[:2])
    if len(levels) < 2:
        raise OgiveError(
            f'column "{name}" of {table.name} holds only "{levels[0]}". A yes/no target needs both levels.'
        )
    with suppress(ValueError):
        levels.sort(key=float)
    no, yes = sorted(levels, key=lambda level: (level in _YES) - _is_no(level))
    if yes not in _YES and not _is_no(no) and words.n_unique() == 2:
        console.warn(f'column "{name}": the prediction is the chance of "{yes}". For "{no}", take 1 minus it.')
    written = table.column(name, "text")
    return written[_words(table, name).index_of(no) or 0], written[_words(table, name).index_of(yes) or 0]


def _flags(table: Table, name: str, no: frozenset[str], yes: frozenset[str], rule: str) -> np.ndarray:
    """1, 0, or NaN where missing."""
    words = _words(table, name)
    flags = words.replace_strict(
        dict.fromkeys(no, 0.0) | dict.fromkeys(yes, 1.0), default=None, return_dtype=pl.Float64
    )
    if len(others := (flags.is_null() & words.is_not_null()).arg_true()):
        held = str(table.column(name, "text")[others[0]])[:60]
        count = f" ({len(others):,} such rows)" if len(others) > 1 else ""
        raise OgiveError(
            f'column "{name}" of {table.name} {rule}, but {table.where(others[0])} holds "{held}"{count}. Correct it, '
            f"or if it means missing, add data.na_values={json.dumps([held], ensure_ascii=False)}."
        )
    return flags.to_numpy()


def _censoring(table: Table, name: str) -> np.ndarray:
    return _flags(table, name, _NO, _YES, "must say true or false, for data.censored")


def observe(
    table: Table,
    target: str | None,
    transform: Transform,
    bounds: tuple[float | None, float | None],
    strict: bool = True,
) -> Observed:
    """With no `target`, only the exposure.

    Without `strict`, a value that does not suit the kind is only a warning, and the censoring may be left out.
    """
    values = np.full(table.height, np.nan) if target is None else _values(table, target, transform, bounds, strict)
    exposure = censored = None
    if transform.exposure:
        exposure = numbers(table, name := table.require(transform.exposure, "data.exposure"))
        bad = (exposure < 0) | (np.isnan(exposure) & (~np.isnan(values) | (target is None)))
        refuse(table, name, exposure, bad, "must hold exposures of 0 or more", "Correct it, or remove the row.")
        rule = f'cannot be 0 where "{target}" is not'
        refuse(table, name, exposure, (exposure == 0) & (np.abs(values) > 0), rule, "Correct one, or remove the row.")
        values = np.where(exposure == 0, np.nan, values)  # nothing could have happened, so the row says nothing
    if transform.censored and target and (strict or table.find(transform.censored)):
        name = table.require(transform.censored, "data.censored")
        censored = _censoring(table, name)
        is_unflagged = np.isnan(censored) & ~np.isnan(values)
        refuse(table, name, censored, is_unflagged & strict, "must be true or false", "Fill it in.")
        censored = np.where(np.isnan(values) | is_unflagged, 0.0, censored)
        if transform.rules.is_amount:  # nor does "at least nothing"
            values = np.where((censored == 1) & (values <= transform.floor), np.nan, values)
    return Observed(values, exposure, censored).map(mapped.kept)


def _values(
    table: Table, name: str, transform: Transform, bounds: tuple[float | None, float | None], strict: bool
) -> np.ndarray:
    if transform.classes:
        return class_codes(table, name, transform.classes)
    if transform.rules.is_labelled:
        no, yes = transform.labels or ("0", "1")
        noes, yeses = frozenset([no.lower()]), frozenset([yes.lower()])
        if noes <= _NO and yeses <= _YES:  # then any other spelling of them will do too
            noes, yeses = _NO, _YES
        if not (strict or transform.labels):
            yeses |= _counts_above_one(table, name)
        return _flags(table, name, noes, yeses, f'is a yes/no target of "{no}" and "{yes}"')
    values, (lower, upper) = numbers(table, name), bounds
    if lower is not None:
        refuse(table, name, values, values < lower, f"is below data.lower={lower:g}", "Correct it or the bound.")
    if upper is not None:
        refuse(table, name, values, values > upper, f"is above data.upper={upper:g}", "Correct it or the bound.")
    try:
        misfits, rule = transform.rules.misfits(values, transform.floor), transform.rules.requirement
        refuse(table, name, values, misfits, rule, "Correct it, or train with data.outcome=real.")
    except OgiveError as fault:
        if strict:
            raise
        console.warn(str(fault))
    return values


def _counts_above_one(table: Table, name: str) -> set[str]:
    """Find and warn of those in a history of zeros and ones, which training took for yes and no."""
    counts = {word for word in _words(table, name).drop_nulls().unique() if word.isdecimal() and int(word) > 1}
    if counts:
        console.warn(
            f'column "{name}" of {table.name} holds {max(counts, key=int)}, which is taken as 1, since the model '
            "forecasts the chance of yes. To forecast how many, train with data.outcome=count."
        )
    return counts

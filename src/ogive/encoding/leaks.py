"""Finds the input columns that give a table's target away, as one that was worked out from it does."""

import numpy as np

from ogive.encoding.encoder import Arrays
from ogive.encoding.table import TableCodec
from ogive.system import console

_SEARCHED, _SAMPLED = 200_000, 500  # rows; the first is enough to find some of a rare outcome
_PARTNERS = np.arange(1, 9)[:, None]  # each row of the shuffled sample is compared with the next eight
_CONCORDANCE = 0.99  # Somers' D; a column has this much if it is the target with a noise of 1.5%
_FEWEST_UNUSUAL = 10  # rows without the commonest value; fewer may line up by chance in one of many columns
_WIDE_GAP = 0.95  # the quantile of the gaps between neighbouring outcomes, beyond which one parts two clusters


def warn_of_leaks(codec: TableCodec, arrays: Arrays, outcomes: np.ndarray, rows: np.ndarray) -> None:
    """Name each column that alone all but settles the `outcomes` of the training `rows`. `arrays` has them encoded."""
    encoder = codec.encoder
    if len(encoder.columns) < 2:  # a curve is being fitted
        return
    rows = _sample(outcomes, rows)
    target, numeric, categorical = outcomes[rows], arrays["numeric"][rows], arrays["categorical"][rows]
    for column, place in zip(encoder.columns, encoder.layout, strict=True):
        if column.name == codec.time or not column.has_values:  # a split in time gives honest scores for any trend
            continue
        if place.array == "categorical":
            readings = [_outcome_of_level(categorical[:, place.start], target)]
        elif column.flags_blanks:
            blank = numeric[:, place.stop - 1]
            readings = [np.where(blank, np.nan, numeric[:, place.start]), blank]
        else:
            readings = [numeric[:, place.start]]
        if any(_gives_away(values, target) for values in readings):
            console.warn(
                f'column "{column.name}" gives the target "{codec.target}" away. That is fine if it is known before '
                "the outcome. If it comes from the outcome, or from the order of a sorted file, the scores will not "
                "hold for new rows: leave it out with data.drop."
            )


def _sample(outcomes: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Draw rows in random order, and those with the commonest outcome apart, so that they crowd no others out."""
    random = np.random.default_rng(0)
    rows = random.choice(rows, min(len(rows), _SEARCHED), replace=False)
    distinct, counts = np.unique(outcomes[rows], return_counts=True)
    is_usual = outcomes[rows] == distinct[counts.argmax()]
    return random.permutation(np.r_[rows[is_usual][:_SAMPLED], rows[~is_usual][:_SAMPLED]])


def _outcome_of_level(codes: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Give each row the outcome of the first row of its level. That row gets NaN, or every id would seem to leak."""
    _, first, level = np.unique(codes, return_index=True, return_inverse=True)
    values = target[first][level]
    values[first] = np.nan
    return values


def _gives_away(values: np.ndarray, target: np.ndarray) -> bool:
    """Tell whether the values that are not NaN put the target in order, or are a coarse copy of it."""
    is_known = ~np.isnan(values)
    values, target = values[is_known], target[is_known]
    if min(_count_unusual(values), _count_unusual(target)) < _FEWEST_UNUSUAL:
        return False
    partners = (np.arange(len(target)) + _PARTNERS) % len(target)
    value_signs, target_signs = np.sign(values[partners] - values), np.sign(target[partners] - target)
    concordance = abs((value_signs * target_signs).sum()) / np.count_nonzero(target_signs)
    return bool(concordance >= _CONCORDANCE) or _are_bands(values, target)


def _count_unusual(values: np.ndarray) -> int:
    return len(values) - int(np.unique(values, return_counts=True)[1].max(initial=0))


def _are_bands(values: np.ndarray, target: np.ndarray) -> bool:
    """Tell whether the values cut the target's range into bands, as rounding does. A large effect leaves gaps."""
    order = np.argsort(target, kind="stable")
    steps, gaps = np.diff(values[order]), np.diff(target[order])
    gaps_inside = gaps[(steps == 0) & (gaps > 0)]
    if steps.min() < 0 < steps.max() or not len(gaps_inside):
        return False
    return bool(gaps[steps != 0].min() <= np.quantile(gaps_inside, _WIDE_GAP))

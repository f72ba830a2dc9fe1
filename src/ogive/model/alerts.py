"""Finds the series, or a table's groups, whose outcomes are further from their predictions than chance allows.

Under a right prediction, an outcome's level as a normal score has mean 0 and variance 1. Both are tested over every
stretch of 1, 2, 4, ... origins, since a fault of a fortnight would be lost in the mean of a season.
"""

from dataclasses import replace
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
import polars as pl

from ogive.model.scored_rows import ScoredRows, normal_scores
from ogive.runtime import Columns, beside

_FALSE_ALARMS = 0.02  # the chance of any alert from a sound model, however many series and stretches there are
_FARTHEST = 4.0  # a normal score; one outlier must not make an alert
# No model is exact for every series. So much bias, in standard deviations, and so much more variance are not faults.
_TOLERATED_BIAS, _TOLERATED_VARIANCE = 0.25, 1.15
_FAULTS = ("predicted too low", "predicted too high", "intervals too narrow")
# Sales that leap and later fall back miss on both sides, as if the spread had grown. The leap is what to report.
_BY_SHIFTS = 0.8  # if whole forecasts' shifts make up this share of the squares, the spread is not to blame
_LATE_DISCOUNT = 0.1  # so that of two like faults, the earlier is named
_MOST_CLASSES = 20  # the commonest, which are tested
_MOST_CELLS = 4_000_000  # series times origins that are tested together


class _Worst(NamedTuple):
    """The least likely stretch of each group."""

    surprise: np.ndarray  # as a normal score
    fault: np.ndarray  # its place in `_FAULTS`
    first: np.ndarray  # its first origin, and the one after its last
    stop: np.ndarray


def alerts_of(rows: ScoredRows) -> pl.DataFrame:
    """Give a row for each group at fault, the clearest first: its id, the fault, and the means where it shows."""
    rows = _class_by_class(rows) if rows.codec.transform.classes else rows
    frame = rows.frame.with_row_index("row").filter(pl.col("weight") > 0)
    if "step" in frame:  # an outcome counts once, by its latest forecast
        frame = frame.sort("step").unique(["series", "stamp"], keep="first").sort("row")
    else:
        frame = frame.with_columns(origin=0)
    stretches = max(2 * frame["origin"].n_unique() - 1, 1)
    groups = sum(ids.n_unique() if ids.width else 1 for ids in rows.groups)
    tests = len(_FAULTS) * stretches * groups
    threshold = NormalDist().inv_cdf(1 - _FALSE_ALARMS / tests)
    alerts = [
        _of_groups(frame, ids[frame["row"]] if ids.width else ids, rows.correlation, threshold) for ids in rows.groups
    ]
    if not all(each.is_empty() for each in alerts[:-1]):
        alerts.pop()  # a table's last grouping is all of its rows, which says less than any other
    whole = pl.concat(alerts, how="diagonal_relaxed").sort("surprise", descending=True)
    findings = alerts[0].columns[rows.groups[0].width - bool(rows.codec.transform.classes) :]
    return whole.select(*(name for name in whole.columns if name not in findings), *findings).drop("surprise")


def _class_by_class(rows: ScoredRows) -> ScoredRows:
    """Restate the rows once for each class, as a yes or no. The class joins each group's id."""
    classes, truth = rows.codec.transform.classes, rows["class_code"]
    chance_columns = Columns(()).of(rows.codec).names[-len(classes) :]
    codes = np.argsort(-np.bincount(truth, minlength=len(classes)), kind="stable")[:_MOST_CLASSES]
    is_yes = (codes[:, None] == truth).ravel()
    chance = np.concatenate([rows[chance_columns[code]] for code in codes]).clip(0, 1)
    scores = normal_scores(np.where(is_yes, 1 - chance, 0), np.where(is_yes, 1, 1 - chance))
    columns = {"truth": 1.0 * is_yes, "predicted": chance, "weight": np.tile(rows["weight"], len(codes))}
    is_covered = np.abs(scores) < NormalDist().inv_cdf(0.95)
    frame = pl.DataFrame(columns | {"normal_score": scores, "coverage90": 1.0 * is_covered})
    labels = pl.DataFrame({"class": classes})[codes.repeat(len(truth))]
    groups = [beside(pl.concat([ids] * len(codes)) if ids.width else None, labels) for ids in rows.groups]
    return replace(rows, frame=frame, groups=groups)


def _of_groups(frame: pl.DataFrame, ids: pl.DataFrame, correlation: np.ndarray, threshold: float) -> pl.DataFrame:
    numbered = pl.DataFrame({str(place): column for place, column in enumerate(ids)} or {"all": [0] * frame.height})
    group = numbered.select(pl.struct(pl.all()).rank("dense").cast(pl.Int64) - 1).to_series().to_numpy()
    origin = frame["origin"].rank("dense").to_numpy().astype(np.int64) - 1
    scores, origins = frame["normal_score"].to_numpy().clip(-_FARTHEST, _FARTHEST), origin.max() + 1
    parts, at_once = [], max(_MOST_CELLS // origins, 1)
    for start in range(0, group.max() + 1, at_once):
        some = (group >= start) & (group < start + at_once)
        parts.append(_worst_stretches(group[some] - start, origin[some], scores[some], origins, correlation))
    worst = _Worst(*map(np.concatenate, zip(*parts, strict=True)))

    is_shown = (worst.surprise[group] > threshold) & (origin >= worst.first[group]) & (origin < worst.stop[group])
    shown = frame.with_columns(group=group, place=np.arange(frame.height)).filter(is_shown)
    times = {"from": pl.min("stamp"), "to": pl.max("stamp")} if "stamp" in frame else {}
    means = {"observed": pl.mean("truth"), "predicted": pl.mean("predicted"), "coverage90": pl.mean("coverage90")}
    found = shown.group_by("group").agg(pl.first("place"), **times, rows=pl.len().cast(pl.Int64), **means).sort("group")
    at_fault = found["group"].to_numpy()
    findings = found.drop("group", "place").insert_column(0, pl.Series("fault", _FAULTS).gather(worst.fault[at_fault]))
    return beside(ids[found["place"]] if ids.width else None, findings.with_columns(surprise=worst.surprise[at_fault]))


def _worst_stretches(
    group: np.ndarray, origin: np.ndarray, scores: np.ndarray, origins: int, correlation: np.ndarray
) -> _Worst:
    groups = group.max() + 1
    count, total, squares = (
        np.bincount(group * origins + origin, scores**power, groups * origins) for power in range(3)
    )
    # The steps of one forecast share their luck, which adds to the variances of their sum and of their squares' sum.
    steps = count.astype(np.int64).clip(1, len(correlation))
    of_total, of_squares = (
        count / steps * (correlation**power).cumsum(0).cumsum(1).diagonal()[steps - 1] for power in (1, 2)
    )
    shifts = total**2 / count.clip(1) * (of_total < _BY_SHIFTS * count**2)  # unless the steps always move as one
    by_origin = np.reshape([count, total, squares, of_total, of_squares, shifts], (6, groups, origins))
    running = np.pad(by_origin.cumsum(-1), ((0, 0), (0, 0), (1, 0)))

    worst = _Worst(np.full(groups, -np.inf), *np.zeros((3, groups), np.int64))
    most_surprise = worst.surprise
    for length in sorted({origins, *2 ** np.arange(int(np.log2(origins)) + 1)}):
        count, total, squares, of_total, of_squares, shifts = running[..., length:] - running[..., :-length]
        surprises = _surprises(count, total, squares, of_total, of_squares)
        most_surprise = np.maximum(most_surprise, surprises.max((1, 2)))
        surprises[shifts > _BY_SHIFTS * squares, _FAULTS.index("intervals too narrow")] = 0
        lateness = np.arange(surprises.shape[1])[:, None] / origins
        claims = (surprises * (1 - _LATE_DISCOUNT * lateness)).reshape(groups, -1)
        first, fault = np.divmod(claims.argmax(1), len(_FAULTS))
        is_worse = claims.max(1) > worst.surprise
        candidate = claims.max(1), fault, first, first + length
        worst = _Worst(*(np.where(is_worse, new, old) for new, old in zip(candidate, worst, strict=True)))
    return worst._replace(surprise=most_surprise)


def _surprises(
    count: np.ndarray, total: np.ndarray, squares: np.ndarray, of_total: np.ndarray, of_squares: np.ndarray
) -> np.ndarray:
    """Give a normal score [..., faults] for each fault. The spread's is a chi-square's, by Wilson and Hilferty."""
    count, of_total, of_squares = count.clip(1), of_total.clip(1e-3), of_squares.clip(1)
    low, high = ((side * total - _TOLERATED_BIAS * count) / (_TOLERATED_VARIANCE * of_total) ** 0.5 for side in (1, -1))
    variance = 2 * of_squares / (9 * count**2)
    narrow = ((squares / count / _TOLERATED_VARIANCE) ** (1 / 3) - 1 + variance) / variance**0.5
    # Scores that are large mostly because they lie to one side show a bias, and are called so.
    is_one_sided = (total / count) ** 2 > (squares / count - 1).clip(0) / 2
    low, high = (
        np.where(is_one_sided & (side * total > 0), np.maximum(x, narrow), x) for side, x in ((1, low), (-1, high))
    )
    return np.stack([low, high, narrow], -1)

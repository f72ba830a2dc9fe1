"""Which windows training may draw, and how often."""

import numpy as np
import torch
from torch import Tensor

from ogive.core import Spec
from ogive.data.series.splits import Cuts, Fold, Pool
from ogive.encoding import History, overlapping_windows, stages

_HELD_OUT_STEPS = 20_000  # targets in each fold; enough to stop training and to calibrate each step ahead
_RECENT = 0.3  # the odds of a window fall by a factor of e over this share of all windows
_OLDEST = 0.2
_FEWEST_ORIGINS = 10  # in each fold, before series are left out
_GOLDEN = (5**0.5 - 1) / 2  # its multiples spread evenly, and keep to no cycle


def anchors(history: History, spec: Spec, begins: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """The positions of the windows that have something to see, and a target within each series' stretch."""
    panel, positions = history.panel, np.arange(history.panel.size)
    judged = np.zeros(panel.size + 1, np.int64)
    judged[history.between(begins, ends) + 1] = 1
    judged, end = judged.cumsum(), ends[panel.owner]
    first, stop = (1 + spec.gap, 1 + spec.gap + spec.horizon) if spec.horizon else (0, spec.lookback)
    usable = judged[np.minimum(positions + stop, end)] > judged[np.minimum(positions + first, end)]
    if spec.horizon:
        latest = np.maximum.accumulate(np.where(history.observed, positions, 0))
        usable &= (latest >= panel.starts[panel.owner]) & (latest > positions - spec.lookback)
    else:
        usable &= (positions + spec.lookback <= end) | (positions == panel.starts[panel.owner])
    return np.flatnonzero(usable[1:]) + 1


def pool(history: History, spec: Spec, cuts: Cuts, fold: int | None) -> Pool:
    """The windows that a fold may learn from, or with no fold, all before the test. Recent ones are drawn more."""
    panel, starts = history.panel, history.panel.starts[:-1]
    stretches = {stages.REFIT: (starts, cuts.tested)}
    if fold is not None:
        _, before, after = stages.of_fold(fold)
        stretches = {before: (starts, cuts.edges[fold + 1]), after: (cuts.edges[fold], cuts.tested)}
    index = np.concatenate([stages.index_of(anchors(history, spec, *ends), stage) for stage, ends in stretches.items()])
    chosen, odds = stages.anchor_of(index), np.ones(len(index))
    if spec.horizon and len(chosen):
        age = cuts.tested[panel.owner[chosen]] - chosen
        rank = np.searchsorted(np.sort(age), age) / len(age)
        seen = chosen + 1 - history.extent[0][panel.owner[chosen]]
        odds = (_OLDEST + np.exp(-rank / _RECENT)) * np.minimum(seen / spec.lookback, 1) ** 0.5
    return Pool.of(index, odds)


def held_out(history: History, spec: Spec, cuts: Cuts, fold: int) -> Tensor:
    """Windows spread over a fold's validation stretch, each with its origin at or after the stretch's start."""
    panel, begins, ends = history.panel, cuts.edges[fold + 1], cuts.edges[fold]
    if spec.horizon:
        chosen = _within(history, spec, begins, ends)
    else:
        positions = history.between(begins, ends)
        chosen = overlapping_windows(positions, panel.starts[panel.owner[positions]], spec.lookback)[0]
    most = min(max(_HELD_OUT_STEPS // (spec.horizon or spec.lookback), 128), 4096)
    if len(chosen) > most:
        jitter = np.random.default_rng(fold).random(most)  # evenly spaced origins could all fall on one hour of the day
        chosen = np.unique(chosen[((np.arange(most) + jitter) * len(chosen) / most).astype(np.int64)])
    return torch.from_numpy(stages.index_of(chosen, stages.of_fold(fold)[0]))


def _within(history: History, spec: Spec, begins: np.ndarray, ends: np.ndarray) -> np.ndarray:
    chosen = anchors(history, spec, begins, ends)
    return chosen[chosen + 1 + spec.gap >= begins[history.panel.owner[chosen]]]


def side_by_side(
    history: History, spec: Spec, cuts: Cuts, fold: int | None, most: int, timed: bool
) -> tuple[Tensor, np.ndarray, np.ndarray]:
    """Held-out windows of neighbouring series at some origins. A hash picks those, so every target gets the same.

    With no `fold` nothing is trained, so all but the first third of each series will do.
    """
    panel, first = history.panel, history.extent[0]
    if fold is None:
        stage, chosen = stages.REFIT, _within(history, spec, first + (cuts.tested - first + 2) // 3, cuts.tested)
    else:
        stage, chosen = stages.of_fold(fold)[0], _within(history, spec, cuts.edges[fold + 1], cuts.edges[fold])
    series = panel.owner[chosen].astype(np.int64)
    origin = panel.ticks(chosen) // panel.frequency.stride if timed else chosen - history.extent[1][series]
    if len(chosen) > most:
        luck, times = origin * _GOLDEN % 1, len(np.unique(origin))
        share = max(most / len(chosen), min(_FEWEST_ORIGINS / times, 1))
        is_kept = (luck < share) & ((series / panel.count + 997 * luck) % 1 <= most / len(chosen) / share)
        chosen, series, origin = chosen[is_kept], series[is_kept], origin[is_kept]
    return torch.from_numpy(stages.index_of(chosen, stage)), series, origin


def further_folds(history: History, spec: Spec, cuts: Cuts, first: Fold, count: int) -> list[Fold]:
    """Up to `count` folds that hold out earlier stretches than `first`, and about as many windows."""
    numbers = range(1, min(count, len(cuts.earlier)) + 1)
    folds = [Fold(pool(history, spec, cuts, fold), held_out(history, spec, cuts, fold)) for fold in numbers]
    return [fold for fold in folds if len(fold.training.index) and 2 * len(fold.held_out) > len(first.held_out)]


def batch_size(spec: Spec) -> int:
    """About a thousand targets in each step."""
    return int(2 ** np.clip(round(np.log2(768 / (spec.horizon or spec.lookback))), 4, 7))

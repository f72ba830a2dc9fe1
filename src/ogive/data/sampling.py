"""Which windows each fold may learn from, and which it is judged on."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ogive.data.series.sampler import FoldWindows, Pool
from ogive.data.series.splits import Cuts
from ogive.data.tasks import SeriesTask
from ogive.encoding import History, stages

_HELD_OUT_STEPS = 20_000  # targets in each fold; enough to stop training and to calibrate each step ahead
_FEWEST_HELD_OUT, _MOST_HELD_OUT = 128, 4096  # windows: long ones still need some variety, and short ones cost time
_FEWEST_ORIGINS = 10  # in each fold, before series are left out
_GOLDEN = (5**0.5 - 1) / 2  # its multiples spread evenly, and keep to no cycle
_SCRAMBLE = 997  # a large factor, so that origins that are kept together get unrelated series
_TARGETS_PER_BATCH = 768  # enough for a steady gradient
_SMALLEST_BATCH, _LARGEST_BATCH = 16, 128  # windows


class SharedOrigins(NamedTuple):
    """Windows of several series at the same origins, which show how the series' errors go together."""

    windows: Tensor  # their index
    series: np.ndarray
    origins: np.ndarray  # in steps, on a scale that all series share


def pool(history: History, task: SeriesTask, cuts: Cuts, fold: int | None) -> Pool:
    """Give the windows that a fold may learn from, or with no fold, all those before the test."""
    starts = history.panel.starts[:-1]
    if fold is None:
        stretches = {stages.REFIT: (starts, cuts.tested)}
    else:
        _, before, after = stages.of_fold(fold)
        begins, ends = cuts.held_out_by(fold)
        stretches = {before: (starts, begins), after: (ends, cuts.tested)}
    by_stage = [stages.index_of(task.anchors(history, *stretch), stage) for stage, stretch in stretches.items()]
    index = np.concatenate(by_stage)
    return Pool.of(index, task.odds(history, stages.anchor_of(index), cuts.tested))


def held_out(history: History, task: SeriesTask, cuts: Cuts, fold: int) -> Tensor:
    """Give windows that are spread over a fold's validation stretch."""
    anchors = task.held_out_anchors(history, *cuts.held_out_by(fold))
    most = min(max(_HELD_OUT_STEPS // task.outputs, _FEWEST_HELD_OUT), _MOST_HELD_OUT)
    if len(anchors) > most:
        jitter = np.random.default_rng(fold).random(most)  # evenly spaced origins could all fall on one hour of the day
        places = (np.arange(most) + jitter) * len(anchors) / most
        anchors = np.unique(anchors[places.astype(np.int64)])
    stage, _, _ = stages.of_fold(fold)
    return torch.from_numpy(stages.index_of(anchors, stage))


def further_folds(history: History, task: SeriesTask, cuts: Cuts, first: FoldWindows, count: int) -> list[FoldWindows]:
    """Give up to `count` folds that hold out earlier stretches than `first`, and over half as many windows."""
    numbers = range(1, min(count, len(cuts.earlier)) + 1)
    folds = [FoldWindows(pool(history, task, cuts, fold), held_out(history, task, cuts, fold)) for fold in numbers]
    return [fold for fold in folds if len(fold.training.index) and 2 * len(fold.held_out) > len(first.held_out)]


def side_by_side(
    history: History, task: SeriesTask, cuts: Cuts, fold: int | None, most: int, timed: bool
) -> SharedOrigins:
    """Give about `most` held-out windows, of neighbouring series at some origins.

    With no `fold` nothing is trained, so all but the first third of each series will do.
    """
    panel, (first, end) = history.panel, history.extent
    if fold is None:
        stage, begins, ends = stages.REFIT, first + (cuts.tested - first + 2) // 3, cuts.tested
    else:
        (stage, _, _), (begins, ends) = stages.of_fold(fold), cuts.held_out_by(fold)
    anchors = task.held_out_anchors(history, begins, ends)
    series = panel.owner[anchors].astype(np.int64)
    origins = panel.ticks(anchors) // panel.frequency.stride if timed else anchors - end[series]
    if len(anchors) > most:
        is_kept = _thinned_by_origin(series / panel.count, origins, most / len(anchors))
        anchors, series, origins = anchors[is_kept], series[is_kept], origins[is_kept]
    return SharedOrigins(torch.from_numpy(stages.index_of(anchors, stage)), series, origins)


def _thinned_by_origin(series_places: np.ndarray, origins: np.ndarray, share: float) -> np.ndarray:
    """Mark about that `share` of the windows: whole origins if there are enough, else a run of series at each.

    `series_places` lie between 0 and 1. The choice is a hash of the origin, so every target of a model gets the same.
    """
    luck = origins * _GOLDEN % 1
    origin_share = max(share, min(_FEWEST_ORIGINS / len(np.unique(origins)), 1))
    is_in_run = (series_places + _SCRAMBLE * luck) % 1 <= share / origin_share
    return (luck < origin_share) & is_in_run


def batch_size(task: SeriesTask) -> int:
    """Give the default number of windows in a batch, which is a power of two."""
    nearest_power = 2.0 ** round(np.log2(_TARGETS_PER_BATCH / task.outputs))
    return int(np.clip(nearest_power, _SMALLEST_BATCH, _LARGEST_BATCH))

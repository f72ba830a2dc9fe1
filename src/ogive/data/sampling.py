"""Which windows training may draw, and how often."""

import numpy as np
import torch
from torch import Tensor

from ogive.data.series.splits import Cuts, Fold, Pool
from ogive.data.tasks import SeriesTask
from ogive.encoding import History, stages

_HELD_OUT_STEPS = 20_000  # targets in each fold; enough to stop training and to calibrate each step ahead
_FEWEST_ORIGINS = 10  # in each fold, before series are left out
_GOLDEN = (5**0.5 - 1) / 2  # its multiples spread evenly, and keep to no cycle


def pool(history: History, task: SeriesTask, cuts: Cuts, fold: int | None) -> Pool:
    """The windows that a fold may learn from, or with no fold, all before the test. Recent ones are drawn more."""
    starts = history.panel.starts[:-1]
    stretches = {stages.REFIT: (starts, cuts.tested)}
    if fold is not None:
        _, before, after = stages.of_fold(fold)
        stretches = {before: (starts, cuts.edges[fold + 1]), after: (cuts.edges[fold], cuts.tested)}
    index = np.concatenate([stages.index_of(task.anchors(history, *ends), stage) for stage, ends in stretches.items()])
    return Pool.of(index, task.odds(history, stages.anchor_of(index), cuts.tested))


def held_out(history: History, task: SeriesTask, cuts: Cuts, fold: int) -> Tensor:
    """Windows spread over a fold's validation stretch, each with its origin at or after the stretch's start."""
    chosen = task.held_out_anchors(history, cuts.edges[fold + 1], cuts.edges[fold])
    most = min(max(_HELD_OUT_STEPS // task.outputs, 128), 4096)
    if len(chosen) > most:
        jitter = np.random.default_rng(fold).random(most)  # evenly spaced origins could all fall on one hour of the day
        chosen = np.unique(chosen[((np.arange(most) + jitter) * len(chosen) / most).astype(np.int64)])
    return torch.from_numpy(stages.index_of(chosen, stages.of_fold(fold)[0]))


def side_by_side(
    history: History, task: SeriesTask, cuts: Cuts, fold: int | None, most: int, timed: bool
) -> tuple[Tensor, np.ndarray, np.ndarray]:
    """Held-out windows of neighbouring series at some origins. A hash picks those, so every target gets the same.

    With no `fold` nothing is trained, so all but the first third of each series will do.
    """
    panel, first = history.panel, history.extent[0]
    if fold is None:
        stage, chosen = (
            stages.REFIT,
            task.held_out_anchors(history, first + (cuts.tested - first + 2) // 3, cuts.tested),
        )
    else:
        stage, chosen = stages.of_fold(fold)[0], task.held_out_anchors(history, cuts.edges[fold + 1], cuts.edges[fold])
    series = panel.owner[chosen].astype(np.int64)
    origin = panel.ticks(chosen) // panel.frequency.stride if timed else chosen - history.extent[1][series]
    if len(chosen) > most:
        luck, times = origin * _GOLDEN % 1, len(np.unique(origin))
        share = max(most / len(chosen), min(_FEWEST_ORIGINS / times, 1))
        is_kept = (luck < share) & ((series / panel.count + 997 * luck) % 1 <= most / len(chosen) / share)
        chosen, series, origin = chosen[is_kept], series[is_kept], origin[is_kept]
    return torch.from_numpy(stages.index_of(chosen, stage)), series, origin


def further_folds(history: History, task: SeriesTask, cuts: Cuts, first: Fold, count: int) -> list[Fold]:
    """Up to `count` folds that hold out earlier stretches than `first`, and about as many windows."""
    numbers = range(1, min(count, len(cuts.earlier)) + 1)
    folds = [Fold(pool(history, task, cuts, fold), held_out(history, task, cuts, fold)) for fold in numbers]
    return [fold for fold in folds if len(fold.training.index) and 2 * len(fold.held_out) > len(first.held_out)]


def batch_size(task: SeriesTask) -> int:
    """About a thousand targets in each step."""
    return int(2 ** np.clip(round(np.log2(768 / task.outputs)), 4, 7))

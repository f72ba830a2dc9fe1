"""Which windows each fold may learn from, which it is judged on, and the order in which members see them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ogive.data.series.splits import Cuts
from ogive.data.source import Sampler
from ogive.data.splits import generator
from ogive.data.tasks import SeriesTask
from ogive.encoding import History, stages

_HELD_OUT_STEPS = 20_000  # targets in each fold; enough to stop training and to calibrate each step ahead
_FEWEST_HELD_OUT, _MOST_HELD_OUT = 128, 4096  # windows: long ones still need some variety, and short ones cost time
_FEWEST_ORIGINS = 10  # in each fold, before series are left out
_GOLDEN = (5**0.5 - 1) / 2  # its multiples spread evenly, and keep to no cycle
_SCRAMBLE = 997  # a large factor, so that origins that are kept together get unrelated series
_TARGETS_PER_BATCH = 768  # enough for a steady gradient
_SMALLEST_BATCH, _LARGEST_BATCH = 16, 128  # windows
_LONGEST_EPOCH = 250  # steps; windows overlap, so a pass over all of them would repeat itself


@dataclass(frozen=True)
class Pool:
    """Windows to draw from, with replacement."""

    index: Tensor
    cumulative: Tensor  # the running total of their chances, ending at 1

    @classmethod
    def of(cls, index: np.ndarray, odds: np.ndarray) -> "Pool":
        total = np.cumsum(odds)
        return cls(torch.from_numpy(index), torch.from_numpy(total / total[-1:]))

    def at(self, draws: Tensor) -> Tensor:
        """Give the window that each uniform draw picks."""
        return self.index[torch.searchsorted(self.cumulative, draws).clamp_(max=len(self.index) - 1)]


class FoldWindows(NamedTuple):
    """The windows that one fold learns from, and those that it is judged on."""

    training: Pool
    held_out: Tensor


class WindowSampler(Sampler):
    """An epoch is a fixed number of windows. Members take the folds in turn, and each draws windows of its own."""

    def __init__(
        self, folds: Sequence[FoldWindows], everything: Pool, members: int, batch_size: int, seed: int, refit: float
    ) -> None:
        self.members, self.batch_size, self.refit = members, batch_size, refit
        self.steps_per_epoch = min(math.ceil(len(folds[0].training.index) / batch_size), _LONGEST_EPOCH)
        member_folds = [folds[member % len(folds)] for member in range(members)]
        fewest = min(len(fold.held_out) for fold in member_folds)
        self.held_out = torch.stack([_spread(fold.held_out, fewest) for fold in member_folds])
        self._training = [fold.training for fold in member_folds]
        self._everything, self._seed = everything, seed
        self._drawn_for: tuple[int, bool, torch.device] | None = None
        self._drawn = torch.empty(0)

    def batches(self, epoch: int, start: int, stop: int, *, everything: bool, device: torch.device) -> Tensor:
        if self._drawn_for != (epoch, everything, device):
            self._drawn = self._epoch(epoch, everything).to(device)
            self._drawn_for = epoch, everything, device
        return self._drawn[start:stop]

    def _epoch(self, epoch: int, everything: bool) -> Tensor:
        """Draw an epoch's windows [steps, M, B]."""
        pools = [self._everything] * self.members if everything else self._training
        shape = self.members, self.steps_per_epoch, self.batch_size
        draws = torch.rand(shape, dtype=torch.float64, generator=generator(self._seed, epoch))
        return torch.stack([pool.at(member_draws) for pool, member_draws in zip(pools, draws, strict=True)], 1)


def _spread(index: Tensor, count: int) -> Tensor:
    """Take `count` of the windows, evenly spaced."""
    return index[torch.arange(count) * len(index) // max(count, 1)]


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

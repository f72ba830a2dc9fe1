"""Where each series is cut into training, validation and test stretches, and which windows are drawn from them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ogive.core import OgiveError
from ogive.data.source import Sampler
from ogive.data.splits import generator
from ogive.encoding import History, stages

_LONGEST_EPOCH = 250  # steps
_SHARE = 0.1
_NEVER_HELD = 0.3  # the first share of the targets, where forecasts would have too little history to be typical


@dataclass(frozen=True)
class Cuts:
    """[series] the positions at which validation begins, at which the test begins, and at which it ends."""

    held: np.ndarray
    tested: np.ndarray
    end: np.ndarray
    earlier: tuple[np.ndarray, ...] = ()  # where further validation stretches begin; each ends at the one before
    whole_series: bool = False  # whether each series lies on one side of every split

    @property
    def edges(self) -> list[np.ndarray]:
        return [self.tested, self.held, *self.earlier]


class CutRequest(NamedTuple):
    """How a run wants its series split."""

    timed: bool  # whether there is a time column
    val: float | None  # the share of the targets; None for the default
    test: float | None
    seed: int
    fold: tuple[int, int] | None  # which of how many backtest folds to test on


def in_time(history: History, request: CutRequest, ahead: int) -> Cuts:
    """One moment cuts every series. Series that have no time column are taken to end together.

    A default stretch is at least one forecast long, if there is room. Backtest folds are consecutive default test
    stretches at the end, shortened if they would take more than half of the data.
    """
    timed, val, test, _, fold = request
    panel, (_, end) = history.panel, history.extent
    stride, positions = panel.frequency.stride, np.flatnonzero(history.counted)
    lateness = np.zeros(panel.count, np.int64) if timed else end - panel.starts[:-1]
    clock = np.sort(panel.ticks(positions) - lateness[panel.owner[positions]])

    def before(last: int, share: float | None) -> int:
        """The last tick that remains when that share of the targets up to `last` is taken away."""
        count = int(np.searchsorted(clock, last, side="right"))
        if share == 0 or count < 2:
            return last
        tick = int(clock[max(count - max(round((share or _SHARE) * count), 1) - 1, 0)])
        if share is None:
            tick = max(min(tick, int(clock[count - 1]) - ahead * stride), int(clock[2 * count // 3 - 1]))
        return min(tick, int(clock[count - 1]) - 1)

    last = int(clock[-1])
    tested = before(last, test)
    if fold:
        number, folds = fold
        length = min(last - before(last, test or None), (last - int(clock[(len(clock) - 1) // 2])) // folds)
        length = length // stride * stride
        if not length:
            raise OgiveError(f"folds={folds} is too many for these series: a fold would be empty. Use fewer.")
        tested, last = last - (folds - number) * length, last - (folds - number - 1) * length
    ticks = [last, tested, before(tested, val)]
    length, earliest = tested - ticks[-1], clock[int(_NEVER_HELD * np.searchsorted(clock, tested, side="right"))]
    while length and len(ticks) < 2 + stages.MOST_FOLDS and ticks[-1] - length >= earliest:
        ticks.append(ticks[-1] - length)
    ends, tests, held, *earlier = (np.minimum(panel.after(tick + lateness), end) for tick in ticks)
    return Cuts(held, tests, ends, tuple(earlier))


def by_series(history: History, request: CutRequest) -> Cuts:
    """Whole series, drawn at random, are for testing. Each member holds out its own share of the others."""
    _, _, test, seed, fold = request
    count, starts = history.panel.count, history.panel.starts
    rank = np.random.default_rng(seed).permutation(count)
    if fold and fold[1] > count:
        raise OgiveError(f"folds={fold[1]} is too many for {count:,} series: a fold would be empty. Use fewer.")
    chosen = rank * fold[1] // count == fold[0] if fold else rank < round(count * (_SHARE if test is None else test))
    tested = np.where(chosen, starts[:-1], starts[1:])
    return Cuts(tested, tested, starts[1:], whole_series=True)


@dataclass(frozen=True)
class Pool:
    """Windows to draw from, with replacement."""

    index: Tensor
    cumulative: Tensor  # the running total of their chances, ending at 1

    @classmethod
    def of(cls, index: np.ndarray, odds: np.ndarray) -> "Pool":
        total = np.cumsum(odds)
        return cls(torch.from_numpy(index), torch.from_numpy(total / total[-1:]))

    def at(self, shares: Tensor) -> Tensor:
        return self.index[torch.searchsorted(self.cumulative, shares).clamp_(max=len(self.index) - 1)]


class Fold(NamedTuple):
    training: Pool
    held_out: Tensor


class WindowSampler(Sampler):
    """An epoch is a fixed number of windows. Members take the folds in turn, and each draws windows of its own."""

    def __init__(
        self, folds: Sequence[Fold], everything: Pool, members: int, batch_size: int, seed: int, refit: float
    ) -> None:
        self.members, self.batch_size, self.refit = members, batch_size, refit
        self.steps_per_epoch = min(math.ceil(len(folds[0].training.index) / batch_size), _LONGEST_EPOCH)
        own = [folds[position % len(folds)] for position in range(members)]
        count = min(len(fold.held_out) for fold in own)
        self.held_out = torch.stack([index[torch.arange(count) * len(index) // max(count, 1)] for _, index in own])
        self._pools, self._seed = {False: [fold.training for fold in own], True: [everything] * members}, seed
        self._drawn: tuple[tuple[int, bool, torch.device], Tensor] | None = None

    def batches(self, epoch: int, start: int, stop: int, *, everything: bool, device: torch.device) -> Tensor:
        if self._drawn is None or self._drawn[0] != (epoch, everything, device):
            shape = self.members, self.steps_per_epoch, self.batch_size
            shares = torch.rand(shape, dtype=torch.float64, generator=generator(self._seed, epoch))
            index = torch.stack([pool.at(own) for pool, own in zip(self._pools[everything], shares, strict=True)], 1)
            self._drawn = (epoch, everything, device), index.to(device)
        return self._drawn[1][start:stop]

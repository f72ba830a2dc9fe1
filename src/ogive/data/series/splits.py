"""Where each series is cut into training, validation and test stretches, and which windows are drawn from them."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ogive._contracts import Sampler
from ogive._errors import OgiveError
from ogive.data.series.history import History
from ogive.data.splits import generator

_LONGEST_EPOCH = 250  # steps
_SHARE = 0.1
_FEWEST_SEQUENCES = 20


@dataclass(frozen=True)
class Cuts:
    """[series] the positions at which validation begins, at which the test begins, and at which it ends."""

    held: np.ndarray
    tested: np.ndarray
    end: np.ndarray


def is_sequences(history: History, horizon: int, lookback: int) -> bool:
    """Whether the series are many separate examples of one window each, with no calendar to share."""
    panel = history.panel
    is_many = panel.count >= _FEWEST_SEQUENCES and np.diff(panel.starts).max() <= lookback
    return bool(not horizon and is_many and not panel.time_type.is_temporal())


def in_time(
    history: History, timed: bool, ahead: int, val: float | None, test: float | None, fold: tuple[int, int] | None
) -> Cuts:
    """One moment cuts every series. Series that have no time column are taken to end together.

    A default stretch is at least one forecast long, if there is room. Backtest folds are consecutive default test
    stretches at the end, shortened if they would take more than half of the data.
    """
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
    return Cuts(*(np.minimum(panel.after(tick + lateness), end) for tick in (before(tested, val), tested, last)))


def by_series(history: History, test: float | None, seed: int, fold: tuple[int, int] | None) -> Cuts:
    """Whole series, drawn at random, are for testing. Each member holds out its own share of the others."""
    count, starts = history.panel.count, history.panel.starts
    rank = np.random.default_rng(seed).permutation(count)
    if fold and fold[1] > count:
        raise OgiveError(f"folds={fold[1]} is too many for {count:,} series: a fold would be empty. Use fewer.")
    chosen = rank * fold[1] // count == fold[0] if fold else rank < round(count * (_SHARE if test is None else test))
    tested = np.where(chosen, starts[:-1], starts[1:])
    return Cuts(tested, tested, starts[1:])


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


class WindowSampler(Sampler):
    """An epoch is a fixed number of windows. Members draw their own, and hold out the same last stretch."""

    def __init__(
        self, training: Pool, everything: Pool, held_out: Tensor, members: int, batch_size: int, seed: int, refit: float
    ) -> None:
        self.members, self.batch_size, self.refit = members, batch_size, refit
        self.steps_per_epoch = min(math.ceil(len(training.index) / batch_size), _LONGEST_EPOCH)
        self.held_out = held_out.expand(members, -1)
        self._pools, self._seed = {False: training, True: everything}, seed
        self._drawn: tuple[tuple[int, bool, torch.device], Tensor] | None = None

    def batches(self, epoch: int, start: int, stop: int, *, everything: bool, device: torch.device) -> Tensor:
        if self._drawn is None or self._drawn[0] != (epoch, everything, device):
            shape = self.members, self.steps_per_epoch, self.batch_size
            shares = torch.rand(shape, dtype=torch.float64, generator=generator(self._seed, epoch))
            index = self._pools[everything].at(shares).transpose(0, 1).contiguous()
            self._drawn = (epoch, everything, device), index.to(device)
        return self._drawn[1][start:stop]

"""The order in which members see windows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ogive.data.source import Sampler
from ogive.data.splits import generator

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

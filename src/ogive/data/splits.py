"""Which rows of a table are for testing, which each member holds out, and the order in which it sees the rest."""

import math

import numpy as np
import torch
from torch import Tensor

from ogive.data.source import Sampler
from ogive.system import mapped

_MOST_HELD_OUT = 20_000  # rows per member, by default; more would not change when training stops


def generator(*entropy: int) -> torch.Generator:
    """A host generator of its own for each tuple, so that every device sees the same batches."""
    return torch.Generator().manual_seed(int(np.random.SeedSequence(entropy).generate_state(1)[0]))


class RowSampler(Sampler):
    """Each member holds out one stretch of `rows`, and passes over all the others once an epoch.

    The stretches are spread evenly, and the first member has the last. Think of `rows` as a ring: a member's
    training rows start where its stretch ends, so one permutation serves every member. An epoch's last batch
    is filled up from its first, which keeps every step the same shape and as steady as the others. Given the
    `edges` between groups of rows, each stretch moves to the nearest ones, and is thinned or repeated to one length.
    """

    def __init__(
        self,
        rows: Tensor,
        members: int,
        val: float | None,
        batch_size: int | None,
        seed: int,
        edges: Tensor | None = None,
    ) -> None:
        count = len(rows)
        if val is None:
            val = min(0.1 if members >= 3 else 0.2, _MOST_HELD_OUT / count)
        held = min(round(val * count), count - 1)
        self.members, self._seed, self._rows, self._kept = members, seed, rows, count - held
        self.batch_size = min(batch_size or _batch_size(count), self._kept)
        self.steps_per_epoch = math.ceil(self._kept / self.batch_size)
        self._ends = torch.linspace(count, held, members, dtype=torch.float64).round().long().unsqueeze(1)
        self._sizes, self._is_grouped = torch.full_like(self._ends, held), edges is not None
        if edges is not None and held:
            last = (edges - self._ends).abs().argmin(1, keepdim=True).clamp(min=1)
            first = (edges - (edges[last] - held)).abs().argmin(1, keepdim=True).minimum(last - 1)
            first = first.maximum(last - (len(edges) - 2))  # one group is always left to learn from
            self._ends, self._sizes = edges[last], edges[last] - edges[first]
            self._kept = count - int(self._sizes.min())
        self.held_out = rows[self._ends - self._sizes + torch.arange(held) * self._sizes // max(held, 1)]
        self._drawn: tuple[tuple[int, bool, torch.device], Tensor] | None = None

    def batches(self, epoch: int, start: int, stop: int, *, everything: bool, device: torch.device) -> Tensor:
        if self._drawn is None or self._drawn[0] != (epoch, everything, device):
            self._rows, self._ends, self._sizes = (part.to(device) for part in (self._rows, self._ends, self._sizes))
            self._drawn = (epoch, everything, device), self._order(epoch, everything).to(device)
        count, places = len(self._rows), self._drawn[1][start:stop].unsqueeze(1)
        if self._is_grouped and not everything:
            places = places % (count - self._sizes)
        positions = places + self._ends
        return self._rows[torch.where(positions < count, positions, positions - count)]

    def _order(self, epoch: int, everything: bool) -> Tensor:
        count, needed = len(self._rows) if everything else self._kept, self.steps_per_epoch * self.batch_size
        order = torch.from_numpy(mapped.zeros(max(count, needed), np.int64))
        torch.randperm(count, generator=generator(self._seed, epoch), out=order[:count])
        order[count:] = order[: len(order) - count]
        return order[:needed].view(self.steps_per_epoch, self.batch_size)


class SharedFolds(Sampler):
    """Gives each run of `variants` members the examples of one member of another sampler."""

    def __init__(self, inner: Sampler, members: int, variants: int) -> None:
        self._inner, self.members, self._variants = inner, members, variants
        self.batch_size, self.steps_per_epoch, self.refit = inner.batch_size, inner.steps_per_epoch, inner.refit
        self.held_out = inner.held_out.repeat_interleave(variants, 0)[:members]

    def batches(self, epoch: int, start: int, stop: int, *, everything: bool, device: torch.device) -> Tensor:
        index = self._inner.batches(epoch, start, stop, everything=everything, device=device)
        return index.unsqueeze(2).expand(-1, -1, self._variants, -1).flatten(1, 2)[:, : self.members].contiguous()


def _batch_size(rows: int) -> int:
    """Small tables need many steps from few rows; large ones are served better by steadier steps."""
    return 64 if rows < 2_000 else 128 if rows < 100_000 else 256

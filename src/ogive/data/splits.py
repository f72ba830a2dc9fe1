"""Which rows each member holds out, and the order in which it sees the rest."""

import math

import numpy as np
import torch
from torch import Tensor

from ogive.data.source import Sampler
from ogive.system import mapped

_MOST_HELD_OUT = 20_000  # rows per member, by default; more would not change when training stops
_HELD_OUT_SHARE, _SHARE_OF_FEW = 0.1, 0.2  # one or two members hold out more each, or calibration would see too little
_FEW_MEMBERS = 2
_SMALL_TABLE, _LARGE_TABLE = 2_000, 100_000  # rows; see `_default_batch_size`


def generator(*entropy: int) -> torch.Generator:
    """Make a host generator of its own for each tuple, so that every device sees the same batches."""
    return torch.Generator().manual_seed(int(np.random.SeedSequence(entropy).generate_state(1)[0]))


class RowSampler(Sampler):
    """Each member holds out one stretch of `rows`, and passes over all the others once an epoch.

    The stretches are spread evenly, and the first member has the last. Think of `rows` as a ring: a member's
    training rows start where its stretch ends, so one permutation serves every member. An epoch's last batch
    is filled up from its first, which keeps every step the same shape and as steady as the others. Given the
    `edges` between groups of rows, each stretch moves to the nearest ones, and is thinned or repeated to one length.
    With `among`, the stretches lie within so many of the last rows.
    """

    def __init__(
        self,
        rows: Tensor,
        members: int,
        val: float | None,
        batch_size: int | None,
        seed: int,
        edges: Tensor | None = None,
        among: int | None = None,
    ) -> None:
        count = len(rows)
        if val is None:
            val = min(_HELD_OUT_SHARE if members > _FEW_MEMBERS else _SHARE_OF_FEW, _MOST_HELD_OUT / count)
        held = min(round(val * count), count - 1)
        self.members, self._seed, self._rows, self._is_grouped = members, seed, rows, edges is not None
        self.batch_size = min(batch_size or _default_batch_size(count), count - held)
        self.steps_per_epoch = math.ceil((count - held) / self.batch_size)

        # [M, 1] where each member's stretch ends, and how long it is
        self._ends = (
            torch.linspace(count, count - (among or count) + held, members, dtype=torch.float64)
            .round()
            .long()
            .unsqueeze(1)
        )
        self._sizes = torch.full_like(self._ends, held)
        if edges is not None and held:
            self._ends, self._sizes = _whole_groups(self._ends, held, edges)
        self._most_learned = count - int(self._sizes.min())
        places_in_stretch = torch.arange(held) * self._sizes // max(held, 1)
        self.held_out = rows[self._ends - self._sizes + places_in_stretch]

        self._drawn_for: tuple[int, bool, torch.device] | None = None
        self._drawn = torch.empty(0)

    def batches(self, epoch: int, start: int, stop: int, *, everything: bool, device: torch.device) -> Tensor:
        if self._drawn_for != (epoch, everything, device):
            self._rows, self._ends, self._sizes = (part.to(device) for part in (self._rows, self._ends, self._sizes))
            self._drawn = self._order(epoch, everything).to(device)
            self._drawn_for = epoch, everything, device
        count, places = len(self._rows), self._drawn[start:stop].unsqueeze(1)
        if self._is_grouped and not everything:  # a member with a longer stretch has fewer rows to learn from
            places = places % (count - self._sizes)
        return self._rows[places + (self._ends - count)]  # a negative place counts from the end, which closes the ring

    def _order(self, epoch: int, everything: bool) -> Tensor:
        """Draw an epoch's places [steps, B] on the ring, counted from the end of a member's stretch."""
        count = len(self._rows) if everything else self._most_learned
        needed = self.steps_per_epoch * self.batch_size
        order = torch.from_numpy(mapped.zeros(max(count, needed), np.int64))
        torch.randperm(count, generator=generator(self._seed, epoch), out=order[:count])
        order[count:] = order[torch.arange(len(order) - count) % count]
        return order[:needed].view(self.steps_per_epoch, self.batch_size)


class SharedFolds(Sampler):
    """Gives each run of `variants` members the examples of one member of another sampler."""

    def __init__(self, inner: Sampler, members: int, variants: int) -> None:
        self._inner, self.members, self._variants = inner, members, variants
        self.batch_size, self.steps_per_epoch, self.refit = inner.batch_size, inner.steps_per_epoch, inner.refit
        self.held_out = inner.held_out.repeat_interleave(variants, 0)[:members]

    def batches(self, epoch: int, start: int, stop: int, *, everything: bool, device: torch.device) -> Tensor:
        by_fold = self._inner.batches(epoch, start, stop, everything=everything, device=device)
        by_member = by_fold.unsqueeze(2).expand(-1, -1, self._variants, -1).flatten(1, 2)
        return by_member[:, : self.members].contiguous()


def with_lone_rows_twice(rows: Tensor, classes: Tensor) -> Tensor:
    """Repeat the only row of a class half way round the ring, so that the member which holds it out still has it."""
    lone = (classes.bincount()[classes] == 1).nonzero()[:, 0].numpy()
    return torch.from_numpy(np.insert(rows.numpy(), (lone + len(rows) // 2) % len(rows), rows.numpy()[lone]))


def _whole_groups(ends: Tensor, size: int, edges: Tensor) -> tuple[Tensor, Tensor]:
    """Move stretches of `size` rows to the nearest `edges` between groups, and give their new ends and sizes."""

    def nearest_edge(places: Tensor) -> Tensor:
        return (edges - places).abs().argmin(1, keepdim=True)

    groups = len(edges) - 1
    last = nearest_edge(ends).clamp(min=1)
    first = nearest_edge(edges[last] - size).minimum(last - 1)  # at least one group is held out
    first = first.maximum(last - (groups - 1))  # and one is left to learn from
    return edges[last], edges[last] - edges[first]


def _default_batch_size(rows: int) -> int:
    """Small tables need many steps from few rows; large ones are served better by steadier steps."""
    if rows < _SMALL_TABLE:
        return 64
    return 128 if rows < _LARGE_TABLE else 256

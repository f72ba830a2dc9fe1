"""Brings each rank's examples to the device: all at once if they fit, and otherwise in shards."""

import itertools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ogive.core import Batch, OgiveError
from ogive.data import Sampler, Source, gather_to
from ogive.system import ranks
from ogive.system.torch_private import pytree
from ogive.training.members import Tensors
from ogive.training.plan import Plan

_MEMBER_STEPS_IN_A_BLOCK = 2048  # Lightning's cost per block vanishes, and a signal is still answered soon
_SHARE_OF_FREE_MEMORY = 0.5  # of a GPU's, for the data; the networks need the rest
_SHARDS_AT_ONCE = 4  # the one in use, one that waits, one on its way, and a captured graph's copy
_SALT_MULTIPLIER = 48_271  # the MINSTD generator's; it sets the salts of consecutive steps far apart
_SALT_MASK = 0x7FFFFFFF


def budget_on(device: torch.device) -> float:
    """Return the bytes that data may take on a device."""
    return _SHARE_OF_FREE_MEMORY * (torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else float("inf"))


class Block(NamedTuple):
    """Some consecutive steps, ready on the device."""

    start: int  # the number of the first
    source: Source
    index: Tensor  # type: ignore[assignment]  # [S, M, B] positions in the source
    salts: Tensor  # [S] what the source draws each step's random choices from

    @property
    def step_numbers(self) -> np.ndarray:
        return np.arange(self.start, self.start + len(self.index))


class Shard(Source):
    """Examples that the host has gathered already."""

    def __init__(self, batches: list[Any]) -> None:
        self._layout = pytree.tree_structure(batches[0])
        fields = zip(*map(pytree.tree_leaves, batches), strict=True)
        joined = [torch.cat(parts) if len(parts) > 1 else parts[0].contiguous() for parts in fields]
        super().__init__({str(place): tensor for place, tensor in enumerate(joined)})

    def gather(self, index: Tensor, salt: Tensor | None = None) -> Batch:
        leaves = [self.tensors[str(place)].index_select(0, index) for place in range(len(self.tensors))]
        return pytree.tree_unflatten(leaves, self._layout)

    def restore(self, index: Tensor, scaled: Tensor) -> Tensor:
        raise TypeError("a shard is only for training")


class MemberShare:
    """Says which members this rank steps, and fetches the other ranks' at each check on progress.

    Every rank holds all the members, so a checkpoint is that of one process, and resumes on any number of them.
    Without `is_shared` there is one rank, which steps them all.
    """

    def __init__(self, members: int, is_shared: bool) -> None:
        place = ranks.place() if is_shared else None
        rank = place.rank if place else 0
        self.ranks = place.world_size if place else 1
        bounds = [members * boundary // self.ranks for boundary in range(self.ranks + 1)]
        self._slices = [slice(start, stop) for start, stop in itertools.pairwise(bounds)]
        self.local = self._slices[rank]  # the members that this rank steps
        self.is_first = rank == 0
        self.pooled_at = 0  # the last step at which all the members were up to date here

    def pool(self, tensors: Tensors) -> None:
        """Fill in the other ranks' parts of tensors whose first dimension is the members."""
        if self.ranks == 1:
            return
        local_parts = {name: value[self.local].cpu().numpy() for name, value in tensors.items()}
        for members, parts in zip(self._slices, ranks.gathered(local_parts), strict=True):
            for name, value in parts.items():
                tensors[name][members] = torch.from_numpy(value)


class Feed:
    """Iterates over what is left of the plan's present epoch, in blocks. The batches never depend on the sharding.

    `budget` is the bytes that the data may take on the device. Under DDP, `rank` and `world_size` pick this process's
    part of each batch. With `shares_members`, the processes divide the members instead.
    """

    def __init__(
        self,
        source: Source,
        sampler: Sampler,
        plan: Plan,
        device: torch.device,
        *,
        budget: float | None = None,
        rank: int = 0,
        world_size: int = 1,
        shares_members: bool = False,
    ) -> None:
        self.share = MemberShare(sampler.members, shares_members)
        if sampler.batch_size < world_size:
            raise OgiveError(f"a batch of {sampler.batch_size} cannot be shared by {world_size} devices. Use fewer.")
        self.sampler, self.plan, self.device = sampler, plan, device
        self._rank, self._world_size = rank, world_size
        self.validates = sampler.held_out.numel() > 0
        self.pauses: list[int] = []  # blocks end at every multiple of these numbers of steps

        budget = budget_on(device) if budget is None else budget
        self.is_sharded = source.nbytes > budget
        self._source = source if self.is_sharded else source.to(device)
        self._source_device = torch.device("cpu") if self.is_sharded else device

        self.block_length = min(max(1, _MEMBER_STEPS_IN_A_BLOCK // sampler.members), plan.steps_per_epoch)
        if self.is_sharded:
            step_bytes = Shard([source.gather(self._indices(0, 1).flatten())]).nbytes
            steps_that_fit = int(budget / _SHARDS_AT_ONCE / step_bytes)
            self.block_length = max(1, min(self.block_length, steps_that_fit))

    def active_members(self) -> list[int]:
        """Return the positions of the members that this rank has to train and validate."""
        local = range(self.sampler.members)[self.share.local]
        running = self.plan.running
        return [member for member in local if running is None or member in running]

    def __iter__(self) -> Iterator[Block]:
        spans = list(self._spans(self.plan.step, self.plan.epoch_end()))
        if not self.is_sharded:
            yield from (self.block(start, stop) for start, stop in spans)
            return
        with ThreadPoolExecutor(1) as host:  # gathers the next block while this one trains
            pending = []
            for start, stop in spans:
                pending.append(host.submit(self.block, start, stop))
                if len(pending) > 1:
                    yield pending.pop(0).result()
            yield from (last.result() for last in pending)

    def _spans(self, start: int, end: int) -> Iterator[tuple[int, int]]:
        """Cut a range of steps into those of blocks."""
        while start < end:
            next_pauses = [(start // every + 1) * every for every in self.pauses]
            stop = min(start + self.block_length, end, *next_pauses)
            yield start, stop
            start = stop

    def _indices(self, start: int, stop: int) -> Tensor:
        """Return the examples [S, M, B] of some steps of one epoch."""
        epoch, first = divmod(start, self.plan.steps_per_epoch)
        last = first + stop - start
        is_refit = self.plan.main_ended is not None and self.plan.refit_steps > 0
        index = self.sampler.batches(epoch, first, last, everything=is_refit, device=self._source_device)
        return index if self._world_size == 1 else index[..., self._rank :: self._world_size].contiguous()

    def block(self, start: int, stop: int) -> Block:
        """Put some steps of one epoch on the device."""
        index = self._indices(start, stop)
        salts = (torch.arange(start, stop, device=self._source_device) * _SALT_MULTIPLIER) & _SALT_MASK
        if not self.is_sharded:
            return Block(start, self._source, index, salts)
        batches = list(map(self._source.gather, index.flatten(1), salts))
        padding = [batches[0]] * (self.block_length - len(batches))  # a captured graph needs shards of one size
        shard = Shard(batches + padding)
        places = torch.arange(index.numel(), device=self.device).view(index.shape)
        return Block(start, shard.to(self.device), places, salts.to(self.device))

    def batches(self, block: Block) -> Iterator[Batch]:
        """Yield each step's batch, with leading dimensions [M, B]."""
        _, members, size = block.index.shape
        # The ranks' parts of a batch may differ by one example, yet DDP takes a plain mean of their gradients.
        relative_size = size * self._world_size / self.sampler.batch_size
        for index, salt in zip(block.index.flatten(1), block.salts, strict=True):
            flat = block.source.gather(index, salt)
            batch = pytree.tree_map(lambda tensor: tensor.unflatten(0, (members, size)), flat)
            yield batch if relative_size == 1 else batch._replace(weight=batch.weight * relative_size)

    def examples(self, index: Tensor) -> Iterator[Batch]:
        """Yield the examples at an `index` on the host, in order, a chunk at a time."""
        for chunk in index.to(self._source_device).split(self._source.chunk):
            yield self._gather(chunk)

    def probe(self) -> Batch:
        """Return the first member's first batch, which is the same on every rank."""
        return self._gather(self.sampler.batches(0, 0, 1, everything=False, device=self._source_device)[0, 0])

    def _gather(self, index: Tensor) -> Batch:
        return gather_to(self._source, index, self.device) if self.is_sharded else self._source.gather(index)

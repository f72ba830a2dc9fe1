"""Brings examples to the device: all at once if they fit, else in shards, the next during the present one."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import torch
from torch import Tensor

from ogive.core import Batch, OgiveError
from ogive.data import Sampler, Source, gather_to
from ogive.system.torch_private import pytree
from ogive.training.plan import Plan
from ogive.training.sharing import Share

_BLOCK = 2048  # member-steps in a block: Lightning's cost per block vanishes, and a signal is still answered soon


class Block(NamedTuple):
    """Some consecutive steps, ready on the device."""

    start: int
    source: Source
    index: Tensor  # type: ignore[assignment]  # [S, M, B]
    salts: Tensor  # [S]


class Shard(Source):
    """Examples that the host has gathered already."""

    def __init__(self, batches: list[Batch]) -> None:
        self._layout = pytree.tree_structure(batches[0])
        columns = zip(*map(pytree.tree_leaves, batches), strict=True)
        super().__init__({str(place): torch.cat(parts) for place, parts in enumerate(columns)})

    def gather(self, index: Tensor, salt: Tensor | None = None) -> Batch:
        leaves = [self.tensors[str(place)].index_select(0, index) for place in range(len(self.tensors))]
        return pytree.tree_unflatten(leaves, self._layout)

    def restore(self, index: Tensor, scaled: Tensor) -> Tensor:
        raise TypeError("a shard is only for training")


class Feed:
    """Iterates over what is left of the plan's present epoch, in blocks. The batches never depend on the sharding."""

    def __init__(
        self,
        source: Source,
        sampler: Sampler,
        plan: Plan,
        device: torch.device,
        budget: float | None = None,
        ranks: tuple[int, int] = (0, 1),
        shared: bool = False,
    ) -> None:
        self.share = Share(sampler.members, shared)
        if sampler.batch_size < ranks[1]:
            raise OgiveError(f"a batch of {sampler.batch_size} cannot be shared by {ranks[1]} devices. Use fewer.")
        self.sampler, self.plan, self.device = sampler, plan, device
        self._rank, self._ranks = ranks
        self.pauses: list[int] = []  # blocks end at every multiple of these
        if budget is None:
            budget = torch.cuda.mem_get_info(device)[0] / 2 if device.type == "cuda" else float("inf")
        self.is_sharded = source.nbytes > budget
        self._source = source if self.is_sharded else source.to(device)
        self._home = torch.device("cpu") if self.is_sharded else device
        self.length = min(max(1, _BLOCK // sampler.members), plan.steps_per_epoch)
        if self.is_sharded:  # the shard in use, one that waits and one on its way, and a captured graph's copy
            step_bytes = Shard([source.gather(self._indices(0, 1).flatten())]).nbytes
            self.length = max(1, min(self.length, int(budget / 4 / step_bytes)))

    def busy(self) -> list[int]:
        """The members that this rank has to train and validate."""
        own, running = range(self.sampler.members)[self.share.own], self.plan.running
        return [member for member in own if running is None or member in running]

    def __iter__(self) -> Iterator[Block]:
        spans = list(self._spans(self.plan.step, self.plan.epoch_end()))
        if not self.is_sharded:
            yield from (self.block(*span) for span in spans)
            return
        with ThreadPoolExecutor(1) as host:
            coming = [host.submit(self.block, *span) for span in spans[:1]]
            for span in spans[1:]:
                coming.append(host.submit(self.block, *span))
                yield coming.pop(0).result()
            yield from (last.result() for last in coming)

    def _spans(self, start: int, end: int) -> Iterator[tuple[int, int]]:
        while start < end:
            stop = min(start + self.length, end, *((start // every + 1) * every for every in self.pauses))
            yield start, stop
            start = stop

    def _indices(self, start: int, stop: int) -> Tensor:
        epoch, first = divmod(start, self.plan.steps_per_epoch)
        refitting = self.plan.main_ended is not None and self.plan.refit_steps > 0
        index = self.sampler.batches(epoch, first, first + stop - start, everything=refitting, device=self._home)
        return index if self._ranks == 1 else index[..., self._rank :: self._ranks].contiguous()

    def block(self, start: int, stop: int) -> Block:
        index = self._indices(start, stop)
        salts = torch.arange(start, stop, device=self._home) * 48_271 & 0x7FFFFFFF
        if not self.is_sharded:
            return Block(start, self._source, index, salts)
        batches = list(map(self._source.gather, index.flatten(1), salts))
        shard = Shard(batches + batches[:1] * (self.length - len(batches)))  # one size, for a captured graph
        places = torch.arange(index.numel(), device=self.device).view(index.shape)
        return Block(start, shard.to(self.device), places, salts.to(self.device))

    def steps(self, block: Block) -> Iterator[Batch]:
        """Each step's batch, with leading dimensions [M, B]."""
        shape = block.index.shape[1:]
        share = shape[1] * self._ranks / self.sampler.batch_size  # ranks' parts of a batch may differ by one
        for index, salt in zip(block.index.flatten(1), block.salts, strict=True):
            batch = pytree.tree_map(lambda tensor: tensor.unflatten(0, shape), block.source.gather(index, salt))
            yield batch if share == 1 else batch._replace(weight=batch.weight * share)

    def examples(self, index: Tensor) -> Iterator[Batch]:
        """The examples at a host `index`, in order."""
        for part in index.to(self._home).split(self._source.chunk):
            yield self._gather(part)

    def probe(self) -> Batch:
        """The first member's first batch, the same on every rank."""
        return self._gather(self.sampler.batches(0, 0, 1, everything=False, device=self._home)[0, 0])

    def _gather(self, index: Tensor) -> Batch:
        return gather_to(self._source, index, self.device) if self.is_sharded else self._source.gather(index)

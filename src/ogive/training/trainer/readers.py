"""Reads one pass over a loader some batches ahead, and turns consecutive batches into the inputs of fused steps."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Subset, TensorDataset, default_collate

from ogive.system.torch_private import pytree, version_of
from ogive.training.feed import Shard, budget_on
from ogive.training.members import Tensors
from ogive.training.step import Differs

_MOST_BYTES_AHEAD = 2**26  # of batches that have been read and not yet used


class Item(NamedTuple):
    """One batch that has been read ahead."""

    form: Hashable  # batches of one form can share a compiled step
    content: Any  # the places of its rows, or the batch itself
    batch_idx: int
    dataloader_idx: int
    is_last: bool


class Reader(ABC):
    """`shared` is the data that all steps see."""

    shared: Tensors

    def __init__(self, items: Iterator[Item]) -> None:
        self._items, self._queue = items, list[Item]()

    def ahead(self, most: int) -> list[Item]:
        """Return the next batches, as long as they have one form. There are none at the end of the pass."""
        self._queue += itertools.islice(self._items, max(most - len(self._queue), 0))
        return list(itertools.takewhile(lambda item: item.form == self._queue[0].form, self._queue[:most]))

    def take(self, count: int) -> None:
        del self._queue[:count]

    @abstractmethod
    def batch(self, item: Item) -> Any:
        """Return the batch as the loader gives it."""

    @abstractmethod
    def inputs(self, items: Sequence[Item]) -> Tensors:
        """Return these batches as the inputs of `each` step. The runners need an `index` [S, 1, ...] among them."""

    @abstractmethod
    def gatherer(self, item: Item) -> "Gatherer":
        """Return what makes a batch of this one's form inside a step."""


class Gatherer:
    """Makes a batch like `example` inside a step: from a `shard` by an index, or else from the step's own inputs."""

    def __init__(self, example: Any, shard: Shard | None = None) -> None:
        leaves, self._layout = pytree.tree_flatten(example)
        if others := [type(leaf).__name__ for leaf in leaves if not isinstance(leaf, Tensor)]:
            raise Differs(f"a batch holds a {others[0]}, and only tensors can be compiled")
        self._shard, self._need_gradients = shard, [leaf.requires_grad for leaf in leaves]
        self.most_steps = max(1, _MOST_BYTES_AHEAD // max(1, sum(leaf.nbytes for leaf in leaves)))

    def __call__(self, shared: Tensors, each: Tensors) -> Any:
        if self._shard:
            leaves = pytree.tree_leaves(self._shard.holding(shared).gather(each["index"]))
        else:
            leaves = [each[f"batch/{place}"].clone() for place in range(len(self._need_gradients))]
        leaves = [leaf.requires_grad_(needs) for leaf, needs in zip(leaves, self._need_gradients, strict=True)]
        return pytree.tree_unflatten(leaves, self._layout)


class LoaderReader(Reader):
    """Reads any loader as it is, through Lightning's `fetcher`."""

    def __init__(self, fetcher: Any) -> None:
        super().__init__(self._read(fetcher))
        self.shared = {}

    def _read(self, fetcher: Any) -> Iterator[Item]:
        while not fetcher.done:
            try:
                batch, batch_idx, dataloader_idx = next(fetcher)
            except StopIteration:
                return
            leaves, layout = pytree.tree_flatten(batch)
            shapes = [(x.shape, x.dtype, x.requires_grad) if isinstance(x, Tensor) else None for x in leaves]
            if all(shapes):  # it may wait in the queue, while the loader fills the same memory again
                batch = pytree.tree_unflatten([leaf.clone() for leaf in leaves], layout)
            yield Item((dataloader_idx, layout, *shapes), batch, batch_idx, dataloader_idx, fetcher.done)

    def batch(self, item: Item) -> Any:
        return item.content

    def inputs(self, items: Sequence[Item]) -> Tensors:
        fields = zip(*(pytree.tree_leaves(item.content) for item in items), strict=True)
        batches = {f"batch/{place}": torch.stack(parts).detach() for place, parts in enumerate(fields)}
        return batches | {"index": torch.zeros(len(items), 1, 1, dtype=torch.int64)}

    def gatherer(self, item: Item) -> Gatherer:
        return Gatherer(item.content)


class Stored:
    """The tensors of a loader that does no more than pick their rows. They go to the device once."""

    def __init__(self, tensors: Tensor | list[Tensor], device: torch.device) -> None:
        self._originals = pytree.tree_leaves(tensors)
        self._versions = list(map(version_of, self._originals))
        self.device = device
        self.shard = Shard([pytree.tree_map(Tensor.detach, tensors)]).to(device)
        # Compiled code is given the data anew for each block, whereas a graph keeps to the memory that it has.
        shapes = [(tensor.shape, tensor.dtype) for tensor in self._originals]
        self.form = (type(tensors), *shapes) if device.type == "cpu" else self

    @classmethod
    def of(cls, loaders: Sequence[Any], device: torch.device, before: "Stored | None") -> "Stored | None":
        """Store the data of a single such loader, unless it is that of the pass `before`."""
        tensors = _picked_tensors(loaders[0]) if len(loaders) == 1 else None
        leaves = pytree.tree_leaves(tensors)
        if tensors is None or any(leaf.requires_grad or leaf.layout != torch.strided for leaf in leaves):
            return None
        if before and before._holds(leaves):  # noqa: SLF001
            return before
        return cls(tensors, device) if sum(leaf.nbytes for leaf in leaves) <= budget_on(device) else None

    def _holds(self, leaves: list[Tensor]) -> bool:
        are_same = list(map(id, leaves)) == list(map(id, self._originals))
        return are_same and list(map(version_of, leaves)) == self._versions


def _picked_tensors(loader: Any) -> Tensor | list[Tensor] | None:
    """Return the whole of the data, laid out as a batch, if the loader only picks rows of it."""
    if type(loader) is not DataLoader or loader.collate_fn is not default_collate or loader.timeout:
        return None
    dataset = loader.dataset
    while type(dataset) is Subset:
        dataset = dataset.dataset
    if type(dataset) is TensorDataset:
        return list(dataset.tensors)
    return dataset if type(dataset) is Tensor else None


class StoredReader(Reader):
    """Takes only the order from a loader whose data is `stored`: that of its next `length` batches."""

    def __init__(self, stored: Stored, loader: DataLoader, length: int) -> None:
        self._stored = stored
        self.shared = stored.shard.tensors
        self._subsets: list[np.ndarray] = []
        dataset = loader.dataset
        while isinstance(dataset, Subset):
            self._subsets.append(np.asarray(dataset.indices))
            dataset = dataset.dataset
        self._rows = len(dataset)  # type: ignore[arg-type]
        super().__init__(
            Item((stored.form, len(places)), places, number, 0, number == length - 1)
            for number, places in zip(range(length), loader.batch_sampler or (), strict=False)
        )

    def batch(self, item: Item) -> Any:
        return self._stored.shard.gather(self._index([item])[0].to(self._stored.device))

    def inputs(self, items: Sequence[Item]) -> Tensors:
        return {"index": self._index(items).unsqueeze(1)}

    def _index(self, items: Sequence[Item]) -> Tensor:
        places = itertools.chain.from_iterable(item.content for item in items)
        index = np.fromiter(places, np.int64).reshape(len(items), -1)
        for indices in self._subsets:
            index = indices[index].astype(np.int64, copy=False)
        return torch.from_numpy(np.where(index < 0, index + self._rows, index))

    def gatherer(self, item: Item) -> Gatherer:
        return Gatherer(self.batch(item), self._stored.shard)

"""The two things that training asks of the data: a store to gather examples from, and the order to take them in."""

import copy
from abc import ABC, abstractmethod
from typing import Any, Self

import torch
from torch import Tensor

from ogive.core import Batch, MarkedBatch, Rows
from ogive.encoding import TargetScale
from ogive.system.torch_private import pytree


class Source(ABC):
    """Encoded data, stored once, from which any example is gathered by its index."""

    chunk: int = 4096  # how many examples to gather at once outside training

    def __init__(self, tensors: dict[str, Tensor]) -> None:
        self.tensors = tensors

    @abstractmethod
    def gather(self, index: Tensor, salt: Tensor | None = None) -> Batch:
        """Gather the examples at `index` [B] by tensor operations alone, with no shape that follows the data's length.

        Training passes `salt`, an int64 scalar below 2**31 that changes at every step, to hide a few levels.
        """

    @abstractmethod
    def restore(self, index: Tensor, scaled: Tensor) -> Tensor:
        """Turn values [B, ...] on the network's scale into float64 in the target's units, on the host."""

    def _batch(self, inputs: Any, target: Tensor, weight: Tensor, at: Tensor) -> Any:
        """Make a batch, with the marks at the positions `at` if the target has marks."""
        if (marks := self.tensors.get("marks")) is None:
            return Batch(inputs, target, weight)
        return MarkedBatch(inputs, target, weight, marks.index_select(0, at.reshape(-1)).view(*target.shape, 3))

    def holding(self, tensors: dict[str, Tensor]) -> Self:
        """Give the same source over other copies of its tensors."""
        twin = copy.copy(self)
        twin.tensors = tensors
        return twin

    def to(self, device: torch.device) -> Self:
        return self.holding({name: tensor.to(device) for name, tensor in self.tensors.items()})

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.tensors.values())


class Sampler(ABC):
    """Which examples each member learns from, and when. A pure function of its seed, so resuming needs no state."""

    members: int
    batch_size: int
    steps_per_epoch: int
    held_out: Tensor  # [M, V] each member's validation examples; V is 0 when there are none
    refit: float = 0.0  # the share of the steps that should go to a last stage that also uses those

    @abstractmethod
    def batches(self, epoch: int, start: int, stop: int, *, everything: bool, device: torch.device) -> Tensor:
        """Give indices [stop - start, M, B] for those steps of an epoch. With `everything`, held-out ones join in."""

    def first_examples(self, steps: int) -> Tensor:
        """Give the distinct examples of the first member's first `steps` batches, within one epoch, on the host."""
        steps = min(steps, self.steps_per_epoch)
        return self.batches(0, 0, steps, everything=False, device=torch.device("cpu"))[:, 0].unique()


def gather_to(source: Source, index: Tensor, device: torch.device) -> Batch:
    """Gather on the host, and move the batch."""
    batch = source.gather(index)
    return batch if device.type == "cpu" else pytree.tree_map(lambda tensor: tensor.to(device), batch)


class RowSource(Source):
    """A table's rows, where an index is a row's number.

    The tensors are `numeric` and `categorical`, and `target` and `weight` if there are any. Training adds `hiding`,
    each level's rate of being hidden, and `starts`, where each column's levels begin in that.
    """

    def __init__(self, tensors: dict[str, Tensor], scaling: TargetScale) -> None:
        super().__init__(tensors)
        self._scaling = scaling

    def gather(self, index: Tensor, salt: Tensor | None = None) -> Batch:
        def take(name: str) -> Tensor:
            return self.tensors[name].index_select(0, index)

        numeric, codes = take("numeric"), take("categorical").long()
        if salt is not None and "hiding" in self.tensors:
            codes = hide_levels(codes, index, salt, self.tensors["hiding"][codes + self.tensors["starts"]])
        target = take("target") if "target" in self.tensors else numeric.new_zeros(index.shape)
        weight = take("weight") if "weight" in self.tensors else torch.ones_like(target)
        return self._batch(Rows(numeric, codes), target, weight, index)

    def restore(self, index: Tensor, scaled: Tensor) -> Tensor:
        return self._scaling.restore(scaled.double())


def hide_levels(codes: Tensor, index: Tensor, salt: Tensor, rates: Tensor) -> Tensor:
    """Send a few of the `codes` [B, C] to slot 0, so that the slot for unknown levels is trained.

    The choice is a hash of example, column and `salt`, so every engine and device makes the same one. Its factors
    are arbitrary large odd numbers, and its 16 bits are compared with `rates`, which are out of 65,536.
    """
    column = torch.arange(codes.shape[-1], device=codes.device)
    mixed = (index.unsqueeze(-1) * 1_103_515_245 + column * 40_503_001 + salt) & 0x7FFFFFFF
    mixed = ((mixed ^ (mixed >> 15)) * 2_246_822_519) & 0x7FFFFFFF
    mixed = ((mixed ^ (mixed >> 13)) * 3_266_489_917) >> 16
    return torch.where((mixed & 0xFFFF) < rates, 0, codes)

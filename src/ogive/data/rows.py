"""A table's encoded rows."""

import torch
from torch import Tensor

from ogive.core import Batch, Rows
from ogive.data.source import Source
from ogive.encoding import TargetScale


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

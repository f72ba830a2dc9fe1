"""Convolutions of any rank, grouped or transposed, as matrix products or as sums over sliding windows.

B examples, C input and O output channels, G groups. S, T and K stand for all the spatial dimensions of the input, of
the output and of the kernel.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ogive.native.decompositions.table import decomposes, only_needed

_MOST_MULTIPLICATIONS = 40_000_000  # on an image. Beyond, its windows overflow the cache, and torch's kernel is faster


def for_each_axis(values: Sequence[int], rank: int) -> tuple[int, ...]:
    """Torch lets one number stand for all the spatial axes."""
    return tuple(values) * (rank // len(values))


@dataclass(frozen=True)
class Sliding:
    """How a kernel slides over the spatial axes. Each field has one number for each of them."""

    size: Sequence[int]  # S
    steps: Sequence[int]  # T
    kernel: Sequence[int]  # K
    stride: Sequence[int]
    padding: Sequence[int]
    dilation: Sequence[int]

    @property
    def spans(self) -> list[int]:
        return [gap * (taps - 1) + 1 for taps, gap in zip(self.kernel, self.dilation, strict=True)]

    @property
    def padded_size(self) -> list[int]:
        """The input with its padding, and with more at the end if the last window needs it."""
        reaches = [(t - 1) * stride + span for t, stride, span in zip(self.steps, self.stride, self.spans, strict=True)]
        return [max(reach, size + pad) for reach, size, pad in zip(reaches, self.size, self.padding, strict=True)]

    def windows(self, x: Tensor, first: int, blank: float = 0.0) -> Tensor:
        """Replace S, which starts at dimension `first`, by T, and append K."""
        ends = zip(self.padding, self.padded_size, self.size, strict=True)
        pads = [(before, whole - before - size) for before, whole, size in ends]
        pads += [(0, 0)] * (x.ndim - first - len(pads))
        x = torch.constant_pad_nd(x, [*itertools.chain(*pads[::-1])], blank).contiguous()
        for axis, span in enumerate(self.spans):
            x = x.unfold(first + axis, span, self.stride[axis]).narrow(first + axis, 0, self.steps[axis])
            x = x[..., :: self.dilation[axis]]
        return x

    def seen_by(self, tap: Sequence[int]) -> tuple[slice, ...]:
        """Return the places in the padded input that one tap of the kernel meets."""
        starts = [number * gap for number, gap in zip(tap, self.dilation, strict=True)]
        runs = zip(starts, self.steps, self.stride, strict=True)
        return tuple(slice(start, start + (steps - 1) * stride + 1, stride) for start, steps, stride in runs)

    @property
    def unpadded(self) -> tuple[slice, ...]:
        return tuple(slice(pad, pad + size) for pad, size in zip(self.padding, self.size, strict=True))


@dataclass(frozen=True)
class _Dense:
    """Lays the windows out as the rows of a matrix for each group. Channels come last, so that copies are long."""

    sliding: Sliding
    groups: int

    def _by_group(self, x: Tensor, columns: int) -> Tensor:
        """[B, *T, ..., channels] to [G, rows, columns], where all that follows T makes the columns."""
        return x.unflatten(-1, (self.groups, -1)).movedim(-2, 0).reshape(self.groups, -1, columns)

    def _rows(self, x: Tensor) -> Tensor:
        windows = self.sliding.windows(x.movedim(1, -1), 1).movedim(x.ndim - 1, -1)  # [B, *T, *K, C]
        return self._by_group(windows, math.prod(self.sliding.kernel) * x.shape[1] // self.groups)

    def _filters(self, weight: Tensor) -> Tensor:
        return weight.movedim(1, -1).reshape(self.groups, len(weight) // self.groups, -1)

    def _gradient_rows(self, gradient: Tensor) -> Tensor:
        return self._by_group(gradient.movedim(1, -1), gradient.shape[1] // self.groups)

    def output(self, x: Tensor, weight: Tensor) -> Tensor:
        result = self._rows(x).bmm(self._filters(weight).mT)
        return result.view(self.groups, len(x), *self.sliding.steps, -1).movedim((0, -1), (1, 2)).flatten(1, 2)

    def weight_gradient(self, x: Tensor, gradient: Tensor) -> Tensor:
        result = self._gradient_rows(gradient).mT.bmm(self._rows(x))
        return result.view(gradient.shape[1], *self.sliding.kernel, -1).movedim(-1, 1)

    def input_gradient(self, gradient: Tensor, weight: Tensor) -> Tensor:
        sliding, leading = self.sliding, (self.groups, len(gradient))
        by_tap = self._gradient_rows(gradient).bmm(self._filters(weight))
        by_tap = by_tap.view(*leading, *sliding.steps, *sliding.kernel, -1)
        padded = gradient.new_zeros(*leading, *sliding.padded_size, weight.shape[1])
        for tap in itertools.product(*map(range, sliding.kernel)):
            of_tap: tuple[Any, ...] = (..., *tap, slice(None))
            padded[:, :, *sliding.seen_by(tap)].add_(by_tap[of_tap])
        return padded[:, :, *sliding.unpadded].movedim((0, -1), (1, 2)).flatten(1, 2)


@dataclass(frozen=True)
class _Depthwise:
    """Each output channel sees one input channel, so there is no matrix: the vectors run along the last axis."""

    sliding: Sliding
    groups: int

    @property
    def _kernel_dims(self) -> list[int]:
        return list(range(-len(self.sliding.kernel), 0))

    def _filters(self, weight: Tensor) -> Tensor:
        """[O, 1, *K] to [G, O / G, *ones, *K], which broadcasts over windows."""
        return weight.reshape(self.groups, -1, *[1] * len(self.sliding.kernel), *self.sliding.kernel)

    def output(self, x: Tensor, weight: Tensor) -> Tensor:
        windows = self.sliding.windows(x, 2).unsqueeze(2)
        return (windows * self._filters(weight)).sum(self._kernel_dims).flatten(1, 2)

    def weight_gradient(self, x: Tensor, gradient: Tensor) -> Tensor:
        rank, windows = len(self.sliding.kernel), self.sliding.windows(x, 2).unsqueeze(2)
        products = windows * gradient.unflatten(1, (self.groups, -1))[..., *[None] * rank]
        return products.sum([0, *range(3, 3 + rank)]).view(-1, 1, *self.sliding.kernel)

    def input_gradient(self, gradient: Tensor, weight: Tensor) -> Tensor:
        """The flipped kernel slides over the gradient, once that has zeros where the stride skipped."""
        sliding, rank = self.sliding, len(self.sliding.kernel)
        if max(sliding.stride) > 1:
            length = [(steps - 1) * stride + 1 for steps, stride in zip(sliding.steps, sliding.stride, strict=True)]
            spread = gradient.new_zeros(*gradient.shape[:2], *length)
            spread[:, :, *sliding.seen_by([0] * rank)] = gradient
            gradient = spread
        padding = [span - 1 - pad for span, pad in zip(sliding.spans, sliding.padding, strict=True)]
        back = Sliding(gradient.shape[2:], sliding.size, sliding.kernel, [1] * rank, padding, sliding.dilation)
        windows = back.windows(gradient, 2).unflatten(1, (self.groups, -1))
        return (windows * self._filters(weight).flip(self._kernel_dims)).sum([2, *self._kernel_dims])


def _method(x: Tensor, weight: Tensor, *layout: Any) -> _Dense | _Depthwise | None:
    """Return the way to convolve, or None for torch's. That of a transposed convolution is its reverse's."""
    *lists, transposed, extra, groups = layout
    stride, padding, dilation, extra = (for_each_axis(values, x.ndim - 2) for values in (*lists, extra))
    size, kernel = x.shape[2:], weight.shape[2:]
    overhangs = [gap * (taps - 1) - 2 * pad for taps, gap, pad in zip(kernel, dilation, padding, strict=True)]
    axes = zip(size, stride, overhangs, extra, strict=True)
    if transposed:
        ends = [(length - 1) * step + overhang + more + 1 for length, step, overhang, more in axes], size
    else:
        ends = size, [(length - overhang - 1) // step + 1 for length, step, overhang, _ in axes]  # type: ignore[assignment]
    if len(kernel) > 1 and len(x) * math.prod(ends[1]) * weight.numel() > _MOST_MULTIPLICATIONS:
        return None
    is_depthwise = weight.shape[1] == 1 and groups > 1
    return (_Depthwise if is_depthwise else _Dense)(Sliding(*ends, kernel, stride, padding, dilation), groups)


@decomposes("convolution")
def _convolution(x: Tensor, weight: Tensor, bias: Tensor | None, *layout: Any) -> Any:
    method, transposed = _method(x, weight, *layout), layout[3]
    if not method:
        return NotImplemented
    result = method.input_gradient(x, weight) if transposed else method.output(x, weight)
    return (result if bias is None else result + bias.view(-1, *[1] * (x.ndim - 2))).contiguous()


@decomposes("convolution_backward")
def _convolution_backward(gradient: Tensor, x: Tensor, weight: Tensor, _sizes: Any, *layout: Any) -> Any:
    method, transposed, needed = _method(x, weight, *layout[:-1]), layout[3], layout[-1]
    if not method:
        return NotImplemented
    if transposed:
        inward, of_weight = method.output(gradient, weight), method.weight_gradient(gradient, x)
    else:
        inward, of_weight = method.input_gradient(gradient, weight), method.weight_gradient(x, gradient)
    of_bias = gradient.sum([0, *range(2, x.ndim)])
    return only_needed([inward.contiguous(), of_weight.contiguous(), of_bias], needed)

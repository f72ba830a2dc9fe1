"""Pooling, and the gradients of interpolation and padding. Torch pools a line as an image of one row."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ogive.native.decompositions.convolution import Sliding, for_each_axis
from ogive.native.decompositions.table import OURS, decomposes, is_matrix_cheap, mapped_along
from ogive.system.torch_private import no_dispatch_modes

_WINDOW = [-2, -1]
_INTERPOLATIONS = [f"upsample_{mode}" for mode in ("nearest1d", "nearest2d", "linear1d", "bilinear2d", "bicubic2d")]
_INTERPOLATIONS += ["_upsample_nearest_exact1d", "_upsample_nearest_exact2d"]


def _sliding(x: Tensor, steps: Sequence[int], kernel: Any, stride: Any, padding: Any, dilation: Any) -> Sliding:
    return Sliding(x.shape[-2:], steps, *(for_each_axis(v, 2) for v in (kernel, stride or kernel, padding, dilation)))


@decomposes("avg_pool2d")
def _average_pool(x: Tensor, kernel: Any, stride: Any = (), padding: Any = (0,), *options: Any) -> Tensor:
    with no_dispatch_modes():  # torch's rules for each window's divisor show in what it makes of ones
        ones = x.new_ones(1, *x.shape[-2:])
        pooled = torch.ops.aten.avg_pool2d(ones, kernel, stride, padding, *options)
        sliding = _sliding(x, pooled.shape[1:], kernel, stride, padding, [1])
        factors = pooled / sliding.windows(ones, 1).sum(_WINDOW)
    return (sliding.windows(x, x.ndim - 2).sum(_WINDOW) * factors).contiguous()


@decomposes("max_pool2d_with_indices")
def _max_pool(x: Tensor, kernel: Any, stride: Any = (), padding: Any = (0,), dilation: Any = (1,), *more: Any) -> Any:
    count = x.shape[-2] * x.shape[-1]
    if not x.is_floating_point() or count >= 2**24:
        return NotImplemented
    with no_dispatch_modes():
        places = torch.arange(count, dtype=torch.float32).view(1, *x.shape[-2:])  # floats are vectorised
        steps = torch.max_pool2d(places, kernel, stride, padding, dilation, *more).shape[1:]
        sliding = _sliding(x, steps, kernel, stride, padding, dilation)
        places = sliding.windows(places, 1, blank=count).movedim(_WINDOW, [0, 1]).contiguous().movedim([0, 1], _WINDOW)
    windows = sliding.windows(x, x.ndim - 2, blank=-math.inf)
    best = windows.amax(_WINDOW, keepdim=True)
    first = torch.where((windows == best) | (windows != windows), places, count).amin(_WINDOW)
    return best.view(first.shape).contiguous(), first.long().contiguous()


@decomposes("adaptive_max_pool2d")
def _adaptive_max_pool(x: Tensor, steps: Sequence[int]) -> Any:
    kernel, rests = zip(*map(divmod, x.shape[-2:], steps), strict=True)
    return NotImplemented if any(rests) else _max_pool(x, kernel)


@decomposes("max_pool2d_with_indices_backward", "adaptive_max_pool2d_backward")
def _max_pool_backward(gradient: Tensor, x: Tensor, *rest: Any) -> Tensor:
    places, flat = rest[-1], x.new_zeros(*x.shape[:-2], x.shape[-2] * x.shape[-1])
    return flat.scatter_add_(-1, places.flatten(-2), gradient.flatten(-2)).view(x.shape)


def _adjoint(gradient: Tensor, size: Sequence[int], forward: Callable[[Tensor], Tensor]) -> Any:
    """The gradient of an operator that averages or copies along each of the last axes in turn, and so keeps a constant.

    Its matrix for each axis is read off torch's own kernel, so none of that kernel's rules is written here.
    """
    if not all(is_matrix_cheap(gradient.numel(), length) for length in size):
        return NotImplemented
    for dim in range(-len(size), 0):
        with no_dispatch_modes():
            shape = [size[dim], 1, *(length if d == dim else 1 for d, length in enumerate(size, -len(size)))]
            probes = torch.eye(size[dim], dtype=gradient.dtype).view(shape).expand(-1, 1, *size)
            matrix = forward(probes.contiguous()).movedim(dim, 0).flatten(2)[..., 0].contiguous()
            is_identity = matrix.shape[0] == size[dim] and torch.equal(matrix, torch.eye(size[dim]).to(matrix))
        gradient = gradient if is_identity else mapped_along(gradient, dim, matrix)
    return gradient.contiguous()


@decomposes("avg_pool2d_backward")
def _average_pool_backward(gradient: Tensor, x: Tensor, *layout: Any) -> Any:
    kernel, stride, padding, ceil_mode, *_ = layout
    with no_dispatch_modes():  # counting the padding, or a divisor of one's own, only rescales each window's true mean
        factors = torch.ops.aten.avg_pool2d(x.new_ones(1, *x.shape[-2:]), *layout)
    true_mean = lambda probes: functional.avg_pool2d(probes, kernel, stride, padding, ceil_mode, False)  # noqa: E731
    return _adjoint(gradient * factors, x.shape[-2:], true_mean)


@decomposes("adaptive_avg_pool2d_backward")
def _adaptive_average_pool_backward(gradient: Tensor, x: Tensor) -> Any:
    return _adjoint(gradient, x.shape[-2:], lambda probes: functional.adaptive_avg_pool2d(probes, gradient.shape[-2:]))  # type: ignore[arg-type]


@decomposes("replication_pad1d_backward", "replication_pad2d_backward")
def _replication_backward(gradient: Tensor, x: Tensor, pads: list[int]) -> Any:
    return _adjoint(gradient, x.shape[-len(pads) // 2 :], lambda probes: functional.pad(probes, pads, "replicate"))


def _interpolation_backward(forward: Any, gradient: Tensor, steps: list[int], shape: list[int], *options: Any) -> Any:
    return _adjoint(gradient, shape[2:], lambda probes: forward(probes, steps, *options))


for _name in _INTERPOLATIONS:
    _forward = getattr(torch.ops.aten, _name).default
    OURS[f"{_name.lstrip('_')}_backward"] = functools.partial(_interpolation_backward, _forward)

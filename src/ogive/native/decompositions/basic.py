"""Products, reductions, normalisations and embeddings."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ogive.native.decompositions.table import OURS, Function, decomposes, only_needed
from ogive.system.torch_private import Operator, assert_later, schema_of, torch_decomposition


def for_each(func: Operator, *args: Any, **kwargs: Any) -> Any:
    name = schema_of(func).name.removeprefix("aten::_foreach_")
    single = torch.linalg.vector_norm if name == "norm" else getattr(Tensor, name, None)
    if name in ("addcmul_", "addcdiv_", "addcmul", "addcdiv") and len(args) == 4:
        args, kwargs = args[:3], {"value": args[-1]}
    if single is None or not isinstance(args[0], list) or isinstance(kwargs.get("value"), list | Tensor):
        return NotImplemented
    results = [single(*[a[i] if isinstance(a, list) else a for a in args], **kwargs) for i in range(len(args[0]))]
    return None if name.endswith("_") else results


@decomposes("addmm", "baddbmm")
def _biased_product(bias: Tensor, left: Tensor, right: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    product = torch.bmm(left, right) if left.ndim == 3 else torch.mm(left, right)
    product = product if alpha == 1 else product * alpha
    return torch.add(product, bias, alpha=beta) if beta else product


@decomposes("mv", "dot")
def _product_with_vector(left: Tensor, vector: Tensor) -> Tensor:
    return (left * vector).sum(-1)


@decomposes("linalg_vector_norm")
def _norm(x: Tensor, order: float = 2, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    size = x.to(dtype or x.dtype).abs()
    if order == 0:
        return (size != 0).sum(dim, keepdim, dtype=size.dtype)
    if math.isinf(order):
        return (torch.amax if order > 0 else torch.amin)(size, dim or (), keepdim)
    return size.pow(order).sum(dim, keepdim).pow(1 / order)


@decomposes("var_mean.correction")
def _variance_and_mean(x: Tensor, dim: Any = None, *, correction: Any = None, keepdim: bool = False) -> Any:
    mean = x.mean(dim, keepdim=True)
    count = x.numel() // max(mean.numel(), 1) - (1 if correction is None else correction)
    variance = (x - mean).square().sum(dim, keepdim) / max(count, 0)
    return variance, mean.view(variance.shape)


OURS["var.correction"] = lambda *args, **kwargs: _variance_and_mean(*args, **kwargs)[0]
OURS["std.correction"] = lambda *args, **kwargs: _variance_and_mean(*args, **kwargs)[0].sqrt()


def _extreme(pick: Function, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    if dim is None or not x.ndim:
        return NotImplemented, NotImplemented
    best = pick(x, dim, True)
    positions = torch.arange(x.shape[dim], dtype=torch.float32 if x.shape[dim] < 2**24 else torch.int64)
    positions = positions.view(-1, *[1] * (x.ndim - 1 - dim % x.ndim))
    first = torch.where((x == best) | (x != x), positions, x.shape[dim]).amin(dim, keepdim).long()
    return best.view(first.shape), first


for _name, _pick in (("max", torch.amax), ("min", torch.amin)):
    OURS[f"{_name}.dim"] = lambda x, *args, pick=_pick: _extreme(pick, x, *args) if x.ndim else NotImplemented
    OURS[f"arg{_name}"] = lambda *args, pick=_pick: _extreme(pick, *args)[1]


@decomposes("softmax")
def _softmax(x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    weights = (x - x.amax(dim, True)).exp()
    return weights * weights.sum(dim, True).reciprocal()


@decomposes("safe_softmax")
def _attention_softmax(x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    """A row that is masked out whole gives zeros. Any other has a weight of 1, so the clamps leave it alone."""
    x = x.to(dtype or x.dtype)
    weights = (x - x.amax(dim, True).clamp(min=torch.finfo(x.dtype).min)).exp()
    return weights * weights.sum(dim, True).clamp(min=1).reciprocal()


@decomposes("softmax_backward_data")
def _softmax_backward(gradient: Tensor, weights: Tensor, dim: int, dtype: torch.dtype) -> Tensor:
    return weights * (gradient - (gradient * weights).sum(dim, True))


def _normalise_backward(gradient: Tensor, normal: Tensor, scale: Tensor, dims: list[int]) -> Tensor:
    return (gradient - gradient.mean(dims, True) - normal * (gradient * normal).mean(dims, True)) * scale


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None, shape: Sequence[int]) -> Tensor:
    x = x if weight is None else x * weight.view(shape)
    return x if bias is None else x + bias.view(shape)


@decomposes("native_layer_norm")
def _layer_norm(x: Tensor, shape: list[int], weight: Tensor | None, bias: Tensor | None, eps: float) -> Any:
    variance, mean = _variance_and_mean(x, list(range(-len(shape), 0)), correction=0, keepdim=True)
    scale = (variance + eps).rsqrt()
    return _affine((x - mean) * scale, weight, bias, shape), mean, scale


@decomposes("native_layer_norm_backward")
def _layer_norm_backward(
    gradient: Tensor, x: Tensor, shape: list[int], mean: Tensor, scale: Tensor, weight: Any, bias: Any, needed: Any
) -> Any:
    normal = (x - mean) * scale
    inward = _normalise_backward(_affine(gradient, weight, None, shape), normal, scale, list(range(-len(shape), 0)))
    gradients = inward, (gradient * normal).reshape(-1, *shape).sum(0), gradient.reshape(-1, *shape).sum(0)
    return only_needed(gradients, needed)


def _channels(x: Tensor) -> tuple[list[int], list[int]]:
    """The dimensions that batch normalisation averages over, and the shape of a value for each channel."""
    return [0, *range(2, x.ndim)], [-1] + [1] * (x.ndim - 2)


@decomposes("native_batch_norm")
def _batch_norm(
    x: Tensor, weight: Any, bias: Any, running_mean: Any, running_var: Any, training: bool, momentum: float, eps: float
) -> Any:
    dims, shape = _channels(x)
    variance, mean = _variance_and_mean(x, dims, correction=0) if training else (running_var, running_mean)
    if training and running_mean is not None:  # the operator's schema does not declare this change
        count = x.numel() // x.shape[1]
        running_mean.lerp_(mean, momentum)
        running_var.lerp_(variance * (count / (count - 1)), momentum)
    scale = (variance + eps).rsqrt()
    return _affine((x - mean.view(shape)) * scale.view(shape), weight, bias, shape), mean.clone(), scale


@decomposes("native_batch_norm_backward")
def _batch_norm_backward(gradient: Tensor, x: Tensor, weight: Any, _mean: Any, _var: Any, *saved: Any) -> Any:
    mean, scale, training, _, needed = saved
    dims, shape = _channels(x)
    normal = (x - mean.view(shape)) * scale.view(shape)
    scale = _affine(scale.view(shape), weight, None, shape)
    inward = _normalise_backward(gradient, normal, scale, dims) if training else gradient * scale
    gradients = inward, (gradient * normal).sum(dims), gradient.sum(dims)
    return only_needed(gradients, needed)


def _sum_of_others(x: Tensor, dim: int) -> Tensor:
    others = [other for other in range(x.ndim) if other != dim]
    return x.sum(others, keepdim=True) if others else x


@decomposes("weight_norm_interface")
def _weight_norm(direction: Tensor, length: Tensor, dim: int = 0) -> Any:
    norm = _sum_of_others(direction.square(), dim).sqrt()
    return direction * (length / norm), norm


@decomposes("weight_norm_interface_backward")
def _weight_norm_backward(gradient: Tensor, direction: Tensor, length: Tensor, norm: Tensor, dim: int) -> Any:
    along = _sum_of_others(gradient * direction, dim) / norm
    return (gradient - direction * (along / norm)) * (length / norm), along


@decomposes("binary_cross_entropy")
def _binary_cross_entropy(chance: Tensor, target: Tensor, *options: Any) -> Any:
    """Torch's own decomposition lacks its kernel's check."""
    assert_later(((chance >= 0) & (chance <= 1) & (target >= 0) & (target <= 1)).all())
    unchecked = torch_decomposition(torch.ops.aten.binary_cross_entropy.default)
    return unchecked(chance, target, *options) if unchecked else NotImplemented


@decomposes("embedding_dense_backward")
def _embedding_backward(gradient: Tensor, index: Tensor, rows: int, padding: int, by_frequency: bool) -> Any:
    if by_frequency:
        return NotImplemented
    if padding >= 0:
        gradient = gradient.masked_fill((index == padding).unsqueeze(-1), 0)
    return gradient.new_zeros(rows, gradient.shape[-1]).index_put_((index,), gradient, accumulate=True)

"""Complex arithmetic as real arithmetic, and short Fourier transforms as matrix products."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ogive.native.decompositions.table import Function, is_matrix_cheap, mapped_along
from ogive.native.trace import name_of
from ogive.system.torch_private import Operator, no_dispatch_modes, pytree, schema_of

Parts = tuple[Any, Any]  # real and imaginary
# These treat the real and the imaginary parts alike, and apart.
_LINEAR = {"add", "sub", "neg", "sum", "mean", "cumsum", "clone", "to_copy", "cat", "flip", "repeat", "where"}
_LINEAR |= {"index", "index_select", "index_add", "gather", "scatter", "scatter_add", "constant_pad_nd"}
_LINEAR |= {"slice_backward", "select_backward"}
_BILINEAR = {"mul", "mm", "bmm"}
_BLANK = {"zeros", "zeros_like", "new_zeros", "empty", "empty_like", "new_empty"}
_OPERANDS = ("self", "other", "value")  # the arguments that are values, even if they are Python numbers


def in_real_numbers(func: Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Compute an operator that takes or gives complex numbers. Gives NotImplemented for the others."""
    name, dtype = name_of(func), kwargs.get("dtype")
    takes_complex = any(map(_is_complex, pytree.tree_leaves(args)))
    if func.is_view or "out" in kwargs or not (takes_complex or name in _FROM_REAL or (dtype and dtype.is_complex)):
        return NotImplemented
    if schema_of(func).is_mutable:
        return _in_place(name, *args, **kwargs) if _is_complex(args[0]) else NotImplemented
    if name in _FORMULAS:
        return _FORMULAS[name](*args, **kwargs)
    if name in _BILINEAR:
        return _joined(*_product(func.overloadpacket, *map(_parts, args)))
    if name in _LINEAR | _BLANK and not (dtype and not dtype.is_complex) and not _is_complex(kwargs.get("alpha")):
        kwargs = kwargs | ({"dtype": dtype.to_real()} if dtype else {})
        return _joined(*(func(*_one_part(func, args, part), **kwargs) for part in (0, 1)))
    return NotImplemented


def _is_complex(value: Any) -> bool:
    return value.is_complex() if isinstance(value, Tensor) else isinstance(value, complex)


def _parts(z: Any) -> Parts:
    """The imaginary part of a real number is None, so that no arithmetic is spent on it."""
    if not _is_complex(z):
        return z, None
    if not isinstance(z, Tensor):
        return z.real, z.imag
    real, imaginary = torch.view_as_real(z.conj() if z.is_conj() else z).unbind(-1)
    return real, -imaginary if z.is_conj() else imaginary


def _joined(real: Tensor, imaginary: Tensor) -> Tensor:
    """As a formula, which gives either part back without storing the two side by side."""
    is_real = torch.arange(2) < 1
    return torch.view_as_complex(torch.where(is_real, real.unsqueeze(-1), imaginary.unsqueeze(-1)).contiguous())


def _one_part(func: Operator, args: Sequence[Any], part: int) -> list[Any]:
    def chosen(value: Any) -> Any:
        found = _parts(value)[part]
        return found if found is not None else torch.zeros_like(value) if isinstance(value, Tensor) else 0

    def is_value(name: str, given: Any) -> bool:
        return name in _OPERANDS or (isinstance(given, Tensor) and (given.is_complex() or given.is_floating_point()))

    return [
        [*map(chosen, given)]
        if argument.name == "tensors"
        else chosen(given)
        if is_value(argument.name, given)
        else given
        for argument, given in zip(schema_of(func).arguments, args, strict=False)
    ]


def _product(multiply: Function, x: Parts, y: Parts) -> Parts:
    (a, b), (c, d) = x, y
    if b is None or d is None:
        return multiply(a, c), multiply(a, d) if b is None else multiply(b, c)
    return multiply(a, c) - multiply(b, d), multiply(a, d) + multiply(b, c)


def _quotient(x: Any, y: Any, rounding_mode: None = None) -> Tensor:
    real, imaginary = _parts(y)
    squared_size = real * real + (0 if imaginary is None else imaginary * imaginary)
    inverse = real / squared_size, None if imaginary is None else -imaginary / squared_size
    return _joined(*_product(torch.mul, _parts(x), inverse))


def _in_place(name: str, z: Tensor, *args: Any, **kwargs: Any) -> Any:
    if name not in ("copy", "fill", "zero", "add", "sub", "mul", "div") or z.is_conj():
        return NotImplemented
    result = 0 if name == "zero" else args[0] if name in ("copy", "fill") else getattr(z, name)(*args, **kwargs)
    for target, value in zip(_parts(z), _parts(result), strict=True):
        target[...] = 0 if value is None else value
    return z


def _size(z: Tensor) -> Tensor:
    real, imaginary = _parts(z)
    return (real * real + imaginary * imaginary).sqrt()


def _direction(z: Tensor) -> Tensor:
    size = _size(z)
    return _joined(*(torch.where(size == 0, 0, part / size) for part in _parts(z)))


def _polar(size: Tensor, angle: Tensor) -> Tensor:
    return _joined(size * angle.cos(), size * angle.sin())


def _blank_strided(z: Tensor, shape: Sequence[int], strides: Sequence[int], **options: Any) -> Tensor:
    extent = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    return z.new_zeros(max(extent, 0), **options).as_strided(shape, strides)


def _waves(length: int, inputs: int, outputs: int, normalisation: int, forward: bool, like: Tensor) -> Parts:
    """The matrix [inputs, outputs] of a transform. Torch divides by `length` to the power 0, 1/2 or 1."""
    with no_dispatch_modes():
        turns = torch.arange(inputs).outer(torch.arange(outputs)).remainder(length).double() / length
        angles, divisor = 2 * math.pi * (-turns if forward else turns), length ** (normalisation / 2)
        # Where a wave is exactly 0 it must stay so, since the sign of a rounding error could flip an angle.
        real, imaginary = (wave.where(wave.abs() > 1e-12, 0) / divisor for wave in (angles.cos(), angles.sin()))
        return real.to(like.dtype), imaginary.to(like.dtype)


def _transformed(z: Parts, dims: Sequence[int], normalisation: int, forward: bool, outputs: int = 0) -> Parts:
    for dim in dims:
        length = z[0].shape[dim]
        waves = _waves(length, length, outputs or length, normalisation, forward, z[0])
        z = _product(lambda x, matrix, dim=dim: mapped_along(x, dim, matrix), z, waves)
    return z


def _fft(z: Tensor, dims: Sequence[int], normalisation: int, forward: bool) -> Tensor:
    return _joined(*_transformed(_parts(z), dims, normalisation, forward))


def _real_fft(x: Tensor, dims: Sequence[int], normalisation: int, onesided: bool) -> Tensor:
    outputs = x.shape[dims[-1]] // 2 + 1 if onesided else 0
    z = _transformed((x, None), dims[-1:], normalisation, True, outputs)
    return _joined(*_transformed(z, dims[:-1], normalisation, True))


def _inverse_real_fft(z: Tensor, dims: Sequence[int], normalisation: int, length: int) -> Tensor:
    parts, dim = _transformed(_parts(z), dims[:-1], normalisation, False), dims[-1]
    with no_dispatch_modes():  # all but the ends of the spectrum stand for their mirror images too
        counts = 1 + (2 * torch.arange(z.shape[dim]) % length > 0).unsqueeze(1)
        cosines, sines = (counts * wave for wave in _waves(length, len(counts), length, normalisation, False, parts[0]))
    return (mapped_along(parts[0], dim, cosines) - mapped_along(parts[1], dim, sines)).contiguous()


def _if_cheap(transform: Function, x: Tensor, dims: Sequence[int], *options: Any) -> Any:
    is_cheap = x.numel() and dims and all(is_matrix_cheap(x.numel(), x.shape[dim]) for dim in dims)
    return transform(x, dims, *options) if is_cheap else NotImplemented


_FROM_REAL = {"complex", "polar", "fft_r2c"}
_FORMULAS: dict[str, Function] = {
    "complex": _joined,
    "polar": _polar,
    "div": _quotient,
    "eq": lambda z, other: _size(z - other) == 0,
    "new_empty_strided": _blank_strided,
    "reciprocal": lambda z: _quotient(1.0, z),
    "abs": _size,
    "sgn": _direction,
    "angle": lambda z: torch.atan2(*_parts(z)[::-1]),
    "exp": lambda z: _polar(_parts(z)[0].exp(), _parts(z)[1]),
    "fft_c2c": functools.partial(_if_cheap, _fft),
    "fft_r2c": functools.partial(_if_cheap, _real_fft),
    "fft_c2r": functools.partial(_if_cheap, _inverse_real_fft),
}

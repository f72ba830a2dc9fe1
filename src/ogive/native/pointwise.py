"""The formula of each elementwise operator. Tensors and numbers arrive as formulas of the operator's working type."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from ogive.native.expressions import BOOL, INT, Expr, Operand, apply, cast, where

Formula = Callable[..., Any]
VECTOR_FUNCTIONS = "abs sqrt exp expm1 log log1p sin cos tanh erf sigmoid softplus floor ceil trunc rint".split()  # noqa: SIM905
SCALAR_FUNCTIONS = "tan asin acos atan atan2 sinh cosh asinh acosh atanh erfc lgamma hypot".split()  # noqa: SIM905
exp, log, log1p, sqrt, sigmoid, erf, magnitude, maximum, minimum, equal = (
    functools.partial(apply, op)
    for op in ("exp", "log", "log1p", "sqrt", "sigmoid", "erf", "abs", "maximum", "minimum", "eq")
)
_GELU_SCALE, _GELU_CUBE = math.sqrt(2 / math.pi), 0.044715


def _clamp(x: Expr, low: Operand | None = None, high: Operand | None = None) -> Expr:
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


def _sign(x: Expr) -> Expr:
    return cast(x > 0, x.dtype) - cast(x < 0, x.dtype)


def _power(x: Expr, exponent: Expr) -> Any:
    n = exponent.data if exponent.op == "const" else math.nan
    if n in (0, 1, 2, 3, 4):
        return functools.reduce(Expr.__mul__, [x] * int(n), cast(1, x.dtype))
    if not x.dtype.is_floating_point:
        return NotImplemented
    if n in (-0.5, -1, -2, -3):
        return 1 / _power(x, -exponent)
    return sqrt(x) if n == 0.5 else apply("pow", x, exponent)


def _divide(x: Expr, y: Expr, rounding_mode: str | None = None) -> Any:
    if rounding_mode is None:
        return x / y
    if x.dtype.is_floating_point and rounding_mode == "floor":
        return apply("rint", (x - _remainder(x, y)) / y)
    if x.dtype.is_floating_point:
        return apply("trunc", x / y)
    if not (x.dtype is INT and y.op == "const" and y.data > 0):
        return NotImplemented
    return x // y.data if rounding_mode == "floor" else where(x < 0, -(-x // y.data), x // y.data)


def _remainder(x: Expr, y: Expr) -> Any:
    if not x.dtype.is_floating_point:
        return x % y.data if x.dtype is INT and y.op == "const" and y.data > 0 else NotImplemented
    rest = apply("fmod", x, y)
    return where(((rest < 0) & (y > 0)) | ((rest > 0) & (y < 0)), rest + y, rest)


def _signed_remainder(x: Expr, y: Expr) -> Any:
    rest = _remainder(x, y)
    return rest if rest is NotImplemented else where((x < 0) & (rest > 0), rest - y, rest)


def _shifted(x: Expr, places: Expr, scale: Callable[[Expr, int], Expr]) -> Any:
    if places.op != "const" or not 0 <= places.data < 63:
        return NotImplemented
    return cast(scale(cast(x, INT), 2**places.data), x.dtype)


def _lerp(start: Expr, end: Expr, weight: Expr) -> Expr:
    return where(magnitude(weight) < 0.5, start + weight * (end - start), end - (end - start) * (1 - weight))


def _nan_to_num(x: Expr, nan: Any = None, posinf: Any = None, neginf: Any = None) -> Expr:
    if not x.dtype.is_floating_point:
        return x
    x, largest = where(equal(x, x), x, nan or 0), cast(torch.finfo(x.dtype).max, x.dtype)
    return where(equal(x, math.inf), posinf or largest, where(equal(x, -math.inf), neginf or -largest, x))


def _gelu_gate(x: Expr, approximate: str) -> Expr:
    if approximate == "tanh":
        return sigmoid(2 * _GELU_SCALE * (x + _GELU_CUBE * x * x * x))
    return 0.5 + 0.5 * erf(x * math.sqrt(0.5))


def _gelu_backward(gradient: Expr, x: Expr, approximate: str = "none") -> Expr:
    gate = _gelu_gate(x, approximate)
    if approximate == "tanh":
        return gradient * (gate + x * gate * (1 - gate) * (2 * _GELU_SCALE) * (1 + 3 * _GELU_CUBE * x * x))
    return gradient * (gate + x * exp(-0.5 * x * x) * (1 / math.sqrt(2 * math.pi)))


def _mish_gate(x: Expr) -> Expr:
    """tanh(softplus(x)), from one exponential."""
    grown = exp(minimum(x, 20))
    return grown * (grown + 2) / (grown * (grown + 2) + 2)


def _elu_backward(gradient: Expr, alpha: Expr, scale: Expr, inner: Expr, is_result: bool, x: Expr) -> Expr:
    return gradient * where(x <= 0, inner * (x + alpha * scale if is_result else alpha * scale * exp(x * inner)), scale)


def _function(op: str) -> Formula:
    rounds = op in ("floor", "ceil", "trunc", "rint")
    return lambda *args: args[0] if rounds and not args[0].dtype.is_floating_point else apply(op, *args)


def _not(x: Expr) -> Expr:
    return apply("not", cast(x, BOOL))


FORMULAS: dict[str, Formula] = {op: _function(op) for op in VECTOR_FUNCTIONS + SCALAR_FUNCTIONS} | {
    "add": lambda x, y, alpha=1: x + y * alpha,
    "sub": lambda x, y, alpha=1: x - y * alpha,
    "rsub": lambda x, y, alpha=1: y - x * alpha,
    "mul": lambda x, y: x * y,
    "div": _divide,
    "floor_divide": lambda x, y: _divide(x, y, "floor"),
    "remainder": _remainder,
    "fmod": lambda x, y: apply("fmod", x, y) if x.dtype.is_floating_point else _signed_remainder(x, y),
    "neg": lambda x: -x,
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / sqrt(x),
    "pow": _power,
    "exp2": lambda x: exp(x * math.log(2)),
    "log2": lambda x: log(x) / math.log(2),
    "log10": lambda x: log(x) / math.log(10),
    "round.default": _function("rint"),
    "sign": _sign,
    "sgn": _sign,
    "maximum": maximum,
    "minimum": minimum,
    "clamp": _clamp,
    "clamp_min": maximum,
    "clamp_max": minimum,
    "lerp": _lerp,
    "addcmul": lambda x, a, b, value=1: x + a * value * b,
    "addcdiv": lambda x, a, b, value=1: x + a * value / b,
    "nan_to_num": _nan_to_num,
    "where": lambda condition, x, y: where(cast(condition, BOOL), x, y),
    "masked_fill": lambda x, mask, value: where(cast(mask, BOOL), value, x),
    "bitwise_and": lambda x, y: x & y,
    "bitwise_or": lambda x, y: x | y,
    "bitwise_xor": lambda x, y: apply("ne" if x.dtype is BOOL else "xor", x, y),
    **dict.fromkeys(("rshift", "bitwise_right_shift"), lambda x, y: _shifted(x, y, Expr.__floordiv__)),
    **dict.fromkeys(("lshift", "bitwise_left_shift"), lambda x, y: _shifted(x, y, Expr.__mul__)),
    "bitwise_not": lambda x: _not(x) if x.dtype is BOOL else -1 - x,
    "logical_and": lambda x, y: cast(x, BOOL) & cast(y, BOOL),
    "logical_or": lambda x, y: cast(x, BOOL) | cast(y, BOOL),
    "logical_not": _not,
    "relu": lambda x: where(x < 0, 0, x),
    "threshold_backward": lambda gradient, x, threshold: where(x <= threshold, 0, gradient),
    "leaky_relu": lambda x, slope: where(x > 0, x, x * slope),
    "leaky_relu_backward": lambda gradient, x, slope, _: where(x > 0, gradient, gradient * slope),
    "prelu_kernel": lambda x, slope: where(x > 0, x, x * slope),
    "hardtanh": _clamp,
    "hardtanh_backward": lambda gradient, x, low, high: where((x <= low) | (x >= high), 0, gradient),
    "elu": lambda x, alpha, scale, inner: where(x > 0, x * scale, apply("expm1", x * inner) * (alpha * scale)),
    "elu_backward": _elu_backward,
    "sigmoid_backward": lambda gradient, y: gradient * (1 - y) * y,
    "tanh_backward": lambda gradient, y: gradient * (1 - y * y),
    "softplus": lambda x, beta, limit: where(x * beta > limit, x, apply("softplus", x * beta) / beta),
    "softplus_backward": lambda gradient, x, beta, limit: gradient * where(x * beta > limit, 1, sigmoid(x * beta)),
    "silu": lambda x: x * sigmoid(x),
    "silu_backward": lambda gradient, x: gradient * sigmoid(x) * (1 + x * (1 - sigmoid(x))),
    "gelu": lambda x, approximate="none": x * _gelu_gate(x, approximate),
    "gelu_backward": _gelu_backward,
    "mish": lambda x: x * _mish_gate(x),
    "mish_backward": lambda g, x: g * (_mish_gate(x) + x * sigmoid(x) * (1 - _mish_gate(x) * _mish_gate(x))),
}

# These work in the common type of their arguments, not in the type of their result.
PREDICATES: dict[str, Formula] = {
    "eq": equal,
    "ne": lambda x, y: apply("ne", x, y),
    "lt": lambda x, y: x < y,
    "le": lambda x, y: x <= y,
    "gt": lambda x, y: x > y,
    "ge": lambda x, y: x >= y,
    "isnan": lambda x: apply("ne", x, x),
    "isinf": lambda x: equal(magnitude(x), math.inf) if x.dtype.is_floating_point else cast(False, BOOL),
}

"""The value of one element of a tensor, as a formula over loop axes and loads from buffers.

Equal formulas are one object. Integer formulas are kept as sums of terms with known bounds, so that the index
arithmetic of stacked views cancels out and conditions on an axis can be decided before any code runs.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

INT, FLOAT, BOOL = torch.int64, torch.float32, torch.bool
C_TYPES = {
    FLOAT: "float",
    torch.float64: "double",
    INT: "int64_t",
    torch.int32: "int32_t",
    torch.int16: "int16_t",
    torch.int8: "int8_t",
    torch.uint8: "uint8_t",
    BOOL: "bool",
}
Shape = tuple[int, ...]


@dataclass(eq=False)
class Buffer:
    """Memory that the compiled step reads or writes: an argument, a constant, or a part of the arena."""

    size: int
    dtype: torch.dtype
    group: str = "arena"
    name: str = ""
    inside: tuple[Buffer, int] | None = None

    def root(self) -> tuple[Buffer, int]:
        """The outermost buffer that holds this one, and the offset there."""
        if self.inside is None:
            return self, 0
        root, offset = self.inside[0].root()
        return root, offset + self.inside[1]


def _operator(op: str, reflected: bool = False) -> Callable[[Expr, Operand], Expr]:
    return (lambda e, other: apply(op, other, e)) if reflected else (lambda e, other: apply(op, e, other))


class Expr:
    """A node of a formula. `data` is a constant's value, an axis's label and size, a buffer, or a sum's factors."""

    __slots__ = ("args", "axes", "buffers", "data", "dtype", "high", "low", "op", "serial")

    def __init__(self, op: str, args: tuple[Expr, ...], dtype: torch.dtype, data: Any) -> None:
        self.op, self.args, self.dtype, self.data, self.serial = op, args, dtype, data, len(_KNOWN)
        self.axes: frozenset[Expr] = frozenset([self] if op == "axis" else ()).union(*[a.axes for a in args])
        self.buffers: frozenset[Buffer] = frozenset([data] if op == "load" else ()).union(*[a.buffers for a in args])
        self.low, self.high = _bounds(self) if dtype is INT else (-math.inf, math.inf)

    @property
    def size(self) -> int:
        """At how many points of its axes the formula must be computed."""
        return math.prod(axis.data[1] for axis in self.axes)

    __add__ = __radd__ = _operator("add")
    __mul__ = __rmul__ = _operator("mul")
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", reflected=True)
    __le__, __ge__ = _operator("le"), _operator("le", reflected=True)
    __and__, __or__ = _operator("and"), _operator("or")

    def __floordiv__(self, divisor: int) -> Expr:
        return _quotient(self, divisor)

    def __mod__(self, divisor: int) -> Expr:
        return self - self // divisor * divisor

    def __neg__(self) -> Expr:
        return self * -1


Operand = Expr | float
_KNOWN: dict[tuple[Any, ...], Expr] = {}
_MOST_ROWS = 2**40
_COMPARISONS = ("lt", "le", "eq", "ne")
_FOLDS = {name: getattr(operator, f"__{name}__") for name in ("add", "sub", "mul", "and", "or", *_COMPARISONS)}


def forget() -> None:
    """Drop every formula, so that the next source depends on its own step alone."""
    _KNOWN.clear()


def node(op: str, args: tuple[Expr, ...], dtype: torch.dtype, data: Any = None) -> Expr:
    key = (op, args, dtype, repr(data) if op == "const" else data)
    if key not in _KNOWN:
        _KNOWN[key] = Expr(op, args, dtype, data)
    return _KNOWN[key]


def _bounds(e: Expr) -> tuple[float, float]:
    lows, highs = [a.low for a in e.args], [a.high for a in e.args]
    match e.op:
        case "const":
            return e.data, e.data
        case "axis":
            return 0, e.data[1] - 1
        case "sum":
            factors, offset = e.data
            ends = [sorted((f * low, f * high)) for f, low, high in zip(factors, lows, highs, strict=True)]
            low, high = offset + sum(end[0] for end in ends), offset + sum(end[1] for end in ends)
            if -(2**63) <= low <= high < 2**63:
                return low, high
        case "quotient" if math.isfinite(highs[0] - lows[0]):
            return lows[0] // e.data, highs[0] // e.data
        case "minimum":
            return min(lows), min(highs)
        case "maximum":
            return max(lows), max(highs)
        case "and" if max(lows) >= 0:
            return 0, min(high for low, high in zip(lows, highs, strict=True) if low >= 0)
        case "checked" | "window":
            return 0, min(highs[1], _MOST_ROWS) - 1
    return -math.inf, math.inf


def const(value: float, dtype: torch.dtype = INT) -> Expr:
    kind = float if dtype.is_floating_point else bool if dtype is BOOL else int
    return node("const", (), dtype, kind(value))


def axis(label: Any, size: int) -> Expr:
    return node("axis", (), INT, (label, size)) if size > 1 else const(0)


def axes_of(shape: Sequence[int]) -> list[Expr]:
    """The axes of a tensor. They are labelled from the right, so broadcasting needs no work."""
    return [axis(dim - len(shape), size) for dim, size in enumerate(shape)]


def load(buffer: Buffer, offset: Expr, dtype: torch.dtype | None = None) -> Expr:
    return node("load", (offset,), dtype or buffer.dtype, buffer)


def terms(e: Expr) -> tuple[dict[Expr, int], int]:
    """An integer formula as the factor of each term, and a constant."""
    if e.op == "sum":
        return dict(zip(e.args, e.data[0], strict=True)), e.data[1]
    return ({}, e.data) if e.op == "const" else ({e: 1}, 0)


def linear(parts: Iterable[tuple[Expr, int]], offset: int = 0) -> Expr:
    """The sum of integer formulas, each times its factor."""
    total: dict[Expr, int] = {}
    for part, factor in parts:
        inner, constant = terms(part)
        offset += constant * factor
        for term, own_factor in inner.items():
            total[term] = total.get(term, 0) + own_factor * factor
    kept = tuple(sorted((term for term in total if total[term]), key=lambda term: term.serial))
    if not kept:
        return const(offset)
    if len(kept) == 1 and total[kept[0]] == 1 and not offset:
        return kept[0]
    return node("sum", kept, INT, (tuple(total[term] for term in kept), offset))


def _quotient(e: Expr, divisor: int) -> Expr:
    factors, offset = terms(e)
    if divisor == 1:
        return e
    if math.isinf(e.high - e.low):  # it may wrap around, so its terms cannot be divided one by one
        return node("quotient", (e,), INT, divisor)
    whole = linear([(t, f // divisor) for t, f in factors.items() if f % divisor == 0], offset // divisor)
    rest = linear([(t, f) for t, f in factors.items() if f % divisor], offset % divisor)
    if math.isfinite(rest.high - rest.low) and rest.low // divisor == rest.high // divisor:
        return whole + rest.low // divisor
    if rest.op == "quotient":
        return whole + rest.args[0] // (rest.data * divisor)
    for common in sorted({math.gcd(f, divisor) for f in terms(rest)[0].values()} - {1}, reverse=True):
        coarse = rest // common
        if all(term in factors for term in terms(coarse)[0]):
            return whole + coarse // (divisor // common)
    return whole + node("quotient", (rest,), INT, divisor)


def stride_along(offset: Expr, along: Expr) -> int | None:
    """How far an integer formula moves with each step of an axis, if that is constant."""
    factors, _ = terms(offset)
    return None if any(along in t.axes and t is not along for t in factors) else factors.get(along, 0)


def cast(e: Operand, dtype: torch.dtype) -> Expr:
    if not isinstance(e, Expr):
        return const(e, dtype)
    if e.dtype is dtype:
        return e
    if e.op == "const" and math.isfinite(e.data):
        return const(e.data, dtype)
    if e.dtype is BOOL:
        return where(e, const(1, dtype), 0)
    return apply("ne", e, 0) if dtype is BOOL else node("cast", (e,), dtype)


def _alike(operands: Sequence[Operand]) -> list[Expr]:
    dtype = next((x.dtype for x in operands if isinstance(x, Expr)), FLOAT)
    return [cast(x, dtype) for x in operands]


def where(condition: Expr, chosen: Operand, other: Operand) -> Expr:
    a, b = _alike([chosen, other])
    if condition.op == "const" or a is b:
        return a if condition.data else b
    return node("where", (condition, a, b), a.dtype)


def checked(index: Expr, size: Expr, wrap: Expr) -> Expr:
    """An index that the compiled step refuses if it is out of range. To a negative one it first adds `wrap`."""
    index = cast(index, INT)
    return index if index.low >= 0 and index.high < size.low else node("checked", (index, size, wrap), INT)


def apply(op: str, *operands: Operand) -> Expr:
    """An elementwise operation on operands of one type."""
    args = _alike(operands)
    dtype = args[0].dtype
    if dtype is BOOL and op in ("lt", "le"):  # a vector holds true as -1
        return apply(op, *[cast(a, FLOAT) for a in args])
    if dtype is BOOL:
        op = {"add": "or", "maximum": "or", "mul": "and", "minimum": "and"}.get(op, op)
    result = BOOL if op in _COMPARISONS else dtype
    if op in _FOLDS and all(a.op == "const" for a in args):
        return const(_FOLDS[op](*[a.data for a in args]), result)
    simpler = None if len(args) != 2 else _on_integers(op, *args) if dtype is INT else _without_identity(op, *args)
    return simpler or node(op, tuple(args), result)


def _on_integers(op: str, a: Expr, b: Expr) -> Expr | None:
    if op in ("add", "sub"):
        return linear([(a, 1), (b, 1 if op == "add" else -1)])
    if op == "mul" and "const" in (a.op, b.op):
        return linear([(a, b.data) if b.op == "const" else (b, a.data)])
    if op in ("lt", "le") and all(max(-x.low, x.high) < 2**62 for x in (a, b)):
        gap = a - b - int(op == "le")
        return const(gap.high < 0, BOOL) if gap.high < 0 or gap.low >= 0 else node("negative", (gap,), BOOL)
    if op in ("minimum", "maximum") and (a.high <= b.low or b.high <= a.low):
        return a if (a.high <= b.low) == (op == "minimum") else b
    return None


def _without_identity(op: str, a: Expr, b: Expr) -> Expr | None:
    if a.op == "const" and op in ("add", "mul", "and", "or"):
        a, b = b, a
    if b.op != "const":
        return None
    if op in ("and", "or") and a.dtype is BOOL:
        return a if b.data == (op == "and") else b
    return a if b.data == {"add": 0, "sub": 0, "mul": 1, "div": 1}.get(op) else None


def substitute(e: Expr, replacements: dict[Expr, Expr]) -> Expr:
    """Replace nodes that vary along some axis, all at once, and simplify what follows."""
    done = {old: new for old, new in replacements.items() if old.axes and old is not new}
    touched = frozenset[Expr]().union(*[old.axes for old in done])

    def visit(e: Expr) -> Expr:
        if e not in done:
            done[e] = e if touched.isdisjoint(e.axes) else rebuild(e, visit)
        return done[e]

    return visit(e)


def rebuild(e: Expr, visit: Callable[[Expr], Expr]) -> Expr:
    """The same operation on what `visit` makes of its arguments."""
    if e.op == "where" and (condition := visit(e.args[0])).op == "const":
        return visit(e.args[1 if condition.data else 2])
    args = tuple(map(visit, e.args))
    if args == e.args:
        return e
    match e.op:
        case "sum":
            return linear(zip(args, e.data[0], strict=True), e.data[1])
        case "quotient":
            return args[0] // e.data
        case "negative":
            return args[0] < 0
        case "cast":
            return cast(args[0], e.dtype)
        case "checked":
            return checked(*args)
        case "load" | "where" | "window" | "uniform" | "seed":
            return node(e.op, args, e.dtype, e.data)
    return apply(e.op, *args)


def walk(*roots: Expr) -> list[Expr]:
    """Every node under the roots, once, arguments first."""
    seen: dict[Expr, None] = {}

    def visit(e: Expr) -> None:
        if e not in seen:
            for arg in e.args:
                visit(arg)
            seen[e] = None

    for root in roots:
        visit(root)
    return list(seen)
